//! Joins counter values to the kernel that they were collected for.
//!
//! A launch is announced before its kernel can run, so only measured kernels ever wait. They leave
//! in the order in which they ran, because a counter's track has no room for an earlier kernel once
//! a later one is written. Two threads' kernels need not run in the order of their announcements.

use crate::pipeline::batch::Batch;
use gputrail_model::counters::{LaunchId, Reading};
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::records::{Measured, Operation, OutOfBand, Work};
use gputrail_model::time::SECOND;
use rustc_hash::FxHashMap;

/// How long a kernel waits for those that may have run before it, and for its own values.
const ORDER_PATIENCE: u64 = SECOND;
const VALUES_PATIENCE: u64 = 5 * SECOND;
const MAX_LAUNCHES: usize = 1 << 14;

struct Arrival {
    work: Work,
    time: u64,
    /// The latest launch that had been announced by then. No later one ran before this kernel.
    last_rival: u64,
}

#[derive(Default)]
struct Launch {
    serial: u64,
    arrival: Option<Arrival>,
    readings: Option<Vec<Reading>>,
}

impl Launch {
    /// Whether word has come that it gets no values.
    fn has_nothing(&self) -> bool {
        self.readings.as_ref().is_some_and(Vec::is_empty)
    }

    fn is_whole(&self) -> bool {
        self.has_nothing() || self.arrival.is_some() && self.readings.is_some()
    }

    fn start(&self) -> Option<u64> {
        self.arrival.as_ref().map(|arrival| arrival.work.start)
    }

    fn waited(&self, now: u64) -> u64 {
        self.arrival.as_ref().map_or(0, |arrival| now.saturating_sub(arrival.time))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    None,
    /// What is whole leaves now.
    Flush,
    /// Nothing more will come.
    End,
}

#[derive(Default)]
pub struct Readings {
    launches: FxHashMap<LaunchId, Launch>,
    serial: u64,
}

impl Readings {
    #[inline]
    pub fn join(&mut self, batch: &mut Batch, now: u64, urgency: Urgency) {
        if !batch.out_of_band.is_empty() {
            self.learn(&mut batch.out_of_band);
        }
        if !self.launches.is_empty() {
            self.hold(&mut batch.work, now);
            self.release(batch, now, urgency);
        }
    }

    /// Takes the records of measured launches out of the list.
    fn learn(&mut self, out_of_band: &mut Vec<OutOfBand>) {
        out_of_band.retain_mut(|record| {
            match record {
                OutOfBand::Launching(id) => {
                    self.serial += 1;
                    self.launches.entry(*id).or_default().serial = self.serial;
                }
                OutOfBand::Measured(id, readings) => {
                    if let Some(launch) = self.launches.get_mut(id) {
                        launch.readings = Some(std::mem::take(readings));
                    }
                }
                OutOfBand::Samples(_) | OutOfBand::Note(_) | OutOfBand::Stopped(_) => return true,
            }
            false
        });
    }

    /// Takes the measured kernels out of `all`.
    fn hold(&mut self, all: &mut Vec<Work>, now: u64) {
        all.retain(|work| {
            let id = LaunchId(work.gpu.platform.api, work.launch);
            let is_kernel = matches!(work.operation, Operation::Kernel { .. });
            match self.launches.get_mut(&id) {
                Some(launch) if is_kernel && launch.arrival.is_none() => {
                    let last_rival = self.serial;
                    launch.arrival = Some(Arrival { work: work.clone(), time: now, last_rival });
                    false
                }
                _ => true,
            }
        });
    }

    /// The start of the latest kernel that need not wait for any other.
    fn settled_until(&self, now: u64, urgency: Urgency) -> Option<u64> {
        let unfinished = self.launches.values().filter(|launch| !launch.is_whole());
        let first_unfinished = unfinished.map(|launch| launch.serial).min().unwrap_or(u64::MAX);
        let is_settled = |launch: &&Launch| {
            launch.arrival.as_ref().is_some_and(|arrival| arrival.last_rival < first_unfinished)
                || launch.is_whole() && launch.waited(now) >= ORDER_PATIENCE
                || urgency == Urgency::Flush
        };
        self.launches.values().filter(is_settled).filter_map(Launch::start).max()
    }

    fn release(&mut self, batch: &mut Batch, now: u64, urgency: Urgency) {
        let settled_until = self.settled_until(now, urgency);
        let crowded_out = self.serial.saturating_sub(MAX_LAUNCHES as u64);
        let may_leave = |launch: &Launch| {
            launch.has_nothing()
                || launch.is_whole() && launch.start() <= settled_until
                || launch.waited(now) >= VALUES_PATIENCE
                || launch.serial <= crowded_out
                || urgency == Urgency::End
        };
        let mut leaving: Vec<_> = self.launches.extract_if(|_, launch| may_leave(launch)).collect();
        leaving.sort_by_key(|(_, launch)| launch.start());
        let mut lost = 0;
        for (_, launch) in leaving {
            lost += u64::from(!launch.is_whole());
            match (launch.arrival, launch.readings) {
                (Some(Arrival { work, .. }), Some(readings)) => {
                    batch.measured.push(Measured { work, readings })
                }
                (Some(Arrival { work, .. }), None) => batch.work.push(work),
                (None, _) => {}
            }
        }
        if lost > 0 {
            batch.losses.push(Loss { kind: Kind::Counters, cause: Cause::Untimed, count: lost });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::fixtures::{PLATFORM, kernel_run};
    use gputrail_model::counters::{Mode, View};
    use gputrail_model::session::SessionId;

    enum Happening {
        Announced,
        Ran,
        Evaluated,
    }

    /// Kernel number N runs from the time 10 N.
    fn add(batch: &mut Batch, happening: &Happening, kernel: u64) {
        let id = LaunchId(PLATFORM.api, kernel as u32);
        match happening {
            Happening::Announced => batch.out_of_band.push(OutOfBand::Launching(id)),
            Happening::Ran => {
                batch.work.push(kernel_run(10 * kernel, 10 * kernel + 5, kernel, [1; 3]));
            }
            Happening::Evaluated => {
                let session = SessionId(0);
                let view =
                    View { id: 1, mode: Mode::PerKernel, session, trace: 1, counters: Vec::new() };
                let reading = Reading { view: view.into(), values: Vec::new() };
                batch.out_of_band.push(OutOfBand::Measured(id, vec![reading]));
            }
        }
    }

    #[test]
    fn kernels_leave_as_they_ran_in_whatever_order_they_are_announced_and_reported() {
        const KERNELS: u64 = 12;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut happenings = Vec::new();
            for kernel in 1..=KERNELS {
                let start = 100 + 10 * kernel;
                happenings.push((start - random.u64(1..60), Happening::Announced, kernel));
                happenings.push((start + random.u64(5..60), Happening::Ran, kernel));
                happenings.push((start + random.u64(5..60), Happening::Evaluated, kernel));
            }
            happenings.sort_by_key(|(time, ..)| *time);

            let mut readings = Readings::default();
            let mut left = Vec::new();
            for (time, happening, kernel) in &happenings {
                let mut batch = Batch::default();
                add(&mut batch, happening, *kernel);
                readings.join(&mut batch, *time, Urgency::None);
                assert!(batch.work.is_empty() && batch.losses.is_empty(), "seed {seed}");
                left.extend(batch.measured.iter().map(|measured| measured.work.start / 10));
            }
            assert_eq!(left, Vec::from_iter(1..=KERNELS), "seed {seed}");
        }
    }
}
