//! A request to one process, and what comes back. An exchange never blocks, so one thread can have
//! many under way, and a process that is stopped holds up no other.

use super::processes::explain;
use anyhow::{Result, anyhow, bail, ensure};
use gputrail_model::names::printable;
use gputrail_protocol::control::request::{BUSY, Request, Response};
use gputrail_protocol::control::socket;
use gputrail_protocol::control::socket::{Address, Connection, MAX_LINE_BYTES};
use gputrail_protocol::trace_file::preamble::end_of_sequence;
use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

/// A process answers at once unless it is stopped. A capture, which must start first, gets the longer time.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
const DATA_PATIENCE: Duration = Duration::from_secs(12);
/// A machine that is busy answering for the other processes gets more time, up to this.
const MAX_ANSWER_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PERIOD: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 256 << 10;

enum State {
    /// With the answer's line so far.
    Asked(Connection, Vec<u8>),
    /// The process was busy, and is asked again at this time.
    Retrying(Instant),
    /// With the last bytes of the trace so far.
    Receiving(Connection, Vec<u8>),
    Over(Result<()>),
}

pub struct Exchange<W> {
    pub address: Address,
    request: Request,
    state: State,
    began: Instant,
    deadline: Instant,
    /// What follows `ok`, once that has come.
    pub answer: Option<String>,
    /// Takes the trace.
    pub output: W,
}

impl<W: Write> Exchange<W> {
    pub fn begin(address: Address, request: Request, output: W) -> Self {
        let began = Instant::now();
        let is_capture = matches!(request, Request::Capture { .. });
        let deadline = began + if is_capture { DATA_PATIENCE } else { ANSWER_PATIENCE };
        let state = ask(&address, request);
        Self { address, request, state, began, deadline, answer: None, output }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Over(_))
    }

    pub fn connection(&self) -> Option<&Connection> {
        match &self.state {
            State::Asked(connection, _) | State::Receiving(connection, _) => Some(connection),
            State::Retrying(_) | State::Over(_) => None,
        }
    }

    pub fn give_up(&mut self) {
        self.fail("it was not waited for");
    }

    /// Ends it for this reason, unless it is over.
    pub fn fail(&mut self, reason: &'static str) {
        if !self.is_over() {
            self.state = State::Over(Err(anyhow!(reason)));
        }
    }

    /// Why the answer or the trace is not whole.
    pub fn failure(&self) -> Option<&anyhow::Error> {
        match &self.state {
            State::Over(result) => result.as_ref().err(),
            _ => None,
        }
    }

    /// Takes what has arrived. True if that was anything.
    fn advance(&mut self, buffer: &mut [u8]) -> bool {
        let received = match &self.state {
            State::Over(_) => return false,
            State::Retrying(time) => {
                if *time <= Instant::now() {
                    self.state = ask(&self.address, self.request);
                }
                return false;
            }
            State::Asked(connection, _) | State::Receiving(connection, _) => {
                connection.read_now(buffer)
            }
        };
        let taken = match received {
            Ok(0) => self.end(),
            Ok(length) => self.take(&buffer[..length]),
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && Instant::now() < self.deadline =>
            {
                return false;
            }
            Err(error) if error.kind() == ErrorKind::ConnectionReset => self.end(),
            Err(error) => Err(explain(error)),
        };
        if let Err(error) = taken {
            self.state = State::Over(Err(error));
        }
        matches!(self.state, State::Receiving(..) | State::Over(Ok(())))
    }

    /// Plans another attempt. False if the deadline leaves no time for one.
    fn retry(&mut self) -> bool {
        let has_time = Instant::now() < self.deadline;
        if has_time {
            self.state = State::Retrying(Instant::now() + RETRY_PERIOD);
        }
        has_time
    }

    /// Handles the end of the connection.
    fn end(&mut self) -> Result<()> {
        let State::Receiving(_, last) = &self.state else {
            // If the program has closed the library's socket, the library binds it again, so we ask once
            // more. A process that has ended refuses that attempt.
            ensure!(self.retry(), "it has ended");
            return Ok(());
        };
        ensure!(*last == end_of_sequence(self.address.pid), "its trace broke off");
        self.state = State::Over(Ok(()));
        Ok(())
    }

    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.state {
            State::Asked(_, line) => {
                let end = bytes.iter().position(|&byte| byte == b'\n');
                line.extend(&bytes[..end.unwrap_or(bytes.len())]);
                ensure!(line.len() <= MAX_LINE_BYTES, "its answer makes no sense");
                let Some(end) = end else { return Ok(()) };
                let line = String::from_utf8_lossy(line).into_owned();
                self.take_answer(&line)?;
                self.take(&bytes[end + 1..])
            }
            State::Receiving(_, last) => {
                self.output.write_all(bytes)?;
                let footer_bytes = end_of_sequence(self.address.pid).len();
                last.extend(&bytes[bytes.len().saturating_sub(footer_bytes)..]);
                last.drain(..last.len().saturating_sub(footer_bytes));
                self.deadline = self.deadline.max(Instant::now() + DATA_PATIENCE);
                Ok(())
            }
            State::Retrying(_) | State::Over(_) => Ok(()),
        }
    }

    fn take_answer(&mut self, line: &str) -> Result<()> {
        let is_urgent = matches!(self.request, Request::Save(_));
        match Response::parse(line) {
            Response::Ok(text) => self.answer = Some(text),
            Response::Busy if is_urgent && self.retry() => return Ok(()),
            Response::Busy => bail!(BUSY),
            Response::Refused(why) => bail!(printable(why.as_bytes(), MAX_LINE_BYTES)),
        }
        if let Request::Capture { length, .. } = self.request {
            self.deadline = Instant::now() + Duration::from_nanos(length) + DATA_PATIENCE;
        }
        self.state = match std::mem::replace(&mut self.state, State::Over(Ok(()))) {
            State::Asked(connection, _) if self.request != Request::Status => {
                State::Receiving(connection, Vec::new())
            }
            _ => State::Over(Ok(())),
        };
        Ok(())
    }
}

