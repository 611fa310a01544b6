//! The messages for which the socket to `gputrail watch` has had no room.
//!
//! At its bound the oldest bulletins go, since a watch that wakes up judges only the last seconds.
//! The other messages are few, and stay.

use gputrail_protocol::control::watch::{MAX_BULLETIN_BYTES, ToWatch};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};

const MAX_BULLETINS: usize = 64;
/// The newest bulletin stays even if it is larger.
const MAX_BYTES: usize = 256 << 10;

struct Waiting {
    bytes: Vec<u8>,
    /// False for a bulletin too, once a part of it has been sent.
    may_be_dropped: bool,
}

#[derive(Default)]
pub struct Outbox {
    waiting: VecDeque<Waiting>,
}

impl Outbox {
    pub fn add(&mut self, message: &ToWatch) {
        let bytes = message.encode();
        if bytes.len() > MAX_BULLETIN_BYTES {
            return;
        }
        while self.is_full()
            && let Some(oldest) = self.waiting.iter().position(|it| it.may_be_dropped)
        {
            self.waiting.remove(oldest);
        }
        let may_be_dropped = matches!(message, ToWatch::Bulletin(_));
        self.waiting.push_back(Waiting { bytes, may_be_dropped });
    }

    fn is_full(&self) -> bool {
        let sizes = self.waiting.iter().filter(|it| it.may_be_dropped).map(|it| it.bytes.len());
        sizes.clone().count() >= MAX_BULLETINS || sizes.sum::<usize>() >= MAX_BYTES
    }

    /// Sends as much as `write` takes without waiting.
    pub fn send(&mut self, mut write: impl FnMut(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        while let Some(first) = self.waiting.front_mut() {
            let sent = match write(&first.bytes) {
                Ok(sent) => sent,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            };
            first.may_be_dropped = false;
            first.bytes.drain(..sent);
            self.waiting.pop_front_if(|first| first.bytes.is_empty());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_reads_nothing_costs_only_the_oldest_bulletins() {
        let bulletin = |number: u32| ToWatch::Bulletin(number.to_le_bytes().into());
        let mut outbox = Outbox::default();
        let mut socket = Vec::new();
        let mut send = |outbox: &mut Outbox, room: usize| {
            let write = |bytes: &[u8]| match bytes.len().min(room - socket.len()) {
                0 => Err(ErrorKind::WouldBlock.into()),
                taken => io::Write::write(&mut socket, &bytes[..taken]),
            };
            outbox.send(write).unwrap();
        };
        for number in 0..1000 {
            outbox.add(&bulletin(number));
            if number == 5 {
                outbox.add(&ToWatch::Leaving);
            }
            send(&mut outbox, 3);
        }
        send(&mut outbox, usize::MAX);

        let mut unread = &socket[..];
        let read: Vec<_> = std::iter::from_fn(|| ToWatch::take(&mut unread).unwrap()).collect();
        let newest = (1000 - MAX_BULLETINS as u32..1000).map(bulletin);
        let expected: Vec<_> = [bulletin(0), ToWatch::Leaving].into_iter().chain(newest).collect();
        assert_eq!(read, expected);
    }
}
