//! The control socket, by which `gputrail status`, `capture`, `snapshot` and `watch` reach a process.
//! Its thread sleeps until a client comes, and gives each a thread of its own.

pub mod protocol;
pub mod socket;

use crate::actors::lookback::mark;
use crate::backend::Command;
use crate::host::waiting::wait_until;
use crate::host::{clock, descriptor, identity, log, threads};
use crate::interest::Interest;
use crate::names::unique_id;
use crate::saver::Saver;
use crate::session::{Extent, Session, SessionId};
use crate::sinks::file;
use crate::tap::{self, Tap};
use crate::trigger::Incident;
use protocol::Request;
use socket::{Connection, Listener};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const MAX_CLIENTS: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(1);
/// For a client to take what we write, and for the pipeline to start or stop a session.
const PATIENCE: Duration = Duration::from_secs(10);

/// The listening descriptor and its inode. Relaxed: `in_forked_child` checks the one by the other.
static LISTENER: AtomicI32 = AtomicI32::new(-1);
static LISTENER_INODE: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Server {
    pub tap: &'static Tap,
    pub saver: Option<Saver>,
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

impl Server {
    pub fn start(self, name: &str) -> Result<(), String> {
        let refuse =
            |error: io::Error| format!("gputrail status cannot reach this process: {error}");
        let listener = Listener::bind(name).map_err(refuse)?;
        let raw = listener.0.file().map_err(refuse)?.as_raw_fd();
        LISTENER_INODE.store(descriptor::identity(raw).map_or(0, |(_, inode)| inode), Relaxed);
        LISTENER.store(raw, Relaxed);
        let server = Arc::new(self);
        threads::spawn("attach", move || {
            while let Ok(client) = listener.accept() {
                if Arc::strong_count(&server) > MAX_CLIENTS {
                    let _ = client.say("error it is busy with other clients");
                    continue;
                }
                let server = server.clone();
                threads::spawn("client", move || server.serve(&client)).unwrap_or_else(log::note);
            }
        })
    }

    fn serve(&self, client: &Connection) {
        let request = client.line(REQUEST_PATIENCE).ok().and_then(|line| Request::parse(&line));
        let served = client.set_patience(PATIENCE).and_then(|()| match (request, &self.saver) {
            (None, _) => client.say("error it does not know this request; its gputrail may be older"),
            (Some(Request::Status), _) => client.say(&self.status()),
            _ if tap::GATE.is_shut() => client.say("error its tracing is off after an internal error"),
            (Some(Request::Capture { length, categories }), _) => self.capture(client, length, categories),
            (_, None) => client.say("error it keeps no look-back; run it under `gputrail watch`, or use `gputrail capture`"),
            (Some(Request::Save(extent)), Some(saver)) => {
                client.say("ok")?;
                saver.save(extent, None, client.0.clone())
            }
            (Some(Request::Snapshot { until }), Some(saver)) => {
                let time = until.min(clock::now());
                let by_hand = Incident { time, trigger: "snapshot".into(), reason: "saved by hand".into() };
                let extent = Extent { from: time.saturating_sub(saver.length), until: time };
                client.say("ok")?;
                saver.save(extent, Some(mark(&by_hand)), client.0.clone())
            }
        });
        served.unwrap_or_else(|error| log::note(format!("a client was not served: {error}")));
    }

    fn status(&self) -> String {
        let (sessions, figures) = (self.tap.sessions.load(), self.tap.figures.load());
        let looks_back = |session: &Session| session.interest.meets(Interest::LOOKBACK);
        let state = match &sessions[..] {
            _ if tap::GATE.is_shut() => "off",
            [] => "dormant",
            [only] if looks_back(only) => "look-back",
            _ => "recording",
        };
        let gpus = if figures.gpus.is_empty() { (self.gpus)() } else { figures.gpus.clone() };
        let gpus: Vec<_> = gpus.iter().map(u32::to_string).collect();
        let rates = if sessions.is_empty() { [0; 3] } else { figures.per_second };
        let mut line = format!(
            "ok state={state} sessions={} gpus={} lost={}",
            sessions.len(),
            gpus.join(","),
            figures.lost
        );
        for ((name, total), rate) in
            ["work", "api_calls", "ranges"].into_iter().zip(figures.totals).zip(rates)
        {
            line += &format!(" {name}={total} {name}_per_second={rate}");
        }
        line.extend(
            figures.window.map(|(reach, bytes)| format!(" window_ns={reach} window_bytes={bytes}")),
        );
        line.extend(identity::rank().map(|rank| format!(" rank={rank}")));
        line.extend(identity::process_name().map(|name| format!(" name={name}")));
        line
    }

    fn capture(&self, client: &Connection, length: u64, categories: Interest) -> io::Result<()> {
        client.say("ok")?;
        let (tap, id, output) = (self.tap, SessionId(unique_id()), client.0.clone());
        let on_failure =
            move |_| drop(tap.commands.try_send(Command::Stop(id, Default::default())));
        let outlet = file::start(|| Ok(output), tap.memory.sink_queue(), on_failure)
            .map_err(io::Error::other)?;
        let (interest, started) = (Interest::WORK.with(categories), clock::now());
        let session =
            Session { id, trace: Session::own_trace(id), interest, started, counters: None };
        let _ = tap.commands.try_send(Command::Start(session, Some(outlet)));
        let is_recording = || tap.sessions.load().iter().any(|session| session.id == id);
        if wait_until(Instant::now() + PATIENCE, is_recording) {
            // Anything that the client does now, leaving included, ends the capture.
            let _ = client
                .set_read_patience(Duration::from_nanos(length))
                .and_then(|()| (&*client.0).read(&mut [0]));
        }
        tap.request(|reply| Command::Stop(id, reply), PATIENCE);
        Ok(())
    }
}
