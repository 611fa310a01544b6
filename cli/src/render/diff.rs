//! A comparison of two runs, as text or as a page.

use super::html::{document, table};
use super::table::Table;
use super::{bars, text};
use gputrail_analysis::diff::{Change, ChangeKind, Diff, Presence, RunSteps, Verdict};
use gputrail_analysis::report::Breakdown;
use gputrail_model::names::printable;
use gputrail_model::units::{counted, time};
use maud::{Markup, html};

const MAX_NAME_BYTES: usize = 100;
const MAX_POINTS: usize = 500;

pub fn text(diff: &Diff, top: usize) -> String {
    let mut lines = cautions(diff);
    lines.push(verdict(diff));
    lines.extend(explanation(diff));
    lines.push(basis(diff));
    text::with_tables(&lines, &tables(diff, top))
}

pub fn page(title: &str, diff: &Diff, top: usize) -> String {
    let runs =
        [("Before".to_owned(), diff.before.breakdown), ("After".to_owned(), diff.after.breakdown)];
    let class = match diff.verdict {
        Verdict::Slower => "stall",
        Verdict::Unknown => "finding",
        Verdict::Faster | Verdict::Unchanged => "healthy",
    };
    let body = html! {
        @for line in cautions(diff) { p { (line) } }
        p class=(class) { (verdict(diff)) @if let Some(line) = explanation(diff) { " " (line) } }
        p { (basis(diff)) }
        h2 { "Where a step's time goes" }
        (bars::legend())
        (bars::rows(&runs))
        (change_plot(diff, top))
        (step_plot(diff))
        h2 { "Figures" }
        @for figures in tables(diff, top) { (table(&figures)) }
    };
    document(title, body)
}

fn cautions(diff: &Diff) -> Vec<String> {
    let simulated = "SIMULATED: a run here comes from gputrail-sim, not from a GPU.";
    diff.simulated
        .then(|| simulated.to_owned())
        .into_iter()
        .chain(diff.warnings.iter().cloned())
        .collect()
}

fn difference(before_ns: u64, after_ns: u64) -> String {
    match before_ns.cmp(&after_ns) {
        std::cmp::Ordering::Less => format!("+{}", time(after_ns - before_ns)),
        std::cmp::Ordering::Equal => "0".to_owned(),
        std::cmp::Ordering::Greater => format!("-{}", time(before_ns - after_ns)),
    }
}

fn relative(before_ns: u64, after_ns: u64) -> String {
    match before_ns {
        0 => "-".to_owned(),
        _ => format!("{:+.1}%", 100.0 * (after_ns as f64 / before_ns as f64 - 1.0)),
    }
}

fn verdict(diff: &Diff) -> String {
    let times = format!("from {} to {}", time(diff.before.step_ns), time(diff.after.step_ns));
    let percent = 100.0 * (diff.step_ratio - 1.0);
    let size = percent.abs();
    match diff.verdict {
        Verdict::Slower => format!("Slower: a step takes {size:.1}% longer, {times}."),
        Verdict::Faster => format!("Faster: a step takes {size:.1}% less time, {times}."),
        Verdict::Unchanged => {
            format!("No change: a step goes {times} ({percent:+.1}%), which is within the noise.")
        }
        Verdict::Unknown => {
            format!(
                "A step goes {times} ({percent:+.1}%), but there are too few steps to tell that from noise."
            )
        }
    }
}

fn explanation(diff: &Diff) -> Option<String> {
    let goes_with_step =
        |change: &&Change| (change.after_ns > change.before_ns) == (diff.step_ratio > 1.0);
    let first =
        diff.changes.iter().find(goes_with_step).filter(|_| diff.verdict != Verdict::Unchanged)?;
    let name = printable(first.name.as_bytes(), MAX_NAME_BYTES);
    let change = difference(first.before_ns, first.after_ns);
    let gpu = diff.gpu_id.map(|gpu| format!(" (GPU {gpu})")).unwrap_or_default();
    let place = diff
        .rank
        .map(|rank| format!("Rank {rank}{gpu} sets the pace, and the changes below are its own. "));
    Some(format!("{}The largest part is {name}, with {change} a step.", place.unwrap_or_default()))
}

fn basis(diff: &Diff) -> String {
    let steps = |run: &RunSteps| counted(run.steps, "step", "steps");
    let mut sentence =
        format!("This compares {} before with {} after", steps(&diff.before), steps(&diff.after));
    let left_out = [diff.before.steps_left_out, diff.after.steps_left_out];
    if let [before, after] = left_out
        && before + after > 0
    {
        sentence += &format!(", without {before} and {after} of unusual length");
    }
    if let Some(noise) = diff.noise {
        sentence += &format!("; noise could explain {:.1}%", 100.0 * noise);
    }
    sentence + "."
}

fn kind_name(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Kernel => "kernel",
        ChangeKind::Copy => "copy",
        ChangeKind::IdleInCall | ChangeKind::Call => "call",
        ChangeKind::IdleInRange => "range",
        ChangeKind::Idle => "host",
        ChangeKind::IdleQueued => "GPU",
        ChangeKind::RangeWork => "range, GPU work",
        ChangeKind::Range => "range, host time",
    }
}

