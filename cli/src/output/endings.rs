//! An output's name does not choose its format, so one that promises another format is told so.

use crate::messages::say;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Trace,
    Archive,
    /// It is a directory.
    Incidents,
}

const OTHER_FORMATS: [&str; 16] = [
    "json", "jsonl", "html", "htm", "txt", "log", "csv", "gz", "tgz", "zip", "zst", "db", "sqlite",
    "nsys-rep", "qdrep", "ncu-rep",
];
pub const TRACE_ENDINGS: [&str; 4] = ["pftrace", "perfetto-trace", "perfetto", "pb"];

pub fn say_if_misleading(output: &Path, holds: Holds) {
    let Some(ending) = output.extension() else { return };
    let ending = ending.to_string_lossy().to_lowercase();
    let misleads = OTHER_FORMATS.contains(&ending.as_str())
        || ending == "tar" && holds != Holds::Archive
        || TRACE_ENDINGS.contains(&ending.as_str()) && holds == Holds::Incidents;
    if !misleads {
        return;
    }
    let contents = match holds {
        Holds::Trace => "hold a Perfetto trace in its binary protobuf form, usually named .pftrace",
        Holds::Archive => "be a tar archive of Perfetto traces",
        Holds::Incidents => "be a directory, with a Perfetto trace for each incident",
    };
    let (format, advice) = match ending.as_str() {
        "json" | "jsonl" => ("JSON".into(), "; `gputrail report --json` makes JSON of a trace"),
        "html" | "htm" => ("a page".into(), "; `gputrail report --html` makes a page of a trace"),
        "txt" | "log" => ("text".into(), "; `gputrail report` makes text of a trace"),
        _ => (format!("a .{ending} file"), ""),
    };
    say(format!("{} will {contents}, and not {format}{advice}", output.display()));
}
