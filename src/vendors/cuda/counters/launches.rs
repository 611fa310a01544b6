//! The driver callbacks around each launch, which are on only while kernels are measured.
//!
//! Every launch holds its context's token from entry to exit. The callbacks go off only once every
//! token has been free, so no launch that entered is left without its exit.

use super::image::Image;
use super::range_profiler::{Outcome, RangeProfiler};
use crate::host::threads::locked;
use crate::measuring::{self, Launch};
use crate::pipeline::meter::Site;
use crate::sync::{Owned, Shared, Token};
use crate::vendors::c_strings::c_bytes;
use crate::vendors::cuda::platform::PLATFORM;
use gputrail_model::kernel_name::MAX_KERNEL_NAME_BYTES;
use gputrail_sys::cupti::*;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

// Relaxed throughout: the tokens and the list's lock order all that matters.

/// A thread may hold a token while it waits for the very thread that wants it.
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);
const TOKEN_POLL: Duration = Duration::from_micros(100);
const DESTROYED: usize = 0;
const NO_DEVICE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Kernel,
    /// Its kernels have no name or id of their own at launch, or wait for other GPUs.
    Unmeasurable,
    BeginCapture,
    EndCapture,
}

pub fn role(function: &str) -> Option<Role> {
    match function {
        "cuLaunchKernel"
        | "cuLaunchKernelEx"
        | "cuLaunchCooperativeKernel"
        | "cuLaunch"
        | "cuLaunchGrid"
        | "cuLaunchGridAsync" => Some(Role::Kernel),
        "cuGraphLaunch" | "cuLaunchCooperativeKernelMultiDevice" => Some(Role::Unmeasurable),
        _ if function.starts_with("cuStreamBegin") => Some(Role::BeginCapture),
        _ if function.starts_with("cuStreamEndCapture") => Some(Role::EndCapture),
        _ => None,
    }
}

struct Context {
    /// The entry of one that is `DESTROYED` is used again.
    handle: AtomicUsize,
    /// Where the profiler was last enabled.
    profiled_device: AtomicU32,
    token: Token<Option<RangeProfiler>>,
}

impl Context {
    /// False if a launch is still under way after `patience`.
    fn disable_profiler(&self, patience: Duration) -> bool {
        let Some(mut owned) = self.token.own(patiently(patience)) else { return false };
        owned.with(|profiler| *profiler = None);
        true
    }
}

fn patiently(patience: Duration) -> impl FnMut() -> bool {
    let deadline = Instant::now() + patience;
    move || {
        let has_time = Instant::now() < deadline;
        if has_time {
            std::thread::sleep(TOKEN_POLL);
        }
        has_time
    }
}

/// What a launch keeps from its entry to its exit.
enum Hold {
    Measuring(Owned<'static, Option<RangeProfiler>>, Launch),
    Passing { _token: Option<Shared<'static, Option<RangeProfiler>>> },
}

/// The calls under way on one thread. The profiler makes launches of its own inside the program's.
struct Entered {
    depth: Cell<u32>,
    outermost: Cell<Option<Hold>>,
}

thread_local! {
    /// It has no destructor, which would need the loader's lock.
    static ENTERED: ManuallyDrop<Entered> =
        const { ManuallyDrop::new(Entered { depth: Cell::new(0), outermost: Cell::new(None) }) };
}

pub struct Launches {
    is_on: AtomicBool,
    /// Stream captures under way. Measuring synchronises, which would end them with an error.
    captures: AtomicU32,
    contexts: Mutex<Vec<&'static Context>>,
}

impl Launches {
    pub const fn unwatched() -> Self {
        Self {
            is_on: AtomicBool::new(false),
            captures: AtomicU32::new(0),
            contexts: Mutex::new(Vec::new()),
        }
    }

    /// To be called once the callbacks are on.
    pub fn turn_on(&self) {
        if !self.is_on.swap(true, Relaxed) {
            self.captures.store(0, Relaxed);
        }
    }

    /// True once the callbacks may go off. A launch that is under way cleans up after itself.
    pub fn turn_off(&self, patience: Duration) -> bool {
        self.is_on.store(false, Relaxed);
        let mut all_are_off = true;
        for context in self.all_contexts() {
            all_are_off &= context.disable_profiler(patience);
        }
        all_are_off
    }

    pub fn on_context_destroyed(&self, handle: CUcontext) {
        let context = self.context(handle as usize);
        if context.disable_profiler(TOKEN_PATIENCE) {
            context.handle.store(DESTROYED, Relaxed);
        }
    }

    /// # Safety
    /// `data` must be CUPTI's, for a driver function of this role.
    pub unsafe fn on_call(&self, cupti: &Cupti, role: Role, data: &CUpti_CallbackData) {
        let is_entry = data.callbackSite == CUPTI_API_ENTER;
        ENTERED.with(|entered| match (is_entry, entered.depth.get()) {
            (true, 0) if self.is_on.load(Relaxed) && !data.context.is_null() => {
                entered.depth.set(1);
                // SAFETY: the caller vouches for the data.
                match unsafe { self.enter(cupti, role, data) } {
                    Some(hold) => entered.outermost.set(Some(hold)),
                    None => entered.depth.set(0),
                }
            }
            (_, 0) => {}
            (false, 1) => {
                // SAFETY: at a driver call's exit this is null or points to its result.
                let result = unsafe { data.functionReturnValue.cast::<u32>().as_ref() };
                if let Some(hold) = entered.outermost.take() {
                    self.exit(hold, role, result.is_some_and(|&result| result != 0));
                }
                entered.depth.set(0);
            }
            (true, depth) => entered.depth.set(depth + 1),
            (false, depth) => entered.depth.set(depth - 1),
        });
    }

    /// A copy of the list, so that its lock is not held during a wait for a token.
    fn all_contexts(&self) -> Vec<&'static Context> {
        locked(&self.contexts).clone()
    }

    fn context(&self, handle: usize) -> &'static Context {
        let mut all = locked(&self.contexts);
        let find = |wanted| all.iter().find(|context| context.handle.load(Relaxed) == wanted);
        if let Some(&context) = find(handle).or_else(|| find(DESTROYED)) {
            context.handle.store(handle, Relaxed);
            return context;
        }
        let context = Box::leak(Box::new(Context {
            handle: AtomicUsize::new(handle),
            profiled_device: AtomicU32::new(NO_DEVICE),
            token: Token::new(None),
        }));
        all.push(context);
        context
    }

