//! The sdk's device thread trace, from one dispatch until the last of a span of them has completed.
//!
//! The thread that enqueues the first starts it, since it must precede that kernel. All else, the
//! stop that delivers the data included, happens on a thread of ours.

mod files;

use super::agents::Agent;
use super::callbacks::read_sized;
use super::{PLATFORM, SETUP, call};
use crate::host::log;
use crate::host::threads::{contained, locked, spawn};
use crate::pipeline::reply::Reply;
use crate::tap;
use files::{CodeObject, Files};
use gputrail_model::names::Name;
use gputrail_model::records::{Note, OutOfBand};
use gputrail_model::vocabulary::{Arg, THREAD_TRACE_EVENT};
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::ThreadTraceSettings;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, Once};
use std::time::Duration;

/// Later versions give the data callback other parameters under the same name.
const KNOWN_VERSIONS: std::ops::Range<u32> = 10_000..10_100;
/// The stop waits for the GPU, and may then write hundreds of megabytes.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_JOBS: usize = 4096;

enum Job {
    Save(CodeObject),
    Stop(Reply),
}

#[derive(Default)]
struct Progress {
    latest_dispatch: u64,
    completed: u64,
    started: Option<u64>,
    running: Vec<rocprofiler_context_id_t>,
    is_over: bool,
}

pub struct ThreadTrace {
    api: &'static Rocprofiler,
    dispatches: RangeInclusive<u64>,
    /// Watches the dispatches. They are numbered only while a context does, so it starts at load.
    watcher: rocprofiler_context_id_t,
    /// One for each agent, so that only those with a dispatch in the span are traced.
    tracers: Vec<(u64, rocprofiler_context_id_t)>,
    files: Files,
    jobs: flume::Sender<Job>,
    progress: Mutex<Progress>,
}

fn current() -> Option<&'static ThreadTrace> {
    SETUP.get()?.thread_trace()
}

impl ThreadTrace {
    pub fn configure(
        api: &'static Rocprofiler,
        version: u32,
        agents: &[Agent],
        settings: &ThreadTraceSettings,
    ) -> Result<Self, String> {
        if !KNOWN_VERSIONS.contains(&version) {
            let (major, minor) = (version / 10_000, version / 100 % 100);
            return Err(format!(
                "rocprofiler-sdk is {major}.{minor}, and the form of its data is known only for 1.0 (ROCm 7.0); use rocprofv3 --att"
            ));
        }
        let new_context = || {
            let mut context = rocprofiler_context_id_t { handle: 0 };
            call!(api, rocprofiler_create_context(&mut context)).map(|()| context)
        };
        let mut parameters = [
            (ROCPROFILER_THREAD_TRACE_PARAMETER_TARGET_CU, settings.compute_unit),
            (ROCPROFILER_THREAD_TRACE_PARAMETER_SIMD_SELECT, settings.simd_mask),
            (ROCPROFILER_THREAD_TRACE_PARAMETER_SHADER_ENGINE_MASK, settings.engine_mask),
            (ROCPROFILER_THREAD_TRACE_PARAMETER_BUFFER_SIZE, settings.buffer_bytes),
        ]
        .map(|(type_, value)| rocprofiler_thread_trace_parameter_t {
            type_,
            value,
            simd_mask: 0,
        });
        let mut tracers = Vec::new();
        for agent in agents.iter().filter(|agent| agent.gpu.ordinal.is_some()) {
            let (context, id) = (new_context()?, rocprofiler_agent_id_t { handle: agent.handle });
            let (list, count) = (parameters.as_mut_ptr(), parameters.len());
            call!(
                api,
                rocprofiler_configure_device_thread_trace_service(
                    context,
                    id,
                    list,
                    count,
                    Some(on_data),
                    Default::default()
                )
            )?;
            tracers.push((agent.handle, context));
        }
        let (watcher, kind) = (new_context()?, ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH);
        let (all, none) = (std::ptr::null(), std::ptr::null_mut());
        call!(
            api,
            rocprofiler_configure_callback_tracing_service(
                watcher,
                kind,
                all,
                0,
                Some(on_dispatch),
                none
            )
        )?;
        call!(api, rocprofiler_start_context(watcher))?;
        let (jobs, queue) = flume::bounded(MAX_JOBS);
        spawn("att", move || {
            queue.iter().for_each(|job| _ = current().map(|trace| trace.work(job)))
        })?;
        let files = Files::new(settings.directory.resolve(), *settings.dispatches.start());
        let dispatches = settings.dispatches.clone();
        Ok(Self { api, dispatches, watcher, tracers, files, jobs, progress: Mutex::default() })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        locked(&self.progress)
    }

