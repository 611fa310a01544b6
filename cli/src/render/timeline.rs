//! Draws a picture of some ranks as rows on a time axis.

use super::html::{placed, time_axis};
use super::pictures::{COLUMNS, Column, NO_END, Picture, Row, Rows, Shade};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::{Report, Stall};
use gputrail_analysis::spans::{Span, Timed};
use gputrail_model::units::time;
use maud::{Markup, html};
use std::cmp::Reverse;

const MAX_RANGE_ROWS: usize = 3;
/// A bar has its name written on it if it takes this part of the picture.
const LABELLED_PART: u64 = 25;
/// A column that is only partly covered is paler, in this many grades.
const GRADES: u64 = 4;
const KEYS: [(Shade, &str); 6] = [
    (Shade::Step, "step"),
    (Shade::Range, "range"),
    (Shade::Call, "API call"),
    (Shade::Work, "kernel"),
    (Shade::Copy, "copy"),
    (Shade::Collective, "communication"),
];

fn class(shade: Shade) -> &'static str {
    match shade {
        Shade::Step => "step",
        Shade::Range => "range",
        Shade::Call => "call",
        Shade::Copy => "copy",
        Shade::Work => "work",
        Shade::Collective => "collective",
    }
}

/// The rank of `stall` is marked, and the stall is framed.
pub fn render(report: &Report, picture: &Picture, stall: Option<&Stall>, names: &Names) -> Markup {
    let drawn =
        report.ranks.iter().filter_map(|rank| Some((rank, picture.ranks.get(&rank.process)?)));
    let canvas = Canvas { whole: picture.span, names };
    html! {
        p.note {
            @for (shade, name) in KEYS { span.entry { span class={ "key " (class(shade)) } {} (name) } }
            @if stall.is_some() { span.entry { span.key.band {} "the stall" } }
            "Pale stretches are only partly busy."
            @if picture.ranks.len() < report.ranks.len() { " " (picture.ranks.len()) " of the " (report.ranks.len()) " ranks are drawn." }
        }
        div.chart {
            @for (rank, rows) in drawn {
                @let own_stall = stall.filter(|stall| stall.process == rank.process);
                div.rank.named[own_stall.is_some()] {
                    b title=[&rank.host] { "Rank " (rank.rank) }
                    @if let Some(stall) = own_stall { div.band style=(placed(picture.span, stall.span())) {} }
                    (canvas.rank(rows))
                }
            }
            (time_axis(picture.span, report.start_ns))
        }
    }
}

struct Canvas<'a> {
    whole: Span,
    names: &'a Names,
}

impl Canvas<'_> {
    fn rank(&self, rows: &Rows) -> Markup {
        html! {
            @if !rows.steps.is_empty() { div.row { span.track { "step" } (self.row(&rows.steps)) } }
            @for (depth, ranges) in nested(&rows.ranges).iter().enumerate() {
                div.row {
                    @if depth == 0 { span.track { "ranges" } }
                    @for &range in ranges { (self.bar(range, Shade::Range, "")) }
                }
            }
            div.row { span.track { "host" } (self.row(&rows.host)) }
            div.row {
                span.track { "GPU" }
                (self.row(&rows.gpu))
                @if let Some((span, shade)) = rows.unfinished { (self.bar(span, shade, ", unfinished")) }
            }
            @if !rows.collectives.is_empty() { div.row { span.track { "comm." } (self.row(&rows.collectives)) } }
        }
    }

    fn row(&self, row: &Row) -> Markup {
        html! {
            (self.short_things(&row.columns))
            @for &(span, shade) in &row.named { (self.bar(span, shade, "")) }
        }
    }

    fn bar(&self, span: Span, shade: Shade, suffix: &str) -> Markup {
        let length = if span.end == NO_END { "open".to_owned() } else { time(span.length()) };
        let label = format!("{}, {length}{suffix}", self.names.text(span.name));
        let has_room = span.overlap(self.whole) >= self.whole.length() / LABELLED_PART;
        html! {
            div class={ "bar " (class(shade)) } style=(placed(self.whole, span)) title=(label) { @if has_room { (label) } }
        }
    }

    /// One bar for each run of columns that look the same.
    fn short_things(&self, columns: &[Column]) -> Markup {
        let column_ns = (self.whole.length() / COLUMNS as u64).max(1);
        let look = |column: &Column| {
            let grade =
                column.covered_ns.saturating_mul(GRADES).div_ceil(column_ns).clamp(1, GRADES);
            column.longest.map(|(_, shade)| (shade, grade))
        };
        let mut runs = Vec::new();
        let mut start = 0;
        for run in columns.chunk_by(|one, next| look(one) == look(next)) {
            let span = Span::unnamed(start, start + run.len() as u64);
            runs.extend(look(&run[0]).map(|look| (span, look)));
            start = span.end;
        }
        let all = Span::unnamed(0, COLUMNS as u64);
        html! {
            @for (span, (shade, grade)) in runs {
                div class={ "run grade" (grade) " " (class(shade)) } style=(placed(all, span)) {}
            }
        }
    }
}

/// Puts each range in the first row that has room for it, so that inner ones come below outer ones.
fn nested(ranges: &[Span]) -> Vec<Vec<Span>> {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
    let mut rows = Vec::<Vec<Span>>::new();
    for range in ranges {
        let has_room =
            |row: &&mut Vec<Span>| row.last().is_some_and(|last| last.end <= range.start);
        if let Some(row) = rows.iter_mut().find(has_room) {
            row.push(range);
        } else if rows.len() < MAX_RANGE_ROWS {
            rows.push(vec![range]);
        }
    }
    rows
}
