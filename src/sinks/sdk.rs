//! Data sources on the Perfetto SDK's C ABI. Its Rust wrapper takes no descriptor, hides the drop
//! count, and aborts the process on a panic.

use crate::host::errands::Errands;
use crate::host::log;
use crate::host::threads::contained;
use crate::pipeline::reply::Reply;
use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk_sys as sys;
use std::ffi::{CStr, c_char, c_int, c_void};

/// The SDK's `LogMessageCallbackArgs`.
#[repr(C)]
struct LogMessage {
    level: c_int,
    line: c_int,
    file: *const c_char,
    text: *const c_char,
}

unsafe extern "C" {
    /// `perfetto::base::SetLogMessageCallback`, which the C ABI leaves out.
    #[link_name = "_ZN8perfetto4base21SetLogMessageCallbackEPFvNS0_22LogMessageCallbackArgsEE"]
    safe fn set_log_callback(callback: extern "C" fn(LogMessage));
}

extern "C" fn on_log(message: LogMessage) {
    // SAFETY: the SDK passes a C string that lives during the call.
    let text = unsafe { CStr::from_ptr(message.text) };
    contained(|| log::note(format!("Perfetto's SDK: {}", text.to_string_lossy())));
}

/// Starts the SDK's thread, which connects to the daemon whenever it is there. That thread inherits
/// the caller's signal mask and descriptor table, so all later calls must come from the same table.
pub fn connect(shared_memory_bytes: usize) {
    set_log_callback(on_log);
    let arguments = ProducerInitArgsBuilder::new().backends(Backends::SYSTEM);
    Producer::init(arguments.shmem_size_hint_kb((shared_memory_bytes >> 10) as u32).build());
}

/// Fires the Perfetto trigger that stands for all of ours. Only after `connect`.
pub fn activate_trigger() {
    let _ = Producer::activate_trigger(
        gputrail_model::vocabulary::OWN_CATEGORY,
        std::time::Duration::from_secs(1),
    );
}

/// What a data source does. The SDK calls these on its one thread. It tells the daemon that a session
/// has started when `start` returns, so that alone may wait.
pub trait DataSource: Sync + 'static {
    type Instance;
    /// Runs calls to the SDK in its descriptor table.
    fn errands(&self) -> &'static Errands;
    fn set_up(&self, target: Target, config: &[u8]) -> Self::Instance;
    fn start(&self, instance: &Self::Instance);
    fn flush(&self, instance: &Self::Instance, reply: Reply);
    fn stop(&self, instance: &Self::Instance, reply: Reply);
}

/// A pointer that the SDK lets any thread use.
#[derive(Clone, Copy)]
struct Handle(usize);

impl Handle {
    fn get<T>(self) -> *mut T {
        self.0 as *mut T
    }
}

pub fn register<S: DataSource>(source: S, descriptor: &[u8]) -> bool {
    let mut enabled = std::ptr::null_mut();
    // SAFETY: the source is leaked, so it outlives every callback, and the SDK copies the descriptor.
    unsafe {
        let handle = sys::PerfettoDsImplCreate();
        sys::PerfettoDsSetCbUserArg(handle, Box::into_raw(Box::new(source)).cast());
        sys::PerfettoDsSetOnSetupCallback(handle, Some(on_setup::<S>));
        sys::PerfettoDsSetOnStartCallback(handle, Some(on_start::<S>));
        sys::PerfettoDsSetOnFlushCallback(handle, Some(on_flush::<S>));
        sys::PerfettoDsSetOnStopCallback(handle, Some(on_stop::<S>));
        sys::PerfettoDsSetOnDestroyCallback(handle, Some(on_destroy::<S>));
        sys::PerfettoDsSetOnCreateIncr(handle, Some(on_create_state));
        sys::PerfettoDsSetOnDeleteIncr(handle, Some(on_delete_state));
        // Not configurable: a trace config could otherwise choose the policy that kills the process.
        let policy =
            sys::PerfettoDsBufferExhaustedPolicy_PERFETTO_DS_BUFFER_EXHAUSTED_POLICY_STALL_AND_DROP;
        sys::PerfettoDsSetBufferExhaustedPolicy(handle, policy);
        sys::PerfettoDsSetBufferExhaustedPolicyConfigurable(handle, false);
        sys::PerfettoDsImplRegister(
            handle,
            &mut enabled,
            descriptor.as_ptr().cast(),
            descriptor.len(),
        )
    }
}

