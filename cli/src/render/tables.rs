//! A report's figures as tables.

use super::sentences::{at, on_host, what_a_step_is};
use super::table::{ROWS_SHOWN, Table};
use super::units::{number, percent};
use gputrail_analysis::report::{Breakdown, CounterRow, MatchedBy, Matches, Report, Row};
use gputrail_model::units::{size, time};
use std::cmp::Reverse;

/// For tables with a row for each rank or counter.
const LIST_ROWS_SHOWN: usize = 64;

/// The lists of the largest things show `top` rows. Some tables may have none.
pub fn tables(report: &Report, top: usize) -> Vec<Table> {
    let list = LIST_ROWS_SHOWN.max(top);
    // Unless more are asked for, these only give examples.
    let few = if top == ROWS_SHOWN { top / 2 } else { top };
    vec![
        gpus(report, list),
        breakdown(report, list),
        steps(report, list),
        step_breakdown(report, few),
        kernels(report, top),
        kernel_counters(report, 4 * list),
        samples(report, 2 * list),
        transfers(report, top),
        calls(report, top),
        range_work(report, top),
        range_times(report, top),
        idle(report, list),
        gaps(report, few),
        collectives(report, top),
        arrivals(report, top),
        losses(report, list),
    ]
}

fn gpus(report: &Report, shown: usize) -> Table {
    let rows = report.gpus.iter().map(|row| {
        let model = row.model.as_deref().unwrap_or_default();
        let process = row.process.as_deref().unwrap_or("process");
        let rank = row.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        [
            format!("{} {model}", on_host(row.gpu_id, &row.host)),
            format!("{process} ({}{rank})", row.pid),
            time(row.busy_ns),
            percent(row.busy_ns, row.breakdown.total_ns),
        ]
    });
    Table::new(["GPU", "Process", "Busy", "Busy share"], 2, rows, shown)
}

/// Compute, communication, their overlap, copies and idle.
fn shares(parts: &Breakdown) -> [String; 5] {
    let times =
        [parts.compute_ns, parts.communication_ns, parts.overlap_ns, parts.copy_ns, parts.idle_ns];
    times.map(|time_ns| match time_ns {
        0 => "-".to_owned(),
        _ => format!("{} {:>7}", time(time_ns), format!("({})", percent(time_ns, parts.total_ns))),
    })
}

fn breakdown(report: &Report, shown: usize) -> Table {
    let rows = report.ranks.iter().map(|rank| {
        let [compute, communication, overlap, copies, idle] = shares(&rank.breakdown);
        [on_host(rank.rank, &rank.host), compute, communication, overlap, copies, idle]
    });
    Table::new(
        ["Rank", "Compute", "Communication", "Both at once", "Copies", "Idle"],
        1,
        rows,
        shown,
    )
}

fn steps(report: &Report, shown: usize) -> Table {
    let rows = report.ranks.iter().filter_map(|rank| {
        let times = rank.steps.as_ref()?.times;
        let [p50, p90, p99, max] =
            [times.p50_ns, times.p90_ns, times.p99_ns, times.max_ns].map(time);
        Some([on_host(rank.rank, &rank.host), times.count.to_string(), p50, p90, p99, max])
    });
    Table::new(["Rank", "Steps", "p50", "p90", "p99", "Longest"], 1, rows, shown)
        .captioned(report.steps.as_ref().map(what_a_step_is))
}

fn step_breakdown(report: &Report, shown: usize) -> Table {
    const MAX_ROWS: usize = 1000;
    let mut steps: Vec<_> = report.step_breakdown.iter().collect();
    steps.sort_by_key(|step| Reverse(step.breakdown.total_ns));
    let rows = steps.into_iter().take(MAX_ROWS.max(shown)).map(|step| {
        let [compute, communication, overlap, copies, idle] = shares(&step.breakdown);
        let length = time(step.breakdown.total_ns);
        [
            at(report, step.start_ns),
            step.rank.to_string(),
            length,
            compute,
            communication,
            overlap,
            copies,
            idle,
        ]
    });
    let header = [
        "Longest steps, at",
        "Rank",
        "Length",
        "Compute",
        "Communication",
        "Both at once",
        "Copies",
        "Idle",
    ];
    let listed = report.step_breakdown.len() as u64;
    let all: u64 = report.ranks.iter().flat_map(|rank| &rank.steps).map(|it| it.times.count).sum();
    let caption = format!("Only the first {listed} of all GPUs' {all} steps are broken down.");
    Table::new(header, 1, rows, shown).captioned((listed < all).then_some(caption))
}

/// A name, a count, a time, their mean and one more cell.
fn timed(row: &Row, last: String) -> [String; 5] {
    let mean = time(row.time_ns / row.count.max(1));
    [row.name.clone(), row.count.to_string(), time(row.time_ns), mean, last]
}

fn kernels(report: &Report, shown: usize) -> Table {
    let rows = report
        .top_kernels
        .iter()
        .map(|row| timed(row, percent(row.time_ns, report.kernel_time_ns)));
    Table::new(["Kernel", "Count", "Time", "Mean", "Share"], 1, rows, shown)
}

