//! A small table in front of a hash map, for the look-ups that are made for every record.

/// Remembers one value for each of `PLACES` places. A key's place is its low bits, so keys that count
/// up seldom push each other out. A look-up takes less than half of a hash map's instructions.
pub struct Memo<V, const PLACES: usize>(Box<[(u64, V); PLACES]>);

/// A key that belongs to another place marks a place as empty.
fn empty<V: Default>(place: usize) -> (u64, V) {
    (place as u64 + 1, V::default())
}

impl<V: Default, const PLACES: usize> Default for Memo<V, PLACES> {
    fn default() -> Self {
        const { assert!(PLACES.is_power_of_two() && PLACES > 1) };
        Self(Box::new(std::array::from_fn(empty)))
    }
}

impl<V: Copy + Default, const PLACES: usize> Memo<V, PLACES> {
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<V> {
        let (known, value) = self.0[key as usize % PLACES];
        (known == key).then_some(value)
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.0[key as usize % PLACES] = (key, value);
    }

    pub fn clear(&mut self) {
        for (place, entry) in self.0.iter_mut().enumerate() {
            *entry = empty(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Memo;

    #[test]
    fn a_key_gives_its_own_value_or_none() {
        let mut memo = Memo::<u8, 4>::default();
        assert!((0..16).chain([u64::MAX]).all(|key| memo.get(key).is_none()));
        memo.insert(0, 10);
        memo.insert(1, 11);
        memo.insert(5, 15);
        assert_eq!([0, 1, 4, 5].map(|key| memo.get(key)), [Some(10), None, None, Some(15)]);
        memo.clear();
        assert!((0..16).all(|key| memo.get(key).is_none()));
    }
}