unsafe extern "C" fn on_setup<S: DataSource>(
    handle: *mut sys::PerfettoDsImpl,
    index: u32,
    config: *mut c_void,
    length: usize,
    source: *mut c_void,
    _: *mut sys::PerfettoDsOnSetupArgs,
) -> *mut c_void {
    // SAFETY: `source` is the one we registered, and the SDK gives `length` bytes of config.
    let (source, config) =
        unsafe { (&*source.cast::<S>(), std::slice::from_raw_parts(config.cast(), length)) };
    let target = Target { source: Handle(handle as usize), index };
    contained(|| Box::into_raw(Box::new(source.set_up(target, config))).cast())
        .unwrap_or(std::ptr::null_mut())
}

/// # Safety
/// The pointers must be a callback's user argument and instance context.
unsafe fn with<S: DataSource>(
    source: *mut c_void,
    instance: *mut c_void,
    call: impl FnOnce(&S, &S::Instance),
) {
    if let (source, Some(instance)) =
        // SAFETY: they are what `register` and `on_setup` made; the instance is null after a panic.
        unsafe { (&*source.cast::<S>(), instance.cast::<S::Instance>().as_ref()) }
    {
        contained(|| call(source, instance));
    }
}

unsafe extern "C" fn on_start<S: DataSource>(
    _: *mut sys::PerfettoDsImpl,
    _: u32,
    source: *mut c_void,
    instance: *mut c_void,
    _: *mut sys::PerfettoDsOnStartArgs,
) {
    // SAFETY: these are the callback's own arguments.
    unsafe { with(source, instance, S::start) }
}

unsafe extern "C" fn on_flush<S: DataSource>(
    _: *mut sys::PerfettoDsImpl,
    _: u32,
    source: *mut c_void,
    instance: *mut c_void,
    arguments: *mut sys::PerfettoDsOnFlushArgs,
) {
    // SAFETY: these are the callback's own arguments, and a reply finishes the flush exactly once.
    unsafe {
        let pending = Handle(sys::PerfettoDsOnFlushArgsPostpone(arguments) as usize);
        let errands = (*source.cast::<S>()).errands();
        let reply =
            Reply::new(move || errands.send(move || sys::PerfettoDsFlushDone(pending.get())));
        with::<S>(source, instance, |source, instance| source.flush(instance, reply));
    }
}

unsafe extern "C" fn on_stop<S: DataSource>(
    _: *mut sys::PerfettoDsImpl,
    _: u32,
    source: *mut c_void,
    instance: *mut c_void,
    arguments: *mut sys::PerfettoDsOnStopArgs,
) {
    // SAFETY: these are the callback's own arguments, and a reply finishes the stop exactly once.
    unsafe {
        let pending = Handle(sys::PerfettoDsOnStopArgsPostpone(arguments) as usize);
        let errands = (*source.cast::<S>()).errands();
        let reply =
            Reply::new(move || errands.send(move || sys::PerfettoDsStopDone(pending.get())));
        with::<S>(source, instance, |source, instance| source.stop(instance, reply));
    }
}

unsafe extern "C" fn on_destroy<S: DataSource>(
    _: *mut sys::PerfettoDsImpl,
    _: *mut c_void,
    instance: *mut c_void,
) {
    if !instance.is_null() {
        // SAFETY: `on_setup` boxed it, and this is the SDK's last call about it.
        contained(|| drop(unsafe { Box::from_raw(instance.cast::<S::Instance>()) }));
    }
}

