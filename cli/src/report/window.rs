//! What the ranks did around a stall, at the resolution of a picture.

use super::findings::Report;
use super::names::{NameId, Names};
use super::process::ProcessId;
use super::spans::{Span, Timed};
use rustc_hash::FxHashMap;

const STALLS_DRAWN: usize = 3;
const RANKS_DRAWN: usize = 16;
const STEPS_AROUND: u64 = 3;
pub const COLUMNS: usize = 1000;
/// What spans this many columns is drawn by itself, with its name.
const NAMED_COLUMNS: u64 = 8;
const MAX_NAMED: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Track {
    Ranges,
    Calls,
    Work,
    Unfinished,
}

/// Later ones are drawn over earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shade {
    Step,
    Call,
    Work,
    Collective,
}

pub struct Row {
    pub named: Vec<(Span, Shade)>,
    /// For each column, the shade of the shorter things in it and the time of the longest.
    pub columns: Vec<Option<(u64, Shade)>>,
}

impl Default for Row {
    fn default() -> Self {
        Self { named: Vec::new(), columns: vec![None; COLUMNS] }
    }
}

#[derive(Default)]
pub struct Rows {
    /// The range that is its step.
    step: Option<String>,
    pub steps: Row,
    pub host: Row,
    pub gpu: Row,
    /// The first of the work that had not finished.
    pub unfinished: Option<(Span, Shade)>,
}

pub struct Window {
    pub span: Span,
    pub ranks: FxHashMap<ProcessId, Rows>,
}

/// One for each of the longest stalls, in their order.
pub fn around_stalls(report: &Report) -> Vec<Window> {
    let step = report.steps.as_ref().map_or(0, |steps| steps.times.p50_ns);
    let whole = Span::unnamed(report.start_ns, report.start_ns + report.duration_ns);
    let windows = report.stalls.iter().take(STALLS_DRAWN).map(|stall| {
        let margin = step.saturating_mul(STEPS_AROUND).max(stall.duration_ns / 5);
        let end = stall.start_ns.saturating_add(stall.duration_ns).saturating_add(margin);
        let mut ranks: Vec<_> = report.ranks.iter().collect();
        ranks.sort_by_key(|rank| (rank.process != stall.process, rank.rank.abs_diff(stall.rank)));
        let rows = ranks.into_iter().take(RANKS_DRAWN).map(|rank| {
            let step = rank.steps.as_ref().and_then(|steps| steps.range.clone());
            (rank.process, Rows { step, ..Rows::default() })
        });
        Window {
            span: Span::unnamed(stall.start_ns.saturating_sub(margin), end).within(whole),
            ranks: rows.collect(),
        }
    });
    windows.collect()
}

impl Window {
    pub fn add(&mut self, process: ProcessId, track: Track, span: Span, names: &Names) {
        let (shown, window) = (span.within(self.span), self.span);
        let Some(rows) = self.ranks.get_mut(&process).filter(|_| shown.length() > 0) else {
            return;
        };
        let on_gpu = |name: NameId| {
            if names.traits(name).is_collective { Shade::Collective } else { Shade::Work }
        };
        let (row, shade) = match track {
            Track::Ranges if rows.step.as_deref() == Some(names.text(span.name)) => {
                (&mut rows.steps, Shade::Step)
            }
            Track::Ranges => return,
            Track::Calls => (&mut rows.host, Shade::Call),
            Track::Work => (&mut rows.gpu, on_gpu(span.name)),
            Track::Unfinished => {
                if rows.unfinished.is_none_or(|(first, _)| span.start < first.start) {
                    rows.unfinished = Some((span, on_gpu(span.name)));
                }
                return;
            }
        };
        let column = |time: u64| {
            (u128::from(time - window.start) * COLUMNS as u128 / u128::from(window.length()))
                as usize
        };
        if shown.length() / NAMED_COLUMNS >= window.length() / COLUMNS as u64
            && row.named.len() < MAX_NAMED
        {
            row.named.push((span, shade));
        } else {
            let columns = &mut row.columns[column(shown.start)..=column(shown.end - 1)];
            columns
                .iter_mut()
                .for_each(|column| *column = (*column).max(Some((shown.length(), shade))));
        }
    }
}
