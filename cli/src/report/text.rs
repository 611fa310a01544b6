//! A report for people.

use super::summary::{Report, Row};
use comfy_table::{CellAlignment, Table, presets};
use gputrail::names::printable;

const ROWS_SHOWN: usize = 10;
const NAME_BYTES: usize = 60;

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

/// The first `text_columns` are aligned left. Empty if there are no rows.
fn table<const N: usize>(
    header: [&str; N],
    text_columns: usize,
    rows: impl ExactSizeIterator<Item = [String; N]>,
    shown: usize,
) -> String {
    let (mut table, count) = (Table::new(), rows.len());
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.take(shown));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        column.set_cell_alignment(if index < text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    let more = if count > shown {
        format!("... and {} more; --json lists all\n", count - shown)
    } else {
        String::new()
    };
    if count == 0 { String::new() } else { format!("\n{}\n{more}", table.trim_fmt()) }
}

fn timed(header: [&str; 5], rows: &[Row], last: impl Fn(&Row) -> String) -> String {
    let cells = |row: &Row| {
        [
            printable(row.name.as_bytes(), NAME_BYTES),
            row.count.to_string(),
            time(row.time_ns),
            time(row.time_ns / row.count.max(1)),
            last(row),
        ]
    };
    table(header, 1, rows.iter().map(cells), ROWS_SHOWN)
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn totals(report: &Report) -> String {
    format!(
        "{} ({}), {}, {} and {} in {}; {} lost",
        counted(report.kernels, "kernel", "kernels"),
        time(report.kernel_time_ns),
        counted(report.copies, "copy", "copies"),
        counted(report.memsets, "memset", "memsets"),
        counted(report.api_calls, "API call", "API calls"),
        time(report.duration_ns),
        counted(report.lost, "record", "records"),
    )
}

pub fn render(report: &Report) -> String {
    let mut text = String::new();
    if report.simulated {
        text += "SIMULATED: this trace comes from gputrail-sim, not from a GPU.\n";
    }
    report.warnings.iter().for_each(|warning| text += &format!("{warning}\n"));
    text += &format!("{}.\n", totals(report));
    if report.gpus.is_empty() {
        text += "The trace holds no GPU work. Either the program ran none, or it was not traced: look for a line from gputrail on its stderr, and in a daemon's config for the vendor's gpu.renderstages source.\n";
    }
    for stall in report.stalls.iter().take(ROWS_SHOWN) {
        let (length, at) =
            (time(stall.duration_ns), time(stall.start_ns.saturating_sub(report.start_ns)));
        let what = if stall.side == "gpu" { "one kernel ran" } else { "its GPU had no work" };
        text += &format!(
            "Rank {} stalled at {at}, in {:?}, on the {} side: {what} for {length}.\n",
            stall.rank, stall.range, stall.side
        );
    }

    let gpus = report.gpus.iter().map(|row| {
        let rank = row.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let process =
            format!("{} ({}{rank})", row.process.as_deref().unwrap_or("process"), row.pid);
        [
            format!("{} {}", row.gpu_id, row.model.as_deref().unwrap_or_default()),
            process,
            time(row.busy_ns),
            percent(row.busy_ns, row.span_ns),
        ]
    });
    text += &table(["GPU", "Process", "Busy", "Busy share"], 2, gpus, 64);
    text += &timed(["Kernel", "Count", "Time", "Mean", "Share"], &report.top_kernels, |row| {
        percent(row.time_ns, report.kernel_time_ns)
    });
    text += &timed(["Copy or memset", "Count", "Time", "Mean", "Size"], &report.transfers, |row| {
        if row.bytes == 0 { "-".into() } else { size(row.bytes) }
    });
    text += &timed(["API call", "Count", "Time", "Mean", "Failed"], &report.api, |row| {
        row.failed.to_string()
    });
    let ranges = report.ranges.iter().map(|row| {
        [printable(row.name.as_bytes(), 2 * NAME_BYTES), row.count.to_string(), time(row.time_ns)]
    });
    text += &table(["Range", "GPU operations", "GPU time"], 1, ranges, ROWS_SHOWN);
    let losses = report
        .losses
        .iter()
        .map(|row| [row.kind.clone(), row.cause.clone(), row.count.to_string()]);
    text + &table(["Lost", "Cause", "Count"], 2, losses, 64)
}
