//! Threads that take none of the host's signals, and calls that let no panic out.
//!
//! They are started through libc. The standard library's threads begin by taking the dynamic loader's
//! lock, which the host may hold, and by calling `malloc`, which reserves 64 MiB of address space.

use super::placement;
use super::waiting::wait_until;
use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Each stack also has room for the host's thread-local variables.
pub const STACK_BYTES: usize = 1 << 20;
/// For a thread that demangles names or runs a vendor's code.
pub const DEEP_STACK_BYTES: usize = 8 << 20;
/// With the zero byte at its end.
const NAME_BYTES: usize = 16;
const NAME_PREFIX: &str = "gputrail-";
const EXIT_PATIENCE: Duration = Duration::from_millis(200);

/// Blocks every signal on this thread while it lives. New threads inherit the mask.
pub struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    pub fn new() -> Self {
        let mut all = MaybeUninit::zeroed();
        let mut before = MaybeUninit::zeroed();
        // SAFETY: both sets are valid for writes, and zeroed bytes are a valid set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }

    /// Takes back a signal that this thread's own system call raised.
    pub fn discard(&self, signal: libc::c_int) {
        let mut set = MaybeUninit::zeroed();
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `set` is valid for writes, and a null `siginfo` is allowed.
        unsafe {
            libc::sigaddset(set.as_mut_ptr(), signal);
            libc::sigtimedwait(set.as_ptr(), std::ptr::null_mut(), &no_wait);
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// Holds threads back until they are first needed. Until then they cost nothing but their stacks.
#[derive(Default)]
pub struct Latch(OnceLock<()>);

impl Latch {
    pub fn open(&self) {
        self.0.get_or_init(|| ());
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }
}

struct Start {
    name: [u8; NAME_BYTES],
    latch: Option<&'static Latch>,
    body: Box<dyn FnOnce() + Send>,
}

extern "C" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: `start_thread` boxed it for this thread alone.
    let start = unsafe { Box::from_raw(start.cast::<Start>()) };
    // SAFETY: the name ends with a zero byte.
    unsafe { libc::prctl(libc::PR_SET_NAME, start.name.as_ptr()) };
    if let Some(latch) = start.latch {
        latch.0.wait();
    }
    contained(start.body);
    std::ptr::null_mut()
}

fn start_thread(
    name: &str,
    stack_bytes: usize,
    latch: Option<&'static Latch>,
    body: Box<dyn FnOnce() + Send>,
) -> Result<(), String> {
    let mut start = Box::new(Start { name: [0; NAME_BYTES], latch, body });
    let letters = NAME_PREFIX.bytes().chain(name.bytes());
    for (place, letter) in start.name[..NAME_BYTES - 1].iter_mut().zip(letters) {
        *place = letter;
    }
    let start = Box::into_raw(start);
    create(stack_bytes, run, start.cast()).inspect_err(|_| {
        // SAFETY: no thread has taken the box.
        drop(unsafe { Box::from_raw(start) });
    })
}

fn create(
    stack_bytes: usize,
    body: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> Result<(), String> {
    let _blocked = SignalsBlocked::new();
    let attempt = |keeps_apart: bool| {
        let mut attributes = MaybeUninit::uninit();
        let mut thread = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before they are used, and `thread` is valid for the write.
        unsafe {
            let attributes = attributes.as_mut_ptr();
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstacksize(
                attributes,
                stack_bytes + placement::thread_local_bytes(),
            );
            libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
            if keeps_apart {
                placement::keep_apart(attributes);
            }
            let status = libc::pthread_create(thread.as_mut_ptr(), attributes, body, argument);
            libc::pthread_attr_destroy(attributes);
            status
        }
    };
    let status = match attempt(true) {
        // A sandbox or the caller's cpuset may forbid the placement.
        libc::EPERM | libc::EINVAL => attempt(false),
        status => status,
    };
    match status {
        0 => Ok(()),
        error => Err(format!(
            "too few threads can be started (see ulimit -u, -v and -d, and the cgroup's pids.max): {}",
            io::Error::from_raw_os_error(error)
        )),
    }
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), String> {
    start_thread(name, STACK_BYTES, None, Box::new(body))
}

/// Starts a thread whose body runs once `latch` is open.
pub fn spawn_behind(
    latch: &'static Latch,
    name: &str,
    stack_bytes: usize,
    body: impl FnOnce() + Send + 'static,
) -> Result<(), String> {
    start_thread(name, stack_bytes, Some(latch), Box::new(body))
}

/// Whether this is a thread that this module has started.
pub fn is_ours() -> bool {
    let mut name = [0u8; NAME_BYTES];
    // SAFETY: the kernel writes no more than a name's bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(NAME_PREFIX.as_bytes())
}

/// A thread that only shows that it can exist.
struct Trial {
    thread_id: OnceLock<u32>,
    may_end: OnceLock<()>,
}

/// Fails unless `count` more threads can exist at once. Several limits bear on that, and some
/// cannot be read, so it is tried.
pub fn check_spare(count: usize) -> Result<(), String> {
    extern "C" fn wait(trial: *mut c_void) -> *mut c_void {
        // SAFETY: `check_spare` gave this thread one reference to it.
        let trial = unsafe { Arc::from_raw(trial.cast::<Trial>()) };
        trial.thread_id.get_or_init(gputrail_protocol::host::identity::thread_id);
        trial.may_end.wait();
        std::ptr::null_mut()
    }
    let mut trials = Vec::with_capacity(count);
    let mut result = Ok(());
    while trials.len() < count && result.is_ok() {
        let trial = Arc::new(Trial { thread_id: OnceLock::new(), may_end: OnceLock::new() });
        result = create(STACK_BYTES, wait, Arc::into_raw(trial.clone()).cast_mut().cast());
        if result.is_ok() {
            trials.push(trial);
        }
    }
    for trial in &trials {
        trial.may_end.get_or_init(|| ());
    }
    // A thread counts against the limits until the kernel has forgotten its id.
    let is_gone = |trial: &Arc<Trial>| {
        // SAFETY: the call takes a plain number, and changes nothing.
        trial.thread_id.get().is_some_and(|&id| unsafe { libc::sched_getscheduler(id as _) } < 0)
    };
    wait_until(Instant::now() + EXIT_PATIENCE, || trials.iter().all(is_gone));
    result
}

/// Runs `body`, and gives `None` if it panicked. The panic hook has then turned tracing off, so
/// nothing reads what the panic left half done.
#[inline(always)]
pub fn contained<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Poison is ignored, for the reason that `contained` gives.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