    /// # Safety
    /// `object` must be the sdk's, inside the callback for its load.
    pub unsafe fn on_load(
        &self,
        object: &rocprofiler_callback_tracing_code_object_load_data_t,
        agent: &Agent,
    ) {
        // SAFETY: the caller vouches for it.
        let save = || Job::Save(unsafe { CodeObject::copy(object, agent) });
        if !self.progress().is_over && self.jobs.try_send(save()).is_err() {
            self.files.complain("code objects load faster than they can be saved");
        }
    }

    fn on_enqueue(&self, dispatch: u64, agent: u64) {
        // Exit handlers run last first, and the sdk registers its own after `initialize`.
        static REGISTERED: Once = Once::new();
        // SAFETY: the handler takes no arguments, and the library is never unloaded.
        REGISTERED.call_once(|| _ = unsafe { libc::atexit(on_exit) });
        let mut progress = self.progress();
        progress.latest_dispatch = progress.latest_dispatch.max(dispatch);
        let tracer = self.tracers.iter().find(|(handle, _)| *handle == agent);
        if let Some(&(_, context)) =
            tracer.filter(|_| self.dispatches.contains(&dispatch) && !progress.is_over)
            && !progress.running.iter().any(|running| running.handle == context.handle)
        {
            progress.running.push(context);
            match call!(self.api, rocprofiler_start_context(context)) {
                Ok(()) => _ = progress.started.get_or_insert_with(clock::now),
                Err(why) => self.files.complain(&why),
            }
        }
    }

    fn on_complete(&self, dispatch: u64) {
        let mut progress = self.progress();
        progress.completed += u64::from(self.dispatches.contains(&dispatch));
        if progress.completed > self.dispatches.end() - self.dispatches.start() && !progress.is_over
        {
            let _ = self.jobs.try_send(Job::Stop(Reply::default()));
        }
    }

    fn work(&self, job: Job) {
        let _reply = match job {
            Job::Save(object) => return self.files.save_code_object(&object),
            Job::Stop(reply) => reply,
        };
        let over = Progress { is_over: true, ..Progress::default() };
        let progress = std::mem::replace(&mut *self.progress(), over);
        if progress.is_over {
            return;
        }
        let end = clock::now();
        for context in progress.running.iter().chain([&self.watcher]) {
            call!(self.api, rocprofiler_stop_context(*context)).unwrap_or_else(log::note);
        }
        if let (Some(start), Some(tap)) = (progress.started, tap::current()) {
            let args = vec![(Arg::Uri, self.files.directory.display().to_string())];
            let note = Note {
                concerns: PLATFORM.work,
                name: Name::new(THREAD_TRACE_EVENT),
                start,
                end: Some(end),
                args,
            };
            let _ = tap.out_of_band.try_send(OutOfBand::Note(note));
        } else if progress.running.is_empty() && progress.latest_dispatch > 0 {
            log::say(format!(
                "there is no thread trace: it was to begin at dispatch {}, and the program made {}",
                self.dispatches.start(),
                progress.latest_dispatch
            ));
        }
    }
}

unsafe extern "C" fn on_dispatch(
    record: rocprofiler_callback_tracing_record_t,
    _: *mut rocprofiler_user_data_t,
    _: *mut c_void,
) {
    contained(|| {
        // SAFETY: this is a dispatch's payload.
        let data: rocprofiler_callback_tracing_kernel_dispatch_data_t =
            unsafe { read_sized(record.payload) };
        let (trace, info) = (current()?, data.dispatch_info);
        match (record.operation as u32, record.phase) {
            (ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, ROCPROFILER_CALLBACK_PHASE_ENTER) => {
                trace.on_enqueue(info.dispatch_id, info.agent_id.handle)
            }
            (ROCPROFILER_KERNEL_DISPATCH_COMPLETE, _) => trace.on_complete(info.dispatch_id),
            _ => {}
        }
        Some(())
    });
}

/// Runs inside the stop, and so on our thread.
unsafe extern "C" fn on_data(
    agent: rocprofiler_agent_id_t,
    engine: i64,
    data: *mut c_void,
    length: usize,
    _: rocprofiler_user_data_t,
) {
    contained(|| {
        // SAFETY: the sdk passes `length` bytes.
        let data = (!data.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(data.cast(), length) })?;
        current()?.files.save_engine(agent.handle, engine, data);
        Some(())
    });
}

/// Runs before the sdk's own handler, which would discard a trace that is still running.
extern "C" fn on_exit() {
    contained(|| {
        let (done, answer) = flume::bounded::<()>(0);
        let stop = Job::Stop(Reply::new(move || drop(done)));
        let _ = current()?.jobs.send_timeout(stop, Duration::from_secs(1));
        if answer.recv_timeout(EXIT_PATIENCE) == Err(flume::RecvTimeoutError::Timeout) {
            log::say("the thread trace is incomplete: it could not be written within 10 s of exit");
        }
        Some(())
    });
}
