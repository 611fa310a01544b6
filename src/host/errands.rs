//! Has one particular thread do something, because only its descriptor table will do.

use super::threads::{contained, locked};
use super::waiting::Answer;
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Beyond this many waiting, an errand is dropped.
const MAX_ERRANDS: usize = 1024;

type Errand = Box<dyn FnOnce() + Send>;

pub struct Errands {
    waiting: Mutex<VecDeque<Errand>>,
    arrived: Condvar,
}

impl Default for Errands {
    /// Nothing is allocated under the lock, since the allocator itself may send an errand.
    fn default() -> Self {
        Self { waiting: Mutex::new(VecDeque::with_capacity(MAX_ERRANDS)), arrived: Condvar::new() }
    }
}

impl Errands {
    pub fn send(&self, errand: impl FnOnce() + Send + 'static) {
        let errand = Box::new(errand);
        let mut waiting = locked(&self.waiting);
        if waiting.len() < MAX_ERRANDS {
            waiting.push_back(errand);
            self.arrived.notify_one();
        }
    }

    /// Sends an errand, and waits for its result no longer than `patience`.
    pub fn ask<T: Send + 'static>(
        &self,
        patience: Duration,
        errand: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let answer = Answer::default();
        let theirs = answer.clone();
        self.send(move || theirs.give(errand()));
        answer.take_within(patience)
    }

    /// Runs the errands on this thread, for ever.
    pub fn run(&self) {
        loop {
            let waited = self.arrived.wait_while(locked(&self.waiting), |all| all.is_empty());
            let next = waited.unwrap_or_else(PoisonError::into_inner).pop_front();
            if let Some(errand) = next {
                contained(errand);
            }
        }
    }
}
