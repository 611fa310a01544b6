//! Waits that end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

const SETUP_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub fn wait_until(deadline: Instant, done: impl Fn() -> bool) -> bool {
    let mut nap = FIRST_NAP;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(nap);
        nap = LONGEST_NAP.min(2 * nap);
    }
    true
}

/// A value that one thread gives and another waits for. Unlike a channel it uses no thread-local
/// variable, so it works while the host holds the dynamic loader's lock.
pub struct Answer<T>(Arc<(Mutex<Option<T>>, Condvar)>);

impl<T> Default for Answer<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Answer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Answer<T> {
    pub fn give(&self, value: T) {
        let (place, given) = &*self.0;
        *place.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
        given.notify_one();
    }

    pub fn take_within(&self, patience: Duration) -> Option<T> {
        let (place, given) = &*self.0;
        let place = place.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = given.wait_timeout_while(place, patience, |place| place.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}

/// A value that the first thread to ask makes. The others wait for it only so long: one of them may
/// hold the dynamic loader's lock, which the first needs.
pub struct SetupOnce<T> {
    begun: AtomicBool,
    value: OnceLock<T>,
}

impl<T> Default for SetupOnce<T> {
    fn default() -> Self {
        Self { begun: AtomicBool::new(false), value: OnceLock::new() }
    }
}

impl<T> SetupOnce<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> Option<&T> {
        // Relaxed: the cell publishes the value.
        if !self.begun.swap(true, Ordering::Relaxed) {
            return Some(self.value.get_or_init(make));
        }
        wait_until(Instant::now() + SETUP_PATIENCE, || self.get().is_some());
        self.get()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_that_the_maker_waits_for_goes_on_without_the_value() {
        let once = super::SetupOnce::default();
        let second_gave_up = || {
            std::thread::scope(|scope| {
                scope.spawn(|| once.get_or_make(|| false).is_none()).join().unwrap()
            })
        };
        assert_eq!(once.get_or_make(second_gave_up), Some(&true));
    }
}
