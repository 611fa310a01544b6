//! Breakdowns as stacked bars.

use super::units::percent;
use gputrail_analysis::report::Breakdown;
use gputrail_model::units::time;
use maud::{Markup, html};

/// Each part's class in the style sheet, and its name.
const PARTS: [(&str, &str); 5] = [
    ("work", "compute alone"),
    ("both", "compute and communication"),
    ("collective", "communication alone"),
    ("copy", "copies alone"),
    ("idle", "idle"),
];
/// A narrower part has no room for its time.
const MIN_LABELLED_PERCENT: f64 = 8.0;

/// How many median steps the tallest column is, at most.
const MEDIANS_DRAWN: u64 = 3;

/// In the order of `PARTS`. Unlike a breakdown's own figures, these add up to its total.
fn parts(whole: &Breakdown) -> [u64; 5] {
    let exposed = whole.exposed_communication_ns();
    let copies = whole.busy_ns().saturating_sub(whole.compute_ns).saturating_sub(exposed);
    [
        whole.compute_ns.saturating_sub(whole.overlap_ns),
        whole.overlap_ns,
        exposed,
        copies,
        whole.idle_ns,
    ]
}

pub fn legend() -> Markup {
    html! { p.note { @for (class, name) in PARTS { span.entry { span class={ "key " (class) } {} (name) } } } }
}

/// The parts of one bar, in which `longest_ns` would fill the `dimension`.
fn stack(whole: &Breakdown, longest_ns: u64, dimension: &str, label: &str) -> Markup {
    let drawn = PARTS.into_iter().zip(parts(whole)).filter(|&(_, time_ns)| time_ns > 0);
    html! {
        @for ((class, name), time_ns) in drawn {
            @let size = 100.0 * time_ns as f64 / longest_ns.max(1) as f64;
            @let title = format!("{label}: {name}, {} ({})", time(time_ns), percent(time_ns, whole.total_ns));
            div class=(class) style=(format!("{dimension}:{size:.2}%")) title=(title) {
                @if dimension == "width" && size >= MIN_LABELLED_PERCENT { (time(time_ns)) }
            }
        }
    }
}

fn longest_ns(bars: &[(String, Breakdown)]) -> u64 {
    bars.iter().map(|(_, whole)| whole.total_ns).max().unwrap_or(0)
}

/// A labelled row for each, on one scale.
pub fn rows(bars: &[(String, Breakdown)]) -> Markup {
    let longest_ns = longest_ns(bars);
    html! {
        div.chart role="img" aria-label="The time of each GPU, by what ran" {
            @for (label, whole) in bars {
                div.stack { span.track title=(label) { (label) } (stack(whole, longest_ns, "width", label)) }
            }
        }
    }
}

/// A column for each, on one scale. A stall would flatten all the others, so it is shrunk to fit.
pub fn columns(bars: &[(String, Breakdown)]) -> Markup {
    let mut totals: Vec<_> = bars.iter().map(|(_, whole)| whole.total_ns).collect();
    totals.sort_unstable();
    let median_ns = totals.get(totals.len() / 2).copied().unwrap_or(0);
    let top_ns = longest_ns(bars).min(median_ns.saturating_mul(MEDIANS_DRAWN));
    html! {
        div.chart role="img" aria-label="The time of each step, by what ran" {
            div.plot.columns {
                div.level style="bottom:100%" { span { (time(top_ns)) @if top_ns < longest_ns(bars) { " or more" } } }
                div.level style="bottom:0" { span { "0" } }
                @for (label, whole) in bars {
                    div.column { (stack(whole, top_ns.max(whole.total_ns), "height", label)) }
                }
            }
        }
    }
}
