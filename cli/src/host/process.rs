//! Samples one process. What it costs does not grow with its threads, as long as few of them work.
//!
//! The leading threads are sampled in every round: the first, those that launch GPU work, the GIL's
//! last holder, and the few that have used the CPU most of late. Each of the others has its turn once in `ROUNDS_IN_A_CYCLE`.

use super::cgroup::Quota;
use super::procfs;
use super::python::{Helper, Python};
use super::thread::{Round, Thread};
use gputrail_analysis::host_facts::Fact;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::identity;
use gputrail_protocol::trace_file::tracks;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::PathBuf;

const ROUNDS_IN_A_CYCLE: u32 = 16;
const MAX_LEADING: usize = 3;
const MAX_THREADS: usize = 1024;
/// A thread's load is its time on a CPU, of which each cycle forgets a sixteenth. Below this it does
/// too little to lead.
const LEADING_LOAD: u64 = 10 * MILLISECOND;
/// A process that has not run for this long is only asked whether it has since, and not in every round.
const DORMANT_AFTER: u64 = 2 * SECOND;
const ROUNDS_WHILE_DORMANT: u32 = 4;
/// The cgroup is read in every round for this long after a thread was starved.
const QUOTA_ALERT: u64 = 300 * MILLISECOND;
/// That of the threads of gputrail's library.
const OWN_PREFIX: &str = "gputrail-";

struct Member {
    thread: Thread,
    load: u64,
    is_leading: bool,
    has_python_name: bool,
}

pub struct Process {
    /// As we see it.
    pid: u32,
    /// As it sees itself.
    own_pid: u32,
    track: u64,
    tasks: PathBuf,
    /// By our id for a thread, its own. None for one that is not sampled.
    listed: FxHashMap<u32, Option<u32>>,
    /// By their own ids.
    threads: BTreeMap<u32, Member>,
    pub launchers: Vec<u32>,
    python: Option<Python>,
    command: String,
    image: [u64; 2],
    quota: Quota,
    starved_at: u64,
    cpu_time: Option<u64>,
    ran_at: u64,
    rounds: u32,
}

