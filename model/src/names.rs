//! Names as clean, bounded text, made once and then shared.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The longest name of a range, mark, domain or thread.
pub const MAX_LABEL_BYTES: usize = 1024;
/// What a table entry costs beyond its text.
pub const ENTRY_BYTES: usize = 128;

/// Whether it breaks a line or turns the direction of the text after it, though it is no control
/// character.
fn changes_layout(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Valid UTF-8 of at most `limit` bytes, with control characters spelt out and `…` where it is cut.
pub fn printable(bytes: &[u8], limit: usize) -> String {
    let mut text = String::with_capacity(bytes.len().min(limit));
    for character in String::from_utf8_lossy(&bytes[..bytes.len().min(limit + 4)]).chars() {
        if character.is_control() || changes_layout(character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}

/// A number that is never handed out again, by which sessions know what they have interned.
pub fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    // Relaxed: only the number matters.
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Debug)]
struct Text {
    id: u64,
    text: Box<str>,
}

/// A shared string. It lives as long as a record names it, so tables can forget it at any time.
#[derive(Clone, Debug)]
pub struct Name(Arc<Text>);

impl Name {
    pub fn new(text: impl Into<Box<str>>) -> Self {
        Self(Arc::new(Text { id: unique_id(), text: text.into() }))
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub fn text(&self) -> &str {
        &self.0.text
    }
}

/// A cache that starts over when its entries weigh `budget` bytes.
pub struct Cache<K, V> {
    entries: FxHashMap<K, V>,
    weight: usize,
    budget: usize,
}

impl<K: std::hash::Hash + Eq, V> Cache<K, V> {
    pub fn new(budget: usize) -> Self {
        Self { entries: FxHashMap::default(), weight: 0, budget }
    }

    #[inline(always)]
    pub fn get<Q: std::hash::Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: std::borrow::Borrow<Q>,
    {
        self.entries.get(key)
    }

    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.weight > self.budget {
            self.entries.clear();
            self.weight = 0;
        }
        self.weight += bytes + ENTRY_BYTES;
        self.entries.insert(key, value);
    }
}

pub type Labels = Cache<Box<[u8]>, Name>;

impl Labels {
    pub fn intern(&mut self, bytes: &[u8]) -> Name {
        if let Some(name) = self.get(bytes) {
            return name.clone();
        }
        let name = Name::new(printable(bytes, MAX_LABEL_BYTES));
        self.insert(bytes.into(), name.clone(), bytes.len() + name.text().len());
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_bounded_text() {
        assert_eq!(printable(b"a\x1b[2J\n\xffz", 99), "a\\u{1b}[2J\\n\u{fffd}z");
        assert_eq!(printable("ééééé".as_bytes(), 8), "éé…");
        assert_eq!(printable("a\u{202e}b\u{2028}".as_bytes(), 99), "a\\u{202e}b\\u{2028}");
        assert_eq!(printable(b"12345678", 8), "12345678");
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            let text = printable(&bytes, 32);
            assert!(text.len() <= 32 && !text.contains(char::is_control), "{text:?}");
            assert_eq!(printable(text.as_bytes(), 32), text);
        }
    }

    #[test]
    fn labels_are_shared_until_the_budget_is_spent() {
        let mut labels = Labels::new(1000);
        let first = labels.intern(b"step");
        assert_eq!(labels.intern(b"step").id(), first.id());
        for number in 0..100 {
            labels.intern(format!("{number}").as_bytes());
        }
        assert!(labels.entries.len() < 10);
        assert_eq!((first.text(), labels.intern(b"step").text()), ("step", "step"));
    }
}
