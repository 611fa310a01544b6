//! Waits that end.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const SETUP_PATIENCE: Duration = Duration::from_secs(2);

pub fn wait_until(deadline: Instant, done: impl Fn() -> bool) -> bool {
    while !done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    done()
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
