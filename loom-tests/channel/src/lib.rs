//! The part of crossbeam's bounded channel that the links between actors use, made of loom's lock.
//!
//! loom has no clock, so a send that finds the channel full times out at once. The schedules in
//! which the receiver runs first are those in which it made room in time.

use loom::sync::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

struct State<T> {
    messages: VecDeque<T>,
    senders: usize,
    has_receiver: bool,
}

struct Channel<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    capacity: usize,
}

pub struct Sender<T>(Arc<Channel<T>>);
pub struct Receiver<T>(Arc<Channel<T>>);

/// A message that was not sent.
pub struct Refused<T>(T);

/// The channel is empty, and its senders are gone.
#[derive(Debug)]
pub struct Disconnected;

impl<T> Refused<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let state = Mutex::new(State { messages: VecDeque::new(), senders: 1, has_receiver: true });
    let channel = Arc::new(Channel { state, changed: Condvar::new(), capacity });
    (Sender(channel.clone()), Receiver(channel))
}

impl<T> Sender<T> {
    /// The shipped code counts on finding room wherever it sends without a limit, so this checks that.
    pub fn send(&self, message: T) -> Result<(), Refused<T>> {
        let sent = self.try_send(message);
        if sent.is_err() {
            let has_receiver = self.0.state.lock().unwrap().has_receiver;
            assert!(!has_receiver, "a send would have waited");
        }
        sent
    }

    pub fn send_timeout(&self, message: T, _patience: Duration) -> Result<(), Refused<T>> {
        self.try_send(message)
    }

    pub fn try_send(&self, message: T) -> Result<(), Refused<T>> {
        let mut state = self.0.state.lock().unwrap();
        if !state.has_receiver || state.messages.len() == self.0.capacity {
            return Err(Refused(message));
        }
        state.messages.push_back(message);
        self.0.changed.notify_one();
        Ok(())
    }
}

/// The shipped code selects over one channel only, so the wait is left to `Selected::recv`.
#[derive(Default)]
pub struct Select;
pub struct Selected;

impl Select {
    pub fn new() -> Self {
        Self
    }

    pub fn recv<T>(&mut self, _receiver: &Receiver<T>) {}

    pub fn select(&mut self) -> Selected {
        Selected
    }

    /// No model waits with a limit.
    pub fn select_timeout(&mut self, _patience: Duration) -> Result<Selected, Disconnected> {
        unreachable!("loom has no clock")
    }
}

impl Selected {
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, Disconnected> {
        receiver.recv()
    }
}

impl<T> Receiver<T> {
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::mem::take(&mut self.0.state.lock().unwrap().messages).into_iter()
    }

    pub fn recv(&self) -> Result<T, Disconnected> {
        let mut state = self.0.state.lock().unwrap();
        while state.messages.is_empty() && state.senders > 0 {
            state = self.0.changed.wait(state).unwrap();
        }
        state.messages.pop_front().ok_or(Disconnected)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.state.lock().unwrap().senders += 1;
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        // A model that has failed can take no more locks.
        if !std::thread::panicking() {
            let mut state = self.0.state.lock().unwrap();
            state.senders -= 1;
            self.0.changed.notify_one();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.state.lock().unwrap().has_receiver = false;
        }
    }
}