/// The SDK's incremental state is one flag of ours: whether it is new since we last looked.
unsafe extern "C" fn on_create_state(
    _: *mut sys::PerfettoDsImpl,
    _: u32,
    _: *mut sys::PerfettoDsTracerImpl,
    _: *mut c_void,
) -> *mut c_void {
    Box::into_raw(Box::new(true)).cast()
}

unsafe extern "C" fn on_delete_state(state: *mut c_void) {
    // SAFETY: `on_create_state` boxed it.
    drop(unsafe { Box::from_raw(state.cast::<bool>()) });
}

/// One instance of one data source.
#[derive(Clone, Copy)]
pub struct Target {
    source: Handle,
    index: u32,
}

impl Target {
    /// Runs `write` on this thread's sequence, if the instance is still active.
    pub fn write(self, write: impl FnOnce(&mut Sequence)) {
        let source = self.source.get();
        // SAFETY: a registered source lives for ever, and the iteration ends as the SDK demands.
        unsafe {
            let mut at = sys::PerfettoDsImplTraceIterateBegin(source);
            while !at.tracer.is_null() && at.inst_id != self.index {
                sys::PerfettoDsImplTraceIterateNext(source, &mut at);
            }
            if !at.tracer.is_null() {
                write(&mut Sequence { target: self, tracer: at.tracer });
                sys::PerfettoDsImplTraceIterateBreak(source, &mut at);
            }
        }
    }
}

/// Exists only inside `Target::write`, where the tracer is valid.
pub struct Sequence {
    target: Target,
    tracer: *mut sys::PerfettoDsTracerImpl,
}

impl Sequence {
    /// `packet` is an encoded `TracePacket`. Waits, for 30 s at most, if shared memory is full.
    pub fn append(&mut self, packet: &[u8]) {
        // SAFETY: the tracer is valid, and the fast path stays within the range that the SDK gave.
        unsafe {
            let mut writer: sys::PerfettoPbMsgWriter = std::mem::zeroed();
            sys::PerfettoDsTracerImplPacketBegin(self.tracer, &mut writer);
            if packet.len() <= writer.end as usize - writer.write_ptr as usize {
                writer.write_ptr.copy_from_nonoverlapping(packet.as_ptr(), packet.len());
                writer.write_ptr = writer.write_ptr.add(packet.len());
            } else {
                sys::PerfettoPbMsgWriterAppendBytesSlowpath(
                    &mut writer,
                    packet.as_ptr(),
                    packet.len(),
                );
            }
            sys::PerfettoDsTracerImplPacketEnd(self.tracer, &mut writer);
        }
    }

    /// Hands over what was appended. `taken(token)` runs once the daemon has it, or never.
    pub fn commit(&mut self, taken: extern "C" fn(*mut c_void), token: usize) {
        // SAFETY: the tracer is valid, and the SDK only passes the token on.
        unsafe { sys::PerfettoDsTracerImplFlush(self.tracer, Some(taken), token as *mut c_void) }
    }

    /// Whether the daemon has asked for interned data anew since the last call. The first says yes.
    pub fn was_cleared(&mut self) -> bool {
        // SAFETY: the tracer is valid, and the state is `on_create_state`'s flag for this thread.
        unsafe {
            let state = sys::PerfettoDsImplGetIncrementalState(
                self.target.source.get(),
                self.tracer,
                self.target.index,
            );
            state.cast::<bool>().as_mut().is_some_and(std::mem::take)
        }
    }

    /// How often the SDK has given up waiting and dropped packets.
    pub fn drops(&self) -> u64 {
        // SAFETY: the tracer is valid.
        unsafe { sys::PerfettoDsTracerImplGetDropCount(self.tracer) }
    }
}
