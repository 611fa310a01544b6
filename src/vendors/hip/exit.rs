//! Kernels that are in flight at exit, on an sdk that does not wait for them.
//!
//! Such an sdk reports them as it shuts down, with times that they never had. So an exit handler of ours
//! first gives them time to finish, and those that are left are counted as lost.

use super::in_flight::Service;
use super::state::HIP;
use crate::host::threads::contained;
use crate::host::waiting::wait_until;
use crate::tap;
use gputrail_model::interest::Interest;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(800);

/// To be called after `initialize`: exit handlers run last first, and ours must precede the sdk's.
pub fn watch() {
    // Relaxed: see the flag.
    if HIP.sdk.get().is_some_and(|sdk| sdk.version.completes_by_batch())
        && !HIP.watches_exit.swap(true, Relaxed)
    {
        // SAFETY: the handler takes no arguments, and the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
    }
}

extern "C" fn on_exit() {
    contained(|| {
        if tap::wants(Interest::HIP_WORK) {
            let dispatches = HIP.in_flight.of(Service::Dispatches);
            wait_until(Instant::now() + PATIENCE, || dispatches.count() == 0);
        }
        // Relaxed: see the flag.
        HIP.is_exiting.store(true, Relaxed);
    });
}

/// Whether a kernel that is reported now may not have ended.
#[inline]
pub fn are_reports_false() -> bool {
    // Relaxed: see the flag.
    HIP.is_exiting.load(Relaxed) && HIP.sdk.get().is_some_and(|sdk| sdk.is_finalizing())
}
