//! A report as one page that needs no script and no other file. `maud` escapes every name.

use super::pictures::{COLUMNS, NO_END, Picture, Pictures, Row, Shade};
use super::tables::{self, ROWS_SHOWN, Table};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::{Report, Stall};
use gputrail_analysis::spans::{Span, Timed};
use gputrail_model::units::time;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLE: &str = include_str!("page.css");
const TIME_TICKS: u64 = 5;

pub(super) fn document(title: &str, body: Markup) -> String {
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

pub fn render(title: &str, report: &Report, pictures: &Pictures, names: &Names) -> String {
    let body = html! {
        @for line in tables::opening(report) { p { (line) } }
        @for stall in report.stalls.iter().take(ROWS_SHOWN) { p.stall { (stall.sentence) } }
        @if let Some(line) = tables::without_stalls(report) { p { (line) } }
        (step_plot(report))
        @for (stall, picture) in report.stalls.iter().zip(&pictures.0) { (ranks_around(report, stall, picture, names)) }
        h2 { "Figures" }
        @for figures in tables::tables(report) { (table(&figures)) }
    };
    document(title, body)
}

/// How far along `whole` a time is, in percent.
fn along(whole: Span, moment: u64) -> f64 {
    100.0 * moment.saturating_sub(whole.start) as f64 / whole.length().max(1) as f64
}

fn placed(whole: Span, span: Span) -> String {
    let span = span.within(whole);
    let (left, right) = (along(whole, span.start), along(whole, span.end));
    format!("left:{left:.2}%;width:{:.2}%", right - left)
}

fn extent(stall: &Stall) -> Span {
    Span::unnamed(stall.start_ns, stall.start_ns.saturating_add(stall.duration_ns))
}

fn time_axis(report: &Report, whole: Span) -> Markup {
    // In one unit, with enough decimals to tell the ticks apart.
    let (unit, scale) = if whole.length() < 2_000_000_000 { ("ms", 1e6) } else { ("s", 1e9) };
    let decimals = (2.0 - (whole.length() as f64 / scale).log10()).ceil().clamp(0.0, 6.0) as usize;
    html! {
        div.axis {
            @for tick in 0..=TIME_TICKS {
                @let moment = (whole.start + whole.length() / TIME_TICKS * tick).saturating_sub(report.start_ns);
                span style={ "left:" (100 / TIME_TICKS * tick) "%" } { (format!("{:.decimals$} {unit}", moment as f64 / scale)) }
            }
        }
    }
}

fn step_plot(report: &Report) -> Markup {
    let Some(steps) = &report.steps else { return html! {} };
    let whole = Span::unnamed(report.start_ns, report.start_ns + report.duration_ns);
    let decade = |length: u64| (length.max(1) as f64).log10();
    let decades = || report.step_points.iter().map(|&(_, length)| decade(length));
    let (low, high) =
        (decades().fold(19.0, f64::min).floor(), decades().fold(0.0, f64::max).floor() + 1.0);
    let height = |decade: f64| 100.0 * (decade - low) / (high - low);
    html! {
        h2 { "Step time" }
        p.note {
            (tables::what_a_step_is(steps)) " The median is " (time(steps.times.p50_ns))
            ". Where steps are too dense to draw, a point is the longest of its neighbours. Stalls are shaded."
        }
        div.chart {
            div.plot role="img" aria-label="Step time against time in the trace, on a logarithmic scale" {
                @for stall in &report.stalls { div.band style=(placed(whole, extent(stall))) {} }
                @for power in low as u32..=high as u32 {
                    div.level style=(format!("bottom:{:.2}%", height(power.into()))) { span { (time(10u64.saturating_pow(power))) } }
                }
                @for &(start, length) in &report.step_points {
                    i style=(format!("left:{:.2}%;bottom:{:.2}%", along(whole, start), height(decade(length))))
                        title=(format!("{} at {}", time(length), time(start.saturating_sub(whole.start)))) {}
                }
            }
            (time_axis(report, whole))
        }
    }
}

fn class(shade: Shade) -> &'static str {
    match shade {
        Shade::Step => "step",
        Shade::Call => "call",
        Shade::Work => "work",
        Shade::Collective => "collective",
    }
}

fn ranks_around(report: &Report, stall: &Stall, picture: &Picture, names: &Names) -> Markup {
    let drawn =
        report.ranks.iter().filter_map(|rank| Some((rank, picture.ranks.get(&rank.process)?)));
    let bar = |span: Span, shade: Shade, suffix: &str| {
        let length = if span.end == NO_END { "open".to_owned() } else { time(span.length()) };
        let label = format!("{}, {length}{suffix}", names.text(span.name));
        let is_wide = span.overlap(picture.span) >= picture.span.length() / 25;
        html! { div class={ "bar " (class(shade)) } style=(placed(picture.span, span)) title=(label) { @if is_wide { (label) } } }
    };
    let row = |label: &str, row: &Row, extra: Markup| {
        html! {
            div.row {
                span.track { (label) }
                (short_things(row))
                @for &(span, shade) in &row.named { (bar(span, shade, "")) }
                (extra)
            }
        }
    };
    html! {
        h2 { "Around the stall of rank " (tables::on_host(stall.rank, &stall.host)) " at " (time(stall.start_ns.saturating_sub(report.start_ns))) }
        p.note {
            span.key.step {} "step" span.key.call {} "API call" span.key.work {} "kernel or copy"
            span.key.collective {} "collective" span.key.band {} "the stall"
            @if picture.ranks.len() < report.ranks.len() { " (the nearest " (picture.ranks.len()) " of " (report.ranks.len()) " ranks)" }
        }
        div.chart {
            @for (rank, rows) in drawn {
                @let is_named = rank.process == stall.process;
                div.rank.named[is_named] {
                    b title=[&rank.host] { "Rank " (rank.rank) }
                    @if is_named { div.band style=(placed(picture.span, extent(stall))) {} }
                    @if rank.steps.as_ref().is_some_and(|steps| steps.range.is_some()) { (row("step", &rows.steps, html! {})) }
                    (row("host", &rows.host, html! {}))
                    (row("GPU", &rows.gpu, html! { @if let Some((span, shade)) = rows.unfinished { (bar(span, shade, ", unfinished")) } }))
                }
            }
            (time_axis(report, picture.span))
        }
    }
}

/// One bar for each run of columns with the same shade.
fn short_things(row: &Row) -> Markup {
    let shade = |column: &Option<(u64, Shade)>| column.map(|(_, shade)| shade);
    let (whole, mut start) = (Span::unnamed(0, COLUMNS as u64), 0);
    let runs = row.columns.chunk_by(|a, b| shade(a) == shade(b)).filter_map(|run| {
        let span = Span::unnamed(start, start + run.len() as u64);
        start = span.end;
        Some((span, shade(&run[0])?))
    });
    html! { @for (span, shade) in runs { div class={ "run " (class(shade)) } style=(placed(whole, span)) {} } }
}

pub(super) fn table(table: &Table) -> Markup {
    html! {
        @if let Some(caption) = &table.caption { p.note { (caption) } }
        div.figures { table {
            tr { @for (index, name) in table.header.iter().enumerate() { th.number[index >= table.text_columns] { (name) } } }
            @for row in &table.rows {
                tr { @for (index, cell) in row.iter().enumerate() { td.number[index >= table.text_columns] { (cell) } } }
            }
            @if table.left_out > 0 { tr { td.note colspan=(table.header.len()) { "and " (table.left_out) " more" } } }
        } }
    }
}
