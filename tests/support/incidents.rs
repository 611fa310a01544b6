//! Runs of the simulated server's eight ranks under `gputrail watch`.

use super::trace::Trace;
use super::{built, gputrail, last_json_line, succeed, text};
use serde_json::Value;
use std::path::Path;

/// The incident files in a directory, oldest first.
pub fn files(directory: &Path) -> Vec<Trace> {
    let paths = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_incident = |path: &Path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("incident-") && name.ends_with(".pftrace")
    };
    let mut paths: Vec<_> = paths.filter(|path| is_incident(path)).collect();
    paths.sort();
    paths.into_iter().map(Trace).collect()
}

pub struct Run {
    pub options: String,
    /// The stall that the server made, or null.
    pub made: Value,
    pub reports: Vec<Value>,
    /// The stalls that the watch found while the server ran.
    pub journal: Vec<Value>,
}

impl Run {
    pub fn with(options: String, watch_options: &[&str]) -> Self {
        let (directory, mut watch) = (tempfile::tempdir().unwrap(), gputrail());
        watch.args(["watch", "-o"]).arg(directory.path()).args(watch_options).arg("--");
        watch.arg(built("gputrail-sim")).args(["serve", "--ranks=8"]).args(options.split(' '));
        let made = last_json_line(&text(&succeed(&mut watch).stdout))["stalls"][0].clone();
        let reports = files(directory.path()).iter().map(Trace::report).collect();
        let journal = std::fs::read_to_string(directory.path().join("stalls.jsonl"));
        let journal = journal.unwrap_or_default().lines().map(last_json_line).collect();
        Self { options, made, reports, journal }
    }

    /// Whether the watch named the stall that was made, and that is the longest in a file of all ranks.
    pub fn is_explained(&self) -> bool {
        let shows_it = |report: &Value| {
            report["ranks"].as_array().unwrap().len() == 8 && self.is_made(&report["stalls"][0])
        };
        self.journal.iter().any(|stall| self.is_made(stall)) && self.reports.iter().any(shows_it)
    }

    fn is_made(&self, found: &Value) -> bool {
        let number = |stall: &Value, key: &str| stall[key].as_u64().unwrap_or(0);
        let distance = number(found, "start_ns").abs_diff(number(&self.made, "start_ns"));
        ["rank", "side"].iter().all(|key| found[key] == self.made[key])
            && distance < number(found, "duration_ns")
    }
}
