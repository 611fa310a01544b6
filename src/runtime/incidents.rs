//! The flight recorder's thread: it acts on triggers.
//!
//! Under `gputrail watch` it passes a trigger on, and the watch fetches every rank's window. The
//! trigger is kept until the watch has settled it, so that a watch which is killed costs no file.

use crate::actors::recorder::window::Window;
use crate::actors::recorder::{Event, Lookback};
use crate::host::{log, table, threads};
use crate::runtime::saver::Saver;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::clock;
use gputrail_protocol::host::identity;
use gputrail_protocol::incidents::IncidentDirectory;
use gputrail_protocol::messages::{FromWatch, ToWatch};
use gputrail_protocol::schedule::Schedule;
use gputrail_protocol::settings::{LookbackSettings, OUTPUT, WatchKey};
use gputrail_protocol::socket::{Address, Connection};
use gputrail_protocol::trigger::Incident;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The window is kept this much longer than asked, for the time it takes to notice a trigger.
const NOTICING: u64 = 2 * SECOND;
/// A hang's file reaches back from when it began, as far as this allows.
const MAX_HANG_KEPT: u64 = 3600 * SECOND;
/// How often the watch is listened to while it owes an answer.
const LISTEN_PERIOD: u64 = 50 * MILLISECOND;
/// Within the time that exit waits for us.
const LEAVING_PATIENCE: Duration = Duration::from_millis(1700);
/// Triggers beyond this many unread or unsettled would fall into the cool-down anyway.
const MAX_TRIGGERS: usize = 64;

enum Message {
    Lookback(Event),
    Advice(String),
}

/// The thread, as the rest of the library sees it.
pub struct Recorder {
    pub saver: Saver,
    messages: flume::Sender<Message>,
}

impl Recorder {
    /// Starts the thread. The look-back is the emitter's to own.
    pub fn start(
        settings: &LookbackSettings,
        directory: Option<PathBuf>,
        saver: Saver,
        socket: &str,
        tell_daemon: fn(),
    ) -> Result<(Lookback, Self), String> {
        let (messages, inbox) = flume::bounded(MAX_TRIGGERS);
        let hang = settings.triggers.hang.unwrap_or(0).min(MAX_HANG_KEPT);
        let kept = settings.length + hang + settings.after + NOTICING;
        let window = Window::new(saver.session.interest, kept, settings.bytes, clock::now());
        let from_lookback = messages.clone();
        let tell = Box::new(move |event| drop(from_lookback.try_send(Message::Lookback(event))));
        let lookback = Lookback::new(saver.session.id, window, settings.triggers.clone(), tell);
        let thread = RecorderThread {
            saver: saver.clone(),
            key: settings.watch.clone(),
            socket: socket.to_owned(),
            watch: None,
            unsettled: VecDeque::new(),
            directory: directory.map(|path| IncidentDirectory { path, quota: settings.quota }),
            schedule: Schedule::new(settings.clone()),
            cooldown: settings.cooldown,
            quiet_until: 0,
            tell_daemon,
        };
        threads::spawn("save", move || thread.run(&inbox))?;
        Ok((lookback, Self { saver, messages }))
    }

    /// Has the watch say this, once for all its ranks.
    pub fn advise(&self, advice: String) {
        let _ = self.messages.try_send(Message::Advice(advice));
    }
}

struct RecorderThread {
    saver: Saver,
    key: Option<WatchKey>,
    /// The name of our control socket.
    socket: String,
    watch: Option<Connection>,
    /// The triggers that the watch has been told of, and has not dealt with yet.
    unsettled: VecDeque<Incident>,
    directory: Option<IncidentDirectory>,
    schedule: Schedule,
    cooldown: u64,
    /// For the daemon, and for the line that nothing is saved.
    quiet_until: u64,
    tell_daemon: fn(),
}

