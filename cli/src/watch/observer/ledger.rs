//! The running figures of a watch, for its metrics and for `gputrail status`.
//!
//! Metrics are kept by the rank's number and never by its process, so a rank that restarts carries on
//! its own series. One that does not come back keeps only the count of its stalls, for a short while:
//! its last stall is often its own end, and a scrape has yet to see that.

use crate::client::watches::RankStatus;
use gputrail_analysis::report::{Reason, Side, Stall};
use gputrail_model::time::SECOND;
use gputrail_protocol::control::socket::Address;
use prometheus_client::metrics::histogram::Histogram;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How long the stalls of a rank that has gone are still shown.
pub const LINGER: u64 = 120 * SECOND;
/// Beyond this many ranks that have gone, the one that went first is forgotten.
const MAX_GONE: usize = 256;
/// The time over which shares are taken.
pub const RECENT: u64 = 30 * SECOND;
/// The step time that `status` shows is the median of this many.
const RECENT_STEPS: usize = 128;
/// In seconds.
const STEP_BUCKETS: [f64; 28] = [
    0.001, 0.0015, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2,
    0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0, 7.0, 10.0, 20.0, 30.0, 60.0,
];

/// What one GPU of a process has done since it was last told of. An idle one is told of too.
#[derive(Default)]
pub struct Progress<'a> {
    pub rank: u32,
    pub gpu_id: u32,
    /// The same for GPUs whose collectives end together. None for one that has run no collective.
    pub group: Option<u64>,
    /// The lengths of the steps that have ended.
    pub steps: &'a [u64],
    pub covered_ns: u64,
    /// Of the time covered, that in which any work ran, collectives included.
    pub busy_ns: u64,
    /// Of the time covered, that in collectives.
    pub waiting_ns: u64,
    /// The records that the whole process has lost since it began.
    pub lost: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub time_ns: u64,
}

/// A GPU's times, as they were told within one second.
#[derive(Clone, Copy, Default)]
struct Times {
    second: u64,
    covered: u64,
    busy: u64,
    waiting: u64,
}

/// One GPU as one process uses it.
#[derive(Default)]
struct Unit {
    rank: u32,
    group: Option<u64>,
    steps: VecDeque<u64>,
    times: VecDeque<Times>,
}

impl Unit {
    fn add(&mut self, progress: &Progress, now: u64) {
        self.rank = progress.rank;
        self.group = progress.group;
        self.steps.extend(progress.steps);
        self.steps.drain(..self.steps.len().saturating_sub(RECENT_STEPS));

        let second = now / SECOND;
        let same_second = self.times.pop_back_if(|times| times.second == second);
        let mut times = same_second.unwrap_or(Times { second, ..Times::default() });
        times.covered = times.covered.saturating_add(progress.covered_ns);
        times.busy = times.busy.saturating_add(progress.busy_ns);
        times.waiting = times.waiting.saturating_add(progress.waiting_ns);
        self.times.push_back(times);
        self.times.retain(|times| is_recent(times, now));
    }

    /// The share of the recent time that `part` took. None if no time was told of.
    fn share(&self, part: fn(&Times) -> u64, now: u64) -> Option<f64> {
        let recent = || self.times.iter().filter(|times| is_recent(times, now));
        let covered: f64 = recent().map(|times| times.covered as f64).sum();
        let part: f64 = recent().map(|times| part(times) as f64).sum();
        (covered > 0.0).then(|| (part / covered).min(1.0))
    }
}

fn is_recent(times: &Times, now: u64) -> bool {
    times.second + RECENT / SECOND > now / SECOND
}

#[derive(Default)]
struct Process {
    pid: u32,
    /// The rank that its launcher gave it.
    label: Option<u32>,
    /// By GPU.
    units: BTreeMap<u32, Unit>,
    lost: u64,
    stalls: Tally,
    /// The rank and the start of each of its stalls that goes on.
    ongoing: Vec<(u32, u64)>,
}

impl Process {
    fn ranks(&self) -> impl Iterator<Item = u32> {
        self.label.into_iter().chain(self.units.values().map(|unit| unit.rank))
    }

