//! Joins counter values to the kernel that they were collected for.
//!
//! A launch is announced before its kernel can run, so only measured kernels ever wait. They leave
//! in the order of their launches, because where a sample goes depends on the kernel before.

use crate::pipeline::batch::Batch;
use gputrail_model::counters::{LaunchId, Reading};
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::records::{Measured, Operation, OutOfBand, Work};
use gputrail_model::time::SECOND;
use rustc_hash::FxHashMap;

/// How long a kernel waits for the launches before it, and for its own values.
const ORDER_PATIENCE: u64 = SECOND;
const VALUES_PATIENCE: u64 = 5 * SECOND;
const MAX_LAUNCHES: usize = 1 << 14;

#[derive(Default)]
struct Launch {
    serial: u64,
    /// With the time at which it arrived.
    work: Option<(Work, u64)>,
    readings: Option<Vec<Reading>>,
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
                Some(launch) if is_kernel && launch.work.is_none() => {
                    launch.work = Some((work.clone(), now));
                    false
                }
                _ => true,
            }
        });
    }

    fn release(&mut self, batch: &mut Batch, now: u64, urgency: Urgency) {
        let has_nothing = |launch: &Launch| launch.readings.as_ref().is_some_and(Vec::is_empty);
        let is_whole = |launch: &Launch| {
            has_nothing(launch) || launch.work.is_some() && launch.readings.is_some()
        };
        let unfinished = self.launches.values().filter(|launch| !is_whole(launch));
        let first_unfinished = unfinished.map(|launch| launch.serial).min().unwrap_or(u64::MAX);
        let crowded_out = self.serial.saturating_sub(MAX_LAUNCHES as u64);
        let may_leave = |launch: &Launch| {
            let waited = launch.work.as_ref().map_or(0, |(_, since)| now.saturating_sub(*since));
            let need_not_queue = urgency == Urgency::Flush || waited >= ORDER_PATIENCE;
            launch.serial < first_unfinished
                || is_whole(launch) && (need_not_queue || has_nothing(launch))
                || waited >= VALUES_PATIENCE
                || launch.serial <= crowded_out
                || urgency == Urgency::End
        };
        let mut leaving: Vec<_> = self.launches.extract_if(|_, launch| may_leave(launch)).collect();
        leaving.sort_by_key(|(_, launch)| launch.work.as_ref().map(|(work, _)| work.start));
        let mut lost = 0;
        for (_, launch) in leaving {
            lost += u64::from(!is_whole(&launch));
            match (launch.work, launch.readings) {
                (Some((work, _)), Some(readings)) => {
                    batch.measured.push(Measured { work, readings })
                }
                (Some((work, _)), None) => batch.work.push(work),
                (None, _) => {}
            }
        }
        if lost > 0 {
            batch.losses.push(Loss { kind: Kind::Counters, cause: Cause::Untimed, count: lost });
        }
    }
}
