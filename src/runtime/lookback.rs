//! Sets up the flight recorder, and gives the part that acts on its triggers a thread.

use crate::actors::recorder::incidents::{Incidents, MAX_TRIGGERS};
use crate::actors::recorder::saver::Saver;
use crate::actors::recorder::{Event, Recorder, window_for};
use crate::host::waiting::Answer;
use crate::host::{table, threads};
use flume::RecvTimeoutError;
use gputrail_protocol::control::status::Judged;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::LookbackSettings;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long the load waits until the process has introduced itself to `gputrail watch`.
const JOINING_PATIENCE: Duration = Duration::from_millis(500);

enum Message {
    FromRecorder(Event),
    Advice(String),
}

/// The flight recorder, as the rest of the runtime reaches it.
pub struct Lookback {
    pub saver: Saver,
    /// For `gputrail status`.
    pub judged: Arc<Mutex<Option<Judged>>>,
    messages: flume::Sender<Message>,
}

impl Lookback {
    /// Starts the thread that acts on triggers. The recorder is still to be given the batches.
    pub fn start(
        settings: &LookbackSettings,
        directory: Option<PathBuf>,
        saver: Saver,
        socket: &str,
        tell_daemon: fn(),
    ) -> Result<(Self, Recorder), String> {
        let (messages, inbox) = flume::bounded(MAX_TRIGGERS);
        let from_recorder = messages.clone();
        let tell = Box::new(move |event| {
            let _ = from_recorder.try_send(Message::FromRecorder(event));
        });
        let window = window_for(settings, saver.session.interest, clock::now());
        let mut recorder = Recorder::new(saver.session.id, window, settings.triggers.clone(), tell);
        if settings.watch.is_some() {
            recorder.track_in_any_case();
        }
        let mut incidents = Incidents::new(settings, directory, saver.clone(), socket, tell_daemon);
        let judged = Arc::<Mutex<_>>::default();
        let theirs = judged.clone();
        let joined = Answer::default();
        let their_answer = joined.clone();
        threads::spawn("save", move || {
            table::leave_hosts();
            incidents.begin();
            their_answer.give(());
            run_incidents(incidents, &inbox, &theirs);
        })?;
        if settings.watch.is_some() {
            // A rank that is stopped or killed before it has joined would be missed without a word.
            joined.take_within(JOINING_PATIENCE);
        }
        Ok((Self { saver, judged, messages }, recorder))
    }

    /// Has `gputrail watch` say this, once for all its ranks.
    pub fn advise(&self, advice: String) {
        let _ = self.messages.try_send(Message::Advice(advice));
    }
}

fn run_incidents(
    mut incidents: Incidents,
    inbox: &flume::Receiver<Message>,
    judged: &Mutex<Option<Judged>>,
) {
    loop {
        let now = clock::now();
        let message = match incidents.deadline(now) {
            Some(due) => inbox.recv_timeout(Duration::from_nanos(due.saturating_sub(now))),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        match message {
            Ok(Message::FromRecorder(Event::Fired(incident))) => incidents.on_trigger(incident),
            Ok(Message::FromRecorder(Event::Bulletin(bulletin))) => {
                incidents.on_bulletin(bulletin, clock::now());
                *threads::locked(judged) = incidents.judged();
            }
            Ok(Message::FromRecorder(Event::Stopped(reply))) => {
                incidents.finish();
                return drop(reply);
            }
            Ok(Message::Advice(advice)) => incidents.advise(advice),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        incidents.tick(clock::now());
    }
}
