//! What `gputrail watch` does: it runs a command with the look-back on, and listens for its ranks' triggers.

mod coordinator;
mod members;
pub mod observer;
mod spool;
mod writer;

use crate::messages::say;
use crate::threads;
use crate::wrapper::injection::{self, Variables};
use crate::wrapper::{self, Wrapper};
use anyhow::{Context, Result, anyhow};
use coordinator::{Coordinator, Links, Summary};
use gputrail_analysis::report::Stall;
use gputrail_cli::report;
use gputrail_model::units::counted;
use gputrail_protocol::incident::directory::IncidentDirectory;
use gputrail_protocol::incident::schedule::Schedule;
use gputrail_protocol::settings;
use gputrail_protocol::settings::trigger::{HANG, STEP};
use gputrail_protocol::settings::{LookbackSettings, WatchKey};
use members::Members;
use observer::{Observer, Outlets};
use std::fs::File;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};

/// A file up to this size is read in a few seconds.
const EXPLAINED_BYTES: u64 = 64 << 20;
/// A stall that ended longer than this before the last trigger belongs to an earlier incident.
const RECENT_NS: u64 = 2_000_000_000;

/// What a watch says of the files that it saves.
#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Explaining,
    Silent,
}

/// The rank whose trigger came first is seldom the cause, so the report's sentence follows. Gives the
/// stalls that no earlier file had.
fn explain(file: &Path, explained_until: &mut u64) -> Vec<Stall> {
    // The quota may have removed it already.
    let Ok(trace) = File::open(file) else { return Vec::new() };
    let is_small = trace.metadata().is_ok_and(|found| found.len() <= EXPLAINED_BYTES);
    let is_worth_reading = is_small && !wrapper::is_hurried();
    let Some(Ok(found)) = is_worth_reading.then(|| report::read_from(wrapper::Progressing(trace)))
    else {
        say(format!("`gputrail report {}` explains it", file.display()));
        return Vec::new();
    };
    let fired = found.triggers.last();
    let latest =
        fired.map_or(0, |fired| fired.time_ns.saturating_sub(RECENT_NS)).max(*explained_until);
    let end = |stall: &Stall| stall.start_ns + stall.duration_ns;
    let recent: Vec<_> = found.stalls.iter().filter(|stall| end(stall) > latest).cloned().collect();
    *explained_until = recent.iter().map(end).fold(*explained_until, u64::max);
    for stall in recent.iter().take(3) {
        say(&stall.sentence);
    }
    // A limit names what was slow by itself.
    if recent.is_empty() && fired.is_none_or(|fired| [STEP, HANG].contains(&&*fired.trigger)) {
        say(
            "no single kernel, call or gap explains it; `gputrail report` shows where the time went",
        );
    }
    recent
}