    /// None if measuring has ended, and no exit may come.
    ///
    /// # Safety
    /// As for `on_call`.
    unsafe fn enter(&self, cupti: &Cupti, role: Role, data: &CUpti_CallbackData) -> Option<Hold> {
        let context = self.context(data.context as usize);
        if role == Role::Kernel && self.captures.load(Relaxed) == 0 {
            // SAFETY: a launch has a name, or null.
            let symbol = unsafe { c_bytes(data.symbolName, MAX_KERNEL_NAME_BYTES) };
            if let Some(hold) = self.measure(cupti, context, data, symbol) {
                return Some(hold);
            }
        }
        let token = context.token.share(patiently(TOKEN_PATIENCE));
        if role == Role::BeginCapture {
            self.captures.fetch_add(1, Relaxed);
        }
        self.is_on.load(Relaxed).then_some(Hold::Passing { _token: token })
    }

    fn measure(
        &self,
        cupti: &Cupti,
        context: &'static Context,
        data: &CUpti_CallbackData,
        symbol: &[u8],
    ) -> Option<Hold> {
        let mut device = 0;
        // SAFETY: the context is the launch's, and this is one of the calls that a callback may make.
        let status = unsafe { cupti.cuptiGetDeviceId.as_ref().ok()?(data.context, &mut device) };
        if status != CUPTI_SUCCESS {
            return None;
        }
        let site = Site { device: device.into(), context: data.context as usize };
        let mut launch =
            measuring::current()?.choose(&PLATFORM, site, symbol, data.correlationId)?;
        let image = launch.config::<Image>()?;
        let mut owned = context.token.own(patiently(TOKEN_PATIENCE))?;
        if !self.is_on.load(Relaxed) || self.captures.load(Relaxed) != 0 {
            launch.cancel();
            return None;
        }
        if !launch.announce() {
            return None;
        }
        let started = owned.with(|profiler| {
            let mut ready = match profiler.take().filter(|old| Arc::ptr_eq(&old.image, &image)) {
                Some(ready) => ready,
                None => {
                    self.take_device(context, device);
                    RangeProfiler::enable(data.context, image)?
                }
            };
            ready.start().map(|()| *profiler = Some(ready))
        });
        match started {
            Ok(()) => Some(Hold::Measuring(owned, launch)),
            Err(failure) => {
                launch.refuse(&String::from(failure));
                None
            }
        }
    }

    /// A GPU's counters serve one context at a time.
    fn take_device(&self, taker: &Context, device: u32) {
        taker.profiled_device.store(NO_DEVICE, Relaxed);
        for context in self.all_contexts() {
            if context.profiled_device.load(Relaxed) == device {
                context.disable_profiler(TOKEN_PATIENCE);
            }
        }
        taker.profiled_device.store(device, Relaxed);
    }

    fn exit(&self, hold: Hold, role: Role, has_failed: bool) {
        if role == Role::EndCapture || role == Role::BeginCapture && has_failed {
            self.captures.update(Relaxed, Relaxed, |count| count.saturating_sub(1));
        }
        let Hold::Measuring(mut owned, launch) = hold else { return };
        let stopped = owned.with(|slot| {
            let mut profiler = slot.take()?;
            let outcome = profiler.stop();
            let image = profiler.image.clone();
            if outcome.is_ok() && self.is_on.load(Relaxed) {
                *slot = Some(profiler);
            }
            Some((outcome, image))
        });
        drop(owned);
        match stopped {
            _ if has_failed => launch.cancel(),
            Some((Ok(Outcome::Data(data)), image)) => {
                launch.finish(move || Ok(image.evaluate(&data, 0)?))
            }
            Some((Err(failure), _)) => launch.refuse(&String::from(failure)),
            Some((Ok(Outcome::Unclear), _)) | None => {}
        }
    }
}
