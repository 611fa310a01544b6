//! What a digest says to people. A journal is text that anyone can edit, so all of it is made printable.

use crate::digest::{Cause, Counted, Digest, WithoutStall};
use crate::render::table::Table;
use crate::render::units::percent;
use gputrail_analysis::report::{Reason, Side};
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::units::{counted, time};
use std::path::Path;

const NAME_BYTES: usize = 100;
const PLACES_SHOWN: usize = 8;
const WARNINGS_SHOWN: usize = 10;

pub fn clean(text: &str) -> String {
    printable(text.as_bytes(), MAX_LABEL_BYTES)
}

pub fn path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes(), libc::PATH_MAX as usize)
}

/// `2026-12-25 14:47:39 UTC` for a time in RFC 3339.
pub fn moment(time: Option<&str>) -> String {
    let parts = time.and_then(|time| Some((time.get(..10)?, time.get(11..19)?)));
    parts.map_or_else(
        || "an unknown time".into(),
        |(day, clock)| clean(&format!("{day} {clock} UTC")),
    )
}

/// The lines above the causes.
pub fn opening(digest: &Digest) -> Vec<String> {
    let mut lines = Vec::new();
    if digest.simulated {
        lines.push("SIMULATED: traces here come from gputrail-sim, not from a GPU.".to_owned());
    }
    let mut sources = counted(digest.files, "file", "files");
    if digest.journals > 0 {
        sources += &format!(" and {}", counted(digest.journals, "journal", "journals"));
    }
    if digest.hosts.len() > 1 {
        sources += &format!(" from {} hosts", digest.hosts.len());
    }
    lines.push(match digest.stall_count {
        0 if digest.files + digest.journals == 0 => {
            "No stall was found: there is no incident file, and no journal.".to_owned()
        }
        0 if digest.stalls_left_out > 0 => {
            format!("No stall in {sources} is of that rank or range.")
        }
        0 => format!("No stall was found in {sources}."),
        count => format!(
            "{} in {sources} took {}, {}.",
            counted(count, "stall", "stalls"),
            time(digest.time_ns),
            period(digest.first.as_deref(), digest.last.as_deref())
        ),
    });
    if digest.stalls_left_out > 0 {
        let stalls = counted(digest.stalls_left_out, "other stall is", "other stalls are");
        lines.push(format!("{stalls} left out."));
    }
    lines
}

/// The lines on the traces that hold no stall. `shown` is how many incidents are listed.
pub fn other_files(digest: &Digest, shown: usize) -> Vec<String> {
    let incident = |found: &WithoutStall| {
        let (file, trigger) = (path(found.file.as_deref()?), clean(found.trigger.as_deref()?));
        let reason = clean(found.reason.as_deref().unwrap_or_default().trim_end_matches('.'));
        Some(format!("{file} has no stall, and was saved for the trigger \"{trigger}\": {reason}."))
    };
    let mut lines: Vec<_> = digest.files_without_stalls.iter().filter_map(incident).collect();
    let recordings = digest.files_without_stalls.len() - lines.len();
    if lines.len() > shown {
        let more = lines.drain(shown..).len();
        lines.push(format!("... and {more} more; --json lists all"));
    }
    if recordings > 1 {
        lines.push("To report on several traces as one run, `gputrail merge` them first.".into());
    }
    lines
}

/// The lines below the causes.
pub fn warnings(digest: &Digest) -> Vec<String> {
    let mut lines: Vec<_> =
        digest.warnings.iter().take(WARNINGS_SHOWN).map(|line| clean(line)).collect();
    if digest.warnings.len() > WARNINGS_SHOWN {
        lines.push(format!(
            "... and {} more; --json lists all",
            digest.warnings.len() - WARNINGS_SHOWN
        ));
    }
    lines
}

fn period(first: Option<&str>, last: Option<&str>) -> String {
    match (moment(first), moment(last)) {
        (first, last) if first == last => format!("at {first}"),
        (first, last) => format!("from {first} to {last}"),
    }
}

