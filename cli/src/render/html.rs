//! What all pages are made of. A page needs no script and no other file, and `maud` escapes every name.

use super::table::Table;
use gputrail_analysis::spans::{Span, Timed};
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLE: &str = include_str!("page.css");
const TIME_TICKS: u64 = 5;

pub fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "gputrail: " (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                (body)
            }
        }
    };
    page.into_string() + "\n"
}

/// Nothing if it has no rows. The style sheet shows the folded rows while the `details` is open.
pub fn table(table: &Table) -> Markup {
    if table.rows.is_empty() {
        return html! {};
    }
    let (shown, folded) = table.split();
    let is_number = |column: usize| column >= table.text_columns;
    let rows = |rows: &[Vec<String>]| {
        html! {
            @for row in rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.number[is_number(column)] { (cell) } } }
            }
        }
    };
    html! {
        @if let Some(caption) = &table.caption { p.note { (caption) } }
        div.figures {
            table {
                thead {
                    tr { @for (column, name) in table.header.iter().enumerate() { th.number[is_number(column)] { (name) } } }
                }
                tbody { (rows(shown)) }
                @if !folded.is_empty() { tbody.folded { (rows(folded)) } }
            }
            @if !folded.is_empty() { details { summary.note { "All " (table.rows.len()) " rows" } } }
        }
    }
}

/// How far along `whole` a time is, in percent.
pub fn along(whole: Span, moment: u64) -> f64 {
    100.0 * moment.saturating_sub(whole.start) as f64 / whole.length().max(1) as f64
}

/// The style that puts `span` in its place in a box that stands for `whole`.
pub fn placed(whole: Span, span: Span) -> String {
    let span = span.within(whole);
    let left = along(whole, span.start);
    let right = along(whole, span.end);
    format!("left:{left:.2}%;width:{:.2}%", right - left)
}

/// Its labels count from `origin`.
pub fn time_axis(whole: Span, origin: u64) -> Markup {
    // In one unit, with enough decimals to tell the ticks apart.
    let (unit, scale) = if whole.length() < 2_000_000_000 { ("ms", 1e6) } else { ("s", 1e9) };
    let decimals =
        (2.0 - (whole.length().max(1) as f64 / scale).log10()).ceil().clamp(0.0, 6.0) as usize;
    html! {
        div.axis {
            @for tick in 0..=TIME_TICKS {
                @let moment = (whole.start + whole.length() / TIME_TICKS * tick).saturating_sub(origin);
                span style={ "left:" (100 / TIME_TICKS * tick) "%" } { (format!("{:.decimals$} {unit}", moment as f64 / scale)) }
            }
        }
    }
}
