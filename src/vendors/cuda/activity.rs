//! Subscribes to CUPTI and switches its record kinds, while a session needs them.
//!
//! `cuptiFinalize` is never called: it is safe only with all launches stopped, and has crashed
//! programs that use graphs.

use super::buffers::{self, LIBRARY, LOADED, Loaded};
use super::counters::launches;
use super::functions::Functions;
use super::held::HeldBuffers;
use super::library;
use super::release::Release;
use crate::host::log;
use crate::host::threads::contained;
use crate::pipeline::backend::{Command, Vendor};
use crate::tap::{self, Tap};
use crate::vendors::{OnLoaded, c_bytes};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::clock;
use gputrail_sys::cupti::*;
use gputrail_sys::loader::Error;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// CUPTI is on the wall clock if its time is this near to it.
const SAME_CLOCK: u64 = 60 * SECOND;
const DRAIN_PATIENCE: u64 = 800 * MILLISECOND;
const RESET_PATIENCE: Duration = Duration::from_secs(1);

const LAUNCH_PATIENCE: Duration = Duration::from_millis(200);

const RUNTIME: Interest = Interest::CUDA_RUNTIME.with(Interest::CUDA_RUNTIME_DEBUG);
const DRIVER: Interest = Interest::CUDA_DRIVER.with(Interest::CUDA_DRIVER_DEBUG);
const EVERYTHING: Interest = Interest::CUDA_WORK
    .with(RUNTIME)
    .with(DRIVER)
    .with(Interest::CUDA_KERNEL_COUNTERS)
    .with(Interest::CUDA_SAMPLES);

