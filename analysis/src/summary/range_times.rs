//! How long the host spent in each range.

use super::lengths::Lengths;
use crate::names::{NameId, Names};
use crate::report::RangeTimes;
use crate::spans::{Span, Timed};
use rustc_hash::FxHashMap;

/// Further names count as one.
const MAX_NAMES: usize = 2048;

/// The total time and the lengths, by family of names.
#[derive(Default)]
pub struct RangeLengths(FxHashMap<NameId, (u64, Lengths)>);

impl RangeLengths {
    pub fn add(&mut self, range: Span) {
        let has_room = self.0.len() < MAX_NAMES || self.0.contains_key(&range.name);
        let (time_ns, lengths) =
            self.0.entry(if has_room { range.name } else { NameId::OTHERS }).or_default();
        *time_ns = time_ns.saturating_add(range.length());
        lengths.add(range.length(), 1);
    }

    pub fn rows(&self, names: &Names) -> Vec<RangeTimes> {
        let mut rows = Vec::new();
        for (&name, (time_ns, lengths)) in &self.0 {
            let times = lengths.percentiles();
            rows.push(RangeTimes {
                name: names.owned(name),
                time_ns: *time_ns,
                mean_ns: time_ns / times.count,
                times,
            });
        }
        rows.sort_by(|a, b| (b.time_ns, &a.name).cmp(&(a.time_ns, &b.name)));
        rows
    }
}
