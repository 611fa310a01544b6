//! A report as one page.

use super::html::{along, document, placed, table, time_axis};
use super::pictures::Pictures;
use super::sentences::{self, at, on_host};
use super::{bars, stack, tables, timeline};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::{Report, Stall};
use gputrail_analysis::spans::Timed;
use gputrail_model::units::time;
use maud::{Markup, html};

const MAX_RANK_BARS: usize = 64;
const MAX_STEP_COLUMNS: usize = 200;

/// Each list shows `top` entries, and opens to show the rest.
pub fn render(
    title: &str,
    report: &Report,
    pictures: &Pictures,
    names: &Names,
    top: usize,
) -> String {
    let (stalls, more_stalls) = report.stalls.split_at(top.min(report.stalls.len()));
    let body = html! {
        @for line in sentences::opening(report) { p { (line) } }
        (stall_list(stalls))
        @if !more_stalls.is_empty() {
            details { summary.note { "All " (report.stalls.len()) " stalls" } (stall_list(more_stalls)) }
        }
        @for finding in &report.findings { p.finding { (finding.sentence) } }
        @if let Some(line) = sentences::without_findings(report) { p.healthy { (line) } }
        @if let Some(line) = sentences::without_stalls(report) { p { (line) } }
        @for (stall, picture) in report.stalls.iter().zip(&pictures.stalls) {
            h2 { "Around the stall of rank " (on_host(stall.rank, &stall.host)) " at " (at(report, stall.start_ns)) }
            (stack::beside(stall, timeline::render(report, picture, Some(stall), names)))
        }
        @if !report.ranks.is_empty() {
            (breakdown(report))
            (typical_step(report, pictures, names))
        }
        (step_plot(report))
        h2 { "Figures" }
        @for figures in tables::tables(report, top) { (table(&figures)) }
    };
    document(title, body)
}

fn stall_list(stalls: &[Stall]) -> Markup {
    html! { @for stall in stalls { p.stall { (sentences::stall(stall)) } } }
}

fn breakdown(report: &Report) -> Markup {
    let ranks = report.ranks.iter().take(MAX_RANK_BARS);
    let ranks: Vec<_> = ranks
        .map(|rank| (format!("Rank {}", on_host(rank.rank, &rank.host)), rank.breakdown))
        .collect();
    let mut units = report
        .step_breakdown
        .chunk_by(|one, next| (one.process, one.gpu_id) == (next.process, next.gpu_id));
    let steps = units.next().unwrap_or_default();
    let drawn = steps.iter().step_by(steps.len().div_ceil(MAX_STEP_COLUMNS).max(1));
    let columns: Vec<_> = drawn
        .map(|step| (format!("Step at {}", at(report, step.start_ns)), step.breakdown))
        .collect();
    html! {
        h2 { "Where the time went" }
        (bars::legend())
        (bars::rows(&ranks))
        @if ranks.len() < report.ranks.len() { p.note { "The table below has the other ranks." } }
        @if columns.len() > 1 {
            p.note {
                "The steps of rank " (steps[0].rank) ", in order"
                @if columns.len() < steps.len() { ": " (columns.len()) " of " (steps.len()) ", evenly spread" }
                "."
            }
            (bars::columns(&columns))
        }
    }
}

fn typical_step(report: &Report, pictures: &Pictures, names: &Names) -> Markup {
    html! {
        @if pictures.is_typical_a_step {
            h2 { "A typical step, of " (time(pictures.typical.span.length())) }
        } @else {
            h2 { "The whole recording" }
        }
        (timeline::render(report, &pictures.typical, None, names))
    }
}

fn step_plot(report: &Report) -> Markup {
    let Some(steps) = report.steps.as_ref().filter(|_| report.step_points.len() > 1) else {
        return html! {};
    };
    let whole = report.span();
    let decade = |length: u64| (length.max(1) as f64).log10();
    let decades = || report.step_points.iter().map(|&(_, length)| decade(length));
    let low = decades().fold(f64::MAX, f64::min).floor();
    let high = decades().fold(0.0, f64::max).floor() + 1.0;
    let height = |decade: f64| 100.0 * (decade - low) / (high - low);
    html! {
        h2 { "Step time" }
        p.note {
            (sentences::what_a_step_is(steps)) " The median is " (time(steps.times.p50_ns))
            ". Where steps are too dense to draw, a point is the longest of its neighbours. Stalls are shaded."
        }
        div.chart {
            div.plot role="img" aria-label="Step time against time in the trace, on a logarithmic scale" {
                @for stall in &report.stalls { div.band style=(placed(whole, stall.span())) {} }
                @for power in low as u32..=high as u32 {
                    div.level style=(format!("bottom:{:.2}%", height(power.into()))) { span { (time(10u64.saturating_pow(power))) } }
                }
                @for &(start, length) in &report.step_points {
                    i style=(format!("left:{:.2}%;bottom:{:.2}%", along(whole, start), height(decade(length))))
                        title=(format!("{} at {}", time(length), at(report, start))) {}
                }
            }
            (time_axis(whole, report.start_ns))
        }
    }
}