fn transfers(report: &Report, shown: usize) -> Table {
    let bytes = |row: &Row| if row.bytes == 0 { "-".to_owned() } else { size(row.bytes) };
    let rows = report.transfers.iter().map(|row| timed(row, bytes(row)));
    Table::new(["Copy or memset", "Count", "Time", "Mean", "Size"], 1, rows, shown)
}

fn calls(report: &Report, shown: usize) -> Table {
    let rows = report.api.iter().map(|row| timed(row, row.failed.to_string()));
    Table::new(["API call", "Count", "Time", "Mean", "Failed"], 1, rows, shown)
}

fn range_work(report: &Report, shown: usize) -> Table {
    let rows = report
        .ranges
        .iter()
        .map(|row| [row.name.clone(), row.count.to_string(), time(row.time_ns)]);
    Table::new(["Range", "GPU operations", "GPU time"], 1, rows, shown)
}

fn range_times(report: &Report, shown: usize) -> Table {
    let rows = report.range_times.iter().map(|row| {
        let times = row.times;
        let [total, mean, p50, p90, p99, max] =
            [row.time_ns, row.mean_ns, times.p50_ns, times.p90_ns, times.p99_ns, times.max_ns]
                .map(time);
        [row.name.clone(), times.count.to_string(), total, mean, p50, p90, p99, max]
    });
    Table::new(
        ["Host time in range", "Count", "Time", "Mean", "p50", "p90", "p99", "Longest"],
        1,
        rows,
        shown,
    )
}

fn idle(report: &Report, shown: usize) -> Table {
    let rows = report
        .idle
        .iter()
        .map(|row| [row.host_in.words().to_owned(), row.count.to_string(), time(row.time_ns)]);
    Table::new(["GPU idle, host in", "Gaps", "Time"], 1, rows, shown)
}

fn gaps(report: &Report, shown: usize) -> Table {
    let rows = report.idle_gaps.iter().map(|gap| {
        let host_in = gap.call.as_deref().unwrap_or(gap.host_in.words());
        [host_in.to_owned(), gap.rank.to_string(), at(report, gap.start_ns), time(gap.duration_ns)]
    });
    Table::new(["Longest gaps, host in", "Rank", "At", "Length"], 1, rows, shown)
}

fn how_collectives_match(matches: &Matches) -> String {
    let how = match matches.matched_by {
        MatchedBy::Time => "",
        MatchedBy::Order => {
            " They are matched by order, since their times disagree; one marked * did not overlap, and may not be the same operation."
        }
    };
    format!(
        "{} of {} collectives are matched across ranks, with a skew of {} at p50 and {} at p99.{how}",
        matches.skew.count,
        matches.count,
        time(matches.skew.p50_ns),
        time(matches.skew.p99_ns),
    )
}

fn collectives(report: &Report, shown: usize) -> Table {
    let largest = report.collectives.iter().flat_map(|matches| &matches.largest);
    let has_one_gpu_each = report.gpus.len() == report.ranks.len();
    let who = |rank: u32, gpu: u32| {
        if has_one_gpu_each { rank.to_string() } else { format!("{rank} (GPU {gpu})") }
    };
    let rows = largest.map(|row| {
        let mark = if row.overlapped { "" } else { " *" };
        [
            format!("{}{mark}", row.name),
            at(report, row.start_ns),
            who(row.first_rank, row.first_gpu_id),
            who(row.last_rank, row.last_gpu_id),
            time(row.skew_ns),
        ]
    });
    Table::new(["Collective", "At", "First rank", "Last rank", "Skew"], 1, rows, shown)
        .captioned(report.collectives.as_ref().map(how_collectives_match))
}

fn arrivals(report: &Report, shown: usize) -> Table {
    let mut late: Vec<_> = report.ranks.iter().filter(|rank| rank.arrived_last > 0).collect();
    late.sort_by_key(|rank| Reverse(rank.late_ns));
    let rows = late.into_iter().map(|rank| {
        [on_host(rank.rank, &rank.host), rank.arrived_last.to_string(), time(rank.late_ns)]
    });
    Table::new(["Rank", "Arrived last", "Skew in all"], 1, rows, shown)
}

fn counter_cells(owner: String, row: &CounterRow) -> [String; 6] {
    [
        owner,
        row.name.clone(),
        row.count.to_string(),
        number(row.min),
        number(row.mean),
        number(row.max),
    ]
}

fn kernel_counters(report: &Report, shown: usize) -> Table {
    let mut rows = Vec::new();
    for kernel in &report.top_kernels {
        // Only a kernel's first row names it.
        let mut owner = kernel.name.clone();
        for counter in &kernel.counters {
            rows.push(counter_cells(std::mem::take(&mut owner), counter));
        }
    }
    Table::new(["Kernel", "Counter", "Launches", "Min", "Mean", "Max"], 2, rows.into_iter(), shown)
}

fn samples(report: &Report, shown: usize) -> Table {
    let rows = report
        .samples
        .iter()
        .map(|row| counter_cells(on_host(row.gpu_id, &row.host), &row.counter));
    Table::new(["GPU", "Sampled counter", "Samples", "Min", "Mean", "Max"], 2, rows, shown)
}

fn losses(report: &Report, shown: usize) -> Table {
    let rows = report
        .losses
        .iter()
        .map(|row| [row.kind.clone(), row.cause.clone(), row.count.to_string()]);
    Table::new(["Lost", "Cause", "Count"], 2, rows, shown)
}
