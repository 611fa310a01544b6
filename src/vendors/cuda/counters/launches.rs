//! The driver callbacks around each launch, which are on only while kernels are measured.
//!
//! Every launch holds its context's token from entry to exit. The callbacks go off only once every
//! token has been free, so no launch that entered is left without its exit.

use super::chip::Image;
use super::range_profiler::{Outcome, RangeProfiler};
use crate::host::threads::locked;
use crate::measuring::{self, Launch};
use crate::pipeline::meter::Site;
use crate::sync::{Owned, Shared, Token};
use crate::vendors::c_bytes;
use crate::vendors::cuda::PLATFORM;
use gputrail_model::kernel_name::MAX_KERNEL_NAME_BYTES;
use gputrail_sys::cupti::*;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

// Relaxed throughout: the tokens and the list's lock order all that matters.

/// A thread may hold a token while it waits for the very thread that wants it.
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

static IS_ON: AtomicBool = AtomicBool::new(false);
/// Stream captures under way. Measuring synchronises, which would end them with an error.
static CAPTURES: AtomicU32 = AtomicU32::new(0);
static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

struct Context {
    /// 0 once it is destroyed. The entry is then used again.
    handle: AtomicUsize,
    /// The device, plus 1, on which the profiler was last enabled.
    profiles: AtomicU32,
    token: Token<Option<RangeProfiler>>,
}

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

