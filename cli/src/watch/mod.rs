//! What `gputrail watch` does: it runs a command with the look-back on, and judges its ranks together.

mod coordinator;
mod groups;
mod herald;
mod logbook;
mod members;
pub mod observer;
mod process_state;
mod ranks;
mod round;
mod snapshots;
mod spool;
mod writer;

pub use herald::Voice;

use crate::host;
use crate::host::witness::LiveWitness;
use crate::messages::say;
use crate::threads;
use crate::wrapper::Wrapper;
use crate::wrapper::injection::{self, Variables};
use anyhow::{Context, Result, anyhow};
use coordinator::{Coordinator, Links, Summary};
use gputrail_analysis::alarms::live_for;
use gputrail_model::time::SECOND;
use gputrail_model::units::counted;
use gputrail_protocol::incident::directory::IncidentDirectory;
use gputrail_protocol::settings;
use gputrail_protocol::settings::{LookbackSettings, WatchKey};
use herald::Herald;
use members::Members;
use observer::{Observer, Outlets};
use ranks::Ranks;
use snapshots::Snapshots;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};

/// A stall's file is fetched within this time of its end, apart from `--after`.
const LATEST_VERDICT: u64 = 10 * SECOND;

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
    observer: Observer,
}

/// All are started before the command, so that no limit which it reaches can cost an incident.
fn start_threads(
    key: &WatchKey,
    settings: LookbackSettings,
    path: PathBuf,
    outlets: Outlets,
    sampling: host::Options,
    voice: Voice,
) -> Result<Threads> {
    let host = outlets.host.clone();
    let reach =
        [settings.length, settings.after, settings.triggers.hang.unwrap_or(0), LATEST_VERDICT];
    let reach = reach.into_iter().fold(0, u64::saturating_add);
    let journal_bytes = observer::journal_room(settings.quota);
    let directory = IncidentDirectory { path, quota: settings.quota - journal_bytes };
    let observer = Observer::start(directory.clone(), journal_bytes, &key.name, outlets)?;
    let members = Members::listen(key).context("cannot open a socket")?;
    let (command_ended, command) = std::io::pipe()?;
    let (to_writer, fetched) = mpsc::channel::<writer::Fetched>();
    let (tell_written, written) = mpsc::channel();
    let (tell_summary, summary) = mpsc::channel();
    let links = Links {
        command: command_ended,
        to_writer,
        written,
        snapshots: Snapshots::new(host.clone()),
    };
    let ranks =
        Ranks::new(live_for(&settings.triggers), LiveWitness::new(host.clone()), observer.clone());
    let herald = Herald::new(observer.clone(), voice);
    let coordinator = Coordinator::new(members, ranks, herald, settings, directory.clone(), links);

    let coordinate = move || drop(tell_summary.send(coordinator.run()));
    let sampled = host.clone();
    let write_files = move || {
        for incident in fetched {
            let _ = tell_written.send(writer::write(&directory, &sampled, incident));
        }
    };
    threads::spawn("watch", coordinate)
        .and_then(|()| threads::spawn("write", write_files))
        .map_err(|why| anyhow!(why))?;
    host.start(sampling, reach);
    Ok(Threads { command, summary, observer })
}

pub fn watch(
    wrapper: &mut Wrapper,
    command: &mut Command,
    output: &Path,
    mut variables: Variables,
    outlets: Outlets,
    sampling: host::Options,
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
    let threads = start_threads(&key, settings, directory, outlets, sampling, voice);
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
    let Threads { command, summary, observer } = threads;
    drop(command);
    let Some(summary) = wrapper.wait_for(&summary) else {
        return say("told to end while the disk is blocked; the last incident may not be saved");
    };
    wrapper.wait_for(&observer.finish());
    // After a signal, such a process is probably only slower to die.
    if let Some(pid) = summary.outliver.filter(|_| status.success()) {
        say(format!(
            "process {pid} outlives the command, and is no longer watched with its peers; keep it in the foreground"
        ));
    }
    if !summary.has_watched && status.success() {
        say(format!("nothing was watched: {}", injection::NOT_LOADED));
    } else if summary.files == 0 {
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