/// Calls come first, so that the first work has its call. The plain kernel kind would make kernels
/// run one at a time.
const KINDS: [(CUpti_ActivityKind, &str, Interest); 6] = [
    (CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls", RUNTIME),
    (CUPTI_ACTIVITY_KIND_DRIVER, "driver calls", DRIVER),
    (CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMCPY, "copies", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMCPY2, "peer copies", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMSET, "memsets", Interest::CUDA_WORK),
];

/// Calls a CUPTI function. One that this release lacks counts as not supported.
macro_rules! call {
    ($cupti:expr, $function:ident($($argument:expr),*)) => {
        match $cupti.$function {
            // SAFETY: the signature is CUPTI's, and each caller's pointers outlive the call.
            Ok(function) => unsafe { function($($argument),*) },
            Err(_) => CUPTI_ERROR_NOT_SUPPORTED,
        }
    };
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    /// CUPTI could not be had. The next recording tries again.
    Refused,
    Subscribed {
        loaded: &'static Loaded,
        subscriber: usize,
        enabled: Interest,
    },
}

pub struct Activity {
    tap: &'static Tap,
    on_loaded: Option<OnLoaded>,
    state: State,
    flush_has_failed: bool,
    /// The clock and the thread ids must not change under a kind that would not go off.
    has_stuck_kind: bool,
    has_launch_callbacks: bool,
    has_own_clock: bool,
    has_traced_work: bool,
    /// True for the first call of `enable`, when the program has no context yet.
    is_loading: bool,
    held: HeldBuffers,
}

impl Activity {
    pub fn new(tap: &'static Tap, on_loaded: OnLoaded) -> Self {
        Self {
            tap,
            on_loaded: Some(on_loaded),
            state: State::Idle,
            flush_has_failed: false,
            has_stuck_kind: false,
            has_launch_callbacks: false,
            has_own_clock: false,
            has_traced_work: false,
            is_loading: true,
            held: HeldBuffers::default(),
        }
    }

    /// None after a fatal error too: CUPTI has then shut itself down.
    fn live(&self) -> Option<&'static Loaded> {
        match self.state {
            State::Subscribed { loaded, .. } if !loaded.has_failed() => Some(loaded),
            _ => None,
        }
    }

    fn subscribe(&mut self) -> Result<State, String> {
        let cupti = match LIBRARY.get() {
            Some(cupti) => cupti,
            None => {
                let cupti = library::cupti().and_then(check_essentials)?;
                LIBRARY.get_or_init(|| cupti)
            }
        };
        if LOADED.get().is_some_and(Loaded::has_failed) || self.has_stuck_kind {
            return Err("CUPTI failed during an earlier session".into());
        }
        let mut subscriber = null_mut();
        let status = call!(cupti, cuptiSubscribe(&mut subscriber, Some(on_callback), null_mut()));
        // A client that fails to subscribe must make no other call, not even for the error's name.
        match status {
            CUPTI_SUCCESS => {}
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
                return Err(
                    "another profiler or debugger holds CUPTI (torch.profiler, Nsight or cuda-gdb)"
                        .into(),
                );
            }
            CUPTI_ERROR_NOT_INITIALIZED => {
                return Err("CUPTI cannot start; it may be newer than the driver".into());
            }
            other => return Err(format!("cuptiSubscribe failed with error {other}")),
        }
        let loaded = self.load(cupti).inspect_err(|_| {
            call!(cupti, cuptiUnsubscribe(subscriber));
        })?;
        self.state =
            State::Subscribed { loaded, subscriber: subscriber as usize, enabled: Interest::NONE };
        self.has_own_clock =
            !loaded.release.breaks_under_a_registered_clock() || !is_on_wall_clock(cupti);
        if self.has_own_clock {
            call!(cupti, cuptiActivityRegisterTimestampCallback(Some(boot_time)));
        }
        prepare(loaded, subscriber).inspect_err(|_| self.release())?;
        // Relaxed: see `Loaded`.
        loaded.is_subscribed.store(true, Relaxed);
        Ok(self.state)
    }

    fn load(&self, cupti: &'static Cupti) -> Result<&'static Loaded, String> {
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let mut version = 0;
        require(cupti, "cuptiGetVersion", call!(cupti, cuptiGetVersion(&mut version)))?;
        if Release(version) < Release::OLDEST {
            return Err(format!("CUPTI has API version {version}; CUDA 12.0 or later is needed"));
        }
        let loaded = Loaded::new(cupti, Release(version), self.tap.memory)?;
        Ok(LOADED.get_or_init(|| loaded))
    }

    /// What must change when the tracing of work goes on or off, before its kinds do.
    fn switch_work(&mut self, loaded: &Loaded, is_on: bool, is_loading: bool) {
        if is_on {
            let is_later = std::mem::replace(&mut self.has_traced_work, true);
            let has_wrong_ids = is_later && loaded.release.misnumbers_later_graphs();
            loaded.has_wrong_graph_ids.store(has_wrong_ids, Relaxed);
        }
        // Without these records a green context is taken for its whole GPU, and nothing else is lost.
        if loaded.release.reports_green_contexts() {
            let kind = CUPTI_ACTIVITY_KIND_CONTEXT;
            match (is_on, is_loading) {
                (true, true) => call!(loaded.cupti, cuptiActivityEnable(kind)),
                (true, false) => call!(loaded.cupti, cuptiActivityEnableAndDump(kind)),
                (false, _) => call!(loaded.cupti, cuptiActivityDisable(kind)),
            };
        }
    }

    /// Has the callbacks around launches follow what is enabled. They stay on while a measured launch
    /// is under way, for which this waits no longer than `patience`.
    fn switch_launch_callbacks(&mut self, patience: Duration) {
        let (Some(loaded), State::Subscribed { subscriber, enabled, .. }) =
            (self.live(), self.state)
        else {
            return;
        };
        let wanted = enabled.meets(Interest::CUDA_KERNEL_COUNTERS);
        if wanted != self.has_launch_callbacks && (wanted || launches::turn_off(patience)) {
            self.has_launch_callbacks = wanted;
            let driver = loaded.functions.get().into_iter().flat_map(|[_, driver]| driver.all());
            let launches =
                driver.filter(|(_, function)| launches::role(function.name.text()).is_some());
            let callbacks = launches.map(|(id, _)| (CUPTI_CB_DOMAIN_DRIVER_API, id));
            let switch = |&(domain, id): &(u32, u32)| {
                call!(loaded.cupti, cuptiEnableCallback(wanted.into(), subscriber as _, domain, id))
                    == CUPTI_SUCCESS
            };
            let all: Vec<_> = callbacks
                .chain([(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)])
                .collect();
            if all.into_iter().filter(switch).count() <= 1 && wanted {
                log::say("kernels are not measured: CUPTI gives no callbacks for launches");
            }
        }
        if wanted {
            launches::turn_on();
        }
    }

    fn count_drops(&self, loaded: &Loaded) {
        let mut dropped = 0;
        if call!(loaded.cupti, cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut dropped))
            == CUPTI_SUCCESS
        {
            self.tap.losses.add(Kind::Unknown, Cause::VendorDropped, dropped as u64);
        }
    }

    fn flush_with(&mut self, flags: u32) {
        if let Some(loaded) = self.live() {
            let status = call!(loaded.cupti, cuptiActivityFlushAll(flags));
            if status != CUPTI_SUCCESS && !std::mem::replace(&mut self.flush_has_failed, true) {
                log::say(format!(
                    "CUDA records may be late or lost: cuptiActivityFlushAll failed: {}",
                    describe(loaded.cupti, status)
                ));
            }
            self.count_drops(loaded);
        }
    }
}

