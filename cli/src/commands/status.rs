//! `gputrail status`.

use crate::client::exchange::{self, Exchange};
use crate::client::processes;
use crate::client::watches::{self, RankStatus};
use crate::messages::say;
use anyhow::Result;
use gputrail_cli::render::json;
use gputrail_model::units::{size, time};
use gputrail_protocol::control::request::Request;
use gputrail_protocol::control::status::{Judged, Status};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Options {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

/// Its JSON keys are a public interface. What a process does not say is null.
#[derive(Serialize)]
struct Row {
    pid: u32,
    name: Option<String>,
    rank: Option<u64>,
    gpus: Vec<u32>,
    state: String,
    /// Why the state is `off`.
    reason: Option<String>,
    watched: bool,
    sessions: Option<u64>,
    work: Option<u64>,
    api_calls: Option<u64>,
    ranges: Option<u64>,
    work_per_second: Option<u64>,
    api_calls_per_second: Option<u64>,
    ranges_per_second: Option<u64>,
    lost: Option<u64>,
    window_ns: Option<u64>,
    window_bytes: Option<u64>,
    step_ns: Option<u64>,
    stalls: Option<u64>,
    stall_ns: Option<u64>,
}

/// `watched` is what the process's watch knows of it.
fn row(exchange: &Exchange<std::io::Sink>, watched: Option<&RankStatus>) -> Option<Row> {
    if exchange.failure().is_some_and(processes::is_out_of_reach) {
        return None;
    }
    let status = exchange.answer.as_deref().and_then(Status::parse);
    let status = status.as_ref();
    let figures = status.map(|status| &status.figures);
    let total = |kind: usize| figures.map(|figures| figures.totals[kind]);
    let rate = |kind: usize| figures.map(|figures| figures.per_second[kind]);
    let window = figures.and_then(|figures| figures.window);
    let own_rank = status.and_then(|status| status.rank).or(exchange.address.rank);
    let own_gpus = figures.map(|figures| &figures.gpus);
    let of_watch = watched.map(|watched| Judged {
        step: watched.step_ns,
        stalls: watched.stalls,
        stall_ns: watched.stall_ns,
    });
    let judged = of_watch.or(status.and_then(|status| status.judged));
    Some(Row {
        pid: exchange.address.pid,
        name: status.and_then(|status| status.name.clone()),
        rank: own_rank.map(u64::from),
        gpus: own_gpus.or(watched.map(|watched| &watched.gpus)).cloned().unwrap_or_default(),
        state: status.map_or("unresponsive", |status| status.state.name()).to_owned(),
        reason: status.and_then(|status| status.reason.clone()),
        watched: !exchange.address.watch.is_empty(),
        sessions: status.map(|status| status.sessions),
        work: total(0),
        api_calls: total(1),
        ranges: total(2),
        work_per_second: rate(0),
        api_calls_per_second: rate(1),
        ranges_per_second: rate(2),
        lost: figures.map(|figures| figures.lost),
        window_ns: window.map(|(reach, _)| reach),
        window_bytes: window.map(|(_, bytes)| bytes as u64),
        step_ns: judged.and_then(|judged| judged.step),
        stalls: judged.map(|judged| judged.stalls),
        stall_ns: judged.map(|judged| judged.stall_ns),
    })
}

pub fn run(options: &Options) -> Result<String> {
    let ask = |address| Exchange::begin(address, Request::Status, std::io::sink());
    let found = processes::find(&[])?;
    let watched = watches::ask(&found);
    let mut exchanges: Vec<_> = found.into_iter().map(ask).collect();
    exchange::finish_all(&mut exchanges, |_| {});
    let mut rows: Vec<_> = exchanges
        .iter()
        .filter_map(|exchange| row(exchange, watched.get(&exchange.address.name)))
        .collect();
    rows.sort_by_key(|row| (row.rank, row.pid));
    if options.json {
        return Ok(json::render(&rows)?);
    }
    if rows.is_empty() {
        say(processes::NONE_FOUND);
        return Ok(String::new());
    }
    let mut table = comfy_table::Table::new();
    let header = [
        "PID", "NAME", "RANK", "GPU", "STATE", "STEP", "STALLS", "WORK/S", "CALLS/S", "RANGES/S",
        "LOST", "WINDOW",
    ];
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    let mut reasons = String::new();
    for row in rows {
        if let Some(reason) = &row.reason {
            reasons += &format!("Tracing is off in process {}: {reason}.\n", row.pid);
        }
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let gpus: Vec<_> = row.gpus.iter().map(u32::to_string).collect();
        let window = row.window_ns.zip(row.window_bytes);
        let stalls = row.stalls.zip(row.stall_ns).map(|(count, length)| match count {
            0 => "0".to_owned(),
            _ => format!("{count}, {}", time(length)),
        });
        let cells = [
            Some(row.pid.to_string()),
            row.name,
            number(row.rank),
            Some(gpus.join(",")).filter(|gpus| !gpus.is_empty()),
            Some(row.state),
            row.step_ns.map(time),
            stalls,
            number(row.work_per_second),
            number(row.api_calls_per_second),
            number(row.ranges_per_second),
            number(row.lost),
            window.map(|(reach, bytes)| format!("{}, {}", time(reach), size(bytes))),
        ];
        table.add_row(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Ok(table.trim_fmt() + "\n" + &reasons)
}
