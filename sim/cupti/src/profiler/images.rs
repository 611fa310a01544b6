//! The bytes that a tool carries from one profiler call to the next.

use gputrail_sim_common::violation;
use std::hash::{DefaultHasher, Hash, Hasher};

const MAGIC: u64 = 0x5137_da7a;
/// The magic number, the config's hash and the count.
const HEADER_WORDS: usize = 3;

#[derive(Clone, Default, Hash)]
pub struct Config {
    pub chip: String,
    pub samples: bool,
    pub metrics: Vec<String>,
}

impl Config {
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.chip.clone(), self.samples.to_string()]
            .iter()
            .chain(&self.metrics)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
            .into()
    }

    /// # Safety
    /// `bytes` must be valid for `length`.
    pub unsafe fn read(bytes: *const u8, length: usize) -> Self {
        // SAFETY: the caller vouches for it.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(bytes, length) });
        let mut words = text.split(' ').map(str::to_owned);
        let (chip, samples) =
            (words.next().unwrap_or_default(), words.next().as_deref() == Some("true"));
        Self { chip, samples, metrics: words.collect() }
    }

    pub fn passes(&self) -> usize {
        let slots = |name: &String| if name.contains("__throughput") { 40 } else { 1 };
        self.metrics.iter().map(slots).sum::<usize>().div_ceil(8)
    }

    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// A range or a sample: its start, its end and what its values are made from.
pub type Entry = [u64; 3];

/// A counter data image, in the tool's memory.
#[derive(Clone, Copy, Default)]
pub struct Data {
    address: usize,
    bytes: usize,
}

impl Data {
    pub fn size(entries: usize) -> usize {
        8 * HEADER_WORDS + entries * size_of::<Entry>()
    }

    /// # Safety
    /// The memory must stay valid while the result is used.
    pub unsafe fn at(address: *const u8, bytes: usize) -> Self {
        if bytes < Self::size(1) {
            violation("a counter data image that is too small");
        }
        Self { address: address as usize, bytes }
    }

    fn get(self, word: usize) -> u64 {
        assert!(word < self.bytes / 8);
        // SAFETY: it lies within the memory that `at` was given.
        unsafe { (self.address as *const u64).add(word).read_unaligned() }
    }

    fn set(self, word: usize, value: u64) {
        assert!(word < self.bytes / 8);
        // SAFETY: as in `get`.
        unsafe { (self.address as *mut u64).add(word).write_unaligned(value) }
    }

    pub fn initialize(self) {
        for (word, value) in (0..).zip([MAGIC, 0, 0]) {
            self.set(word, value);
        }
    }

    pub fn count(self) -> usize {
        if self.get(0) != MAGIC {
            violation("a counter data image that was not initialised");
        }
        self.get(2) as usize
    }

    /// False if it is full.
    pub fn push(self, config: &Config, entry: Entry) -> bool {
        let count = self.count();
        let has_room = Self::size(count + 1) <= self.bytes;
        if has_room {
            self.set(1, config.fingerprint());
            self.set(2, count as u64 + 1);
            for (word, value) in (HEADER_WORDS + 3 * count..).zip(entry) {
                self.set(word, value);
            }
        }
        has_room
    }

    pub fn entry(self, index: usize) -> Option<Entry> {
        (index < self.count())
            .then(|| [0, 1, 2].map(|word| self.get(HEADER_WORDS + 3 * index + word)))
    }

    pub fn was_made_with(self, config: &Config) -> bool {
        self.get(1) == config.fingerprint()
    }
}