fn check_essentials(cupti: Cupti) -> Result<Cupti, String> {
    let missing = [
        ("cuptiSubscribe", cupti.cuptiSubscribe.is_err()),
        ("cuptiActivityEnable", cupti.cuptiActivityEnable.is_err()),
        ("cuptiActivityDisable", cupti.cuptiActivityDisable.is_err()),
        ("cuptiActivityFlushAll", cupti.cuptiActivityFlushAll.is_err()),
        ("cuptiActivityGetNextRecord", cupti.cuptiActivityGetNextRecord.is_err()),
    ];
    missing
        .iter()
        .find(|(_, missing)| *missing)
        .map_or(Ok(cupti), |(name, _)| Err(format!("libcupti has no {name}")))
}

/// False if another client has left a clock of its own behind, as torch.profiler does.
fn is_on_wall_clock(cupti: &Cupti) -> bool {
    let mut time = 0;
    call!(cupti, cuptiGetTimestamp(&mut time)) != CUPTI_SUCCESS
        || time.abs_diff(clock::realtime()) < SAME_CLOCK
}

/// All that must precede the first enabled kind.
fn prepare(loaded: &'static Loaded, subscriber: CUpti_SubscriberHandle) -> Result<(), String> {
    let cupti = loaded.cupti;
    loaded.functions.get_or_init(|| {
        // CUDA 13 would give each thread a buffer of its own, and a server's threads can outnumber any
        // pool. This may be set only before the first registration.
        set_flag(cupti, CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, false);
        [Functions::runtime(cupti), Functions::driver(cupti)]
    });
    if call!(cupti, cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)) != CUPTI_SUCCESS {
        log::say(
            "CUPTI will not give system thread ids, so API calls are shown on threads of their own",
        );
    }
    set_flag(cupti, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, true);
    // Releases before 12.2 lack the first, and we do without.
    call!(
        cupti,
        cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR)
    );
    call!(
        cupti,
        cuptiEnableCallback(
            1,
            subscriber,
            CUPTI_CB_DOMAIN_RUNTIME_API,
            CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020
        )
    );
    let status = call!(
        cupti,
        cuptiActivityRegisterCallbacks(Some(buffers::on_request), Some(buffers::on_complete))
    );
    require(cupti, "cuptiActivityRegisterCallbacks", status)
}

fn set_flag(cupti: &Cupti, attribute: CUpti_ActivityAttribute, on: bool) {
    let (mut size, mut value) = (1, u8::from(on));
    call!(cupti, cuptiActivitySetAttribute(attribute, &mut size, (&raw mut value).cast()));
}

fn require(cupti: &Cupti, what: &str, status: CUptiResult) -> Result<(), String> {
    if status == CUPTI_SUCCESS {
        Ok(())
    } else {
        Err(format!("{what} failed: {}", describe(cupti, status)))
    }
}

