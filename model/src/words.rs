//! Many small fields as one key, which is quick to hash and to compare.

#[derive(Clone, Copy, Debug, Eq)]
pub struct Words(pub [u64; 6]);

impl PartialEq for Words {
    /// Arrays of this size are otherwise compared by a call.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differing, (one, other)| differing | one ^ other) == 0
    }
}

impl std::hash::Hash for Words {
    /// Its words are mixed side by side, which is quicker than one after another.
    #[inline(always)]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let [a, b, c, d, e, f] = self.0;
        let mix = |low: u64, high: u64, odd: u64| (low ^ high.rotate_left(27)).wrapping_mul(odd);
        let sum = mix(a, b, 0x9e37_79b9_7f4a_7c15)
            ^ mix(c, d, 0xc2b2_ae3d_27d4_eb4f)
            ^ mix(e, f, 0x1656_67b1_9e37_79f9);
        state.write_u64(sum ^ sum >> 32);
    }
}

#[inline(always)]
pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << u32::BITS | u64::from(low)
}