    /// Processes in different containers may have the same pid, so the rank must agree too.
    fn has_had(&self, stall: &Stall) -> bool {
        let is_unnamed = self.ranks().next().is_none();
        self.pid == stall.pid && (is_unnamed || self.ranks().any(|rank| rank == stall.rank))
    }

    fn median_step(&self) -> Option<u64> {
        let mut steps: Vec<u64> =
            self.units.values().flat_map(|unit| &unit.steps).copied().collect();
        steps.sort_unstable();
        steps.get(steps.len() / 2).copied()
    }
}

#[derive(Clone)]
pub struct Rank {
    pub steps: Histogram,
    pub waiting_ns: u64,
    pub lost: u64,
    pub stalls: BTreeMap<(Side, Reason), Tally>,
    /// None while a process is this rank.
    pub gone_since: Option<u64>,
}

impl Default for Rank {
    fn default() -> Self {
        let steps = Histogram::new(STEP_BUCKETS);
        Self { steps, waiting_ns: 0, lost: 0, stalls: BTreeMap::new(), gone_since: None }
    }
}

/// A copy of the figures at one moment. Shares are from 0 to 1.
#[derive(Default)]
pub struct Figures {
    pub processes: u64,
    pub files_saved: u64,
    pub hook_failures: u64,
    pub journal_failures: u64,
    pub ranks: BTreeMap<u32, Rank>,
    /// The ranks that have a stall which goes on.
    pub stalled: Vec<u32>,
    /// By rank and GPU.
    pub busy: BTreeMap<(u32, u32), f64>,
    /// By rank: the share of the time that the most punctual of its group waited longer than it did.
    pub lateness: BTreeMap<u32, f64>,
}

#[derive(Default)]
pub struct Ledger {
    /// By the name of its control socket, which no other process has.
    processes: BTreeMap<String, Process>,
    ranks: BTreeMap<u32, Rank>,
    pub files_saved: u64,
    pub hook_failures: u64,
    pub journal_failures: u64,
}

impl Ledger {
    pub fn join(&mut self, address: &Address) {
        let new = || Process { pid: address.pid, label: address.rank, ..Process::default() };
        self.processes.entry(address.name.clone()).or_insert_with(new);
        if let Some(rank) = address.rank {
            self.ranks.entry(rank).or_default().gone_since = None;
        }
    }

    pub fn leave(&mut self, address: &Address, now: u64) {
        let Some(gone) = self.processes.remove(&address.name) else { return };
        for number in gone.ranks() {
            let is_held =
                self.processes.values().flat_map(Process::ranks).any(|rank| rank == number);
            if let Some(rank) = self.ranks.get_mut(&number).filter(|_| !is_held) {
                rank.gone_since = Some(now);
            }
        }
        self.forget_gone(now);
    }

    fn forget_gone(&mut self, now: u64) {
        let mut gone: Vec<(u64, u32)> = self
            .ranks
            .iter()
            .filter_map(|(&number, rank)| Some((rank.gone_since?, number)))
            .collect();
        gone.sort_unstable();
        let excess = gone.len().saturating_sub(MAX_GONE);
        for (index, (since, number)) in gone.into_iter().enumerate() {
            if index < excess || since + LINGER <= now {
                self.ranks.remove(&number);
            }
        }
    }

    pub fn add_progress(&mut self, address: &Address, progress: &Progress, now: u64) {
        let Some(process) = self.processes.get_mut(&address.name) else { return };
        process.units.entry(progress.gpu_id).or_default().add(progress, now);
        let newly_lost = progress.lost.saturating_sub(process.lost);
        process.lost += newly_lost;

        let rank = self.ranks.entry(progress.rank).or_default();
        rank.gone_since = None;
        rank.lost = rank.lost.saturating_add(newly_lost);
        rank.waiting_ns = rank.waiting_ns.saturating_add(progress.waiting_ns);
        for &step in progress.steps {
            rank.steps.observe(seconds(step));
        }
    }

