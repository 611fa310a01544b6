//! Serves `/metrics` from one thread, with a fixed number of descriptors.
//!
//! HTTP servers take a thread or a descriptor for each client, and a watch that has run out of either
//! loses incidents. Here a client that is slow waits in a short list, and the oldest makes way.

use anyhow::{Context, Result};
use gputrail_model::names::printable;
use gputrail_protocol::control::socket::wait_for_any;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

pub const MAX_CLIENTS: usize = 32;
/// Fewer than `MAX_CLIENTS`, so that each client is looked at before newer ones can push it out.
const ACCEPTED_AT_ONCE: usize = 4;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// For the request and the response together.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// Where to listen, as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricsAddress(String);

impl MetricsAddress {
    /// With no host it is loopback. The address may be pasted from a URL.
    pub fn parse(text: &str) -> Result<Self, String> {
        let address = text.trim().trim_matches(['"', '\'']).to_lowercase();
        let address = address.trim_start_matches("http://").trim_end_matches('/');
        let address = address.trim_end_matches("/metrics");
        let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
        let Ok(port) = port.parse::<u16>() else {
            let shown = printable(text.as_bytes(), 60);
            return Err(format!(
                "{shown:?} is not a port or HOST:PORT, such as 9464 or 0.0.0.0:9464"
            ));
        };
        let host = if host.is_empty() { "127.0.0.1" } else { host };
        Ok(Self(format!("{host}:{port}")))
    }

    pub fn listen(&self) -> Result<TcpListener> {
        let listener = TcpListener::bind(&self.0);
        let listener = listener.with_context(|| format!("cannot serve metrics at {}", self.0))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }
}

enum Stage {
    /// With the request so far.
    Reading(Vec<u8>),
    /// With the response, and how much of it is sent.
    Writing(Vec<u8>, usize),
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
    stage: Stage,
}

impl Client {
    fn watched(&self) -> libc::pollfd {
        let events = match self.stage {
            Stage::Reading(_) => libc::POLLIN,
            Stage::Writing(..) => libc::POLLOUT,
        };
        libc::pollfd { fd: self.stream.as_raw_fd(), events, revents: 0 }
    }

    /// Reads or writes what it can without waiting. False once it is done with.
    fn advance(&mut self, scrape: &impl Fn() -> String) -> bool {
        if let Stage::Reading(request) = &mut self.stage {
            let mut bytes = [0; MAX_REQUEST_BYTES];
            match self.stream.read(&mut bytes) {
                Ok(0) => return false,
                Ok(length) => request.extend(&bytes[..length]),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
            let Some(response) = respond(request, scrape) else { return true };
            self.stage = Stage::Writing(response, 0);
        }
        let Stage::Writing(response, sent) = &mut self.stage else { return true };
        match self.stream.write(&response[*sent..]) {
            Ok(length) => *sent += length,
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        *sent < response.len()
    }
}

/// None while the request is not whole.
fn respond(bytes: &[u8], scrape: &impl Fn() -> String) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let (status, body) = match (parsed, request.method, path) {
        (Ok(httparse::Status::Partial), ..) if bytes.len() < MAX_REQUEST_BYTES => return None,
        (Ok(httparse::Status::Partial) | Err(_), ..) => ("400 Bad Request", String::new()),
        (_, Some("GET" | "HEAD"), Some("/metrics" | "/metrics/")) => ("200 OK", scrape()),
        (_, Some("GET" | "HEAD"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let length = body.len();
    let mut response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {length}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
    );
    if request.method != Some("HEAD") {
        response += &body;
    }
    Some(response.into_bytes())
}

fn accept(listener: &TcpListener, clients: &mut VecDeque<Client>) {
    for _ in 0..ACCEPTED_AT_ONCE {
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(_) => return std::thread::sleep(PAUSE),
        };
        if stream.set_nonblocking(true).is_ok() {
            if clients.len() == MAX_CLIENTS {
                clients.pop_front();
            }
            let deadline = Instant::now() + PATIENCE;
            clients.push_back(Client { stream, deadline, stage: Stage::Reading(Vec::new()) });
        }
    }
}

/// `listener` must not block.
pub fn serve(listener: &TcpListener, scrape: impl Fn() -> String) {
    let mut clients = VecDeque::<Client>::new();
    loop {
        let mut watched: Vec<_> = clients.iter().map(Client::watched).collect();
        watched.push(libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 });
        let oldest = clients.front();
        let patience =
            oldest.map(|oldest| oldest.deadline.saturating_duration_since(Instant::now()));
        if wait_for_any(&mut watched, patience).is_err() {
            std::thread::sleep(PAUSE);
        }
        let mut readiness = watched.iter().map(|watched| watched.revents != 0);
        clients.retain_mut(|client| {
            let is_ready = readiness.next() == Some(true);
            Instant::now() < client.deadline && (!is_ready || client.advance(&scrape))
        });
        accept(listener, &mut clients);
    }
}
