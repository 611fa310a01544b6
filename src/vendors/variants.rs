//! A cache of what is known of each variant of a kernel, which is looked up for every launch.
//!
//! A hash map's look-up is a long chain of steps that wait for each other. So a guess comes first,
//! and the map only corrects it.

use gputrail_model::names::ENTRY_BYTES;
use gputrail_model::words::Words;
use rustc_hash::FxHashMap;

const GUESS_BITS: u32 = 12;

pub struct Variants<V> {
    entries: Vec<(Words, V)>,
    /// Both give an index into `entries`.
    indexes: FxHashMap<Words, u32>,
    guesses: Box<[u32; 1 << GUESS_BITS]>,
    weight: usize,
    budget: usize,
}

#[inline(always)]
fn place_of_guess(key: &Words) -> usize {
    let [first, second, third, ..] = key.0;
    let mixed = first ^ second.rotate_left(21) ^ third.rotate_left(42);
    (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - GUESS_BITS)) as usize
}

impl<V> Variants<V> {
    /// It starts over when its entries weigh `budget` bytes.
    pub fn new(budget: usize) -> Self {
        Self {
            entries: Vec::new(),
            indexes: FxHashMap::default(),
            guesses: Box::new([0; _]),
            weight: 0,
            budget,
        }
    }

    /// May miss a key that is there. Keys should mostly differ in their first three words.
    #[inline(always)]
    pub fn guess(&self, key: &Words) -> Option<&V> {
        let (known, value) = self.entries.get(self.guesses[place_of_guess(key)] as usize)?;
        (known == key).then_some(value)
    }

    pub fn get(&mut self, key: &Words) -> Option<&mut V> {
        let place = place_of_guess(key);
        if self.guess(key).is_none() {
            self.guesses[place] = *self.indexes.get(key)?;
        }
        Some(&mut self.entries[self.guesses[place] as usize].1)
    }

    /// `bytes` is what the value keeps alive.
    pub fn insert(&mut self, key: Words, value: V, bytes: usize) {
        if self.weight > self.budget {
            self.entries.clear();
            self.indexes.clear();
            self.weight = 0;
        }
        self.weight += bytes + size_of::<(Words, V)>() + ENTRY_BYTES;
        if let Some(known) = self.get(&key) {
            *known = value;
            return;
        }
        let index = self.entries.len() as u32;
        self.entries.push((key, value));
        self.indexes.insert(key, index);
        self.guesses[place_of_guess(&key)] = index;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_latest_value_or_none_within_the_budget() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut variants = Variants::new(50_000);
        let mut latest = FxHashMap::default();
        for value in 0..20_000 {
            // Keys that differ only in their last word share a guess.
            let key = Words([random.u64(..100), 0, 0, 0, 0, random.u64(..4)]);
            assert!(variants.guess(&key).is_none_or(|known| *known == latest[&key]));
            if let Some(&mut known) = variants.get(&key) {
                assert_eq!((known, variants.guess(&key)), (latest[&key], Some(&known)));
            }
            variants.insert(key, value, 0);
            latest.insert(key, value);
            assert_eq!(variants.guess(&key), Some(&value));
            assert!(variants.entries.len() < 300);
        }
    }
}
