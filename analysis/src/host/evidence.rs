//! The facts about one machine, as far back as they are wanted and there is room.

use super::learning::IdlePlaces;
use crate::gauges::Gauges;
use crate::host_facts::{Activity, Fact};
use crate::spans::Span;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// What a process, a thread or a gauge costs before it holds anything.
const ENTRY_BYTES: usize = 512;
const MAX_LAUNCHERS: usize = 16;

#[derive(Default)]
pub struct Thread {
    pub name: String,
    pub track: u64,
    /// In order of time, and never overlapping.
    activities: VecDeque<Activity>,
}

impl Thread {
    fn add(&mut self, mut activity: Activity) {
        self.activities.pop_back_if(|last| last.start == activity.start);
        // Two files of one run may both hold it.
        if self.activities.back().is_none_or(|last| last.end <= activity.start) {
            activity.end = activity.end.max(activity.start);
            activity.last_seen = activity.last_seen.clamp(activity.start, activity.end);
            self.activities.push_back(activity);
        }
    }

    /// Those that touch `span`.
    pub fn during(&self, span: Span) -> impl DoubleEndedIterator<Item = &Activity> + Clone {
        let first = self.activities.partition_point(|activity| activity.end < span.start);
        let last = self.activities.partition_point(|activity| activity.start <= span.end);
        self.activities.range(first..last.max(first))
    }

    /// Those that were sampled in `span`.
    pub fn sampled_in(&self, span: Span) -> impl DoubleEndedIterator<Item = &Activity> + Clone {
        self.during(span).filter(move |activity| activity.share_of(span) > 0)
    }

    fn bytes(&self) -> usize {
        let stacks = self.activities.iter().map(|activity| &activity.stack);
        let stacks: usize =
            stacks.map(|stack| size_of_val(&**stack) / Arc::strong_count(stack)).sum();
        ENTRY_BYTES + self.activities.capacity() * size_of::<Activity>() + stacks
    }
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub threads: BTreeMap<u32, Thread>,
    /// When its cgroup was found to have been throttled, the oldest first.
    pub throttled: VecDeque<u64>,
    pub ended: Option<u64>,
    /// The threads that are known to have given a GPU work, the latest last.
    pub launchers: Vec<u32>,
}

/// A process and one of its threads, as the detector knows them.
#[derive(Clone, Copy)]
pub struct Who {
    pub pid: u32,
    pub track: Option<u64>,
    /// Its id, or its track.
    pub thread: Option<u64>,
}

#[derive(Default)]
pub struct Evidence {
    /// By their tracks.
    pub processes: BTreeMap<u64, Process>,
    pub gauges: Gauges,
    pub idle_places: IdlePlaces,
}

impl Evidence {
    pub fn add(&mut self, fact: Fact) {
        match fact {
            Fact::Process { process, pid, name } => {
                let process = self.process(process);
                process.pid = pid;
                process.name = name;
            }
            Fact::Thread { process, tid, name, track } => {
                let thread = self.process(process).threads.entry(tid).or_default();
                thread.name = name;
                thread.track = track;
            }
            Fact::Activity { process, tid, activity } => {
                self.process(process).threads.entry(tid).or_default().add(activity)
            }
            Fact::Throttled { process, time } => {
                let times = &mut self.process(process).throttled;
                if times.back().is_none_or(|&last| last < time) {
                    times.push_back(time);
                }
            }
            Fact::Ended { process, time } => self.process(process).ended = Some(time),
            Fact::Reading { gpu, gauge, time, value } => self.gauges.add(gpu, gauge, time, value),
            Fact::Watched => self.idle_places.is_closed = true,
            Fact::IdleIn(glob) => self.idle_places.add_glob(glob),
            Fact::IdlePlace(place) => self.idle_places.add(place),
        }
    }

    fn process(&mut self, track: u64) -> &mut Process {
        self.processes.entry(track).or_default()
    }

    /// The process's track and the thread's id. Where tracks do not agree, as across time namespaces,
    /// a pid that only one process has will do.
    pub(super) fn identify(&self, who: Who) -> Option<(u64, Option<u32>)> {
        let thread_in = |process: &Process, is_it: &dyn Fn(u32, &Thread) -> bool| {
            process.threads.iter().find(|&(&tid, thread)| is_it(tid, thread)).map(|(&tid, _)| tid)
        };
        let by_track = |process| thread_in(process, &|_, thread| Some(thread.track) == who.thread);
        let by_id = |process| thread_in(process, &|tid, _| Some(tid.into()) == who.thread);
        let with_pid: Vec<_> = self.processes.iter().filter(|(_, it)| it.pid == who.pid).collect();
        let is_surely =
            |&&(&track, process): &_| Some(track) == who.track || by_track(process).is_some();
        let only = with_pid.first().filter(|_| with_pid.len() == 1);
        let &(&track, process) = with_pid.iter().find(is_surely).or(only)?;
        Some((track, by_track(process).or_else(|| by_id(process))))
    }

    /// Names a thread that gives a GPU work, and when that GPU had its first. None if the
    /// thread has not been sampled.
    pub fn note_first_launch(&mut self, who: Who, time: u64) -> Option<()> {
        let (track, tid) = self.identify(who)?;
        let process = self.processes.get_mut(&track)?;
        let tid = tid?;
        if !process.launchers.contains(&tid) {
            if process.launchers.len() == MAX_LAUNCHERS {
                process.launchers.remove(0);
            }
            process.launchers.push(tid);
            let before = IdlePlaces::before_first_work(time);
            self.idle_places
                .learn_from_start(process.threads.get(&tid)?.sampled_in(before), before);
        }
        Some(())
    }

    pub fn forget_before(&mut self, time: u64) {
        self.gauges.forget_before(time);
        self.processes.retain(|_, process| process.ended.is_none_or(|ended| ended >= time));
        for process in self.processes.values_mut() {
            while process.throttled.pop_front_if(|&mut throttled| throttled < time).is_some() {}
            process.threads.retain(|_, Thread { activities, .. }| {
                let was_empty = activities.is_empty();
                while activities.pop_front_if(|activity| activity.end < time).is_some() {}
                activities.shrink_to(2 * activities.len());
                was_empty || !activities.is_empty()
            });
        }
    }

    /// Roughly its memory, but for the frames' texts.
    pub fn bytes(&self) -> usize {
        let of_process = |process: &Process| {
            let threads: usize = process.threads.values().map(Thread::bytes).sum();
            ENTRY_BYTES + process.throttled.len() * size_of::<u64>() + threads
        };
        let readings = self.gauges.series.values();
        let readings = readings.map(|series| ENTRY_BYTES + series.len() * size_of::<(u64, f64)>());
        self.processes.values().map(of_process).chain(readings).sum()
    }

    /// Forgets the oldest samples until the rest fit, or only the newest are left. True if any went.
    pub fn fit(&mut self, most_bytes: usize) -> bool {
        let mut has_forgotten = false;
        while self.bytes() > most_bytes {
            let threads = self.processes.values().flat_map(|process| process.threads.values());
            let mut ends: Vec<u64> = threads
                .flat_map(|thread| &thread.activities)
                .map(|activity| activity.end)
                .collect();
            ends.sort_unstable();
            let Some(&until) = ends.get(ends.len() / 4).filter(|&&until| until > ends[0]) else {
                break;
            };
            self.forget_before(until);
            has_forgotten = true;
        }
        has_forgotten
    }
}
