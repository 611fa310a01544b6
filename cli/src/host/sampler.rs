//! Finds every process under this one, and samples them all in rounds.
//!
//! A rank's own news of a slow step comes through its vendor's buffers, and by then a short stall is
//! over. So the rounds never pause, and come often enough for a stall of 100 ms to be in four.

use super::process::Process;
use super::procfs::{self, Stat};
use super::python::Helper;
use gputrail_analysis::host::evidence::Evidence;
use gputrail_analysis::host_facts::Fact;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::clock;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

const PERIOD: u64 = 25 * MILLISECOND;
/// Rounds that cost more than this part of a core are spread out.
const BUDGET: f64 = 0.03;
/// While a step is overdue, rounds come this many times as often, and may cost as much more.
const HURRY: u64 = 4;
const LONGEST_PERIOD: u64 = SECOND;
/// The search for new processes, whose cost grows with the machine's, gets a 500th of a core.
const SEARCH_PERIOD: u64 = 50 * MILLISECOND;
const SEARCH_PAUSES: u64 = 500;
const MAX_PROCESSES: usize = 2048;

fn own_cpu_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The wrapper has a child of this kind, which only receives signals.
fn runs_our_program(pid: u32) -> bool {
    let program = |path: String| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_witness =
        || std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"signal-witness\n");
    is_witness() && program(format!("/proc/{pid}/exe")) == program("/proc/self/exe".into())
}

pub struct Sampler {
    reads_stacks: bool,
    helper: Helper,
    processes: BTreeMap<u32, Process>,
    /// All that were in `/proc` at the last search.
    searched: FxHashSet<u32>,
    next_search: u64,
    /// The CPU time of a round, smoothed.
    cost: f64,
    cpu_time: u64,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(reads_stacks: bool) -> Self {
        Self {
            reads_stacks,
            helper: Helper::default(),
            processes: BTreeMap::new(),
            searched: FxHashSet::default(),
            next_search: 0,
            cost: 0.0,
            cpu_time: 0,
            random: fastrand::Rng::new(),
        }
    }

    pub fn take_round(&mut self, facts: &mut Vec<Fact>) {
        if clock::now() >= self.next_search {
            self.search();
        }
        self.processes.retain(|_, process| {
            let now = clock::now();
            let is_alive = process.sample(&mut self.helper, now, facts);
            if !is_alive {
                facts.push(Fact::Ended { process: process.track(), time: now });
            }
            is_alive
        });
    }

    /// Has the threads that are known to launch GPU work sampled in every round.
    pub fn follow_launchers(&mut self, evidence: &Evidence) {
        for process in self.processes.values_mut() {
            if let Some(known) = evidence.processes.get(&process.track()) {
                process.launchers.clone_from(&known.launchers);
            }
        }
    }

    /// How long to wait for the next round. It varies, so as not to keep step with the program.
    pub fn pause(&mut self, is_hurried: bool) -> u64 {
        let cpu_time = own_cpu_time();
        let cost = cpu_time - std::mem::replace(&mut self.cpu_time, cpu_time);
        // The first sight of many threads is dear, and must not make the next rounds late.
        self.cost +=
            ((cost as f64).min(4.0 * self.cost + PERIOD as f64 * BUDGET) - self.cost) / 32.0;
        let period = ((self.cost / BUDGET) as u64).clamp(PERIOD, LONGEST_PERIOD);
        let period = if is_hurried { period / HURRY } else { period };
        self.random.u64(period * 3 / 4..period * 5 / 4)
    }

    fn search(&mut self) {
        let began = own_cpu_time();
        let Some(all) = procfs::ids_in("/proc") else { return };
        let cost = own_cpu_time() - began;
        self.next_search =
            clock::now() + SEARCH_PERIOD.max(cost * SEARCH_PAUSES).min(LONGEST_PERIOD);
        let parent = |pid: u32| {
            let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
            Some((pid, Stat::parse(&String::from_utf8_lossy(&stat))?.parent))
        };
        let new = all.iter().copied().filter(|pid| !self.searched.contains(pid));
        let mut new: Vec<_> = new.filter_map(parent).collect();
        self.searched = all.into_iter().collect();
        // Pids wrap around, so a child may come before its parent.
        loop {
            let is_ours = |&mut (_, parent): &mut (u32, u32)| {
                parent == std::process::id() || self.processes.contains_key(&parent)
            };
            let ours: Vec<_> = new.extract_if(.., is_ours).collect();
            if ours.is_empty() {
                return;
            }
            for (pid, _) in ours {
                self.add(pid);
            }
        }
    }

    fn add(&mut self, pid: u32) {
        if self.processes.len() >= MAX_PROCESSES || runs_our_program(pid) {
            return;
        }
        let own_pid = procfs::own_id(format!("/proc/{pid}").as_ref()).unwrap_or(pid);
        let process = Process::new(pid, own_pid, self.reads_stacks, clock::now());
        self.processes.insert(pid, process);
    }
}
