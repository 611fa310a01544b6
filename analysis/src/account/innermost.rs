//! Follows which of a process's calls, or which of its ranges, began last and is still open.

use crate::spans::Timed;

/// For times that never go back.
pub struct Innermost<'a, T> {
    /// In order of their starts.
    ahead: &'a [T],
    /// Those under the last may have ended.
    open: Vec<T>,
}

impl<'a, T: Timed> Innermost<'a, T> {
    pub fn new(sorted: &'a [T]) -> Self {
        Self { ahead: sorted, open: Vec::new() }
    }

    /// The one that is innermost at `time`, and until when that holds.
    #[inline]
    pub fn at(&mut self, time: u64) -> (Option<T>, u64) {
        while let Some((next, rest)) = self.ahead.split_first()
            && next.span().start <= time
        {
            if next.span().end > time {
                self.close_until(time);
                self.open.push(*next);
            }
            self.ahead = rest;
        }
        self.close_until(time);
        let current = self.open.last().copied();
        let next_start = self.ahead.first().map_or(u64::MAX, |next| next.span().start);
        (current, current.map_or(next_start, |current| current.span().end.min(next_start)))
    }

    /// Those that are open at `time`, innermost first.
    pub fn all_at(&mut self, time: u64) -> impl Iterator<Item = &T> {
        const MAX_DEPTH: usize = 16;
        self.at(time);
        self.open.iter().rev().take(MAX_DEPTH).filter(move |item| item.span().end > time)
    }

    #[inline]
    fn close_until(&mut self, time: u64) {
        while self.open.pop_if(|item| item.span().end <= time).is_some() {}
    }
}
