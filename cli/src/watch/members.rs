//! The processes under a `gputrail watch`. Each keeps a connection to it for as long as it lives.
//!
//! A process may have become any user. It shows that it descends from the command by the secret in
//! its environment, and nothing is taken from a connection that has not.

use gputrail_analysis::bulletin::Bulletin;
use gputrail_protocol::control::socket;
use gputrail_protocol::control::socket::{Address, Connection, Listener, MAX_LINE_BYTES};
use gputrail_protocol::control::watch::{FromWatch, Introduction, ToWatch};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::WatchKey;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// All that a socket holds, so that no verdict is given on half of what has arrived.
const READ_BYTES: usize = 256 << 10;
/// Other users' connections that have not shown the secret yet. Beyond this the oldest is dropped.
const MAX_STRANGERS: usize = 128;
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Joiner {
    pub address: Address,
    /// In the watch's namespace. None if it has none there.
    pub pid: Option<u32>,
    pub introduction: Introduction,
}

pub enum News {
    Joined(Joiner),
    /// Its connection is over.
    Left(Address),
    Bulletin(Address, Bulletin),
    Fired(Address, Incident),
    Advice(String),
    Leaving(Address),
    /// From `gputrail snapshot`, with the pids that it saves.
    AsksForLogbook(Connection, Vec<u32>),
}

struct Member {
    connection: Connection,
    unread: Vec<u8>,
    /// Of its control socket. None until it has shown the secret.
    address: Option<Address>,
    is_stranger: bool,
    /// If it is no process of the command's, but asks for the logbook of these.
    wanted_pids: Option<Vec<u32>>,
}

impl Member {
    /// False once there is no more to be read from the connection.
    fn read(&mut self, buffer: &mut [u8], secret: &str, news: &mut Vec<News>) -> bool {
        match self.connection.read_now(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Ok(0) | Err(_) => return false,
            Ok(length) => self.unread.extend(&buffer[..length]),
        }
        let unread = std::mem::take(&mut self.unread);
        let mut rest = &unread[..];
        loop {
            let Ok(message) = ToWatch::take(&mut rest) else { return false };
            let Some(message) = message else { break };
            if !self.take(message, secret, news) {
                return false;
            }
        }
        self.unread = rest.to_vec();
        self.address.is_some() || self.unread.len() <= MAX_LINE_BYTES
    }

    /// False if the message ends the connection.
    fn take(&mut self, message: ToWatch, secret: &str, news: &mut Vec<News>) -> bool {
        let heard = match (message, self.address.clone()) {
            (ToWatch::Join { secret: shown, introduction }, None) if shown == secret => {
                self.address = Address::parse(&introduction.socket);
                self.is_stranger = false;
                let pid = self.connection.peer_pid();
                self.address
                    .clone()
                    .map(|address| News::Joined(Joiner { address, pid, introduction }))
            }
            (ToWatch::Logbook(pids), None) if !self.is_stranger => {
                self.wanted_pids = Some(pids);
                None
            }
            (ToWatch::Bulletin(bytes), Some(address)) => {
                Bulletin::decode(&bytes).map(|bulletin| News::Bulletin(address, bulletin))
            }
            (ToWatch::Fired(incident), Some(address)) => Some(News::Fired(address, incident)),
            (ToWatch::Advice(advice), Some(_)) => Some(News::Advice(advice)),
            (ToWatch::Leaving, Some(address)) => Some(News::Leaving(address)),
            _ => None,
        };
        let goes_on = heard.is_some();
        news.extend(heard);
        goes_on
    }
}

pub struct Members {
    listener: Listener,
    secret: String,
    members: Vec<Member>,
    buffer: Vec<u8>,
    paused_until: Option<Instant>,
    /// Whether any process has ever joined.
    pub has_had_any: bool,
}

impl Members {
    pub fn listen(key: &WatchKey) -> io::Result<Self> {
        let listener = Listener::bind(&Address::of_watch(&key.name))?;
        let secret = key.secret.clone();
        Ok(Self {
            listener,
            secret,
            members: Vec::new(),
            buffer: vec![0; READ_BYTES],
            paused_until: None,
            has_had_any: false,
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.members.iter().filter_map(|member| member.address.as_ref())
    }

    /// Whether `news` must be called again soon, even if nothing is readable.
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// What to wait on for news.
    pub fn watched(&self) -> impl Iterator<Item = libc::pollfd> {
        let listener = Some(&self.listener.0).filter(|_| !self.is_paused());
        let connections = self.members.iter().map(|member| &*member.connection.0);
        connections.chain(listener).filter_map(|descriptor| socket::readable(descriptor).ok())
    }

    /// Takes what has arrived.
    pub fn news(&mut self) -> Vec<News> {
        self.accept();
        let mut news = Vec::new();
        let is_over = |member: &mut Member| {
            let goes_on = member.read(&mut self.buffer, &self.secret, &mut news);
            self.has_had_any |= member.address.is_some();
            !goes_on
        };
        let over: Vec<_> = self.members.extract_if(.., is_over).collect();
        for Member { connection, address, wanted_pids, .. } in over {
            // A process whose descriptor was closed under it may have joined again by now.
            let gone = address.filter(|gone| self.addresses().all(|address| address != gone));
            news.extend(gone.map(News::Left));
            news.extend(wanted_pids.map(|pids| News::AsksForLogbook(connection, pids)));
        }
        let mut strangers = self.members.iter().filter(|member| member.is_stranger).count();
        self.members.retain(|member| {
            let is_dropped = member.is_stranger && strangers > MAX_STRANGERS;
            strangers -= usize::from(is_dropped);
            !is_dropped
        });
        news
    }

    fn accept(&mut self) {
        self.paused_until = self.paused_until.filter(|&until| Instant::now() < until);
        for _ in 0..MAX_STRANGERS {
            if self.is_paused() {
                return;
            }
            match self.listener.accept() {
                Ok(connection) => {
                    let is_stranger = !connection.is_trusted();
                    self.members.push(Member {
                        connection,
                        unread: Vec::new(),
                        address: None,
                        is_stranger,
                        wanted_pids: None,
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.paused_until = Some(Instant::now() + PAUSE),
            }
        }
    }

    pub fn tell(&self, address: &Address, answer: &FromWatch) {
        for member in self.members.iter().filter(|member| member.address.as_ref() == Some(address))
        {
            let _ = member.connection.say(&answer.line());
        }
    }
}
