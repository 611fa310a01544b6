//! The control socket, by which `gputrail status`, `capture`, `snapshot` and `watch` reach a process.
//! Its thread sleeps until a client comes, and gives each a thread of its own.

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
use gputrail_protocol::control::socket::{self, Connection, Listener};
use gputrail_protocol::control::status::{Figures, State, Status};
use gputrail_protocol::host::{clock, descriptor, identity};
use gputrail_protocol::incident::Incident;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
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
/// How often a socket in the host's table is checked, and how long a lack of descriptors is waited out.
const RETRY_PERIOD: Duration = Duration::from_millis(500);
/// What serving a client may allocate: a compressor, chunks and interned names.
const CLIENT_BYTES: usize = 4 << 20;

/// The listening descriptor and its inode, if it is in the host's table. Relaxed: `in_forked_child` checks the one by the other.
static LISTENER: AtomicI32 = AtomicI32::new(-1);
static LISTENER_INODE: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Server {
    pub tap: &'static Tap,
    pub saver: Option<Saver>,
    pub figures: Arc<Mutex<Figures>>,
    /// Asks the vendors which GPUs the program uses.
    pub gpus: fn() -> Vec<u32>,
}

/// A child would keep the socket alive, with nobody to answer, once its parent is gone.
pub(crate) fn in_forked_child() {
    let listener = LISTENER.swap(-1, Relaxed);
    if descriptor::identity(listener)
        .is_some_and(|(_, inode)| inode == LISTENER_INODE.load(Relaxed))
    {
        // SAFETY: it is our descriptor, and the thread that owned it does not exist here.
        unsafe { libc::close(listener) };
    }
}

fn bind(name: &str) -> io::Result<Listener> {
    let listener = Listener::bind(name)?;
    if !table::is_our_own() {
        let raw = listener.0.file()?.as_raw_fd();
        LISTENER_INODE.store(descriptor::identity(raw).map_or(0, |(_, inode)| inode), Relaxed);
        LISTENER.store(raw, Relaxed);
    }
    Ok(listener)
}

/// Sleeps until a client comes. A socket that the host has closed is bound anew.
fn next_client(listener: &mut Listener, name: &str) -> Connection {
    loop {
        let Ok(readable) = socket::readable(&listener.0) else {
            match bind(name) {
                Ok(new) => *listener = new,
                Err(_) => std::thread::sleep(RETRY_PERIOD),
            }
            continue;
        };
        let patience = (!table::is_our_own()).then_some(RETRY_PERIOD);
        match socket::wait_for_any(&mut [readable], patience).and_then(|()| listener.accept()) {
            Ok(client) => return client,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(RETRY_PERIOD),
        }
    }
}

fn respond(client: &Connection, response: &Response) -> io::Result<()> {
    client.say(&response.to_string())
}

fn refuse(client: &Connection, why: &str) -> io::Result<()> {
    respond(client, &Response::Refused(why.to_owned()))
}

impl Server {
    pub fn start(self, name: String) -> Result<(), String> {
        let bound = Answer::default();
        let theirs = bound.clone();
        let server = Arc::new(self);
        let manual_clients = Arc::new(());
        threads::spawn("attach", move || {
            table::leave_hosts();
            let mut listener = match bind(&name) {
                Ok(listener) => listener,
                Err(error) => return theirs.give(Err(error)),
            };
            theirs.give(Ok(()));
            loop {
                let _ = server.admit(next_client(&mut listener, &name), &manual_clients);
            }
        })?;
        let result = bound.take_within(ERRAND_PATIENCE).unwrap_or(Ok(()));
        result.map_err(|error| format!("gputrail status cannot reach this process: {error}"))
    }

    /// Each client that is served holds a reference to the server, by which they are counted.
    fn admit(self: &Arc<Self>, client: Connection, manual_clients: &Arc<()>) -> io::Result<()> {
        if !client.is_trusted() {
            return refuse(&client, "it admits only its own user and root");
        }
        if Arc::strong_count(self) > MAX_CLIENTS {
            return respond(&client, &Response::Busy);
        }
        if let Err(why) = memory::check_spare(CLIENT_BYTES, 0) {
            return refuse(&client, &why);
        }
        let client = Arc::new(client);
        let manual_clients = Arc::downgrade(manual_clients);
        let (server, theirs, counted) = (self.clone(), client.clone(), manual_clients.clone());
        // A process at its limit of threads or address space must still give its window.
        let spawned = memory::check_spare(0, 1)
            .and_then(|()| threads::spawn("client", move || server.serve(&theirs, &counted)));
        if spawned.is_err() {
            self.serve(&client, &manual_clients);
        }
        Ok(())
    }

    fn serve(&self, client: &Connection, manual_clients: &std::sync::Weak<()>) {
        let request =
            client.line(REQUEST_PATIENCE).ok().and_then(|line| Request::parse(line.trim()));
        let is_manual = matches!(request, Some(Request::Capture { .. } | Request::Snapshot { .. }));
        let _place = is_manual.then(|| manual_clients.upgrade());
        let served = match request {
            None => refuse(client, "it does not know this request; its gputrail may be older"),
            // One reference is the listening thread's.
            _ if is_manual && manual_clients.strong_count() > MAX_MANUAL_CLIENTS + 1 => {
                respond(client, &Response::Busy)
            }
            Some(request) => {
                client.set_patience(PATIENCE).and_then(|()| self.answer(client, request))
            }
        };
        served.unwrap_or_else(|error| log::note(format!("a client was not served: {error}")));
    }

    fn answer(&self, client: &Connection, request: Request) -> io::Result<()> {
        match request {
            Request::Status => respond(client, &Response::Ok(self.status().to_string())),
            Request::Capture { length, categories } => self.capture(client, length, categories),
            Request::Save(extent) => self.save(client, |_| extent, None),
            Request::Snapshot { until } => {
                let time = until.min(clock::now());
                let by_hand =
                    Incident { time, trigger: "snapshot".into(), reason: "saved by hand".into() };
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