fn count(count: f64) -> String {
    if count.fract() == 0.0 { format!("{count}") } else { format!("{count:.1}") }
}

fn change_table<'a>(
    title: &'static str,
    changes: impl Iterator<Item = &'a Change>,
    shown: usize,
) -> Table {
    let rows = changes.map(|change| {
        let Change { before_ns, after_ns, .. } = *change;
        let relative = match change.presence {
            Presence::New => "new".to_owned(),
            Presence::Gone => "gone".to_owned(),
            Presence::Both if change.certain => relative(before_ns, after_ns),
            Presence::Both => relative(before_ns, after_ns) + "?",
        };
        let [before_count, after_count] = [change.before_count, change.after_count].map(count);
        let counts = if before_count == after_count {
            after_count
        } else {
            format!("{before_count} to {after_count}")
        };
        let kind = kind_name(change.kind).to_owned();
        [
            change.name.clone(),
            kind,
            time(before_ns),
            time(after_ns),
            difference(before_ns, after_ns),
            relative,
            counts,
        ]
    });
    Table::new([title, "Kind", "Before", "After", "Change", "", "Count"], 2, rows, shown)
}

fn breakdown_table(diff: &Diff) -> Table {
    let names = ["step", "compute", "communication", "both at once", "copies", "idle"];
    let figures = |step: &Breakdown| {
        [
            step.total_ns,
            step.compute_ns,
            step.communication_ns,
            step.overlap_ns,
            step.copy_ns,
            step.idle_ns,
        ]
    };
    let pairs = figures(&diff.before.breakdown).into_iter().zip(figures(&diff.after.breakdown));
    let rows = names.into_iter().zip(pairs).filter(|&(_, pair)| pair != (0, 0)).map(
        |(name, (before_ns, after_ns))| {
            let change = difference(before_ns, after_ns);
            [
                name.to_owned(),
                time(before_ns),
                time(after_ns),
                change,
                relative(before_ns, after_ns),
            ]
        },
    );
    Table::new(["In each step", "Before", "After", "Change", ""], 1, rows, names.len())
}

fn tables(diff: &Diff, top: usize) -> [Table; 4] {
    let has_doubts = diff.changes.iter().any(|change| !change.certain);
    let caption = has_doubts.then(|| "A change that is marked ? could be noise.".to_owned());
    // Those among the largest changes have been shown.
    let new_or_gone =
        diff.changes.iter().skip(top).filter(|change| change.presence != Presence::Both);
    [
        change_table("What changed in each step", diff.changes.iter(), top).captioned(caption),
        change_table("Also new or gone", new_or_gone, top),
        change_table("Ranges and calls that changed with it", diff.related.iter(), top),
        breakdown_table(diff),
    ]
}

fn change_plot(diff: &Diff, top: usize) -> Markup {
    let size = |change: &Change| change.after_ns.abs_diff(change.before_ns);
    let Some(largest) = diff.changes.first().map(size) else { return html! {} };
    html! {
        h2 { "What explains the change" }
        div.changes role="img" aria-label="The largest changes in a step" {
            @for change in diff.changes.iter().take(top) {
                @let width = 100.0 * size(change) as f64 / largest.max(1) as f64;
                span title=(change.name) { (change.name) }
                span.number { (difference(change.before_ns, change.after_ns)) }
                div { div class=(if change.after_ns > change.before_ns { "worse" } else { "better" }) style=(format!("width:{width:.2}%")) {} }
            }
        }
    }
}

/// Both runs' steps side by side, so that the eye can judge the noise too.
fn step_plot(diff: &Diff) -> Markup {
    let runs = [("before", &diff.before), ("after", &diff.after)];
    let mut lengths: Vec<u64> =
        runs.iter().flat_map(|(_, run)| run.lengths.iter().copied()).collect();
    lengths.sort_unstable();
    let [shortest, _, .., longest] = lengths[..] else { return html! {} };
    // A stall would squeeze all the other steps into one line, so it is drawn at the top.
    let high =
        longest.min(diff.before.step_ns.max(diff.after.step_ns).saturating_mul(2)).max(shortest);
    let height = |length: u64| {
        100.0 * (length.min(high) - shortest) as f64 / (high - shortest).max(1) as f64
    };
    html! {
        h2 { "Step time" }
        p.note {
            @for (class, _) in runs { span.entry { span class={ "key " (class) } {} (class) } }
            "The steps of the first rank, in order. The axis does not begin at 0."
        }
        div.chart {
            div.plot role="img" aria-label="The length of each step in both runs" {
                div.level style="bottom:100%" { span { (time(high)) @if high < longest { " or more" } } }
                div.level style="bottom:0" { span { (time(shortest)) } }
                @for (half, (class, run)) in runs.into_iter().enumerate() {
                    @let count = run.lengths.len();
                    @for (index, &length) in run.lengths.iter().enumerate().step_by(count.div_ceil(MAX_POINTS).max(1)) {
                        @let left = 50.0 * (half as f64 + (index as f64 + 0.5) / count as f64);
                        i class=(class) style=(format!("left:{left:.2}%;bottom:{:.2}%", height(length))) title=(time(length)) {}
                    }
                }
            }
        }
    }
}
