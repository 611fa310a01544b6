//! What the ranks did around each stall, at the resolution at which a page draws it.

use gputrail_analysis::events::{Consumer, Event, ProcessId, Range, TooLarge, Work};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::{Report, Stall};
use gputrail_analysis::spans::{Span, Timed};
use rustc_hash::FxHashMap;

const STALLS_DRAWN: usize = 3;
const RANKS_DRAWN: usize = 16;
/// Each side of a stall shows this many steps, or a fifth of the stall's length if that is more.
const STEPS_AROUND: u64 = 3;
pub const COLUMNS: usize = 1000;
/// What spans this many columns is drawn by itself, with its name.
const NAMED_COLUMNS: u64 = 8;
const MAX_NAMED: usize = 256;
/// The end of a range that was still open when the trace ended.
pub const NO_END: u64 = u64::MAX;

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
    /// For each column, the length and the shade of the longest thing in it that is too short to be named.
    pub columns: Vec<Option<(u64, Shade)>>,
}

impl Default for Row {
    fn default() -> Self {
        Self { named: Vec::new(), columns: vec![None; COLUMNS] }
    }
}

impl Row {
    /// `span` must overlap `whole`, which is the time that the row covers.
    fn draw(&mut self, whole: Span, span: Span, shade: Shade) {
        let shown = span.within(whole);
        let is_wide = shown.length() / NAMED_COLUMNS >= whole.length() / COLUMNS as u64;
        if is_wide && self.named.len() < MAX_NAMED {
            self.named.push((span, shade));
            return;
        }
        let column_at = |time: u64| {
            (u128::from(time - whole.start) * COLUMNS as u128 / u128::from(whole.length())) as usize
        };
        for column in &mut self.columns[column_at(shown.start)..=column_at(shown.end - 1)] {
            *column = (*column).max(Some((shown.length(), shade)));
        }
    }
}

/// The rows of one rank.
#[derive(Default)]
pub struct Rows {
    /// The name of the range that is its step.
    step: Option<String>,
    pub steps: Row,
    pub host: Row,
    pub gpu: Row,
    /// The first of the work that had not finished.
    pub unfinished: Option<(Span, Shade)>,
}

pub struct Picture {
    pub span: Span,
    pub ranks: FxHashMap<ProcessId, Rows>,
}

impl Picture {
    fn around(stall: &Stall, report: &Report) -> Self {
        let step = report.steps.as_ref().map_or(0, |steps| steps.times.p50_ns);
        let margin = step.saturating_mul(STEPS_AROUND).max(stall.duration_ns / 5);
        let start = stall.start_ns.saturating_sub(margin);
        let end = stall.start_ns.saturating_add(stall.duration_ns).saturating_add(margin);
        let whole = Span::unnamed(report.start_ns, report.start_ns + report.duration_ns);

        let mut nearest: Vec<_> = report.ranks.iter().collect();
        nearest.sort_by_key(|rank| (rank.process != stall.process, rank.rank.abs_diff(stall.rank)));
        let mut ranks = FxHashMap::default();
        for rank in nearest.into_iter().take(RANKS_DRAWN) {
            let step = rank.steps.as_ref().and_then(|steps| steps.range.clone());
            ranks.insert(rank.process, Rows { step, ..Rows::default() });
        }
        Self { span: Span::unnamed(start, end).within(whole), ranks }
    }
}

/// One for each of the longest stalls, in their order.
pub struct Pictures(pub Vec<Picture>);

impl Pictures {
    /// They are blank until they have consumed the events that the report was made of.
    pub fn around_stalls(report: &Report) -> Self {
        let stalls = report.stalls.iter().take(STALLS_DRAWN);
        Self(stalls.map(|stall| Picture::around(stall, report)).collect())
    }

    /// The process's rows in each picture that shows some of `span`, with the time that they cover.
    fn rows(&mut self, process: ProcessId, span: Span) -> impl Iterator<Item = (Span, &mut Rows)> {
        let showing = self.0.iter_mut().filter(move |picture| span.overlap(picture.span) > 0);
        showing.filter_map(move |picture| Some((picture.span, picture.ranks.get_mut(&process)?)))
    }

    fn draw_work(&mut self, work: Work, names: &Names) {
        let is_collective = names.traits(work.span.name).is_collective();
        let shade = if is_collective { Shade::Collective } else { Shade::Work };
        for (whole, rows) in self.rows(work.process, work.span) {
            if !work.is_unfinished {
                rows.gpu.draw(whole, work.span, shade);
            } else if rows.unfinished.is_none_or(|(first, _)| work.span.start < first.start) {
                rows.unfinished = Some((work.span, shade));
            }
        }
    }

    fn draw_range(&mut self, range: Range, end: u64, names: &mut Names) {
        let span = Span { start: range.span.start, end, name: names.family(range.span.name) };
        for (whole, rows) in self.rows(range.process, span) {
            if rows.step.as_deref() == Some(names.text(span.name)) {
                rows.steps.draw(whole, span, Shade::Step);
            }
        }
    }
}

impl Consumer for Pictures {
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        match event {
            Event::Work(work) => self.draw_work(work, names),
            Event::Call(call) => {
                for (whole, rows) in self.rows(call.process, call.span) {
                    rows.host.draw(whole, call.span, Shade::Call);
                }
            }
            Event::Range(range) => self.draw_range(range, range.span.end, names),
            Event::OpenRange(range) => self.draw_range(range, NO_END, names),
            _ => {}
        }
        Ok(())
    }
}
