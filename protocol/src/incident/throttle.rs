//! Limits the lines about stalls on stderr, and counts the stalls that get none.

use gputrail_model::time::SECOND;
use gputrail_model::units::{counted, time};

/// A storm gets its first few sentences, and then one line in each period.
const LINES: u32 = 3;
const PERIOD: u64 = 10 * SECOND;

#[derive(Default)]
pub struct Throttle {
    period_end: u64,
    lines: u32,
    unsaid: u64,
    unsaid_time: u64,
    longest_unsaid: u64,
}

impl Throttle {
    /// Whether a stall of this length gets a line of its own. If not, it is counted.
    pub fn admits(&mut self, length: u64, now: u64) -> bool {
        if now >= self.period_end && self.unsaid == 0 {
            self.period_end = now + PERIOD;
            self.lines = 0;
        }
        if self.lines < LINES {
            self.lines += 1;
            return true;
        }
        self.unsaid += 1;
        self.unsaid_time = self.unsaid_time.saturating_add(length);
        self.longest_unsaid = self.longest_unsaid.max(length);
        false
    }

    /// Gives the line that counts the unsaid stalls, once their period is over.
    pub fn summary(&mut self, now: u64) -> Option<String> {
        if now < self.period_end || self.unsaid == 0 {
            return None;
        }
        let line = format!(
            "{}, for {} in all and {} at most",
            counted(self.unsaid, "more stall", "more stalls"),
            time(self.unsaid_time),
            time(self.longest_unsaid)
        );
        *self = Self { period_end: now.saturating_add(PERIOD), lines: LINES, ..Self::default() };
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_gets_a_few_lines_and_then_counts() {
        let mut throttle = Throttle::default();
        let mut lines = Vec::new();
        for second in (1..=25).chain([60]) {
            lines.extend(throttle.summary(second * SECOND));
            if throttle.admits(second * 1_000_000, second * SECOND) {
                lines.push(second.to_string());
            }
        }
        assert_eq!(
            lines,
            [
                "1",
                "2",
                "3",
                "7 more stalls, for 49.0 ms in all and 10.0 ms at most",
                "10 more stalls, for 155 ms in all and 20.0 ms at most",
                "5 more stalls, for 115 ms in all and 25.0 ms at most",
            ]
        );
        assert_eq!(
            throttle.summary(u64::MAX).unwrap(),
            "1 more stall, for 60.0 ms in all and 60.0 ms at most"
        );
    }
}
