//! Sorts any number of records in bounded memory. What does not fit goes to a temporary file.
//!
//! A profile's events come in long stretches that are in order, which the stable sort only merges.

use anyhow::{Context, Result};
use bytemuck::Pod;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

/// Each run in the file is read back this many records at a time.
const BATCH: usize = 1024;

pub struct Sorter<T> {
    held: Vec<T>,
    run_length: usize,
    /// Holds `runs` sorted runs, one after another.
    spilled: Option<File>,
    runs: usize,
}

/// A place in a run of the file.
struct Run<T> {
    /// The next record is the last one.
    batch: Vec<T>,
    unread: std::ops::Range<usize>,
}

impl<T: Pod> Run<T> {
    fn next(&mut self, file: &File) -> Result<Option<T>> {
        if self.batch.is_empty() && !self.unread.is_empty() {
            self.batch.resize(self.unread.len().min(BATCH), T::zeroed());
            let offset = (self.unread.start * size_of::<T>()) as u64;
            file.read_exact_at(bytemuck::cast_slice_mut(&mut self.batch), offset)?;
            self.unread.start += self.batch.len();
            self.batch.reverse();
        }
        Ok(self.batch.pop())
    }
}

impl<T: Pod + Ord> Sorter<T> {
    pub fn new(run_length: usize) -> Self {
        Self { held: Vec::new(), run_length, spilled: None, runs: 0 }
    }

    pub fn push(&mut self, record: T) -> Result<()> {
        self.held.push(record);
        if self.held.len() == self.run_length {
            self.spill().with_context(|| {
                let directory = std::env::temp_dir();
                format!("cannot sort its events in {}; set TMPDIR", directory.display())
            })?;
        }
        Ok(())
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match &mut self.spilled {
            Some(file) => file,
            None => self.spilled.insert(tempfile::tempfile()?),
        };
        self.held.sort();
        file.write_all(bytemuck::cast_slice(&self.held))?;
        self.held.clear();
        self.runs += 1;
        Ok(())
    }

    /// Gives `each` the records, the least first.
    pub fn drain(mut self, mut each: impl FnMut(T) -> Result<()>) -> Result<()> {
        self.held.sort();
        let Some(file) = self.spilled else { return self.held.into_iter().try_for_each(each) };
        self.held.reverse();
        let mut runs = vec![Run { batch: self.held, unread: 0..0 }];
        for start in (0..self.runs).map(|index| index * self.run_length) {
            runs.push(Run { batch: Vec::new(), unread: start..start + self.run_length });
        }
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(&file)?.map(|record| Reverse((record, index))));
        }
        while let Some(Reverse((record, index))) = heads.pop() {
            each(record)?;
            heads.extend(runs[index].next(&file)?.map(|record| Reverse((record, index))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_however_many_runs_they_fill() {
        let mut random = fastrand::Rng::with_seed(5);
        for count in [0, 2499, 2500, 10_000, 11_111] {
            let mut numbers: Vec<u64> = (0..count).map(|_| random.u64(..5000)).collect();
            let mut sorter = Sorter::new(2500);
            for &number in &numbers {
                sorter.push(number).unwrap();
            }
            assert_eq!(sorter.runs, count / 2500);
            let mut sorted = Vec::new();
            let collect = |number| {
                sorted.push(number);
                Ok(())
            };
            sorter.drain(collect).unwrap();
            numbers.sort();
            assert_eq!(sorted, numbers);
        }
    }
}
