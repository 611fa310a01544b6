//! What the ranks did in a typical step and around each stall, at the resolution at which a page draws it.

use gputrail_analysis::events::{Consumer, Event, ProcessId, Range, TooLarge, Work, WorkKind};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::{RankRow, Report, Stall};
use gputrail_analysis::spans::{Span, Timed};
use rustc_hash::FxHashMap;

const STALLS_DRAWN: usize = 3;
const RANKS_AROUND_STALL: usize = 16;
const RANKS_IN_STEP: usize = 8;
/// Each side of a stall shows this many steps, or a fifth of the stall's length if that is more.
const STEPS_AROUND: u64 = 3;
pub const COLUMNS: usize = 1000;
/// What spans this many columns is drawn by itself, with its name.
const NAMED_COLUMNS: u64 = 4;
const MAX_NAMED: usize = 512;
/// The end of a range that was still open when the trace ended.
pub const NO_END: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shade {
    Step,
    Range,
    Call,
    Copy,
    Work,
    Collective,
}

/// The things in one column that are too short to be named.
#[derive(Clone, Copy, Default)]
pub struct Column {
    /// The length and the shade of the longest.
    pub longest: Option<(u64, Shade)>,
    pub covered_ns: u64,
}

pub struct Row {
    pub named: Vec<(Span, Shade)>,
    pub columns: Vec<Column>,
}

impl Default for Row {
    fn default() -> Self {
        Self { named: Vec::new(), columns: vec![Column::default(); COLUMNS] }
    }
}

fn is_wide(span: Span, whole: Span) -> bool {
    span.overlap(whole) / NAMED_COLUMNS >= whole.length() / COLUMNS as u64
}

impl Row {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.columns.iter().all(|column| column.longest.is_none())
    }

    /// `span` must overlap `whole`, which is the time that the row covers.
    fn draw(&mut self, whole: Span, span: Span, shade: Shade) {
        if is_wide(span, whole) && self.named.len() < MAX_NAMED {
            self.named.push((span, shade));
            return;
        }
        let shown = span.within(whole);
        let length = u128::from(whole.length());
        let column_at =
            |time: u64| (u128::from(time - whole.start) * COLUMNS as u128 / length) as usize;
        let start_of =
            |index: usize| whole.start + (index as u128 * length / COLUMNS as u128) as u64;
        for index in column_at(shown.start)..=column_at(shown.end - 1) {
            let own_time = Span::unnamed(start_of(index), start_of(index + 1));
            let column = &mut self.columns[index];
            column.longest = column.longest.max(Some((shown.length(), shade)));
            column.covered_ns = column.covered_ns.saturating_add(shown.overlap(own_time));
        }
    }
}

/// The rows of one rank.
#[derive(Default)]
pub struct Rows {
    /// The name of the range that is its step.
    step: Option<String>,
    pub steps: Row,
    /// The other ranges, if they are wide enough to be named.
    pub ranges: Vec<Span>,
    pub host: Row,
    pub gpu: Row,
    /// They have a row of their own, since they run beside other work.
    pub collectives: Row,
    /// The first of the work that had not finished.
    pub unfinished: Option<(Span, Shade)>,
}

pub struct Picture {
    pub span: Span,
    pub ranks: FxHashMap<ProcessId, Rows>,
}

impl Picture {
    fn of<'a>(span: Span, ranks: impl Iterator<Item = &'a RankRow>) -> Self {
        let rows = |rank: &RankRow| {
            let step = rank.steps.as_ref().and_then(|steps| steps.range.clone());
            (rank.process, Rows { step, ..Rows::default() })
        };
        Self { span, ranks: ranks.map(rows).collect() }
    }

    fn around(stall: &Stall, report: &Report) -> Self {
        let step = report.steps.as_ref().map_or(0, |steps| steps.times.p50_ns);
        let margin = step.saturating_mul(STEPS_AROUND).max(stall.duration_ns / 5);
        let span = Span::unnamed(
            stall.start_ns.saturating_sub(margin),
            stall.span().end.saturating_add(margin),
        );
        let mut nearest: Vec<_> = report.ranks.iter().collect();
        nearest.sort_by_key(|rank| (rank.process != stall.process, rank.rank.abs_diff(stall.rank)));
        Self::of(span.within(report.span()), nearest.into_iter().take(RANKS_AROUND_STALL))
    }
}

pub struct Pictures {
    /// The step of median length of the first rank that has steps, or else the whole recording.
    pub typical: Picture,
    pub is_typical_a_step: bool,
    /// One for each of the longest stalls, in their order.
    pub stalls: Vec<Picture>,
}

impl Pictures {
    /// They are blank until they have consumed the events that the report was made of.
    pub fn new(report: &Report) -> Self {
        let unit = report.unit_steps.iter().find(|unit| !unit.steps.is_empty());
        let step = unit.map(|unit| {
            let mut steps = unit.steps.clone();
            steps.sort_by_key(|step| step.length);
            steps[(steps.len() - 1) / 2].span
        });
        let ranks = report
            .ranks
            .iter()
            .skip_while(|rank| unit.is_some_and(|unit| unit.process != rank.process));
        let stalls = report.stalls.iter().take(STALLS_DRAWN);
        Self {
            typical: Picture::of(step.unwrap_or(report.span()), ranks.take(RANKS_IN_STEP)),
            is_typical_a_step: step.is_some(),
            stalls: stalls.map(|stall| Picture::around(stall, report)).collect(),
        }
    }

    /// The process's rows in each picture that shows some of `span`, with the time that they cover.
    fn rows(&mut self, process: ProcessId, span: Span) -> impl Iterator<Item = (Span, &mut Rows)> {
        let all = self.stalls.iter_mut().chain([&mut self.typical]);
        let showing = all.filter(move |picture| span.overlap(picture.span) > 0);
        showing.filter_map(move |picture| Some((picture.span, picture.ranks.get_mut(&process)?)))
    }

    fn draw_work(&mut self, work: Work, names: &Names) {
        let shade = match work.kind {
            WorkKind::Copy | WorkKind::Memset => Shade::Copy,
            _ if names.traits(work.span.name).kernel.is_exchange() => Shade::Collective,
            _ => Shade::Work,
        };
        for (whole, rows) in self.rows(work.process, work.span) {
            if !work.is_unfinished {
                let row =
                    if shade == Shade::Collective { &mut rows.collectives } else { &mut rows.gpu };
                row.draw(whole, work.span, shade);
            } else if rows.unfinished.is_none_or(|(first, _)| work.span.start < first.start) {
                rows.unfinished = Some((work.span, shade));
            }
        }
    }

    fn draw_range(&mut self, range: Range, end: u64, names: &mut Names) {
        let span = Span { end, ..range.span };
        let family = names.family(span.name);
        for (whole, rows) in self.rows(range.process, span) {
            if rows.step.as_deref() == Some(names.text(family)) {
                rows.steps.draw(whole, span, Shade::Step);
            } else if is_wide(span, whole) && rows.ranges.len() < MAX_NAMED {
                rows.ranges.push(span);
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