/// The look-back's settings as the ranks will read them. They complain of a variable that is wrong.
fn lookback_settings(variables: &Variables) -> Option<LookbackSettings> {
    let variable = |name: &str| {
        let given = variables.iter().rfind(|(known, _)| *known == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    };
    settings::Settings::read(variable, drop).lookback
}

/// The threads of a watch, as the main one sees them.
struct Threads {
    /// Dropping it says that the command has ended.
    command: PipeWriter,
    summary: Receiver<Summary>,
    /// How many files were saved, once all are explained.
    files: Receiver<usize>,
    observer: Observer,
}

/// All are started before the command, so that no limit which it reaches can cost an incident.
fn start_threads(
    key: &WatchKey,
    settings: LookbackSettings,
    path: PathBuf,
    outlets: Outlets,
    voice: Voice,
) -> Result<Threads> {
    let journal_bytes = observer::journal_room(settings.quota);
    let directory = IncidentDirectory { path, quota: settings.quota - journal_bytes };
    let observer = Observer::start(directory.clone(), journal_bytes, &key.name, outlets)?;
    let members = Members::listen(key).context("cannot open a socket")?;
    let (command_ended, command) = std::io::pipe()?;
    let (to_writer, fetched) = mpsc::channel::<writer::Fetched>();
    let (tell_written, written) = mpsc::channel();
    let (to_explainer, saved) = mpsc::channel::<(PathBuf, String)>();
    let (tell_summary, summary) = mpsc::channel();
    let (tell_files, files) = mpsc::channel();
    let links = Links { command: command_ended, to_writer, written, observer: observer.clone() };
    let is_explaining = voice == Voice::Explaining;
    let coordinator =
        Coordinator::new(members, Schedule::new(settings), directory.clone(), links, is_explaining);

    let coordinate = move || drop(tell_summary.send(coordinator.run()));
    let write_files = move || {
        for incident in fetched {
            let reason = incident.incident.reason.clone();
            let outcome = writer::write(&directory, incident);
            if is_explaining || outcome.file.is_none() {
                say(outcome.line);
            }
            let _ = tell_written.send(outcome.file.is_some());
            if let Some(file) = outcome.file {
                let _ = to_explainer.send((file, reason));
            }
        }
    };
    let told = observer.clone();
    let explain_files = move || {
        let mut count = 0;
        let mut explained_until = 0;
        for (file, reason) in saved {
            count += 1;
            if is_explaining {
                let stalls = explain(&file, &mut explained_until);
                for stall in &stalls {
                    told.stall(stall, Some(&file));
                }
                told.saved(&file, &reason, &stalls);
            }
        }
        let _ = tell_files.send(count);
    };
    threads::spawn("watch", coordinate)
        .and_then(|()| threads::spawn("write", write_files))
        .and_then(|()| threads::spawn("explain", explain_files))
        .map_err(|why| anyhow!(why))?;
    Ok(Threads { command, summary, files, observer })
}

pub fn watch(
    wrapper: &mut Wrapper,
    command: &mut Command,
    output: &Path,
    mut variables: Variables,
    outlets: Outlets,
    voice: Voice,
) -> Result<ExitStatus> {
    let named = output.to_owned();
    let directory = wrapper
        .prepare(move || prepare(&named))
        .with_context(|| format!("cannot write into {}", output.display()))?;
    let key = WatchKey::random();
    variables.extend(settings::to_environment([&key.assignment()]));
    if lookback_settings(&variables).is_none() {
        variables.extend(settings::to_environment([&LookbackSettings::turning_on()]));
    }
    let settings = lookback_settings(&variables).context("the look-back is off")?;
    command.envs(injection::variables(Some(injection::literal(&directory)), variables)?);
    let threads = start_threads(&key, settings, directory, outlets, voice);
    if let Err(why) = &threads {
        say(format!("each process saves its incidents by itself: {why:#}"));
    }
    let status = wrapper.run(command)?;
    if let Ok(threads) = threads {
        finish(wrapper, threads, status);
    }
    Ok(status)
}

fn finish(wrapper: &mut Wrapper, threads: Threads, status: ExitStatus) {
    let Threads { command, summary, files, observer } = threads;
    drop(command);
    let Some(summary) = wrapper.wait_for(&summary) else {
        return say("told to end while the disk is blocked; the last incident may not be saved");
    };
    let files = wrapper.wait_for(&files);
    wrapper.wait_for(&observer.finish());
    if !summary.has_watched && status.success() {
        say(format!("nothing was watched: {}", injection::NOT_LOADED));
    } else if files == Some(0) {
        say("no incident was saved");
    } else if summary.ignored_triggers > 0 {
        let triggers = counted(summary.ignored_triggers, "trigger fired", "triggers fired");
        say(format!("{triggers} in a cool-down, and saved nothing"));
    }
}

/// Fails now, rather than at the incident.
fn prepare(output: &Path) -> Result<PathBuf> {
    anyhow::ensure!(!output.is_file(), "it is a file; name a directory");
    std::fs::create_dir_all(output)?;
    // A full disk is no reason to keep the command from running, and old incidents can make room.
    if let Err(error) = tempfile::tempfile_in(output)
        && !gputrail_protocol::incident::directory::is_full(&error)
    {
        return Err(error.into());
    }
    Ok(std::path::absolute(output)?)
}