impl RecorderThread {
    fn run(mut self, inbox: &flume::Receiver<Message>) {
        table::leave_hosts();
        self.join_watch();
        // Said now, so that the first incident is not the one to find out.
        if self.watch.is_none()
            && let Some(line) =
                self.directory.as_ref().and_then(IncidentDirectory::foreseen_failure)
        {
            log::say(line);
        }
        loop {
            let listen = (!self.unsettled.is_empty()).then(|| clock::now() + LISTEN_PERIOD);
            let message = match self.schedule.due().into_iter().chain(listen).min() {
                Some(due) => {
                    inbox.recv_timeout(Duration::from_nanos(due.saturating_sub(clock::now())))
                }
                None => inbox.recv().map_err(Into::into),
            };
            match message {
                Ok(Message::Lookback(Event::Fired(incident))) => self.on_trigger(incident),
                Ok(Message::Lookback(Event::Stopped(_exit_waits))) => return self.leave(),
                Ok(Message::Advice(advice)) => _ = self.tell_watch(&ToWatch::Advice(advice)),
                Err(flume::RecvTimeoutError::Timeout) => {}
                Err(flume::RecvTimeoutError::Disconnected) => return,
            }
            while self.listen(Duration::ZERO).is_some() {}
            if self.schedule.due().is_some_and(|due| due <= clock::now()) {
                self.save();
            }
        }
    }

    fn join_watch(&mut self) {
        self.watch = self.key.as_ref().and_then(|key| {
            let watch = Connection::to_trusted(&Address::of_watch(&key.name)).ok()?;
            let join = ToWatch::Join { secret: key.secret.clone(), socket: self.socket.clone() };
            watch.say(&join.to_string()).ok()?;
            Some(watch)
        });
    }

    /// False if there is no watch, or no longer.
    fn tell_watch(&mut self, news: &ToWatch) -> bool {
        let tell = |watch: &Connection| watch.say(&news.to_string()).is_ok();
        if self.watch.as_ref().is_some_and(tell) {
            return true;
        }
        // The program may have closed our descriptor, with the watch still there.
        self.lose_watch();
        self.join_watch();
        self.watch.as_ref().is_some_and(tell)
    }

    /// Takes one answer of the watch, if one comes in time.
    fn listen(&mut self, patience: Duration) -> Option<FromWatch> {
        match self.watch.as_ref()?.line(patience) {
            Ok(line) => {
                let answer = FromWatch::parse(&line)?;
                if answer == FromWatch::Settled {
                    self.unsettled.pop_front();
                }
                Some(answer)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(_) => {
                self.lose_watch();
                None
            }
        }
    }

    /// What the watch has left undone is ours to save.
    fn lose_watch(&mut self) {
        self.watch = None;
        for incident in self.unsettled.drain(..) {
            self.schedule.offer(incident);
        }
    }

    fn on_trigger(&mut self, mut incident: Incident) {
        let who = match identity::rank() {
            Some(rank) => format!("rank {rank}"),
            None => format!("process {}", std::process::id()),
        };
        incident.reason = format!("on {who}, {}", incident.reason);
        let is_new = incident.time >= self.quiet_until;
        if is_new {
            self.quiet_until = incident.time + self.cooldown;
            (self.tell_daemon)();
        }
        if self.unsettled.len() == MAX_TRIGGERS {
            return;
        }
        while self.listen(Duration::ZERO).is_some() {}
        if self.tell_watch(&ToWatch::Fired(incident.clone())) {
            self.unsettled.push_back(incident);
        } else if self.directory.is_some() {
            self.schedule.offer(incident);
        } else if is_new {
            let reason = incident.reason;
            log::say(format!("{reason}; nothing is saved, since {OUTPUT} names no directory"));
        }
    }

    /// The watch holds us for a moment, in case it needs our window for another rank's trigger.
    fn leave(&mut self) {
        let deadline = Instant::now() + LEAVING_PATIENCE;
        if self.tell_watch(&ToWatch::Leaving) {
            let left = || deadline.saturating_duration_since(Instant::now());
            while self.listen(left()).is_some_and(|answer| answer != FromWatch::Go) {}
        }
        self.save();
    }

    fn save(&mut self) {
        let Some((incident, extent)) = self.schedule.take(clock::now()) else { return };
        let Some(directory) = &self.directory else { return };
        let outcome = directory.save(&incident, &mut |file| self.saver.save(extent, None, file));
        if outcome.file.is_none() {
            self.schedule.cancel_cooldown();
        }
        log::say(outcome.line);
    }
}
