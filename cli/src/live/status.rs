//! `gputrail status`.

use super::client;
use anyhow::Result;
use gputrail::attach::protocol::Request;
use gputrail::attach::socket::Address;
use gputrail_cli::report;
use serde::Serialize;

pub const NONE_FOUND: &str = "no running process has loaded the library; start the program under `gputrail watch`, or after `eval \"$(gputrail env)\"`";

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
}

fn row(address: &Address) -> Option<Row> {
    let answer = match client::ask(address, Request::Status) {
        Err(error) if client::is_out_of_reach(&error) => return None,
        answer => answer.map(|(_, line)| line).unwrap_or_default(),
    };
    let (figures, name) = answer
        .split_once(" name=")
        .map_or((&*answer, None), |(figures, name)| (figures, Some(name)));
    let text =
        |key: &str| figures.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let number = |key: &str| text(key)?.parse().ok();
    Some(Row {
        pid: address.pid,
        name: name.map(str::to_owned),
        rank: number("rank"),
        gpus: text("gpus")
            .unwrap_or_default()
            .split(',')
            .filter_map(|id| id.parse().ok())
            .collect(),
        state: text("state").unwrap_or("unresponsive").to_owned(),
        watched: !address.watch.is_empty(),
        sessions: number("sessions"),
        work: number("work"),
        api_calls: number("api_calls"),
        ranges: number("ranges"),
        work_per_second: number("work_per_second"),
        api_calls_per_second: number("api_calls_per_second"),
        ranges_per_second: number("ranges_per_second"),
        lost: number("lost"),
        window_ns: number("window_ns"),
        window_bytes: number("window_bytes"),
    })
}

pub fn run(options: &Options) -> Result<String> {
    let mut rows: Vec<_> =
        client::for_all(&client::find(&[])?, row).into_iter().flatten().collect();
    rows.sort_by_key(|row| (row.rank, row.pid));
    if options.json {
        return Ok(serde_json::to_string_pretty(&rows)? + "\n");
    }
    if rows.is_empty() {
        crate::say(NONE_FOUND);
        return Ok(String::new());
    }
    let mut table = comfy_table::Table::new();
    let header =
        ["PID", "NAME", "RANK", "GPU", "STATE", "WORK/S", "CALLS/S", "RANGES/S", "LOST", "WINDOW"];
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    for row in rows {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let gpus: Vec<_> = row.gpus.iter().map(u32::to_string).collect();
        let window = row.window_ns.zip(row.window_bytes);
        let cells = [
            Some(row.pid.to_string()),
            row.name,
            number(row.rank),
            Some(gpus.join(",")).filter(|gpus| !gpus.is_empty()),
            Some(row.state),
            number(row.work_per_second),
            number(row.api_calls_per_second),
            number(row.ranges_per_second),
            number(row.lost),
            window
                .map(|(reach, bytes)| format!("{}, {}", report::time(reach), report::size(bytes))),
        ];
        table.add_row(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(table.trim_fmt() + "\n")
}
