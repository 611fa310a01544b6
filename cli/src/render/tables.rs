//! What a report says to people, as sentences and tables that the text and the page both lay out.

use super::units::{number, percent};
use gputrail_analysis::report::{CounterRow, MatchedBy, Report, Row, StepSource, StepTimes};
use gputrail_model::names::printable;
use gputrail_model::units::{counted, size, time};

const TOGETHER_NS: u64 = 500_000_000;
pub const ROWS_SHOWN: usize = 10;
/// For tables with a row for each rank or counter.
const LIST_ROWS_SHOWN: usize = 64;
const NAME_BYTES: usize = 60;

pub struct Table {
    pub caption: Option<String>,
    pub header: Vec<&'static str>,
    /// The first this many are text, and the rest numbers.
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
    pub left_out: usize,
}

impl Table {
    fn new<const N: usize>(
        header: [&'static str; N],
        text_columns: usize,
        mut rows: impl Iterator<Item = [String; N]>,
        shown: usize,
    ) -> Self {
        let first = rows.by_ref().take(shown).map(Vec::from).collect();
        Self {
            caption: None,
            header: header.into(),
            text_columns,
            rows: first,
            left_out: rows.count(),
        }
    }

    fn captioned(self, caption: Option<String>) -> Self {
        Self { caption, ..self }
    }
}

fn short(name: &str) -> String {
    printable(name.as_bytes(), NAME_BYTES)
}

pub fn on_host(what: u32, host: &Option<String>) -> String {
    host.as_ref().map_or_else(|| what.to_string(), |host| format!("{what} on {host}"))
}

fn at(report: &Report, moment: u64) -> String {
    time(moment.saturating_sub(report.start_ns))
}

/// The lines above the stalls.
pub fn opening(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.simulated {
        lines.push("SIMULATED: this trace comes from gputrail-sim, not from a GPU.".to_owned());
    }
    lines.extend(report.warnings.iter().cloned());
    lines.push(format!(
        "{} ({}), {}, {} and {} in {}; {} lost.",
        counted(report.kernels, "kernel", "kernels"),
        time(report.kernel_time_ns),
        counted(report.copies, "copy", "copies"),
        counted(report.memsets, "memset", "memsets"),
        counted(report.api_calls, "API call", "API calls"),
        time(report.duration_ns),
        counted(report.lost, "record", "records"),
    ));
    if report.gpus.is_empty() {
        lines.push("The trace holds no GPU work. Either the program ran none, or it was not traced: look for a line from gputrail on its stderr, and in a daemon's config for the vendor's gpu.renderstages source.".to_owned());
    }
    if report.unfinished > 0 {
        let work = counted(report.unfinished, "GPU operation", "GPU operations");
        lines.push(format!(
            "{work} had not finished when the trace was saved; the times count up to then."
        ));
    }
    let on_rank =
        |rank: Option<u32>| rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    // The ranks that wait for a stalled one all fire with it.
    let together = report.triggers.chunk_by(|one, next| {
        one.trigger == next.trigger && next.time_ns - one.time_ns < TOGETHER_NS
    });
    lines.extend(together.take(ROWS_SHOWN).map(|all| {
        let fired = &all[0];
        let (rank, at) = (on_rank(fired.rank), at(report, fired.time_ns));
        let more = match all.len() as u64 - 1 {
            0 => String::new(),
            more => format!(" It fired {} just after.", counted(more, "more time", "more times")),
        };
        let reason = fired.reason.trim_end_matches('.');
        format!(
            "The trigger \"{}\" fired{rank}, {at} into the trace: {reason}.{more}",
            fired.trigger
        )
    }));
    lines.extend(report.thread_traces.iter().take(ROWS_SHOWN).map(|traced| {
        let (rank, at) = (on_rank(traced.rank), at(report, traced.start_ns));
        format!("A thread trace ran{rank} for {}, {at} into the trace.", time(traced.duration_ns))
    }));
    lines
}

/// What is said in place of the stalls' sentences, if there is none.
pub fn without_stalls(report: &Report) -> Option<&'static str> {
    match &report.steps {
        _ if !report.stalls.is_empty() || report.gpus.is_empty() => None,
        None => Some(
            "The trace has no repeating range, graph launch or collective, so it cannot tell a stall from other work.",
        ),
        Some(steps) if steps.source != StepSource::Ranges && report.collectives.is_none() => Some(
            "No stall was found. With no ranges and no peers, the trace cannot tell a host stall outside API calls from a wait for requests.",
        ),
        Some(_) => Some("No stall was found."),
    }
}