enum Hold {
    Measuring(Owned<'static, Option<RangeProfiler>>, Launch),
    Passing { _token: Option<Shared<'static, Option<RangeProfiler>>> },
}

/// A call under way on this thread.
struct Entered {
    hold: Hold,
    /// Launches inside it, such as the profiler's own.
    nested: u32,
}

thread_local! {
    /// Null, or a leaked box. It has no destructor, which would need the loader's lock.
    static ENTERED: Cell<*mut Entered> = const { Cell::new(std::ptr::null_mut()) };
}

fn patiently(patience: Duration) -> impl FnMut() -> bool {
    let deadline = Instant::now() + patience;
    move || Instant::now() < deadline && (std::thread::sleep(Duration::from_micros(100)), true).1
}

fn contexts() -> std::sync::MutexGuard<'static, Vec<&'static Context>> {
    locked(&CONTEXTS)
}

fn context(handle: usize) -> &'static Context {
    let mut all = contexts();
    let with = |wanted| all.iter().copied().find(|context| context.handle.load(Relaxed) == wanted);
    let found = with(handle).or_else(|| with(0)).unwrap_or_else(|| {
        let (handle, profiles) = Default::default();
        all.push(Box::leak(Box::new(Context { handle, profiles, token: Token::new(None) })));
        all[all.len() - 1]
    });
    found.handle.store(handle, Relaxed);
    found
}

impl Context {
    fn disable(&self, patience: Duration) -> bool {
        self.token
            .own(patiently(patience))
            .map(|mut owned| owned.with(|profiler| *profiler = None))
            .is_some()
    }
}

/// To be called once the callbacks are on.
pub fn turn_on() {
    if !IS_ON.swap(true, Relaxed) {
        CAPTURES.store(0, Relaxed);
    }
}

/// True once the callbacks may go off. A launch that is under way cleans up after itself.
pub fn turn_off(patience: Duration) -> bool {
    IS_ON.store(false, Relaxed);
    let all = contexts().clone();
    all.iter().filter(|context| !context.disable(patience)).count() == 0
}

pub fn on_context_destroyed(handle: CUcontext) {
    let context = context(handle as usize);
    if context.disable(TOKEN_PATIENCE) {
        context.handle.store(0, Relaxed);
    }
}

/// # Safety
/// `data` must be CUPTI's, for a driver function of this role.
pub unsafe fn on_call(cupti: &Cupti, role: Role, data: &CUpti_CallbackData) {
    // SAFETY: it is null, or this thread's box, to which there is no other reference now.
    let outer = unsafe { ENTERED.get().as_mut() };
    match (data.callbackSite == CUPTI_API_ENTER, outer) {
        (true, Some(outer)) => outer.nested += 1,
        (false, Some(outer)) if outer.nested > 0 => outer.nested -= 1,
        (true, None) if IS_ON.load(Relaxed) && !data.context.is_null() => {
            let entered = Box::into_raw(Box::new(Entered {
                hold: Hold::Passing { _token: None },
                nested: 0,
            }));
            ENTERED.set(entered);
            // SAFETY: the caller vouches for the data, and the box lives until it is taken below.
            unsafe {
                match enter(cupti, role, data) {
                    Some(hold) => (*entered).hold = hold,
                    None => drop(Box::from_raw(ENTERED.replace(std::ptr::null_mut()))),
                }
            }
        }
        (false, Some(outer)) => {
            let hold = std::mem::replace(&mut outer.hold, Hold::Passing { _token: None });
            // SAFETY: at a driver call's exit this is null or points to its result.
            let failed = unsafe { data.functionReturnValue.cast::<u32>().as_ref() }
                .is_some_and(|&result| result != 0);
            exit(hold, role, failed);
            // SAFETY: it is the box that the entry made.
            drop(unsafe { Box::from_raw(ENTERED.replace(std::ptr::null_mut())) });
        }
        (_, None) => {}
    }
}

/// None if measuring has ended, and no exit may come.
///
/// # Safety
/// As for `on_call`.
unsafe fn enter(cupti: &Cupti, role: Role, data: &CUpti_CallbackData) -> Option<Hold> {
    let context = context(data.context as usize);
    if role == Role::Kernel
        && CAPTURES.load(Relaxed) == 0
        // SAFETY: a launch has a name, or null.
        && let Some(hold) = measure(cupti, context, data, unsafe { c_bytes(data.symbolName, MAX_KERNEL_NAME_BYTES) })
    {
        return Some(hold);
    }
    let token = context.token.share(patiently(TOKEN_PATIENCE));
    CAPTURES.fetch_add((role == Role::BeginCapture).into(), Relaxed);
    IS_ON.load(Relaxed).then_some(Hold::Passing { _token: token })
}

fn measure(
    cupti: &Cupti,
    context: &'static Context,
    data: &CUpti_CallbackData,
    symbol: &[u8],
) -> Option<Hold> {
    let mut device = 0;
    // SAFETY: the context is the launch's, and this is one of the calls that a callback may make.
    let status = unsafe { cupti.cuptiGetDeviceId.as_ref().ok()?(data.context, &mut device) };
    let site = Site { device: device.into(), context: data.context as usize };
    let measurer = measuring::current().filter(|_| status == CUPTI_SUCCESS)?;
    let mut launch = measurer.choose(&PLATFORM, site, symbol, data.correlationId)?;
    let (image, mut owned) =
        (launch.config::<Image>()?, context.token.own(patiently(TOKEN_PATIENCE))?);
    if !IS_ON.load(Relaxed) || CAPTURES.load(Relaxed) != 0 {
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
                take_device(context, device);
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
fn take_device(taker: &Context, device: u32) {
    taker.profiles.store(0, Relaxed);
    let all = contexts().clone();
    for holder in all.iter().filter(|context| context.profiles.load(Relaxed) == device + 1) {
        holder.disable(TOKEN_PATIENCE);
    }
    taker.profiles.store(device + 1, Relaxed);
}

fn exit(hold: Hold, role: Role, failed: bool) {
    if role == Role::EndCapture || role == Role::BeginCapture && failed {
        CAPTURES.update(Relaxed, Relaxed, |count| count.saturating_sub(1));
    }
    let Hold::Measuring(mut owned, launch) = hold else { return };
    let stopped = owned.with(|slot| {
        let mut profiler = slot.take()?;
        let (outcome, image) = (profiler.stop(), profiler.image.clone());
        *slot = (outcome.is_ok() && IS_ON.load(Relaxed)).then_some(profiler);
        Some((outcome, image))
    });
    drop(owned);
    match stopped {
        _ if failed => launch.cancel(),
        Some((Ok(Outcome::Data(data)), image)) => {
            launch.finish(move || Ok(image.evaluate(&data, 0)?))
        }
        Some((Err(failure), _)) => launch.refuse(&String::from(failure)),
        Some((Ok(Outcome::Unclear), _)) | None => {}
    }
}
