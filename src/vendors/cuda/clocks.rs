//! Which clock a time of CUPTI's is on.
//!
//! Its default is the wall clock. That is what we get if ours was refused, for the samples of some
//! releases, and reportedly for the first records after ours is registered anew. So each time is
//! taken to be on the clock that it is nearer to.

use crate::host::clock;

#[derive(Clone, Copy)]
pub struct Clocks {
    boot: u64,
    real: u64,
}

impl Clocks {
    pub fn now() -> Self {
        Self { boot: clock::now(), real: clock::realtime() }
    }

    #[inline]
    pub fn boot_time(self, time: u64) -> u64 {
        let is_real = time.abs_diff(self.real) < time.abs_diff(self.boot);
        if is_real { time.wrapping_add(self.boot).wrapping_sub(self.real) } else { time }
    }
}