pub fn what_a_step_is(steps: &StepTimes) -> String {
    match steps.source {
        StepSource::Ranges => format!(
            "A step is the range \"{}\".",
            short(steps.range.as_deref().unwrap_or_default())
        ),
        StepSource::GraphLaunches => {
            "A step lasts from one graph launch to the next, idle spells aside.".to_owned()
        }
        StepSource::Waits => "A step is the time from one wait for the GPU to the next.".to_owned(),
        StepSource::Kernels => "A step is the time in which the GPU's kernels repeat.".to_owned(),
        StepSource::Collectives => {
            "A step lasts from one collective to the next, idle spells aside.".to_owned()
        }
    }
}

/// Those that have rows.
pub fn tables(report: &Report) -> Vec<Table> {
    let ranges = report.ranges.iter().map(|row| {
        [printable(row.name.as_bytes(), 2 * NAME_BYTES), row.count.to_string(), time(row.time_ns)]
    });
    let losses = report
        .losses
        .iter()
        .map(|row| [row.kind.clone(), row.cause.clone(), row.count.to_string()]);
    let idle = report
        .idle
        .iter()
        .map(|row| [row.host_in.words().to_owned(), row.count.to_string(), time(row.time_ns)]);
    let mut tables = vec![
        steps(report),
        gpus(report),
        Table::new(["GPU idle, host in", "Gaps", "Time"], 1, idle, ROWS_SHOWN),
        gaps(report),
        collectives(report),
        arrivals(report),
        timed(["Kernel", "Count", "Time", "Mean", "Share"], &report.top_kernels, |row| {
            percent(row.time_ns, report.kernel_time_ns)
        }),
        kernel_counters(report),
        samples(report),
        timed(["Copy or memset", "Count", "Time", "Mean", "Size"], &report.transfers, |row| {
            if row.bytes == 0 { "-".into() } else { size(row.bytes) }
        }),
        timed(["API call", "Count", "Time", "Mean", "Failed"], &report.api, |row| {
            row.failed.to_string()
        }),
        Table::new(["Range", "GPU operations", "GPU time"], 1, ranges, ROWS_SHOWN),
        Table::new(["Lost", "Cause", "Count"], 2, losses, LIST_ROWS_SHOWN),
    ];
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn timed(header: [&'static str; 5], rows: &[Row], last: impl Fn(&Row) -> String) -> Table {
    let cells = |row: &Row| {
        [
            short(&row.name),
            row.count.to_string(),
            time(row.time_ns),
            time(row.time_ns / row.count.max(1)),
            last(row),
        ]
    };
    Table::new(header, 1, rows.iter().map(cells), ROWS_SHOWN)
}

fn steps(report: &Report) -> Table {
    let rows = report.ranks.iter().filter_map(|rank| {
        let times = rank.steps.as_ref()?.times;
        let [p50, p90, p99, max] =
            [times.p50_ns, times.p90_ns, times.p99_ns, times.max_ns].map(time);
        Some([on_host(rank.rank, &rank.host), times.count.to_string(), p50, p90, p99, max])
    });
    Table::new(["Rank", "Steps", "p50", "p90", "p99", "Longest"], 1, rows, LIST_ROWS_SHOWN)
        .captioned(report.steps.as_ref().map(what_a_step_is))
}

fn gpus(report: &Report) -> Table {
    let rows = report.gpus.iter().map(|row| {
        let rank = row.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        [
            format!(
                "{} {}",
                on_host(row.gpu_id, &row.host),
                row.model.as_deref().unwrap_or_default()
            ),
            format!("{} ({}{rank})", row.process.as_deref().unwrap_or("process"), row.pid),
            time(row.busy_ns),
            percent(row.busy_ns, row.span_ns),
        ]
    });
    Table::new(["GPU", "Process", "Busy", "Busy share"], 2, rows, LIST_ROWS_SHOWN)
}

fn gaps(report: &Report) -> Table {
    let rows = report.idle_gaps.iter().map(|gap| {
        let host_in = gap.call.as_deref().map_or_else(|| gap.host_in.words().to_owned(), short);
        [host_in, gap.rank.to_string(), at(report, gap.start_ns), time(gap.duration_ns)]
    });
    Table::new(
        ["Longest gaps, host in", "Rank", "At", "Length"],
        1,
        rows.take(ROWS_SHOWN / 2),
        ROWS_SHOWN,
    )
}

fn collectives(report: &Report) -> Table {
    let largest = report.collectives.iter().flat_map(|found| &found.largest);
    let rows = largest.map(|row| {
        let note = if row.overlapped { "" } else { " *" };
        [
            short(&row.name) + note,
            at(report, row.start_ns),
            row.first_rank.to_string(),
            row.last_rank.to_string(),
            time(row.skew_ns),
        ]
    });
    let caption = report.collectives.as_ref().map(|found| {
        let how = match found.matched_by {
            MatchedBy::Time => "",
            MatchedBy::Order => " They are matched by order, since their times disagree; one marked * did not overlap, and may not be the same operation.",
        };
        let (p50, p99) = (time(found.skew.p50_ns), time(found.skew.p99_ns));
        format!("{} of {} collectives are matched across ranks, with a skew of {p50} at p50 and {p99} at p99.{how}", found.skew.count, found.count)
    });
    Table::new(
        ["Collective", "At", "First rank", "Last rank", "Skew"],
        1,
        rows.take(ROWS_SHOWN),
        ROWS_SHOWN,
    )
    .captioned(caption)
}

fn arrivals(report: &Report) -> Table {
    let mut late: Vec<_> = report.ranks.iter().filter(|rank| rank.arrived_last > 0).collect();
    late.sort_by_key(|rank| std::cmp::Reverse(rank.late_ns));
    let rows = late.into_iter().map(|rank| {
        [on_host(rank.rank, &rank.host), rank.arrived_last.to_string(), time(rank.late_ns)]
    });
    Table::new(["Rank", "Arrived last", "Skew in all"], 1, rows, ROWS_SHOWN)
}

fn counter_cells(owner: String, row: &CounterRow) -> [String; 6] {
    let name = printable(row.name.as_bytes(), 2 * NAME_BYTES);
    [owner, name, row.count.to_string(), number(row.min), number(row.mean), number(row.max)]
}

fn kernel_counters(report: &Report) -> Table {
    let rows = report.top_kernels.iter().flat_map(|kernel| {
        let owners = std::iter::once(short(&kernel.name)).chain(std::iter::repeat(String::new()));
        owners.zip(&kernel.counters).map(|(owner, row)| counter_cells(owner, row))
    });
    Table::new(
        ["Kernel", "Counter", "Launches", "Min", "Mean", "Max"],
        2,
        rows,
        4 * LIST_ROWS_SHOWN,
    )
}

fn samples(report: &Report) -> Table {
    let rows = report
        .samples
        .iter()
        .map(|row| counter_cells(on_host(row.gpu_id, &row.host), &row.counter));
    Table::new(
        ["GPU", "Sampled counter", "Samples", "Min", "Mean", "Max"],
        2,
        rows,
        2 * LIST_ROWS_SHOWN,
    )
}