fn describe(cupti: &Cupti, status: CUptiResult) -> String {
    let mut text = std::ptr::null();
    call!(cupti, cuptiGetResultString(status, &mut text));
    // SAFETY: it is still null, or a string that CUPTI keeps.
    format!("{} ({status})", String::from_utf8_lossy(unsafe { c_bytes(text, MAX_LABEL_BYTES) }))
}

/// Spares the program the calls that nobody wants. Before CUDA 12.5 we can only discard them.
fn mute(
    one: &Result<unsafe extern "C" fn(u32, u8) -> CUptiResult, Error>,
    functions: &Functions,
    wanted: Interest,
) {
    if let Ok(enable) = one {
        // SAFETY: the call takes plain numbers.
        let _all_muted = functions
            .ids_outside(wanted)
            .all(|id| unsafe { enable(id, 0) } != CUPTI_ERROR_NOT_SUPPORTED);
    }
}

impl Vendor for Activity {
    fn enable(&mut self, wanted: Interest) {
        let is_loading = std::mem::take(&mut self.is_loading);
        // Work gets its range from the call that submitted it.
        let needs_calls = wanted.meets(Interest::CUDA_WORK) && wanted.meets(Interest::RANGES);
        let mut wanted = Interest(wanted.0 & EVERYTHING.0);
        if needs_calls {
            wanted = wanted.with(Interest::CUDA_DRIVER);
        }
        // A driver call is known to be nested only by the record of the runtime call around it.
        if wanted.meets(Interest::CUDA_DRIVER_DEBUG) {
            wanted = wanted.with(RUNTIME);
        } else if wanted.meets(DRIVER) {
            wanted = wanted.with(Interest::CUDA_RUNTIME);
        }
        if let State::Idle = self.state
            && wanted != Interest::NONE
        {
            self.state = self.subscribe().unwrap_or_else(|why| {
                let line = format!("CUDA is not traced: {why}");
                log::say(&line);
                self.tap.condition.set_refusal(Some(line));
                State::Refused
            });
        }
        let (Some(loaded), State::Subscribed { enabled, .. }) = (self.live(), &mut self.state)
        else {
            return;
        };
        let (cupti, changed) =
            (loaded.cupti, Interest(std::mem::replace(enabled, wanted).0 ^ wanted.0));
        let Some([runtime, driver]) = loaded.functions.get() else { return };
        if changed.meets(Interest::CUDA_WORK) {
            self.switch_work(loaded, wanted.meets(Interest::CUDA_WORK), is_loading);
        }
        let mut refused = Vec::new();
        for (kind, what, interest) in
            KINDS.into_iter().filter(|&(.., interest)| changed.meets(interest))
        {
            if !wanted.meets(interest) {
                let status = call!(cupti, cuptiActivityDisable(kind));
                self.has_stuck_kind |=
                    ![CUPTI_SUCCESS, CUPTI_ERROR_NOT_SUPPORTED, CUPTI_ERROR_INVALID_KIND]
                        .contains(&status);
                continue;
            }
            match (call!(cupti, cuptiActivityEnable(kind)), interest) {
                (CUPTI_SUCCESS, RUNTIME) => {
                    mute(&cupti.cuptiActivityEnableRuntimeApi, runtime, wanted)
                }
                (CUPTI_SUCCESS, DRIVER) => {
                    mute(&cupti.cuptiActivityEnableDriverApi, driver, wanted)
                }
                (CUPTI_SUCCESS, _) => {}
                (status, _) => refused.push((what, status)),
            }
        }
        if let [(_, status), ..] = refused[..] {
            let kinds: Vec<_> = refused.iter().map(|&(what, _)| what).collect();
            log::say(format!(
                "CUDA {} are not traced: {}",
                kinds.join(", "),
                describe(cupti, status)
            ));
        }
        self.switch_launch_callbacks(Duration::ZERO);
        if let Some(on_loaded) = self.on_loaded.take() {
            on_loaded();
        }
    }

    fn holds_counters(&self) -> bool {
        self.has_launch_callbacks && self.live().is_some()
    }

