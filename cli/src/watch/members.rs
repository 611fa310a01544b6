//! The processes under a `gputrail watch`. Each keeps a connection to it for as long as it lives.
//!
//! A process may have become any user. It shows that it descends from the command by the secret in
//! its environment, and nothing is taken from a connection that has not.

use gputrail_protocol::control::socket;
use gputrail_protocol::control::socket::{Address, Connection, Listener, MAX_LINE_BYTES};
use gputrail_protocol::control::watch::{FromWatch, ToWatch};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::WatchKey;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// Other users' connections that have not shown the secret yet. Beyond this the oldest is dropped.
const MAX_STRANGERS: usize = 128;
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

pub enum News {
    Joined(Address),
    /// Its connection is over.
    Left(Address),
    Fired(Address, Incident),
    Advice(String),
    Leaving(Address),
}

struct Member {
    connection: Connection,
    unread: Vec<u8>,
    /// Of its control socket. None until it has shown the secret.
    address: Option<Address>,
    is_stranger: bool,
}

impl Member {
    /// False once the connection is over.
    fn read(&mut self, secret: &str, news: &mut Vec<News>) -> bool {
        let mut bytes = [0; MAX_LINE_BYTES];
        match self.connection.read_now(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Ok(0) | Err(_) => return false,
            Ok(length) => self.unread.extend(&bytes[..length]),
        }
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.unread.drain(..=end).collect();
            match (ToWatch::parse(&String::from_utf8_lossy(&line[..end])), self.address.clone()) {
                (Some(ToWatch::Join { secret: shown, socket }), None) if shown == secret => {
                    self.address = Address::parse(&socket);
                    self.is_stranger = false;
                    news.extend(self.address.clone().map(News::Joined));
                }
                (Some(ToWatch::Fired(incident)), Some(address)) => {
                    news.push(News::Fired(address, incident))
                }
                (Some(ToWatch::Advice(advice)), Some(_)) => news.push(News::Advice(advice)),
                (Some(ToWatch::Leaving), Some(address)) => news.push(News::Leaving(address)),
                _ => return false,
            }
        }
        self.unread.len() <= MAX_LINE_BYTES
    }
}

pub struct Members {
    listener: Listener,
    secret: String,
    members: Vec<Member>,
    paused_until: Option<Instant>,
    /// Whether any process has ever joined.
    pub has_had_any: bool,
}

impl Members {
    pub fn listen(key: &WatchKey) -> io::Result<Self> {
        let listener = Listener::bind(&Address::of_watch(&key.name))?;
        let secret = key.secret.clone();
        Ok(Self { listener, secret, members: Vec::new(), paused_until: None, has_had_any: false })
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
        let mut hung_up = Vec::new();
        self.members.retain_mut(|member| {
            let goes_on = member.read(&self.secret, &mut news);
            self.has_had_any |= member.address.is_some();
            hung_up.extend(member.address.take_if(|_| !goes_on));
            goes_on
        });
        // A process whose descriptor was closed under it has joined again by now.
        hung_up.retain(|gone| self.addresses().all(|address| address != gone));
        news.extend(hung_up.into_iter().map(News::Left));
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
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.paused_until = Some(Instant::now() + PAUSE),
            }
        }
    }

    pub fn tell(&self, address: &Address, answer: FromWatch) {
        for member in self.members.iter().filter(|member| member.address.as_ref() == Some(address))
        {
            let _ = member.connection.say(answer.word());
        }
    }
}
