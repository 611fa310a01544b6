//! One account of many incidents: every stall once, and their causes by the time that they took.
//!
//! `inputs` finds the files, `sources` reads the stalls that each has seen, `tally` works out which
//! of those are the same, and `causes` groups them.

mod causes;
mod inputs;
pub mod render;
mod sources;
mod tally;

pub use causes::{Cause, Place};
pub use inputs::{Inputs, inputs};
pub use tally::Counted;

use crate::report::Focus;
use anyhow::{Result, bail};
use serde::Serialize;
use sources::Source;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use tally::Tally;
use wildmatch::WildMatch;

/// A reader can need 130 MiB for a large trace, so fewer of those are read at once.
const MAX_READERS: usize = 4;
const MAX_READERS_OF_LARGE: usize = 2;
const LARGE_BYTES: u64 = 8 << 20;
/// The stalls of this many traces are held at once, before their repeats are dropped.
const TRACES_AT_ONCE: usize = 32;

/// Its JSON keys are a public interface.
#[derive(Debug, Default, Serialize)]
pub struct Digest {
    /// How many traces and journals it covers.
    pub files: u64,
    pub journals: u64,
    pub simulated: bool,
    /// Why stalls may be missing.
    pub warnings: Vec<String>,
    pub hosts: Vec<String>,
    pub stall_count: u64,
    pub time_ns: u64,
    /// When the first stall and the last began, in RFC 3339 and UTC.
    pub first: Option<String>,
    pub last: Option<String>,
    /// The costliest first.
    pub causes: Vec<Cause>,
    /// The earliest first.
    pub stalls: Vec<Counted>,
    /// The stalls of other ranks or ranges than those that were asked for.
    pub stalls_left_out: u64,
    pub files_without_stalls: Vec<WithoutStall>,
}

/// A trace that holds no stall. Its JSON keys are a public interface.
#[derive(Debug, Serialize)]
pub struct WithoutStall {
    #[serde(serialize_with = "tally::as_text")]
    pub file: Option<PathBuf>,
    /// What it was saved for, if it is an incident.
    pub trigger: Option<String>,
    pub reason: Option<String>,
}

/// `on_file` is called for each file that is done with, from any thread.
pub fn read(inputs: &Inputs, focus: &Focus, on_file: impl Fn() + Sync) -> Result<Digest> {
    let mut reading = Reading::default();
    reading.digest.warnings.clone_from(&inputs.warnings);
    for path in &inputs.journals {
        reading.take(path, sources::read_journal(path));
        on_file();
    }
    for path in &inputs.archives {
        match sources::read_archive(path, |member, source| reading.take(member, source)) {
            Ok(damage) => reading.warn(path, &damage),
            Err(error) => reading.take(path, Err(error)),
        }
        on_file();
    }
    let journaled = std::mem::take(&mut reading.journaled);
    let read_trace = |path: &Path| {
        let is_journaled = path.canonicalize().is_ok_and(|path| journaled.contains(&path));
        let trace = sources::read_trace(path, is_journaled);
        on_file();
        trace
    };
    for batch in inputs.traces.chunks(TRACES_AT_ONCE) {
        for (path, trace) in batch.iter().zip(in_parallel(batch, readers_for(batch), read_trace)) {
            reading.take(path, trace);
        }
    }
    reading.finish(focus)
}

fn keep_to(focus: &Focus, stalls: &mut Vec<Counted>) {
    if !focus.ranks.is_empty() {
        stalls.retain(|found| focus.ranks.iter().any(|ranks| ranks.contains(&found.stall.rank)));
    }
    if let Some(glob) = focus.range.as_deref().map(WildMatch::new_case_insensitive) {
        stalls
            .retain(|found| found.stall.range.as_deref().is_some_and(|range| glob.matches(range)));
    }
}

fn readers_for(traces: &[PathBuf]) -> usize {
    let is_large = |path: &PathBuf| path.metadata().is_ok_and(|found| found.len() > LARGE_BYTES);
    let most = if traces.iter().any(is_large) { MAX_READERS_OF_LARGE } else { MAX_READERS };
    std::thread::available_parallelism().map_or(1, usize::from).min(most)
}

/// The results are in the order of `paths`.
fn in_parallel<T: Send>(
    paths: &[PathBuf],
    threads: usize,
    read: impl Fn(&Path) -> T + Sync,
) -> Vec<T> {
    let unread = std::sync::Mutex::new(paths.iter().enumerate());
    let next = || unread.lock().ok()?.next();
    let work = || Vec::from_iter(std::iter::from_fn(next).map(|(index, path)| (index, read(path))));
    let mut results = std::thread::scope(|scope| {
        // The stack is deep enough to demangle any name. With no thread to be had, this one reads all.
        let start = |_| std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work);
        let helpers: Vec<_> = (1..threads).flat_map(start).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[derive(Default)]
struct Reading {
    digest: Digest,
    tally: Tally,
    hosts: BTreeSet<String>,
    /// The files that a journal names.
    journaled: HashSet<PathBuf>,
    first_error: Option<anyhow::Error>,
}

impl Reading {
    /// One file that cannot be read must not cost the account of the others.
    fn take(&mut self, path: &Path, source: Result<Source>) {
        let shown = path.display();
        let source = match source {
            Ok(source) => source,
            Err(error) => {
                self.digest.warnings.push(format!("{shown} is left out: {error:#}."));
                self.first_error.get_or_insert(error.context(format!("cannot report on {shown}")));
                return;
            }
        };
        self.digest.simulated |= source.is_simulated;
        self.digest.journals += u64::from(source.is_journal);
        self.digest.files += u64::from(!source.is_journal);
        self.digest.files_without_stalls.extend(source.without_stall);
        self.warn(path, &source.warnings);
        self.journaled.extend(source.named_files);
        self.hosts.extend(source.hosts);
        for view in source.views {
            self.tally.add(view);
        }
    }

    fn warn(&mut self, path: &Path, warnings: &[String]) {
        let lines = warnings.iter().map(|warning| format!("{}: {warning}", path.display()));
        self.digest.warnings.extend(lines);
    }

    fn finish(self, focus: &Focus) -> Result<Digest> {
        if let Some(error) =
            self.first_error.filter(|_| self.digest.files + self.digest.journals == 0)
        {
            bail!(error);
        }
        let mut stalls = self.tally.finish();
        let all = stalls.len();
        keep_to(focus, &mut stalls);
        let causes = causes::group(&mut stalls);
        let times = || stalls.iter().filter(|found| found.began.is_some());
        Ok(Digest {
            hosts: self.hosts.into_iter().collect(),
            stall_count: stalls.len() as u64,
            time_ns: causes.iter().map(|cause| cause.time_ns).fold(0, u64::saturating_add),
            first: times().next().and_then(|found| found.stall.time.clone()),
            last: times().next_back().and_then(|found| found.stall.time.clone()),
            stalls_left_out: (all - stalls.len()) as u64,
            causes,
            stalls,
            ..self.digest
        })
    }
}
