//! Gives CUPTI's 32-bit correlation ids the upper half that they lose when they wrap.

/// The first lap is 1, so that an id which comes late can be from the lap before.
const FIRST_LAP: u64 = 1 << u32::BITS;

#[derive(Default)]
pub struct Unwrapper {
    /// 0 until the first id.
    latest: u64,
}

impl Unwrapper {
    /// Takes the id for the one nearest to the latest. 0, which means none, stays 0.
    #[inline]
    pub fn unwrap(&mut self, id: u32) -> u64 {
        if id == 0 {
            return 0;
        }
        // All nodes of a graph have one id.
        if id == self.latest as u32 {
            return self.latest;
        }
        if self.latest == 0 {
            std::hint::cold_path();
            self.latest = FIRST_LAP | u64::from(id);
        }
        let distance = id.wrapping_sub(self.latest as u32) as i32;
        let whole = self.latest.wrapping_add_signed(distance.into());
        self.latest = self.latest.max(whole);
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::Unwrapper;

    #[test]
    fn ids_stay_distinct_over_laps_and_out_of_order() {
        let mut ids = Unwrapper::default();
        let mut random = fastrand::Rng::with_seed(6);
        let mut true_id: u64 = 1 << 32 | 5;
        assert_eq!((ids.unwrap(5), ids.unwrap(0)), (true_id, 0));
        for _ in 0..1000 {
            true_id += random.u64(1..1 << 29);
            let late = true_id - random.u64(..1 << 29);
            assert_eq!((ids.unwrap(true_id as u32), ids.unwrap(late as u32)), (true_id, late));
        }
    }
}