fn ask(address: &Address, request: Request) -> State {
    match Connection::to(&address.name) {
        Ok(connection) => {
            // A process that refuses us may have hung up already, and its answer says why.
            let _ = connection.say(&request.to_string());
            State::Asked(connection, Vec::new())
        }
        Err(error) => State::Over(Err(explain(error))),
    }
}

/// What to wait on for these exchanges.
pub fn watched<W: Write>(exchanges: &[Exchange<W>]) -> impl Iterator<Item = libc::pollfd> {
    let connections = exchanges.iter().filter_map(Exchange::connection);
    connections.filter_map(|connection| socket::readable(&connection.0).ok())
}

/// Takes what has arrived for each.
pub fn advance_all<W: Write>(exchanges: &mut [Exchange<W>]) {
    let mut buffer = vec![0; READ_BYTES];
    let mut has_any_moved = false;
    for exchange in exchanges.iter_mut() {
        has_any_moved |= exchange.advance(&mut buffer);
    }
    if has_any_moved {
        for exchange in exchanges.iter_mut().filter(|exchange| exchange.answer.is_none()) {
            let later =
                (Instant::now() + ANSWER_PATIENCE).min(exchange.began + MAX_ANSWER_PATIENCE);
            exchange.deadline = exchange.deadline.max(later);
        }
    }
}

/// Runs until every exchange is over, and calls `meanwhile` at least every 25 ms.
pub fn finish_all<W: Write>(
    exchanges: &mut [Exchange<W>],
    mut meanwhile: impl FnMut(&mut [Exchange<W>]),
) {
    while !exchanges.iter().all(Exchange::is_over) {
        let mut connections: Vec<_> = watched(exchanges).collect();
        let _ = socket::wait_for_any(&mut connections, Some(RETRY_PERIOD / 2));
        advance_all(exchanges);
        meanwhile(exchanges);
    }
}
