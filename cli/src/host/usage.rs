//! What a thread has had of the CPU between two samples, and what it has spent that on.

use super::procfs::{self, Schedule, SmallFile, Stat};
use gputrail_analysis::host_facts::State;
use gputrail_model::time::MILLISECOND;
use std::path::Path;

/// A thread is starved if it has waited for a CPU for this part of the time. Less cannot stretch a step
/// into a stall by itself.
const STARVED: f64 = 0.85;
/// The timer's period at its slowest, which is also the step in which `stat` counts.
const LONGEST_TICK: u64 = 10 * MILLISECOND;
/// The times in `stat` are coarse, so they are smoothed. This much of the past is kept each time.
const MEMORY: f64 = 0.5;
/// Faulting in huge pages comes to about 5 for each millisecond in the kernel, and small ones to 500.
const FAULTS_PER_MILLISECOND: f64 = 2.0;
/// A thread that faults this often for each millisecond on a CPU does little else. Faults are counted
/// exactly, while `stat` splits a thread's time by sampled ticks, and can be wrong for a while.
const FAULTS_THAT_FILL_A_MILLISECOND: f64 = 200.0;
/// A thread in the kernel that moves this much between two samples is reading or writing.
const MOVED_BYTES: u64 = 256 << 10;

pub struct Interval {
    /// Whether it has been on a CPU at all. True if the kernel does not say.
    pub has_run: bool,
    pub was_starved: bool,
}

pub struct Usage {
    schedule_file: SmallFile,
    io_file: SmallFile,
    schedule: Option<Schedule>,
    /// The part of its present wait for a CPU that has been counted already.
    counted_wait: u64,
    /// How long it has been runnable with no change in its `schedule`.
    still_for: u64,
    /// The bytes read and written, if they were looked up at the last sample.
    moved: Option<u64>,
    recent_user: f64,
    recent_kernel: f64,
    recent_faults: f64,
    recent_ran: f64,
    /// Its time on a CPU since this was last cleared.
    pub ran: u64,
}

impl Usage {
    pub fn new(directory: &Path) -> Self {
        Self {
            schedule_file: SmallFile::new(directory.join("schedstat")),
            io_file: SmallFile::new(directory.join("io")),
            schedule: None,
            counted_wait: 0,
            still_for: 0,
            moved: None,
            recent_user: 0.0,
            recent_kernel: 0.0,
            recent_faults: 0.0,
            recent_ran: 0.0,
            ran: 0,
        }
    }

    pub fn read_schedule(&mut self) -> Option<Schedule> {
        self.schedule_file.read(Schedule::parse)
    }

    pub fn is_unchanged(&self, schedule: Option<Schedule>) -> bool {
        schedule.is_some() && schedule == self.schedule
    }

    /// Accounts for the `length` of time between two samples.
    pub fn advance(
        &mut self,
        schedule: Option<Schedule>,
        [before, after]: [&Stat; 2],
        length: u64,
    ) -> Interval {
        let user = after.user_time.saturating_sub(before.user_time);
        let kernel = after.kernel_time.saturating_sub(before.kernel_time);
        self.recent_user = MEMORY * self.recent_user + user as f64;
        self.recent_kernel = MEMORY * self.recent_kernel + kernel as f64;
        let faults = after.faults.saturating_sub(before.faults);
        self.recent_faults = MEMORY * self.recent_faults + faults as f64;

        let (Some(old), Some(new)) = (std::mem::replace(&mut self.schedule, schedule), schedule)
        else {
            self.ran += user + kernel;
            self.recent_ran = self.recent_user + self.recent_kernel;
            return Interval { has_run: true, was_starved: false };
        };
        // On a core with no timer tick, only `stat` is up to date. It may be a step ahead.
        let ran =
            new.ran.saturating_sub(old.ran).max((user + kernel).saturating_sub(2 * LONGEST_TICK));
        self.recent_ran = MEMORY * self.recent_ran + ran as f64;
        self.still_for =
            if new == old && before.is_runnable() { self.still_for + length } else { 0 };
        // A thread's time on a CPU is added at each timer tick, so it may have had some since.
        if (1..=LONGEST_TICK).contains(&self.still_for) && self.counted_wait == 0 {
            return Interval { has_run: true, was_starved: false };
        }
        let has_run = new != old || user + kernel > 0;
        self.ran += ran;
        let off_cpu = length.saturating_sub(ran);
        let waited = if new.turns != old.turns {
            let ended_waits = new.waited.saturating_sub(old.waited);
            ended_waits.saturating_sub(std::mem::take(&mut self.counted_wait)).min(off_cpu)
        } else if before.is_runnable() && after.is_runnable() && user + kernel < 2 * LONGEST_TICK {
            self.counted_wait += off_cpu;
            off_cpu
        } else {
            0
        };
        Interval { has_run, was_starved: waited as f64 >= STARVED * length as f64 && waited > 0 }
    }

    /// For a thread that runs: what it does in the kernel, if that is where its time goes.
    pub fn work_in_kernel(&mut self) -> Option<State> {
        let before = self.moved.take();
        // Up to a tick of its time may not have been added yet.
        let ran = self.recent_ran.max((LONGEST_TICK / 2) as f64) / MILLISECOND as f64;
        let only_faults = self.recent_faults >= FAULTS_THAT_FILL_A_MILLISECOND * ran;
        if self.recent_kernel <= self.recent_user && !only_faults {
            return None;
        }
        let total =
            |text: &str| Some(procfs::value(text, "rchar:")? + procfs::value(text, "wchar:")?);
        self.moved = self.io_file.read(total);
        if before.zip(self.moved).is_some_and(|(before, now)| now >= before + MOVED_BYTES) {
            return Some(State::File);
        }
        let milliseconds = self.recent_kernel / MILLISECOND as f64;
        (self.recent_faults >= FAULTS_PER_MILLISECOND * milliseconds).then_some(State::Faulting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread runs for 4 ms in every 10. The one tick that `stat` shows came outside the kernel.
    fn work_of_a_thread_that_faults(each_millisecond: u64) -> Option<State> {
        let mut usage = Usage::new(Path::new("/nonexistent"));
        let stat = |sample: u64| Stat {
            user_time: sample.min(1) * LONGEST_TICK,
            faults: sample * 4 * each_millisecond,
            ..Stat::default()
        };
        for sample in 1..5 {
            let [ran, waited] = [4, 6].map(|share| sample * share * MILLISECOND);
            let schedule = Schedule { ran, waited, turns: sample };
            usage.advance(Some(schedule), [&stat(sample - 1), &stat(sample)], 10 * MILLISECOND);
        }
        usage.work_in_kernel()
    }

    #[test]
    fn faults_are_told_by_their_number_where_the_ticks_are_too_few() {
        assert_eq!(work_of_a_thread_that_faults(450), Some(State::Faulting));
        assert_eq!(work_of_a_thread_that_faults(20), None);
    }
}
