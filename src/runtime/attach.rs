//! The control socket, by which `gputrail status`, `capture`, `snapshot` and `watch` reach a process.
//! Its thread sleeps until a client comes, and gives each a thread of its own.

use super::listener::{bind, next_client};
use super::lookback::Lookback;
use crate::actors::recorder::mark;
use crate::actors::recorder::saver::Saver;
use crate::host::threads::locked;
use crate::host::waiting::Answer;
use crate::host::{log, memory, table, threads};
use crate::pipeline::backend::Command;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::sinks::file;
use crate::tap::Tap;
use gputrail_model::interest::Interest;
use gputrail_model::names::unique_id;
use gputrail_model::session::{Extent, SessionId};
use gputrail_protocol::control::request::{Request, Response};
use gputrail_protocol::control::socket::Connection;
use gputrail_protocol::control::status::{Figures, Judged, State, Status};
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::incident::Incident;
use std::io::{self, ErrorKind, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MAX_CLIENTS: usize = 24;
/// Of those, captures and snapshots. The rest is left for `gputrail watch` and `status`.
const MAX_MANUAL_CLIENTS: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(1);
/// For a client to take what we write, and for the pipeline to start or stop a session.
const PATIENCE: Duration = Duration::from_secs(10);
/// For our thread to bind the socket at load, and for the driver to say which GPUs are in use.
const ERRAND_PATIENCE: Duration = Duration::from_secs(1);
/// What serving a client may allocate: a compressor, chunks and interned names.
const CLIENT_BYTES: usize = 4 << 20;

pub struct Server {
    tap: &'static Tap,
    saver: Option<Saver>,
    judged: Arc<Mutex<Option<Judged>>>,
    figures: Arc<Mutex<Figures>>,
    /// Asks the vendors which GPUs the program uses.
    gpus: fn() -> Vec<u32>,
    clients: ClientCount,
    manual_clients: ClientCount,
}

/// How many clients are being served. Relaxed: only the number matters.
#[derive(Default)]
struct ClientCount(AtomicUsize);

/// Counts a client until it is dropped.
struct Seat(&'static ClientCount);

impl ClientCount {
    fn take_seat(&'static self, limit: usize) -> Option<Seat> {
        let one_more = |taken| (taken < limit).then_some(taken + 1);
        self.0.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Seat(self))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

fn respond(client: &Connection, response: &Response) -> io::Result<()> {
    client.say(&response.to_string())
}

fn refuse(client: &Connection, why: &str) -> io::Result<()> {
    respond(client, &Response::Refused(why.to_owned()))
}

impl Server {
    pub fn new(
        tap: &'static Tap,
        lookback: Option<&Lookback>,
        figures: Arc<Mutex<Figures>>,
        gpus: fn() -> Vec<u32>,
    ) -> Self {
        Self {
            tap,
            saver: lookback.map(|lookback| lookback.saver.clone()),
            judged: lookback.map(|lookback| lookback.judged.clone()).unwrap_or_default(),
            figures,
            gpus,
            clients: ClientCount::default(),
            manual_clients: ClientCount::default(),
        }
    }

    pub fn start(self, name: String) -> Result<(), String> {
        let bound = Answer::default();
        let theirs = bound.clone();
        let server: &'static Self = Box::leak(Box::new(self));
        threads::spawn("attach", move || {
            table::leave_hosts();
            let mut listener = match bind(&name) {
                Ok(listener) => listener,
                Err(error) => return theirs.give(Err(error)),
            };
            theirs.give(Ok(()));
            loop {
                let _ = server.admit(next_client(&mut listener, &name));
            }
        })?;
        let result = bound.take_within(ERRAND_PATIENCE).unwrap_or(Ok(()));
        result.map_err(|error| format!("gputrail status cannot reach this process: {error}"))
    }

    fn admit(&'static self, client: Connection) -> io::Result<()> {
        if !client.is_trusted() {
            return refuse(&client, "it admits only its own user and root");
        }
        let Some(seat) = self.clients.take_seat(MAX_CLIENTS) else {
            return respond(&client, &Response::Busy);
        };
        if let Err(why) = memory::check_spare(CLIENT_BYTES, 0) {
            return refuse(&client, &why);
        }
        let client = Arc::new(client);
        let theirs = client.clone();
        let serve = move || {
            self.serve(&theirs);
            drop(seat);
        };
        // A process at its limit of threads or address space must still give its window.
        if memory::check_spare(0, 1).and_then(|()| threads::spawn("client", serve)).is_err() {
            self.serve(&client);
        }
        Ok(())
    }

    fn serve(&'static self, client: &Connection) {
        if let Err(error) = self.take_request(client) {
            log::note(format!("a client was not served: {error}"));
        }
    }

    fn take_request(&'static self, client: &Connection) -> io::Result<()> {
        let line = client.line(REQUEST_PATIENCE).unwrap_or_default();
        let Some(request) = Request::parse(line.trim()) else {
            return refuse(client, "it does not know this request; its gputrail may be older");
        };
        client.set_patience(PATIENCE)?;
        if !matches!(request, Request::Capture { .. } | Request::Snapshot { .. }) {
            return self.answer(client, request);
        }
        match self.manual_clients.take_seat(MAX_MANUAL_CLIENTS) {
            Some(_seat) => self.answer(client, request),
            None => respond(client, &Response::Busy),
        }
    }

    fn answer(&self, client: &Connection, request: Request) -> io::Result<()> {
        match request {
            Request::Status => respond(client, &Response::Ok(self.status().to_string())),
            Request::Capture { length, categories } => self.capture(client, length, categories),
            Request::Save(extent) => self.save(client, |_| extent, None),
            Request::Snapshot { until } => {
                let time = until.min(clock::now());
                let by_hand = Incident::new(time, "snapshot", "saved by hand".into());
                let extent = |length| Extent { from: time.saturating_sub(length), until: time };
                self.save(client, extent, Some(&by_hand))
            }
        }
    }

    /// `extent` is told the look-back's length.
    fn save(
        &self,
        client: &Connection,
        extent: impl FnOnce(u64) -> Extent,
        trigger: Option<&Incident>,
    ) -> io::Result<()> {
        let Some(saver) = &self.saver else {
            let why =
                "it keeps no look-back; run it under `gputrail watch`, or use `gputrail capture`";
            return refuse(client, why);
        };
        if crate::tap::GATE.is_shut() {
            return refuse(
                client,
                "its tracing is off after an internal error, or a lack of memory",
            );
        }
        respond(client, &Response::Ok(String::new()))?;
        saver.save(extent(saver.length), trigger.map(mark), &mut &*client.0)?;
        log::note("a client has had the window");
        Ok(())
    }

    fn status(&self) -> Status {
        let sessions = self.tap.sessions.load();
        let reason = self.tap.condition.why_off().map(str::to_owned);
        let state = match &sessions[..] {
            _ if reason.is_some() => State::Off,
            [] => State::Dormant,
            [only] if only.interest.meets(Interest::LOOKBACK) => State::Lookback,
            _ => State::Recording,
        };
        let mut figures = locked(&self.figures).clone();
        if figures.gpus.is_empty() {
            figures.gpus = table::in_hosts(ERRAND_PATIENCE, self.gpus).unwrap_or_default();
        }
        if sessions.is_empty() {
            figures.per_second = Default::default();
        }
        Status {
            state,
            reason,
            name: identity::process_name(),
            rank: identity::rank(),
            sessions: sessions.len() as u64,
            judged: *locked(&self.judged),
            figures,
        }
    }

    fn capture(&self, client: &Connection, length: u64, categories: Interest) -> io::Result<()> {
        let tap = self.tap;
        let id = SessionId(unique_id());
        // The trace follows the answer, so its thread waits for that.
        let answered = Answer::default();
        let theirs = answered.clone();
        let open = move || {
            theirs.take_within(2 * PATIENCE).flatten().ok_or(ErrorKind::NotConnected.into())
        };
        let on_failure = move |_| tap.send(Command::Stop(id, Reply::default()));
        let outlet = tap
            .admit_session(0)
            .and_then(|()| file::start(open, tap.memory.sink_queue(), on_failure));
        let outlet = match outlet {
            Ok(outlet) => outlet,
            Err(why) => return refuse(client, &why),
        };
        let interest = Interest::WORK.with(categories);
        let session = Session {
            id,
            trace: Session::own_trace(id),
            interest,
            started: 0,
            counters: None,
            ranges: None,
        };
        if !tap.start_session(session, outlet, PATIENCE) {
            answered.give(None);
            return refuse(client, "its pipeline does not start");
        }
        let missing = tap.condition.refusal().unwrap_or_default().to_owned();
        let said = respond(client, &Response::Ok(missing));
        answered.give(Some(client.0.clone()));
        if said.and_then(|()| client.set_read_patience(Duration::from_nanos(length))).is_ok() {
            // Anything that the client does now, leaving included, ends the capture.
            let _ = (&*client.0).read(&mut [0]);
        }
        tap.request(|reply| Command::Stop(id, reply), PATIENCE);
        Ok(())
    }
}
