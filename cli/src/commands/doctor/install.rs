//! Whether our own files are there, and load.

use super::finding::{Finding, Topic};
use crate::commands::probe;
use crate::wrapper::injection;
use gputrail_sys::loader;

pub fn check() -> Vec<Finding> {
    const ADVICE: &str =
        "install gputrail again; to have it elsewhere, link to the command and do not copy it";
    let library = match injection::beside_us(injection::LIBRARY) {
        Ok(library) => library,
        Err(why) => return vec![Topic::Install.problem(why.to_string(), ADVICE)],
    };
    // CUDA's driver says nothing of a tool that it cannot load.
    let loaded = probe::answer(|| {
        // SAFETY: it is our own library, which starts nothing when it is mapped.
        unsafe { loader::load(&library) }.map(drop).map_err(|error| loader::reason(&error))
    });
    let version = env!("CARGO_PKG_VERSION");
    let library = library.display();
    let mut findings = vec![match loaded {
        Ok(()) => Topic::Install.ok(format!("gputrail {version}, with {library}")),
        Err(why) => Topic::Install.problem(
            format!("{library} does not load: {why}"),
            "install gputrail again; for an older glibc, build it on this system",
        ),
    }];
    if let Err(why) = injection::beside_us("gputrail-sim") {
        findings.push(Topic::Install.warning(format!("there is no demo: {why}"), ADVICE));
    }
    findings
}
