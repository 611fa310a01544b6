//! Stretches of time, and the longest of many.

use crate::names::NameId;
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Span {
    pub start: u64,
    pub end: u64,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub name: NameId,
}

impl Span {
    pub fn unnamed(start: u64, end: u64) -> Self {
        Self { start, end: end.max(start), name: NameId::UNNAMED }
    }

    pub fn within(self, other: Span) -> Span {
        let start = self.start.max(other.start);
        Span { start, end: self.end.min(other.end).max(start), ..self }
    }

    pub fn overlap(self, other: Span) -> u64 {
        self.within(other).length()
    }

    /// Whether it takes up half of `other` or more.
    pub fn fills(self, other: Span) -> bool {
        self.overlap(other) >= other.length().div_ceil(2)
    }
}

pub trait Timed: Copy {
    fn span(&self) -> Span;

    fn length(&self) -> u64 {
        self.span().end - self.span().start
    }
}

impl Timed for Span {
    fn span(&self) -> Span {
        *self
    }
}

/// From the earliest start to the latest end.
#[derive(Clone, Copy)]
pub struct Extent {
    start: u64,
    end: u64,
}

impl Default for Extent {
    /// Any span widens it to that span.
    fn default() -> Self {
        Self { start: u64::MAX, end: 0 }
    }
}

impl Extent {
    #[inline]
    pub fn cover(&mut self, span: Span) {
        self.start = self.start.min(span.start);
        self.end = self.end.max(span.end);
    }

    /// The default span, if it has covered none.
    pub fn span(self) -> Span {
        Span::unnamed(self.start.min(self.end), self.end)
    }
}

/// The `KEPT` longest of what it is given, and between two sorts up to as many more.
pub struct Longest<T, const KEPT: usize> {
    items: Vec<T>,
    /// What is no longer than this cannot be among them.
    floor: u64,
}

impl<T, const KEPT: usize> Default for Longest<T, KEPT> {
    fn default() -> Self {
        Self { items: Vec::new(), floor: 0 }
    }
}

impl<T: Timed, const KEPT: usize> Longest<T, KEPT> {
    #[inline]
    pub fn add(&mut self, item: T) {
        if item.length() >= self.floor {
            self.items.push(item);
            if self.items.len() == 2 * KEPT {
                self.sort();
                self.floor = self.items[KEPT - 1].length().saturating_add(1);
            }
        }
    }

    /// Puts the longest first.
    pub fn sort(&mut self) {
        self.items.sort_by_key(|item| (Reverse(item.length()), item.span().start));
        self.items.truncate(KEPT);
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn held_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>()
    }
}

/// The places in `steps`, which are in order and apart, of those that `span` overlaps, each with the
/// part of `span` that lies in it.
pub fn parts_in(steps: &[Span], span: Span) -> impl Iterator<Item = (usize, Span)> {
    let first = steps.partition_point(|step| step.end <= span.start);
    let overlapped =
        steps.iter().enumerate().skip(first).take_while(move |(_, step)| step.start < span.end);
    overlapped
        .map(move |(index, &step)| (index, span.within(step)))
        .filter(|(_, part)| part.length() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_are_kept_in_any_order() {
        let mut lengths: Vec<u64> = (0..1000).collect();
        fastrand::Rng::with_seed(4).shuffle(&mut lengths);
        let mut longest = Longest::<Span, 4>::default();
        lengths.into_iter().for_each(|length| longest.add(Span::unnamed(7, 7 + length)));
        longest.sort();
        assert!(longest.items().iter().map(Timed::length).eq([999, 998, 997, 996]));
    }
}
