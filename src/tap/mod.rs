//! Where vendor callbacks meet the pipeline: the gate, the calling thread's lane, and the ends of
//! the actors' queues. Everything here may run on an application thread, so nothing here waits.

mod enclosing;
pub mod measuring;
mod starting;
pub mod strings;

pub use enclosing::Enclosing;
pub use starting::{Condition, Stopped};

use crate::host::waiting::Answer;
use crate::pipeline::backend::{Command, Delivery, Header, Source};
use crate::pipeline::session::{Reply, Session};
use crate::sync::Losses;
use crate::sync::{Gate, Lanes, Writer};
use arc_swap::ArcSwap;
use gputrail_model::interest::Interest;
use gputrail_model::records::Aside;
use gputrail_protocol::host::identity;
use gputrail_protocol::settings::Memory;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

pub static GATE: Gate = Gate::closed();
static TAP: AtomicPtr<Tap> = AtomicPtr::new(std::ptr::null_mut());
/// Its destructor frees a thread's lane. It runs after the thread-local destructors, which may still
/// make events, and unlike them it is set without the dynamic loader's lock.
static THREAD_EXIT: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// One process's pipeline, as callbacks see it. It is never freed.
pub struct Tap {
    pub lanes: Lanes,
    pub losses: Losses,
    pub memory: Memory,
    pub deliveries: crossbeam_channel::Sender<Delivery>,
    pub commands: flume::Sender<Command>,
    /// Those that the gate is open for.
    pub sessions: ArcSwap<Vec<Session>>,
    /// It locks, so it is for what is rare or was asked for explicitly. Ingest polls it.
    pub asides: flume::Sender<Aside>,
    pub desk: measuring::Desk,
    pub condition: Condition,
}

impl Tap {
    /// Sends a command and waits for its reply, or for `patience`. Never on a launch path.
    pub fn request(&self, command: impl FnOnce(Reply) -> Command, patience: Duration) -> bool {
        let answer = Answer::default();
        let theirs = answer.clone();
        self.send(command(Reply::new(move || theirs.give(()))));
        answer.take_within(patience).is_some()
    }

    /// The mailbox is full only if control is stuck in a vendor. Dropping the command then answers it.
    pub fn send(&self, command: Command) {
        let _ = self.commands.try_send(command);
    }
}

pub fn install(tap: &'static Tap) {
    THREAD_EXIT.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is valid for the write, and the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(on_thread_exit)) } == 0).then_some(key)
    });
    // Release publishes the tap's contents to `current`.
    TAP.store(std::ptr::from_ref(tap).cast_mut(), Ordering::Release);
}

#[inline]
pub fn current() -> Option<&'static Tap> {
    // SAFETY: the pointer is null or `install`'s, whose Release this Acquire pairs with.
    unsafe { TAP.load(Ordering::Acquire).as_ref() }
}

/// Cuts a forked child off from its parent's pipeline, whose threads it does not have.
pub fn detach_after_fork() {
    GATE.reset();
    // Relaxed: the child has one thread.
    TAP.store(std::ptr::null_mut(), Ordering::Relaxed);
    LOCAL.with(|local| {
        local.thread.set(0);
        local.writer.try_borrow_mut().map(|mut writer| *writer = Writer::new()).unwrap_or_default();
    });
}

/// The one check that a callback makes when nobody records.
#[inline]
pub fn wants(interest: Interest) -> bool {
    wanted().meets(interest)
}

/// What the gate is open for.
#[inline]
pub fn wanted() -> Interest {
    Interest(GATE.open_bits())
}

/// It has no destructor, so it can be used at any point of a thread's life.
struct Local {
    /// 0 until the thread's first event.
    thread: Cell<u32>,
    writer: RefCell<Writer>,
}

thread_local! {
    static LOCAL: Local = const { Local { thread: Cell::new(0), writer: RefCell::new(Writer::new()) } };
}

/// Unlike `with`, this leaves what follows to be inlined.
#[inline(always)]
fn local() -> &'static Local {
    // SAFETY: the value is never destroyed while its thread runs, and a reference to it cannot leave
    // the thread, since it is not `Sync`.
    unsafe { &*LOCAL.with(std::ptr::from_ref) }
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    LOCAL.with(|local| {
        local.thread.set(0);
        if let (Some(tap), Ok(mut writer)) = (current(), local.writer.try_borrow_mut()) {
            writer.release(&tap.lanes);
        }
    });
}

#[cold]
fn first_event(local: &Local) {
    local.thread.set(identity::thread_id());
    if let Some(&Some(key)) = THREAD_EXIT.get() {
        // SAFETY: the key is live. Any value but null has its destructor run.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// The calling thread's id.
pub fn thread() -> u32 {
    LOCAL.with(|local| {
        if local.thread.get() == 0 {
            first_event(local);
        }
        local.thread.get()
    })
}

/// The most pushed ranges that a thread may have open in a trace, and the words of one's pop.
pub const MAX_OPEN_RANGES: u8 = 64;
const POP_WORDS: usize = 2;

/// How much of a nearly full lane a record may take. What ends a range has room kept for it, so
/// that a range which was begun can be ended.
#[derive(Clone, Copy)]
pub enum Priority {
    Ordinary,
    EndOfRange,
    Pop,
}

/// Pushes a record on the calling thread's lane. False if there was no room.
#[inline(always)]
pub fn push(
    source: Source,
    kind: u8,
    detail: u16,
    priority: Priority,
    fields: &[u64],
    text: &[u8],
) -> bool {
    let Some(tap) = current() else { return false };
    let all_pops = usize::from(MAX_OPEN_RANGES) * POP_WORDS;
    let spare = match priority {
        Priority::Ordinary => all_pops + all_pops / 2,
        Priority::EndOfRange => all_pops,
        Priority::Pop => 0,
    };
    let local = local();
    if local.thread.get() == 0 {
        first_event(local);
    }
    let label = Header { source, kind, detail, thread: local.thread.get() }.pack();
    // Borrowed already only if a signal handler has interrupted a push.
    let Ok(mut writer) = local.writer.try_borrow_mut() else { return false };
    writer.push(&tap.lanes, spare, label, fields, text)
}

/// Counts records that a callback could not push.
#[cold]
pub fn lose(kind: gputrail_model::loss::Kind, cause: gputrail_model::loss::Cause, count: u64) {
    if let Some(tap) = current() {
        tap.losses.add(kind, cause, count);
    }
}

/// The text at the end of a lane record.
pub fn text_of(words: &[u64]) -> &[u8] {
    const { assert!(cfg!(target_endian = "little")) };
    // SAFETY: any initialised words can be read as bytes.
    let bytes =
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast::<u8>(), size_of_val(words)) };
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
