//! A map of fixed size that keeps the latest entries.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Two generations: when the newer is full the older is emptied, and they swap.
pub struct Recent<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
    generation: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(bytes: usize) -> Self {
        // A table has a power of two of slots, and fills seven eighths of them.
        let slots = 1usize << (bytes / 2 / (size_of::<(K, V)>() + 1)).max(8).ilog2();
        Self { newer: FxHashMap::default(), older: FxHashMap::default(), generation: slots / 8 * 7 }
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == self.generation {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    pub fn clear(&mut self) {
        (self.newer, self.older) = Default::default();
    }
}
