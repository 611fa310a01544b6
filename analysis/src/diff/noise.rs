//! Tells a change from noise.
//!
//! Steps that follow each other are alike, since clocks and loads drift. So the noise is measured between
//! the means of batches of steps, and two runs are compared by Welch's t-test on those.

/// A run's steps of one class are split into at most this many batches.
pub const BATCHES: usize = 20;

/// A sum for each batch.
pub type Sums = [u64; BATCHES];

/// A mean for one step, and how well it is known.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub mean: f64,
    /// Of the mean.
    variance: f64,
    /// The variance squared, over its degrees of freedom. These add up as variances do.
    vagueness: f64,
    /// Whether it rests on one batch, which has no scatter.
    is_blind: bool,
}

impl Estimate {
    /// `steps` has the number of steps in each batch.
    pub fn of(sums: &Sums, steps: &Sums) -> Self {
        let batches = || sums.iter().zip(steps).filter(|&(_, &steps)| steps > 0);
        let count = batches().count() as f64;
        let all_steps: f64 = batches().map(|(_, &steps)| steps as f64).sum();
        let mean = batches().map(|(&sum, _)| sum as f64).sum::<f64>() / all_steps.max(1.0);
        if count < 2.0 {
            return Self { mean, is_blind: true, ..Self::default() };
        }
        let square = |(&sum, &steps): (&u64, &u64)| {
            steps as f64 * (sum as f64 / steps as f64 - mean).powi(2)
        };
        let variance = batches().map(square).sum::<f64>() / (count - 1.0) / all_steps;
        Self { mean, variance, vagueness: variance.powi(2) / (count - 1.0), is_blind: false }
    }

    /// The mean over steps of which `share` are like `other`, and the rest like this.
    pub fn mixed_with(self, other: Self, share: f64) -> Self {
        let mix = |own: f64, others: f64, power| {
            own * (1.0 - share).powi(power) + others * share.powi(power)
        };
        Self {
            mean: mix(self.mean, other.mean, 1),
            variance: mix(self.variance, other.variance, 2),
            vagueness: mix(self.vagueness, other.vagueness, 4),
            is_blind: self.is_blind,
        }
    }

    /// The difference between the two means that noise exceeds only with this probability. None if
    /// either run has one step.
    pub fn margin(self, other: Self, probability: f64) -> Option<f64> {
        if self.is_blind || other.is_blind {
            return None;
        }
        let variance = self.variance + other.variance;
        if variance == 0.0 {
            return Some(0.0);
        }
        let freedom = variance.powi(2) / (self.vagueness + other.vagueness);
        Some(distrs::StudentsT::ppf(1.0 - probability / 2.0, freedom.max(1.0)) * variance.sqrt())
    }
}

/// Whether something happens at different rates, by its counts among the steps of two runs.
pub fn rates_differ([before, after]: [(f64, f64); 2], probability: f64) -> bool {
    let rate = |(count, steps): (f64, f64)| count / steps;
    let pooled = rate((before.0 + after.0, before.1 + after.1));
    let deviation = (pooled * (1.0 - pooled) * (1.0 / before.1 + 1.0 / after.1)).sqrt();
    (rate(after) - rate(before)).abs()
        > distrs::Normal::ppf(1.0 - probability / 2.0, 0.0, deviation.max(1e-9))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_that_of_a_table_of_t() {
        let mut steps = [0; BATCHES];
        steps[..5].fill(1);
        let run = |first: u64| {
            let mut sums = [0; BATCHES];
            sums[..5].copy_from_slice(&[0, 1, 2, 3, 4].map(|offset| first + offset));
            Estimate::of(&sums, &steps)
        };
        // Each mean has a variance of 0.5, so their difference has one of 1, with 8 degrees of freedom.
        let margin = run(10).margin(run(20), 0.05).unwrap();
        assert!((margin - 2.306).abs() < 0.001 && run(10).mean == 12.0, "{margin}");
    }
}
