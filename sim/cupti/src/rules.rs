//! What every function that needs CUPTI's state goes through.

use crate::{DRIVER, FORKED, LAST_ERROR, SETTINGS, TORN_DOWN};
use gputrail_sim_common::quirks::fails;
use gputrail_sim_common::violation;
use gputrail_sys::cupti::*;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

pub fn checked(function: &str, body: impl FnOnce() -> CUptiResult) -> CUptiResult {
    LazyLock::force(&DRIVER);
    if FORKED.load(Relaxed) {
        violation(&format!("{function} in a forked child, where CUPTI's thread is gone"));
    }
    if TORN_DOWN.load(Relaxed) {
        violation(&format!("{function} after CUPTI's own exit handler"));
    }
    if SETTINGS.subscribe_failed.load(Relaxed) && function != "cuptiSubscribe" {
        violation(&format!("{function} after a failed cuptiSubscribe"));
    }
    let status = if SETTINGS.finalized.load(Relaxed) {
        CUPTI_ERROR_NOT_INITIALIZED
    } else if fails(function) {
        CUPTI_ERROR_UNKNOWN
    } else {
        body()
    };
    if status != CUPTI_SUCCESS {
        LAST_ERROR.set(status);
    }
    status
}
