//! The flight recorder's thread: it acts on triggers, and turns the window into a trace.
//!
//! Under `gputrail watch` it only passes a trigger on, and the watch fetches every rank's window.

use crate::actors::emitter::Emitter;
use crate::actors::lookback::{Event, Lookback};
use crate::attach::protocol::News;
use crate::attach::socket::{Address, Connection};
use crate::backend::Command;
use crate::host::clock::{self, SECOND};
use crate::host::descriptor::Descriptor;
use crate::host::{identity, log, threads};
use crate::proto::Process;
use crate::records::{Aside, Batch, Note};
use crate::session::{Extent, Marker, Reply, Session};
use crate::settings::{LookbackSettings, OUTPUT};
use crate::sinks::file::Direct;
use crate::sinks::incidents::Incidents;
use crate::tap::Tap;
use crate::trigger::Incident;
use crate::window::Window;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The window is kept this much longer than asked, for the time it takes to notice a trigger.
const NOTICING: u64 = 2 * SECOND;
const PIPELINE_PATIENCE: Duration = Duration::from_secs(10);
const WATCH_PATIENCE: Duration = Duration::from_secs(1);
/// Within the time that exit waits for us.
const LEAVING_PATIENCE: Duration = Duration::from_millis(1800);
/// Triggers beyond this many unread would fall into the cool-down anyway.
const EVENTS: usize = 64;

/// Writes the window, on the caller's thread.
#[derive(Clone)]
pub struct Saver {
    pub length: u64,
    tap: &'static Tap,
    process: Process,
    session: Session,
}

impl Saver {
    pub fn save(
        &self,
        extent: Extent,
        mark: Option<Note>,
        output: Arc<Descriptor>,
    ) -> io::Result<()> {
        let (give, taken) = flume::bounded(1);
        let _ = self
            .tap
            .commands
            .try_send(Command::Save(Box::new(move |saved| drop(give.try_send(saved)))));
        let saved = taken
            .recv_timeout(PIPELINE_PATIENCE)
            .map_err(|_| io::Error::other("the pipeline does not answer"))?;
        let (memory, file) = (self.tap.memory, Direct::new(output)?);
        let mut emitter = Emitter::new(
            self.process.clone(),
            memory.sink_queue().chunk_bytes,
            memory.interned_entries(),
        );
        let start = Marker::Start(self.session.clone(), Some(Box::new(file.clone())));
        emitter.step(&mut Batch { marker: Some(start), ..Batch::default() }, 0);
        saved.replay(extent, &mut |batch, time| {
            emitter.step(batch, time);
            !file.has_failed()
        });
        let asides = mark.map(Aside::Note).into_iter().collect();
        let stop = Marker::Stop(self.session.id, Reply::default());
        emitter.step(&mut Batch { asides, marker: Some(stop), ..Batch::default() }, extent.until);
        file.result()
    }
}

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
    let kept = settings.length + settings.after + NOTICING;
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