/// The time that all the threads of a process have had on a CPU.
fn cpu_time(pid: u32) -> Option<u64> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both places are valid for the writes.
    let has_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    has_read.then(|| time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

impl Process {
    pub fn new(pid: u32, own_pid: u32, reads_stacks: bool, now: u64) -> Self {
        Self {
            pid,
            own_pid,
            track: tracks::of_process(identity::fingerprint(&pid.to_string(), own_pid)),
            tasks: format!("/proc/{pid}/task").into(),
            listed: FxHashMap::default(),
            threads: BTreeMap::new(),
            launchers: Vec::new(),
            python: reads_stacks.then(|| Python::new(pid, now)),
            command: String::new(),
            image: [0; 2],
            quota: Quota::default(),
            starved_at: 0,
            cpu_time: None,
            ran_at: now,
            rounds: 0,
        }
    }

    pub fn track(&self) -> u64 {
        self.track
    }

    /// Takes one round of samples. False once the process has ended.
    pub fn sample(&mut self, helper: &mut Helper, now: u64, facts: &mut Vec<Fact>) -> bool {
        let round = self.rounds;
        self.rounds = round.wrapping_add(1);
        let is_dormant = now - self.ran_at > DORMANT_AFTER;
        if is_dormant && !round.is_multiple_of(ROUNDS_WHILE_DORMANT) {
            return true;
        }
        let begins_cycle = round.is_multiple_of(ROUNDS_IN_A_CYCLE);
        let mut has_woken = false;
        if is_dormant || begins_cycle {
            let cpu_time = cpu_time(self.pid);
            has_woken =
                std::mem::replace(&mut self.cpu_time, cpu_time) != cpu_time || cpu_time.is_none();
        }
        if has_woken {
            self.ran_at = now;
        } else if is_dormant
            && !self.threads.values().any(|member| member.thread.stat.is_runnable())
        {
            for member in self.threads.values_mut() {
                member.thread.carry_on(now, facts);
            }
            return true;
        }
        if begins_cycle || is_dormant {
            self.list_threads(facts);
            self.choose_leaders();
        }
        self.follow_program(helper, now, facts);
        self.sample_threads(round, is_dormant, now, facts);
        if self.threads.is_empty() {
            // An `exec` by another thread than the first ends all that were known.
            self.list_threads(facts);
        }
        let checks_quota = now < self.starved_at + QUOTA_ALERT || (begins_cycle && has_woken);
        if checks_quota && self.quota.was_throttled(self.pid) {
            facts.push(Fact::Throttled { process: self.track, time: now });
        }
        !self.threads.is_empty()
    }

    fn name_thread(&self, tid: u32, name: String) -> Fact {
        Fact::Thread { process: self.track, tid, name, track: tracks::of_thread(self.track, tid) }
    }

    fn list_threads(&mut self, facts: &mut Vec<Fact>) {
        let mut before = std::mem::take(&mut self.listed);
        for id in procfs::ids_in(&self.tasks).unwrap_or_default() {
            let is_current =
                |own: &Option<u32>| own.is_none_or(|own| self.threads.contains_key(&own));
            let own =
                before.remove(&id).filter(is_current).unwrap_or_else(|| self.add_thread(id, facts));
            self.listed.insert(id, own);
        }
        for own in before.into_values().flatten() {
            self.threads.remove(&own);
        }
        if let Some(Python { interpreter: Some(interpreter), .. }) = &mut self.python
            && self.threads.values().any(|member| !member.thread.has_been_sampled())
        {
            interpreter.list_threads();
        }
    }

    fn add_thread(&mut self, id: u32, facts: &mut Vec<Fact>) -> Option<u32> {
        let directory = self.tasks.join(id.to_string());
        let tid = if self.own_pid == self.pid { id } else { procfs::own_id(&directory)? };
        let thread = Thread::new(&directory, self.track, tid)?;
        let is_ours = thread.stat.command.starts_with(OWN_PREFIX) && self.is_renamed(&thread);
        if is_ours || thread.stat.has_ended() || self.threads.len() >= MAX_THREADS {
            return None;
        }
        facts.push(self.name_thread(tid, thread.stat.command.clone()));
        let is_leading = tid == self.own_pid;
        self.threads.insert(tid, Member { thread, load: 0, is_leading, has_python_name: false });
        Some(tid)
    }

    /// A thread has its process's name until it is given its own.
    fn is_renamed(&self, thread: &Thread) -> bool {
        let first = self.threads.get(&self.own_pid);
        first.is_some_and(|first| first.thread.stat.command != thread.stat.command)
    }

    fn choose_leaders(&mut self) {
        let interpreter = self.python.as_ref().and_then(|python| python.interpreter.as_ref());
        let mut candidates = Vec::new();
        for (&tid, member) in &mut self.threads {
            member.load =
                member.load - member.load / 16 + std::mem::take(&mut member.thread.usage.ran);
            member.is_leading = tid == self.own_pid;
            if !member.is_leading && member.load >= LEADING_LOAD {
                // A library's thread that spins must not crowd out the program's.
                let is_python = interpreter.is_some_and(|python| python.has_thread(tid));
                candidates.push((std::cmp::Reverse((is_python, member.load)), member));
            }
        }
        candidates.sort_by_key(|&(rank, _)| rank);
        for (_, member) in candidates.into_iter().take(MAX_LEADING) {
            member.is_leading = true;
        }
    }

    /// Notices a new name or a new program, and looks for a Python in it.
    fn follow_program(&mut self, helper: &mut Helper, now: u64, facts: &mut Vec<Fact>) {
        let Some(first) = self.threads.get(&self.own_pid) else { return };
        let stat = &first.thread.stat;
        let has_new_image = std::mem::replace(&mut self.image, stat.image) != stat.image;
        if has_new_image && let Some(python) = &mut self.python {
            *python = Python::new(self.pid, now);
        }
        if has_new_image || self.command != stat.command {
            self.command = stat.command.clone();
            let name = identity::name_of_process(&self.pid.to_string());
            let name = name.unwrap_or_else(|| self.command.clone());
            facts.push(Fact::Process { process: self.track, pid: self.own_pid, name });
            if has_new_image || !first.has_python_name {
                facts.push(self.name_thread(self.own_pid, self.command.clone()));
            }
        }
        let Some(python) = &mut self.python else { return };
        for (tid, name) in python.advance(helper, &self.command, now) {
            if let Some(member) = self.threads.get_mut(&tid) {
                member.has_python_name = true;
                facts.push(self.name_thread(tid, name));
            }
        }
    }

    fn sample_threads(&mut self, round: u32, takes_all: bool, now: u64, facts: &mut Vec<Fact>) {
        let interpreter = self.python.as_mut().and_then(|python| python.interpreter.as_mut());
        let moment = interpreter.and_then(|interpreter| interpreter.moment()).unwrap_or_default();
        let holder = moment.holder.filter(|_| moment.is_locked);
        if holder.is_some_and(|holder| !self.threads.contains_key(&holder)) {
            self.list_threads(facts);
        }
        let mut shared = Round { now, python: self.python.as_mut(), moment, facts };
        self.threads.retain(|&tid, Member { thread, is_leading, .. }| {
            let is_leading = *is_leading
                || self.launchers.contains(&tid)
                || [moment.holder, moment.collector].contains(&Some(tid));
            let has_turn = round.wrapping_add(tid).is_multiple_of(ROUNDS_IN_A_CYCLE);
            if !(is_leading || has_turn || takes_all || !thread.has_been_sampled()) {
                return true;
            }
            let is_alive = thread.sample(&mut shared, is_leading);
            if thread.is_starved() {
                self.starved_at = now;
            }
            is_alive
        });
    }
}
