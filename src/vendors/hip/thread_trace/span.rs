//! Follows the dispatches, and starts and stops the trace around the span that was asked for.

use super::files::{CodeObject, Files};
use crate::host::log;
use crate::host::threads::locked;
use crate::pipeline::reply::Reply;
use crate::tap;
use crate::vendors::hip::agents::Agent;
use crate::vendors::hip::platform::PLATFORM;
use crate::vendors::hip::sdk::{Sdk, call};
use gputrail_model::names::Name;
use gputrail_model::records::{Note, OutOfBand};
use gputrail_model::vocabulary::{Arg, THREAD_TRACE_EVENT};
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::ThreadTraceSettings;
use gputrail_sys::rocprofiler::*;
use std::ops::RangeInclusive;
use std::sync::{Mutex, Once};
use std::time::Duration;

const QUEUE_PATIENCE: Duration = Duration::from_secs(1);
/// The stop waits for the GPU, and may then write hundreds of megabytes.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

pub enum Job {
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

pub struct Contexts {
    /// Watches the dispatches. They are numbered only while a context does, so it starts at load.
    pub watcher: rocprofiler_context_id_t,
    /// One for each agent, so that only those with a dispatch in the span are traced.
    pub tracers: Vec<(u64, rocprofiler_context_id_t)>,
}

pub struct ThreadTrace {
    sdk: &'static Sdk,
    dispatches: RangeInclusive<u64>,
    contexts: Contexts,
    pub files: Files,
    pub exit_handler: Once,
    jobs: flume::Sender<Job>,
    progress: Mutex<Progress>,
}

impl ThreadTrace {
    /// A thread of ours must give each of the `jobs` to `work`.
    pub fn new(
        sdk: &'static Sdk,
        settings: &ThreadTraceSettings,
        contexts: Contexts,
        jobs: flume::Sender<Job>,
    ) -> Self {
        Self {
            sdk,
            dispatches: settings.dispatches.clone(),
            contexts,
            files: Files::new(settings.directory.resolve(), *settings.dispatches.start()),
            exit_handler: Once::new(),
            jobs,
            progress: Mutex::default(),
        }
    }

    /// # Safety
    /// `object` must be the sdk's, inside the callback for its load.
    pub unsafe fn on_load(
        &self,
        object: &rocprofiler_callback_tracing_code_object_load_data_t,
        agent: &Agent,
    ) {
        if locked(&self.progress).is_over {
            return;
        }
        // SAFETY: the caller vouches for it.
        let copy = unsafe { CodeObject::copy(object, agent) };
        if self.jobs.try_send(Job::Save(copy)).is_err() {
            self.files.complain("code objects load faster than they can be saved");
        }
    }

    pub fn on_enqueue(&self, dispatch: u64, agent: u64) {
        let mut progress = locked(&self.progress);
        progress.latest_dispatch = progress.latest_dispatch.max(dispatch);
        if progress.is_over || !self.dispatches.contains(&dispatch) {
            return;
        }
        let tracer = self.contexts.tracers.iter().find(|(handle, _)| *handle == agent);
        let Some(&(_, context)) = tracer else { return };
        if progress.running.iter().any(|running| running.handle == context.handle) {
            return;
        }
        progress.running.push(context);
        match call!(self.sdk, rocprofiler_start_context(context)) {
            Ok(()) => {
                progress.started.get_or_insert_with(clock::now);
            }
            Err(why) => self.files.complain(&why),
        }
    }

    pub fn on_complete(&self, dispatch: u64) {
        let mut progress = locked(&self.progress);
        progress.completed += u64::from(self.dispatches.contains(&dispatch));
        let all_have_ended = progress.completed > self.dispatches.end() - self.dispatches.start();
        if all_have_ended && !progress.is_over {
            let _ = self.jobs.try_send(Job::Stop(Reply::default()));
        }
    }

    /// Stops a trace that is still running, and waits for its files.
    pub fn on_exit(&self) {
        let (done, answer) = flume::bounded::<()>(0);
        let stop = Job::Stop(Reply::new(move || drop(done)));
        let _ = self.jobs.send_timeout(stop, QUEUE_PATIENCE);
        if answer.recv_timeout(EXIT_PATIENCE) == Err(flume::RecvTimeoutError::Timeout) {
            log::say("the thread trace is incomplete: it could not be written within 10 s of exit");
        }
    }

    pub fn work(&self, job: Job) {
        match job {
            Job::Save(object) => self.files.save_code_object(&object),
            Job::Stop(_answered_after) => self.stop(),
        }
    }

    fn stop(&self) {
        let over = Progress { is_over: true, ..Progress::default() };
        let progress = std::mem::replace(&mut *locked(&self.progress), over);
        if progress.is_over {
            return;
        }
        let end = clock::now();
        for &context in progress.running.iter().chain([&self.contexts.watcher]) {
            call!(self.sdk, rocprofiler_stop_context(context)).unwrap_or_else(log::note);
        }
        if let Some(start) = progress.started {
            self.show_in_trace(start, end);
        } else if progress.running.is_empty() && progress.latest_dispatch > 0 {
            log::say(format!(
                "there is no thread trace: it was to begin at dispatch {}, and the program made {}",
                self.dispatches.start(),
                progress.latest_dispatch
            ));
        }
    }

    fn show_in_trace(&self, start: u64, end: u64) {
        let Some(tap) = tap::current() else { return };
        let _ = tap.out_of_band.try_send(OutOfBand::Note(Note {
            concerns: PLATFORM.work,
            name: Name::new(THREAD_TRACE_EVENT),
            start,
            end: Some(end),
            args: vec![(Arg::Uri, self.files.directory.display().to_string())],
        }));
    }
}