    fn flush(&mut self) {
        self.switch_launch_callbacks(Duration::ZERO);
        self.flush_with(0);
    }

    fn force_flush(&mut self) {
        if let Some(loaded) = self.live() {
            self.held.forget(loaded);
        }
        self.flush_with(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    }

    fn holding_since(&self) -> Option<u64> {
        self.live()?.lent_since()
    }

    fn complete_until(&self) -> Option<u64> {
        self.held.complete_until(self.live()?)
    }

    fn stuck_since(&mut self, now: u64) -> Option<u64> {
        self.held.stuck_since(self.live()?, now)
    }

    fn advice(&self) -> Option<String> {
        self.live()?.release.long_run_faults()
    }

    /// Puts back the process-wide settings that another CUPTI client would count on.
    fn release(&mut self) {
        self.switch_launch_callbacks(LAUNCH_PATIENCE);
        if self.has_launch_callbacks && self.live().is_some() {
            // A kernel is still being replayed, and only its exit callback can stop the profiler.
            return;
        }
        if let (Some(loaded), State::Subscribed { subscriber, .. }) = (self.live(), self.state) {
            let cupti = loaded.cupti;
            loaded.is_subscribed.store(false, Relaxed);
            self.count_drops(loaded);
            self.tap.losses.add(Kind::Unknown, Cause::HeldBack, loaded.held_by_cupti() as u64);
            set_flag(cupti, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, false);
            if !self.has_stuck_kind {
                call!(cupti, cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT));
                if self.has_own_clock {
                    call!(cupti, cuptiActivityRegisterTimestampCallback(Some(real_time)));
                }
            }
            call!(cupti, cuptiUnsubscribe(subscriber as CUpti_SubscriberHandle));
        }
        self.tap.condition.set_refusal(None);
        self.state = State::Idle;
    }
}

extern "C" fn boot_time() -> u64 {
    contained(clock::now).unwrap_or(0)
}

extern "C" fn real_time() -> u64 {
    contained(clock::realtime).unwrap_or(0)
}

unsafe extern "C" fn on_callback(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the domain says what `data` is, and CUPTI keeps it valid during the call.
    contained(|| unsafe {
        match domain {
            CUPTI_CB_DOMAIN_STATE if id == CUPTI_CBID_STATE_FATAL_ERROR => {
                let notification = data
                    .cast::<CUpti_StateData>()
                    .as_ref()
                    .map(|state| state.__bindgen_anon_1.notification);
                on_fatal_error(
                    notification
                        .map_or(&[], |notification| c_bytes(notification.message, MAX_LABEL_BYTES)),
                );
            }
            CUPTI_CB_DOMAIN_DRIVER_API => {
                if let Some(loaded) = LOADED.get()
                    && let Some([_, driver]) = loaded.functions.get()
                    && let Some(role) = launches::role(driver.get(id).name.text())
                {
                    launches::on_call(loaded.cupti, role, &*data.cast());
                }
            }
            CUPTI_CB_DOMAIN_RESOURCE => {
                launches::on_context_destroyed((*data.cast::<CUpti_ResourceData>()).context)
            }
            // The reset discards records that CUPTI has not fetched from the GPU yet.
            CUPTI_CB_DOMAIN_RUNTIME_API
                if (*data.cast::<CUpti_CallbackData>()).callbackSite == CUPTI_API_ENTER =>
            {
                if let Some(tap) = tap::current() {
                    tap.request(|reply| Command::Drain(DRAIN_PATIENCE, reply), RESET_PATIENCE);
                }
            }
            _ => {}
        }
    });
}

fn on_fatal_error(message: &[u8]) {
    if let Some(loaded) = LOADED.get() {
        loaded.fail();
        tap::lose(Kind::Unknown, Cause::HeldBack, loaded.held_by_cupti() as u64);
    }
    let message = if message.is_empty() {
        "no reason given".into()
    } else {
        String::from_utf8_lossy(message)
    };
    log::say(format!("CUDA is no longer traced: CUPTI had a fatal error: {message}"));
}
