//! The flight recorder's thread: it acts on triggers.
//!
//! Under `gputrail watch` it only passes a trigger on, and the watch fetches every rank's window.

use crate::actors::lookback::{Event, Lookback};
use crate::attach::protocol::News;
use crate::attach::socket::{Address, Connection};
use crate::host::clock::{self, SECOND};
use crate::host::descriptor::Descriptor;
use crate::host::{identity, log, threads};
use crate::proto::Process;
use crate::saver::Saver;
use crate::session::Session;
use crate::settings::{LookbackSettings, OUTPUT};
use crate::sinks::incidents::Incidents;
use crate::tap::Tap;
use crate::trigger::Incident;
use crate::window::Window;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The window is kept this much longer than asked, for the time it takes to notice a trigger.
const NOTICING: u64 = 2 * SECOND;
/// A hang's file reaches back from when it began, as far as this allows.
const MAX_HANG_KEPT: u64 = 3600 * SECOND;
const WATCH_PATIENCE: Duration = Duration::from_secs(1);
/// Within the time that exit waits for us.
const LEAVING_PATIENCE: Duration = Duration::from_millis(1800);
/// Triggers beyond this many unread would fall into the cool-down anyway.
const EVENTS: usize = 64;

struct Recorder {
    saver: Saver,
    watch: Option<String>,
    /// None with no directory to save into.
    incidents: Option<Incidents>,
    cooldown: u64,
    quiet_until: u64,
    tell_daemon: fn(),
}

/// Starts the thread. The look-back is the emitter's to own.
pub fn start(
    settings: &LookbackSettings,
    directory: Option<PathBuf>,
    (tap, process, session): (&'static Tap, Process, Session),
    tell_daemon: fn(),
) -> Result<(Lookback, Saver), String> {
    let (tell, events) = flume::bounded(EVENTS);
    let kept = settings.length
        + settings.triggers.hang.unwrap_or(0).min(MAX_HANG_KEPT)
        + settings.after
        + NOTICING;
    let window = Window::new(session.interest, kept, settings.bytes, clock::now());
    let tell = Box::new(move |event| drop(tell.try_send(event)));
    let lookback = Lookback::new(session.id, window, settings.triggers.clone(), tell);
    let saver = Saver { length: settings.length, tap, process, session };
    let recorder = Recorder {
        saver: saver.clone(),
        watch: settings.watch.as_deref().map(Address::of_watch),
        incidents: directory.map(|directory| Incidents::new(directory, settings.clone())),
        cooldown: settings.cooldown,
        quiet_until: 0,
        tell_daemon,
    };
    threads::spawn("save", move || recorder.run(&events))?;
    Ok((lookback, saver))
}

impl Recorder {
    fn run(mut self, events: &flume::Receiver<Event>) {
        // Said now, so that the first incident is not the one to find out.
        self.incidents.iter().filter_map(Incidents::foreseen_failure).for_each(log::say);
        loop {
            let event = match self.incidents.as_ref().and_then(Incidents::due) {
                Some(due) => {
                    events.recv_timeout(Duration::from_nanos(due.saturating_sub(clock::now())))
                }
                None => events.recv().map_err(Into::into),
            };
            match event {
                Ok(Event::Fired(incident)) => self.on_trigger(incident),
                Ok(Event::Stopped(_exit_waits)) => {
                    let watch = self.tell_watch(&News::Leaving { pid: std::process::id() });
                    watch.into_iter().for_each(|watch| drop(watch.line(LEAVING_PATIENCE)));
                    return self.save();
                }
                Err(flume::RecvTimeoutError::Timeout) => self.save(),
                Err(flume::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// None if there is no watch, or no longer.
    fn tell_watch(&self, news: &News) -> Option<Connection> {
        let watch = Connection::to(self.watch.as_ref()?).ok()?;
        watch.say(&news.to_string()).ok()?;
        watch.line(WATCH_PATIENCE).is_ok_and(|answer| answer == "ok").then_some(watch)
    }

    fn on_trigger(&mut self, mut incident: Incident) {
        let who = identity::rank().map_or_else(
            || format!("process {}", std::process::id()),
            |rank| format!("rank {rank}"),
        );
        incident.reason = format!("on {who}, {}", incident.reason);
        let is_new = incident.time >= self.quiet_until;
        if is_new {
            self.quiet_until = incident.time + self.cooldown;
            (self.tell_daemon)();
        }
        match (self.tell_watch(&News::Fired(incident.clone())), &mut self.incidents) {
            (None, Some(incidents)) => incidents.offer(incident),
            (None, None) if is_new => log::say(format!(
                "{}; nothing is saved, since {OUTPUT} names no directory",
                incident.reason
            )),
            _ => {}
        }
    }

    fn save(&mut self) {
        let Some(incidents) = &mut self.incidents else { return };
        let extent = incidents.extent(clock::now());
        let fill = |file| self.saver.save(extent, None, Arc::new(Descriptor::new(file)));
        incidents.save(extent.until, fill).into_iter().for_each(|(line, _)| log::say(line));
    }
}
