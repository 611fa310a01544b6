//! Settings that the library would ignore: bad values, and names that it never asks for.

use super::daemon::SOCKET;
use super::finding::{Finding, Topic};
use crate::wrapper::injection::LOADERS;
use gputrail_protocol::settings::{OUTPUT, Settings};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use strsim::damerau_levenshtein;

/// Beginnings of names that are meant for us, whatever follows.
const PREFIXES: [&str; 2] = ["GPUTRAIL_", "INJECTION_"];
/// Beginnings of names that are like ours, and that a hook, the simulator, the tests or a vendor reads.
const OF_OTHERS: [&str; 5] = [
    "GPUTRAIL_INCIDENT",
    "GPUTRAIL_SIM",
    "GPUTRAIL_TEST_",
    "CUDA_INJECTION32_PATH",
    "NVTX_INJECTION32_PATH",
];
/// Slips of the hand that turn one of our names into a stranger's.
const MAX_SLIPS: usize = 2;

pub fn check() -> (Settings, Vec<Finding>) {
    let mut findings = Vec::new();
    let complain = |line| findings.push(Topic::Variables.warning(line, "correct it, or unset it"));
    let settings = Settings::read(|name| std::env::var_os(name), complain);
    findings.extend(unwritable(&settings));
    let known = known_names();
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    for name in names.collect::<BTreeSet<_>>() {
        if let Some(nearest) = meant(&name, &known) {
            findings.push(Topic::Variables.warning(
                format!("{name} is set, and gputrail does not read it"),
                format!("the nearest name is {nearest}; rename it, or unset it"),
            ));
        }
    }
    (settings, findings)
}

/// All that the library's parser asks for, so that there is no list here to go stale.
fn known_names() -> BTreeSet<String> {
    let asked = RefCell::new(LOADERS.into_iter().chain([SOCKET]).map(str::to_owned).collect());
    // Some names are asked for only if others are set, or only if they are not.
    for answer in [|_: &str| None, |_: &str| Some("1".into()), |name: &str| std::env::var_os(name)]
    {
        let variable = |name: &str| {
            BTreeSet::insert(&mut asked.borrow_mut(), name.to_owned());
            answer(name)
        };
        Settings::read(variable, drop);
    }
    asked.into_inner()
}

/// The name that was probably meant, if this one is wrong and seems to be for us.
fn meant<'a>(name: &str, known: &'a BTreeSet<String>) -> Option<&'a str> {
    if known.contains(name) || OF_OTHERS.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    let name = name.to_uppercase();
    let distance = |known: &str| {
        // The right word may have been put behind the other prefix.
        let of_words = word(&name).zip(word(known)).map(|(a, b)| damerau_levenshtein(a, b) + 1);
        damerau_levenshtein(&name, known).min(of_words.unwrap_or(usize::MAX))
    };
    let nearest = known.iter().min_by_key(|known| distance(known))?;
    (word(&name).is_some() || distance(nearest) <= MAX_SLIPS).then_some(nearest)
}

fn word(name: &str) -> Option<&str> {
    PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))
}

fn unwritable(settings: &Settings) -> Option<Finding> {
    let path = settings.output.as_ref()?.resolve();
    let needed = if settings.lookback.is_some() {
        // The flight recorder makes its directory.
        path.ancestors().find(|path| path.exists())?
    } else if path.exists() && !path.is_file() {
        &path
    } else {
        // A file that holds data gets a sibling.
        path.parent()?
    };
    let c_path = CString::new(needed.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path is a C string that outlives the call.
    let refused = unsafe { libc::access(c_path.as_ptr(), libc::W_OK) } != 0;
    let why = refused.then(std::io::Error::last_os_error)?;
    Some(Topic::Variables.problem(
        format!("{OUTPUT} cannot be written: {}: {why}", needed.display()),
        "make the directory, or name a place that this user can write to",
    ))
}
