//! A map of fixed size that keeps the latest entries.
//!
//! Ids come almost in order, so an entry's place is its id's low bits, with no hashing and few cache
//! misses. One that is pushed out too soon, because ids were skipped, moves to a hash table.

use gputrail_model::records::Submission;
use rustc_hash::FxHashMap;

struct Entry<V> {
    key: Submission,
    /// How many had been inserted before it.
    serial: u32,
    value: V,
}

pub struct Recent<V> {
    /// Empty until it is used, and then a power of two long.
    places: Vec<Option<Entry<V>>>,
    length: usize,
    inserted: u32,
    /// Two generations: when the first is full the second is emptied, and they swap.
    moved: [FxHashMap<Submission, V>; 2],
}

impl<V> Recent<V> {
    pub fn new(bytes: usize) -> Self {
        let length = 1 << (bytes / 3 * 2 / size_of::<Option<Entry<V>>>()).max(8).ilog2();
        Self { places: Vec::new(), length, inserted: 0, moved: Default::default() }
    }

    /// About how many entries it keeps.
    pub fn places(&self) -> usize {
        self.length
    }

    #[inline]
    fn place(&self, key: Submission) -> usize {
        key.0.get() as usize & (self.length - 1)
    }

    #[inline(always)]
    pub fn insert(&mut self, key: Submission, value: V) {
        if self.places.is_empty() {
            self.make_places();
        }
        let place = self.place(key);
        let serial = self.inserted;
        self.inserted = serial.wrapping_add(1);
        if let Some(old) = self.places[place].replace(Entry { key, serial, value })
            && (serial.wrapping_sub(old.serial) as usize) < self.length / 2
        {
            self.keep(old);
        }
    }

    #[cold]
    fn make_places(&mut self) {
        self.places.resize_with(self.length, || None);
    }

    #[inline(never)]
    fn keep(&mut self, entry: Entry<V>) {
        // A table fills seven eighths of its slots.
        if self.moved[0].len() >= self.length / 32 * 7 {
            self.moved.reverse();
            self.moved[0].clear();
        }
        self.moved[0].insert(entry.key, entry.value);
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Submission) -> Option<&mut V> {
        let place = self.place(key);
        match self.places.get_mut(place)? {
            Some(entry) if entry.key == key => Some(&mut entry.value),
            _ => Self::get_moved(&mut self.moved, key),
        }
    }

    #[inline(never)]
    fn get_moved(moved: &mut [FxHashMap<Submission, V>], key: Submission) -> Option<&mut V> {
        moved.iter_mut().find_map(|generation| generation.get_mut(&key))
    }

    /// The memory is kept: freed after each session, it would come back in another place.
    pub fn clear(&mut self) {
        self.places.fill_with(|| None);
        for generation in &mut self.moved {
            generation.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::records::SubmissionSpace;

    #[test]
    fn the_latest_entries_are_kept_however_their_ids_are_spaced() {
        let mut random = fastrand::Rng::with_seed(8);
        for spacing in [1..2, 1..40, 64..65, 1 << 20..1 << 21, 1 << 20..(1 << 20) + 1] {
            let (mut recent, mut keys, mut id) = (Recent::new(1 << 16), Vec::new(), 0);
            for index in 0..20_000usize {
                id += random.u64(spacing.clone());
                keys.push(SubmissionSpace::new(0).submission(id).unwrap());
                recent.insert(keys[index], index);
                let earlier = index.saturating_sub(recent.length / 5);
                assert_eq!(recent.get_mut(keys[earlier]).copied(), Some(earlier));
            }
            assert!(recent.moved.iter().all(|moved| moved.len() < recent.length / 4));
        }
    }
}
