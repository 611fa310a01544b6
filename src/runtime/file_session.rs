//! The session that records into `GPUTRAIL_OUTPUT`: from load to exit, or for the time that was chosen.

use crate::host::{log, table, threads};
use crate::pipeline::backend::Command;
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::sinks::{file, output_path};
use crate::tap::Tap;
use gputrail_model::session::SessionId;
use gputrail_protocol::host::clock;
use gputrail_protocol::host::descriptor::Descriptor;
use gputrail_protocol::settings::{ExcerptSettings, OUTPUT};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// For the pipeline to start the session.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// Gives the command that starts the session, if it is to record from load on. A later one is started
/// by a thread of its own, and until then the library is dormant.
pub fn start(
    tap: &'static Tap,
    session: Session,
    path: PathBuf,
    excerpt: &ExcerptSettings,
) -> Option<Command> {
    let begins = excerpt.started.map_or_else(clock::now, clock::from_wall) + excerpt.delay;
    let ends = excerpt.duration.map(|duration| begins + duration);
    let is_over = move || ends.is_some_and(|ends| ends <= clock::now());
    let id = session.id;
    if is_over() {
        return None;
    }
    if excerpt.delay > 0 && begins > clock::now() {
        let record_later = move || {
            table::leave_hosts();
            sleep_until(begins);
            if !is_over()
                && let Some(outlet) = open(tap, id, path)
            {
                tap.start_session(session, outlet, START_PATIENCE);
                stop_at(tap, id, ends);
            }
        };
        threads::spawn("timer", record_later).unwrap_or_else(log::say);
        return None;
    }
    let outlet = open(tap, id, path)?;
    if ends.is_some() {
        threads::spawn("timer", move || stop_at(tap, id, ends)).unwrap_or_else(log::say);
    }
    Some(Command::Start(session, Some(outlet), Reply::default()))
}

/// None if the session cannot start, which has then been said.
fn open(tap: &'static Tap, id: SessionId, path: PathBuf) -> Option<Box<dyn Outlet>> {
    tap.admit_session(0).ok()?;
    let shown = path.display().to_string();
    let claim = move || Ok(Arc::new(Descriptor::new(output_path::claim(&path)?)));
    let on_failure = move |error| {
        log::say(format!("cannot write {shown} ({OUTPUT}), so recording stops: {error}"));
        tap.send(Command::Stop(id, Reply::default()));
    };
    file::start(claim, tap.memory.sink_queue(), on_failure).map_err(log::say).ok()
}

fn stop_at(tap: &Tap, id: SessionId, time: Option<u64>) {
    if let Some(time) = time {
        sleep_until(time);
        tap.send(Command::Stop(id, Reply::default()));
    }
}

fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_nanos(time.saturating_sub(clock::now())));
}
