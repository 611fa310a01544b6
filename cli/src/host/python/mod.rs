//! The Python in a process, if it has one.
//!
//! Finding an interpreter takes tens of milliseconds, so `Helper` does that on a thread of its own,
//! and the sampler goes on meanwhile.

pub mod attach;
mod code;
pub mod interpreter;
mod layout;
mod lines;
mod memory;

use crate::messages::say;
use crate::threads;
use attach::Obstacle;
use gputrail_model::names::printable;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::clock;
use interpreter::Interpreter;
use py_spy::PythonSpy;
use std::mem::{Discriminant, discriminant};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

/// A process is looked into this soon after it appears, and then at longer and longer intervals, since
/// it may load a Python at any time.
const FIRST_PAUSE: u64 = 20 * MILLISECOND;
const LONGEST_PAUSE: u64 = 30 * SECOND;
/// An interpreter that cannot be found after so many tries, which take about a second, is told of.
const QUIET_FAILURES: u32 = 8;
/// Reading all the names is slow, so a program that keeps starting threads has them read less and less
/// often, by this much each time.
const NAMING_PAUSE: u64 = 50 * MILLISECOND;
const MAX_THREAD_NAME_BYTES: usize = 128;
/// So many torn stacks in a row are no chance.
const TORN_IN_A_ROW: u32 = 200;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Helper {
    /// None until there is a job. Each process has at most one waiting.
    jobs: Option<Sender<Job>>,
    told: Vec<Discriminant<Obstacle>>,
}

impl Helper {
    /// The answer never comes if no thread can be started.
    fn ask<T: Send + 'static>(&mut self, job: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
        if self.jobs.is_none() {
            let (jobs, waiting) = mpsc::channel::<Job>();
            let work = move || {
                for job in waiting {
                    job();
                }
            };
            self.jobs = threads::spawn("attach", work).ok().map(|()| jobs);
        }
        let (give, answer) = mpsc::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Box::new(move || drop(give.send(job()))));
        }
        answer
    }

    /// All ranks usually meet the same obstacle, so each kind is told of once.
    fn tell(&mut self, pid: u32, obstacle: &Obstacle) {
        if !self.told.contains(&discriminant(obstacle)) {
            self.told.push(discriminant(obstacle));
            let (problem, advice) = obstacle.explain();
            say(format!("process {pid}'s stalls will have no Python stack: {problem}; {advice}"));
        }
    }
}

enum Answer {
    Attached(Box<(PythonSpy, Interpreter)>),
    Failed(Obstacle),
    Names(Box<PythonSpy>, Option<Vec<(u64, String)>>),
}

pub struct Python {
    pid: u32,
    pub interpreter: Option<Interpreter>,
    /// None while the helper has it.
    spy: Option<Box<PythonSpy>>,
    awaited: Option<Receiver<Answer>>,
    next_job: u64,
    pause: u64,
    failures: u32,
    /// The stacks that have been torn since the last whole one.
    pub torn: u32,
}

impl Python {
    pub fn new(pid: u32, now: u64) -> Self {
        Self {
            pid,
            interpreter: None,
            spy: None,
            awaited: None,
            next_job: now + FIRST_PAUSE,
            pause: FIRST_PAUSE,
            failures: 0,
            torn: 0,
        }
    }

    /// Takes the helper's answer, and gives it the next job. Returns the threads' names if they are new.
    pub fn advance(&mut self, helper: &mut Helper, command: &str, now: u64) -> Vec<(u32, String)> {
        let mut names = Vec::new();
        match self.awaited.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return names,
            Some(Ok(answer)) => names = self.take(answer, helper),
            Some(Err(TryRecvError::Disconnected)) | None => {}
        }
        self.awaited = None;
        if self.torn >= TORN_IN_A_ROW {
            helper.tell(self.pid, &Obstacle::Torn);
            *self = Self { pause: LONGEST_PAUSE, ..Self::new(self.pid, now + LONGEST_PAUSE) };
        }
        if now >= self.next_job {
            self.awaited = self.next_job(helper, command, now);
        }
        names
    }

    fn next_job(
        &mut self,
        helper: &mut Helper,
        command: &str,
        now: u64,
    ) -> Option<Receiver<Answer>> {
        let pid = self.pid;
        let Some(interpreter) = &mut self.interpreter else {
            self.next_job = now + self.pause;
            self.pause = LONGEST_PAUSE.min(self.pause + self.pause / 2);
            return attach::is_python(pid, command).then(|| {
                helper.ask(move || match attach::attach(pid) {
                    Ok(found) => Answer::Attached(Box::new(found)),
                    Err(obstacle) => Answer::Failed(obstacle),
                })
            });
        };
        let mut spy = self.spy.take_if(|_| interpreter.has_new_threads)?;
        interpreter.has_new_threads = false;
        self.next_job = now + self.pause;
        self.pause = LONGEST_PAUSE.min(self.pause + NAMING_PAUSE);
        Some(helper.ask(move || {
            let names = attach::thread_names(&mut spy);
            Answer::Names(spy, names)
        }))
    }

    fn take(&mut self, answer: Answer, helper: &mut Helper) -> Vec<(u32, String)> {
        match answer {
            Answer::Attached(found) => {
                let (spy, interpreter) = *found;
                self.spy = Some(Box::new(spy));
                self.interpreter = Some(interpreter);
                self.next_job = clock::now();
                self.pause = NAMING_PAUSE;
            }
            Answer::Failed(obstacle) => {
                self.failures += 1;
                let may_pass = matches!(obstacle, Obstacle::Unreadable(_) | Obstacle::Torn);
                // A process that is ending, or changing its user, is closed to us for a moment.
                if self.failures >= if may_pass { QUIET_FAILURES } else { 2 } {
                    helper.tell(self.pid, &obstacle);
                }
            }
            Answer::Names(spy, names) => {
                self.spy = Some(spy);
                return self.by_thread(names);
            }
        }
        Vec::new()
    }

    fn by_thread(&mut self, names: Option<Vec<(u64, String)>>) -> Vec<(u32, String)> {
        let Some(interpreter) = &mut self.interpreter else { return Vec::new() };
        // A torn read is tried again.
        interpreter.has_new_threads |= names.is_none();
        let name = |(ident, name): (u64, String)| {
            let tid = interpreter.thread_with_ident(ident)?;
            Some((tid, printable(name.as_bytes(), MAX_THREAD_NAME_BYTES)))
        };
        names.into_iter().flatten().filter_map(name).collect()
    }
}
