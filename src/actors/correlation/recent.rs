//! A map of fixed size that keeps the latest entries.

use crate::records::Submission;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher};

/// Ids come almost in order, so hashing sixteen at a time to adjacent slots saves most cache misses.
#[derive(Default)]
struct Neighbours(u64);

impl Hasher for Neighbours {
    fn write_u64(&mut self, id: u64) {
        // The table takes a slot from the low bits, and tells entries apart by the high ones.
        self.0 = (rustc_hash::FxBuildHasher.hash_one(id / 16) << 4) ^ (id % 16) ^ (id << 60);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0.rotate_left(8) ^ u64::from(byte)));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Two generations: when the newer is full the older is emptied, and they swap.
pub struct Recent<V> {
    newer: HashMap<Submission, V, BuildHasherDefault<Neighbours>>,
    older: HashMap<Submission, V, BuildHasherDefault<Neighbours>>,
    generation: usize,
}

impl<V> Recent<V> {
    pub fn new(bytes: usize) -> Self {
        // A table has a power of two of slots, and fills seven eighths of them.
        let slots = 1usize << (bytes / 2 / (size_of::<(Submission, V)>() + 1)).max(8).ilog2();
        Self { newer: HashMap::default(), older: HashMap::default(), generation: slots / 8 * 7 }
    }

    pub fn insert(&mut self, key: Submission, value: V) {
        if self.newer.len() == self.generation {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub fn get(&self, key: &Submission) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    pub fn get_mut(&mut self, key: &Submission) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    pub fn clear(&mut self) {
        (self.newer, self.older) = Default::default();
    }
}
