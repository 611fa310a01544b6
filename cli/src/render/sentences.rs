//! What a report says in words, above its tables.

use super::table::ROWS_SHOWN;
use super::units::percent;
use gputrail_analysis::report::{Report, Stall, StepSource, StepTimes, Trigger};
use gputrail_model::names::printable;
use gputrail_model::units::{counted, time};

/// Triggers that fire within this time of each other are told as one.
const TOGETHER_NS: u64 = 500_000_000;
const MAX_NAME_BYTES: usize = 60;
pub const SIMULATED: &str = "SIMULATED: this trace comes from gputrail-sim, not from a GPU.";
const NO_WORK: &str = "The trace holds no GPU work. Either the program ran none, or it was not traced: look for a line from gputrail on its stderr, and in a daemon's config for the vendor's gpu.renderstages source.";

/// A rank or a GPU, with its host if the trace has several.
pub fn on_host(number: u32, host: &Option<String>) -> String {
    match host {
        Some(host) => format!("{number} on {host}"),
        None => number.to_string(),
    }
}

/// How far into the trace a moment is.
pub fn at(report: &Report, moment: u64) -> String {
    time(moment.saturating_sub(report.start_ns))
}

fn on_rank(rank: Option<u32>) -> String {
    rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default()
}

/// The lines above the stalls.
pub fn opening(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.simulated {
        lines.push(SIMULATED.to_owned());
    }
    lines.extend(report.warnings.iter().cloned());
    lines.extend(report.selection.clone());
    lines.push(totals(report));
    if report.graphs > 0 {
        lines.push(format!(
            "It also holds {} ({}), recorded whole. Only `--graphs nodes` shows their kernels.",
            counted(report.graphs, "graph launch", "graph launches"),
            time(report.graph_time_ns),
        ));
    }
    lines.extend(report.start_time.iter().map(|start| format!("The recording began at {start}.")));
    if report.gpus.is_empty() {
        lines.push(NO_WORK.to_owned());
    }
    if report.unfinished > 0 {
        let work = counted(report.unfinished, "GPU operation", "GPU operations");
        lines.push(format!(
            "{work} had not finished when the trace was saved; the times count up to then."
        ));
    }
    // The ranks that wait for a stalled one all fire with it.
    let together = report.triggers.chunk_by(|one, next| {
        one.trigger == next.trigger && next.time_ns - one.time_ns < TOGETHER_NS
    });
    lines.extend(together.take(ROWS_SHOWN).map(|firings| fired(report, firings)));
    for traced in report.thread_traces.iter().take(ROWS_SHOWN) {
        lines.push(format!(
            "A thread trace ran{} for {}, {} into the trace.",
            on_rank(traced.rank),
            time(traced.duration_ns),
            at(report, traced.start_ns)
        ));
    }
    lines
}

fn totals(report: &Report) -> String {
    format!(
        "{} ({}), {}, {} and {} in {}; {} lost.",
        counted(report.kernels, "kernel", "kernels"),
        time(report.kernel_time_ns),
        counted(report.copies, "copy", "copies"),
        counted(report.memsets, "memset", "memsets"),
        counted(report.api_calls, "API call", "API calls"),
        time(report.duration_ns),
        counted(report.lost, "record", "records"),
    )
}

fn fired(report: &Report, firings: &[Trigger]) -> String {
    let first = &firings[0];
    // A stall's reason names its rank itself.
    let rank = first.rank.filter(|rank| !first.reason.starts_with(&format!("on rank {rank},")));
    let mut sentence = format!(
        "The trigger \"{}\" fired{}, {} into the trace: {}.",
        first.trigger,
        on_rank(rank),
        at(report, first.time_ns),
        first.reason.trim_end_matches('.')
    );
    if firings.len() > 1 {
        let more = counted(firings.len() as u64 - 1, "more time", "more times");
        sentence += &format!(" It fired {more} just after.");
    }
    sentence
}

pub fn stall(stall: &Stall) -> String {
    match &stall.time {
        Some(began) => format!("{} It began at {began}.", stall.sentence),
        None => stall.sentence.clone(),
    }
}

/// What is said of a healthy trace.
pub fn without_findings(report: &Report) -> Option<String> {
    let whole = report.breakdown;
    if !report.findings.is_empty() || !report.stalls.is_empty() || whole.total_ns == 0 {
        return None;
    }
    let subject = if report.gpus.len() == 1 { "the GPU was" } else { "the GPUs were" };
    let busy = percent(whole.busy_ns(), whole.total_ns);
    Some(format!("No bottleneck was found: {subject} busy {busy} of the time."))
}

/// What is said in place of the stalls' sentences, if there is none.
pub fn without_stalls(report: &Report) -> Option<&'static str> {
    match &report.steps {
        _ if !report.stalls.is_empty() || report.gpus.is_empty() => None,
        None => Some("The trace has no repeating step, so it cannot tell a stall from other work."),
        Some(_) if report.has_stacks => Some("No stall was found."),
        Some(steps) if steps.source != StepSource::Ranges && report.collectives.is_none() => Some(
            "No stall was found. With no ranges and no peers, the trace cannot tell a host stall outside API calls from a wait for requests.",
        ),
        Some(_) => Some("No stall was found."),
    }
}

pub fn what_a_step_is(steps: &StepTimes) -> String {
    match steps.source {
        StepSource::Ranges => {
            let range = steps.range.as_deref().unwrap_or_default();
            format!("A step is the range \"{}\".", printable(range.as_bytes(), MAX_NAME_BYTES))
        }
        StepSource::GraphLaunches => {
            "A step is the time from one graph to the next, idle spells aside.".to_owned()
        }
        StepSource::Waits => {
            "A step is the time from one wait for the GPU to the next, idle spells aside."
                .to_owned()
        }
        StepSource::Kernels => "A step is the time in which the GPU's kernels repeat.".to_owned(),
        StepSource::Collectives => {
            "A step lasts from one collective to the next, idle spells aside.".to_owned()
        }
    }
}