    pub fn add_stall(&mut self, stall: &Stall, now: u64) {
        let added = Tally { count: 1, time_ns: stall.duration_ns };
        let gone = || Rank { gone_since: Some(now), ..Rank::default() };
        let rank = self.ranks.entry(stall.rank).or_insert_with(gone);
        // The while for which it lingers begins anew, so that this stall is scraped.
        rank.gone_since = rank.gone_since.map(|_| now);
        add(rank.stalls.entry((stall.side, stall.reason)).or_default(), added);
        if let Some(process) = self.processes.values_mut().find(|process| process.has_had(stall)) {
            add(&mut process.stalls, added);
            if !stall.ended {
                // A GPU is in one stall at a time.
                process.ongoing.retain(|&(rank, _)| rank != stall.rank);
                process.ongoing.push((stall.rank, stall.start_ns));
            }
        }
        self.forget_gone(now);
    }

    /// The rest of its time goes where it was counted, since a counter cannot be taken back.
    pub fn revise_stall(&mut self, told: &Stall, latest: &Stall) {
        let rest = Tally { count: 0, time_ns: latest.duration_ns.saturating_sub(told.duration_ns) };
        if let Some(rank) = self.ranks.get_mut(&told.rank) {
            add(rank.stalls.entry((told.side, told.reason)).or_default(), rest);
        }
        if let Some(process) = self.processes.values_mut().find(|process| process.has_had(told)) {
            add(&mut process.stalls, rest);
            if latest.ended {
                process.ongoing.retain(|&ongoing| ongoing != (told.rank, told.start_ns));
            }
        }
    }

    pub fn figures(&mut self, now: u64) -> Figures {
        self.forget_gone(now);
        let ongoing = self.processes.values().flat_map(|process| &process.ongoing);
        let mut busy = BTreeMap::new();
        for (gpu, unit) in self.units() {
            if let Some(share) = unit.share(|times| times.busy, now) {
                let sum: &mut f64 = busy.entry((unit.rank, gpu)).or_default();
                *sum = (*sum + share).min(1.0);
            }
        }
        Figures {
            processes: self.processes.len() as u64,
            files_saved: self.files_saved,
            hook_failures: self.hook_failures,
            journal_failures: self.journal_failures,
            ranks: self.ranks.clone(),
            stalled: ongoing.map(|&(rank, _)| rank).collect(),
            busy,
            lateness: self.lateness(now),
        }
    }

    fn units(&self) -> impl Iterator<Item = (u32, &Unit)> {
        self.processes.values().flat_map(|process| &process.units).map(|(&gpu, unit)| (gpu, unit))
    }

    /// A collective ends at once for its whole group, so a rank is late by as much as it waits less.
    fn lateness(&self, now: u64) -> BTreeMap<u32, f64> {
        let waits: Vec<(u32, u64, f64)> = self
            .units()
            .filter_map(|(_, unit)| {
                Some((unit.rank, unit.group?, unit.share(|times| times.waiting, now)?))
            })
            .collect();
        let mut longest_waits = BTreeMap::<u64, f64>::new();
        for &(_, group, wait) in &waits {
            let longest = longest_waits.entry(group).or_default();
            *longest = longest.max(wait);
        }
        let mut lateness = BTreeMap::<u32, f64>::new();
        for (rank, group, wait) in waits {
            let latest = lateness.entry(rank).or_default();
            *latest = latest.max(longest_waits[&group] - wait);
        }
        lateness
    }

    /// By the name of each process's control socket.
    pub fn statuses(&self) -> BTreeMap<String, RankStatus> {
        let status = |process: &Process| RankStatus {
            gpus: process.units.keys().copied().collect(),
            step_ns: process.median_step(),
            stalls: process.stalls.count,
            stall_ns: process.stalls.time_ns,
        };
        self.processes.iter().map(|(name, process)| (name.clone(), status(process))).collect()
    }
}

fn add(sum: &mut Tally, more: Tally) {
    sum.count += more.count;
    sum.time_ns = sum.time_ns.saturating_add(more.time_ns);
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

#[derive(Clone, Default)]
pub struct SharedLedger(Arc<Mutex<Ledger>>);

impl SharedLedger {
    /// Poison is ignored: a figure that is off must not end the watching.
    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
