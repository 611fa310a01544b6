//! Requests that come in bursts, with idle spells between them. Every rank draws the same ones.

const STEPS_IN_A_BURST: std::ops::RangeInclusive<u32> = 3..=60;
const SHORTEST_SPELL_NS: f64 = 50e6;
const LONGEST_SPELL_NS: f64 = 1e9;

pub struct Bursts {
    random: fastrand::Rng,
    steps_left: u32,
}

impl Bursts {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        Self { steps_left: random.u32(STEPS_IN_A_BURST), random }
    }

    /// How long the server idles before its next step, in nanoseconds.
    pub fn spell_before_step(&mut self) -> Option<u64> {
        if let Some(left) = self.steps_left.checked_sub(1) {
            self.steps_left = left;
            return None;
        }
        self.steps_left = self.random.u32(STEPS_IN_A_BURST) - 1;
        // Short spells are the more common.
        let stretch = (LONGEST_SPELL_NS / SHORTEST_SPELL_NS).powf(self.random.f64());
        Some((SHORTEST_SPELL_NS * stretch) as u64)
    }
}
