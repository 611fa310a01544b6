//! Some of a unit's steps, spread evenly over a recording of any length.

use crate::spans::Span;

/// Its multiples spread evenly, and fall in step with no period of a program's.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Default)]
pub struct StepSample {
    /// Each with its lot, of which the lowest stay.
    kept: Vec<(u64, Span)>,
    last_lot: u64,
    /// How often the share of steps that stay has been halved.
    halvings: u32,
}

impl StepSample {
    pub fn add(&mut self, step: Span, most: usize) {
        self.last_lot = self.last_lot.wrapping_add(GOLDEN_RATIO);
        if self.last_lot.leading_zeros() >= self.halvings {
            self.kept.push((self.last_lot, step));
        }
        if self.kept.len() > most {
            self.thin(most);
        }
    }

    pub fn thin(&mut self, most: usize) {
        while self.kept.len() > most {
            self.halvings += 1;
            self.kept.retain(|(lot, _)| lot.leading_zeros() >= self.halvings);
        }
        self.kept.shrink_to_fit();
    }

    pub fn steps(&self) -> Vec<Span> {
        self.kept.iter().map(|&(_, step)| step).collect()
    }

    pub fn held_bytes(&self) -> usize {
        self.kept.capacity() * size_of::<(u64, Span)>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_run_and_each_phase_of_a_period_has_its_share() {
        let mut sample = StepSample::default();
        for start in 0..1_000_000 {
            sample.add(Span::unnamed(start, start + 1), 8192);
        }
        let steps = sample.steps();
        assert!((4096..=8192).contains(&steps.len()));
        let percent = |is_in: &dyn Fn(u64) -> bool| {
            (100.0 * steps.iter().filter(|step| is_in(step.start)).count() as f64
                / steps.len() as f64)
                .round()
        };
        for part in 0..4 {
            assert_eq!(percent(&|start| start / 250_000 == part), 25.0);
            assert_eq!(percent(&|start| start % 4 == part), 25.0);
            assert_eq!(percent(&|start| start % 10 == part), 10.0);
        }
    }
}
