//! Which clock a time of CUPTI's is on.
//!
//! Its default is the wall clock. That is what we get where ours cannot be registered, for the samples
//! of some releases, and reportedly for the first records after ours is registered anew. So each time
//! is taken to be on the clock that it is nearer to.

use gputrail_protocol::host::clock;

/// The two clocks run at one rate, so their distance changes only when the wall clock is set. Less
/// than this is the error of our reading, and following it would reorder events.
const MIN_STEP: u64 = 20_000;
const READINGS: usize = 3;

#[derive(Clone, Copy, Default)]
struct Reading {
    /// The wall clock's time less the boot clock's.
    lead: u64,
    error: u64,
}

/// Of a few readings, the one that was disturbed least.
fn measure_lead() -> Reading {
    let read = |_| {
        let before = clock::now();
        let wall = clock::realtime();
        let error = clock::now() - before;
        Reading { lead: wall.wrapping_sub(before + error / 2), error }
    };
    (0..READINGS).map(read).min_by_key(|reading| reading.error).unwrap_or_default()
}

#[derive(Clone, Copy)]
struct Step {
    lead_before: u64,
    /// On the boot clock: when the old lead was last seen.
    after: u64,
}

#[derive(Clone, Copy)]
pub struct Clocks {
    boot: u64,
    lead: u64,
    last_step: Option<Step>,
    /// Any lower time is nearer to the boot clock's.
    surely_boot_below: u64,
}

/// Half of the wall clock's lead. A wall clock that is behind has none.
fn surely_boot_below(lead: u64) -> u64 {
    (lead as i64).max(0) as u64 / 2
}

impl Clocks {
    pub fn now() -> Self {
        Self::at(clock::now(), measure_lead().lead)
    }

    fn at(boot: u64, lead: u64) -> Self {
        Self { boot, lead, last_step: None, surely_boot_below: surely_boot_below(lead) }
    }

    pub fn update(&mut self) {
        let Reading { lead, error } = measure_lead();
        if lead.abs_diff(self.lead) > MIN_STEP + error {
            self.set(lead, clock::now());
        } else {
            self.boot = clock::now();
        }
    }

    fn set(&mut self, lead: u64, now: u64) {
        let step = Step { lead_before: self.lead, after: self.boot };
        *self = Self { last_step: Some(step), ..Self::at(now, lead) };
    }

    #[inline]
    pub fn boot_time(&self, time: u64) -> u64 {
        if time < self.surely_boot_below { time } else { self.nearer_boot_time(time) }
    }

    fn nearer_boot_time(&self, time: u64) -> u64 {
        let converted = time.wrapping_sub(self.lead);
        if time.abs_diff(self.boot) <= converted.abs_diff(self.boot) {
            return time;
        }
        match self.last_step {
            // By the new lead this would lie before the step or in the future, so it is from before.
            Some(step) if !(step.after..=self.boot).contains(&converted) => {
                time.wrapping_sub(step.lead_before)
            }
            _ => converted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::time::SECOND;

    #[test]
    fn times_from_both_sides_of_a_step_of_the_wall_clock_are_placed() {
        let old_lead = 1_800_000_000 * SECOND;
        for new_lead in [old_lead + 60 * SECOND, old_lead - 60 * SECOND] {
            let mut clocks = Clocks::at(500 * SECOND, old_lead);
            clocks.set(new_lead, 502 * SECOND);
            assert_eq!(clocks.boot_time(499 * SECOND + old_lead), 499 * SECOND);
            assert_eq!(clocks.boot_time(501 * SECOND + new_lead), 501 * SECOND);
            assert_eq!(clocks.boot_time(501 * SECOND), 501 * SECOND);
        }
    }
}
