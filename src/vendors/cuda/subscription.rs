//! Becoming CUPTI's one subscriber, and leaving it to the next as it was found.
//!
//! `cuptiFinalize` is never called: it is safe only with all launches stopped, and has crashed
//! programs that use graphs.

use super::api::{call, check_essentials, require, set_flag};
use super::counters::launches;
use super::loaded::Loaded;
use super::state::CUDA;
use super::{callbacks, library};
use crate::host::log;
use gputrail_model::time::SECOND;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::Settings;
use gputrail_sys::cupti::*;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

/// CUPTI is on the wall clock if its time is this near to it.
const SAME_CLOCK: u64 = 60 * SECOND;

pub struct Subscription {
    pub loaded: &'static Loaded,
    /// CUPTI's handle, as a number so that it can change threads.
    subscriber: usize,
    has_own_clock: bool,
}

impl Subscription {
    /// Does all that must precede the first enabled kind.
    pub fn open(settings: &Settings) -> Result<Self, String> {
        let cupti = find_cupti()?;
        let subscriber = subscribe(cupti)?;
        let loaded = load(cupti, settings).inspect_err(|_| {
            call!(cupti, cuptiUnsubscribe(subscriber));
        })?;
        let has_own_clock =
            !loaded.release.breaks_under_a_registered_clock() || !is_on_wall_clock(cupti);
        let subscription = Self { loaded, subscriber: subscriber as usize, has_own_clock };
        if let Err(why) = subscription.set_up() {
            subscription.close(true);
            return Err(why);
        }
        // Relaxed: see `Loaded`.
        loaded.is_subscribed.store(true, Relaxed);
        Ok(subscription)
    }

    fn set_up(&self) -> Result<(), String> {
        let cupti = self.loaded.cupti;
        if self.has_own_clock {
            call!(cupti, cuptiActivityRegisterTimestampCallback(Some(callbacks::boot_time)));
        }
        let status = call!(cupti, cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
        if status != CUPTI_SUCCESS {
            log::say(
                "CUPTI will not give system thread ids, so API calls are shown on threads of their own",
            );
        }
        set_flag(cupti, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, true);
        // Releases before 12.2 do not tell of fatal errors, and we do without.
        self.switch_callback(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, true);
        let reset = CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020;
        self.switch_callback(CUPTI_CB_DOMAIN_RUNTIME_API, reset, true);
        let status = call!(
            cupti,
            cuptiActivityRegisterCallbacks(
                Some(callbacks::on_buffer_request),
                Some(callbacks::on_buffer_filled)
            )
        );
        require(cupti, "cuptiActivityRegisterCallbacks", status)
    }

    /// False if CUPTI refuses.
    fn switch_callback(&self, domain: CUpti_CallbackDomain, id: u32, is_on: bool) -> bool {
        let subscriber = self.subscriber as CUpti_SubscriberHandle;
        call!(self.loaded.cupti, cuptiEnableCallback(is_on.into(), subscriber, domain, id))
            == CUPTI_SUCCESS
    }

    /// Switches the callbacks that per-kernel counters need. False if CUPTI switches none for launches.
    pub fn switch_launch_callbacks(&self, is_on: bool) -> bool {
        let mut has_switched = false;
        for (id, function) in self.loaded.walker.driver.all() {
            if launches::role(function.name.text()).is_some() {
                has_switched |= self.switch_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, is_on);
            }
        }
        let destruction = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING;
        self.switch_callback(CUPTI_CB_DOMAIN_RESOURCE, destruction, is_on);
        has_switched
    }

    /// Puts back the process-wide settings that another CUPTI client would count on. The clock and the
    /// thread ids may change only if `all_kinds_are_off`.
    pub fn close(&self, all_kinds_are_off: bool) {
        let cupti = self.loaded.cupti;
        // Relaxed: see `Loaded`.
        self.loaded.is_subscribed.store(false, Relaxed);
        set_flag(cupti, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, false);
        if all_kinds_are_off {
            call!(cupti, cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT));
            if self.has_own_clock {
                call!(cupti, cuptiActivityRegisterTimestampCallback(Some(callbacks::real_time)));
            }
        }
        call!(cupti, cuptiUnsubscribe(self.subscriber as CUpti_SubscriberHandle));
    }
}

fn find_cupti() -> Result<&'static Cupti, String> {
    if let Some(cupti) = CUDA.cupti.get() {
        return Ok(cupti);
    }
    let cupti = library::cupti()?;
    check_essentials(&cupti)?;
    Ok(CUDA.cupti.get_or_init(|| cupti))
}

fn subscribe(cupti: &Cupti) -> Result<CUpti_SubscriberHandle, String> {
    let mut subscriber = null_mut();
    // A client that fails to subscribe must make no other call, not even for the error's name.
    match call!(cupti, cuptiSubscribe(&mut subscriber, Some(callbacks::on_event), null_mut())) {
        CUPTI_SUCCESS => Ok(subscriber),
        CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
            Err("another profiler or debugger holds CUPTI (torch.profiler, Nsight or cuda-gdb)"
                .into())
        }
        CUPTI_ERROR_NOT_INITIALIZED => {
            Err("CUPTI cannot start; it may be newer than the driver".into())
        }
        other => Err(format!("cuptiSubscribe failed with error {other}")),
    }
}

fn load(cupti: &'static Cupti, settings: &Settings) -> Result<&'static Loaded, String> {
    if let Some(loaded) = CUDA.loaded.get() {
        return Ok(loaded);
    }
    let loaded = Loaded::new(cupti, settings)?;
    Ok(CUDA.loaded.get_or_init(|| loaded))
}

/// False if another client has left a clock of its own behind, as torch.profiler does.
fn is_on_wall_clock(cupti: &Cupti) -> bool {
    let mut time = 0;
    call!(cupti, cuptiGetTimestamp(&mut time)) != CUPTI_SUCCESS
        || time.abs_diff(clock::realtime()) < SAME_CLOCK
}