pub fn name(cause: &Cause) -> String {
    let culprit = cause.cause.as_ref().map(|name| printable(name.as_bytes(), NAME_BYTES));
    let (alone, before_culprit) = match (cause.reason, cause.side) {
        (Reason::ApiCall, _) => ("Many short API calls", "The call"),
        (Reason::Gc, _) => ("Python's garbage collector", "Python's garbage collector in"),
        (Reason::Gil, _) => ("Another thread held the GIL", "The GIL was held by"),
        (Reason::Running, _) => ("The host was computing", "Computing in"),
        (Reason::Io, _) => ("Reading or writing", "Reading or writing in"),
        (Reason::Lock, _) => ("Waiting for a lock", "Waiting for a lock in"),
        (Reason::Sleep, _) => ("Sleeping", "Sleeping in"),
        (Reason::Stopped, _) => ("The process was stopped", "Stopped in"),
        (Reason::Ended, _) => ("The process ended", "Ended in"),
        (Reason::CpuStarved, _) => ("Waiting for a CPU", "Waiting for a CPU in"),
        (Reason::PageFaults, _) => ("Page faults", "Page faults in"),
        (Reason::Kernel, _) => ("A kernel", "The kernel"),
        (Reason::Copy, _) => ("A copy", "The copy"),
        (Reason::Mismatch, _) => {
            ("Ranks in different collectives", "Ranks in different collectives, one in")
        }
        (Reason::Unknown, Side::Host) => ("An unknown cause on the host", "An unknown cause in"),
        (Reason::Unknown, Side::Gpu) => ("An unknown cause on the GPU", "An unexplained wait in"),
    };
    culprit.map_or_else(|| alone.to_owned(), |culprit| format!("{before_culprit} {culprit}"))
}

/// What is known of a cause, each thing with its label.
pub fn facts(cause: &Cause, digest: &Digest) -> Vec<(&'static str, String)> {
    let mut cost = format!(
        "{} ({}) in {} on the {} side",
        time(cause.time_ns),
        percent(cause.time_ns, digest.time_ns),
        counted(cause.count, "stall", "stalls"),
        if cause.side == Side::Gpu { "GPU" } else { "host" }
    );
    if cause.count > 1 {
        cost += &format!(", the longest {}", time(cause.longest_ns));
    }
    if cause.uncertain > 0 {
        cost += &format!("; {} uncertain", cause.uncertain);
    }
    let file = cause
        .file
        .as_deref()
        .map_or_else(|| "no file was saved for it, or none is left".into(), path);
    vec![
        ("Lost", cost),
        ("Where", places(cause)),
        ("Seen", period(cause.first.as_deref(), cause.last.as_deref())),
        ("Open", file),
        ("Example", clean(&cause.sentence)),
    ]
}

fn places(cause: &Cause) -> String {
    let mut shown = Vec::new();
    for place in cause.places.iter().take(PLACES_SHOWN) {
        let mut words = format!("rank {}", place.rank);
        if let Some(host) = &place.host {
            words += &format!(" on {}", clean(host));
        }
        if cause.places.len() > 1 && place.count > 1 {
            words += &format!(" ({} times)", place.count);
        }
        shown.push(words);
    }
    if cause.places.len() > PLACES_SHOWN {
        shown.push(format!("and {} more", cause.places.len() - PLACES_SHOWN));
    }
    shown.join(", ")
}

pub fn stall_row(found: &Counted, digest: &Digest) -> [String; 6] {
    let Counted { stall, file, .. } = found;
    let file_name = file.as_deref().and_then(Path::file_name).map(Path::new);
    let at_least = if stall.ended { "" } else { "over " };
    [
        moment(stall.time.as_deref()),
        name(&digest.causes[found.cause_index]),
        stall.host.as_deref().map_or_else(|| "-".into(), clean),
        file_name.map_or_else(|| "-".into(), path),
        stall.rank.to_string(),
        format!("{at_least}{}", time(stall.duration_ns)),
    ]
}

pub fn longest_stalls(digest: &Digest, shown: usize) -> Table {
    let mut stalls: Vec<&Counted> = digest.stalls.iter().collect();
    stalls.sort_by_key(|found| std::cmp::Reverse(found.stall.duration_ns));
    Table {
        caption: Some("The longest stalls:".into()),
        header: vec!["Began", "Cause", "Host", "File", "Rank", "Length"],
        text_columns: 4,
        rows: stalls.iter().map(|found| stall_row(found, digest).into()).collect(),
        shown,
    }
}
