//! The commands that read finished traces: `report`, `diff`, `merge` and `open`.

mod collectives;
mod containers;
mod counters;
mod crowded;
mod diff;
mod digest;
mod encodings;
mod findings;
mod holistic;
mod hostile;
mod hosts;
mod open;
mod page;
mod profiler;
mod profiles;
mod served;
mod server;
mod stalls;
mod writer;

use serde_json::Value;

const MS: u64 = 1_000_000;

fn report(trace: &[u8]) -> Value {
    serde_json::to_value(gputrail_cli::report::read_from(trace).unwrap()).unwrap()
}

fn report_on(path: &std::path::Path) -> Value {
    serde_json::to_value(gputrail_cli::report::read(path).unwrap()).unwrap()
}

fn text_report(trace: &[u8]) -> String {
    gputrail_cli::render::text::render(&gputrail_cli::report::read_from(trace).unwrap())
}

/// Some keys of each object in a list, with a line for each object and values joined by `|`.
fn rows(list: &Value, keys: &[&str]) -> String {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |row: &Value| keys.iter().map(|&key| cell(&row[key])).collect::<Vec<_>>().join("|");
    list.as_array().unwrap().iter().map(row).collect::<Vec<_>>().join("\n")
}

/// The line of a text report that begins so, with single spaces.
fn line(text: &str, start: &str) -> String {
    let found = text.lines().find(|line| line.trim_start().starts_with(start));
    let found = found.unwrap_or_else(|| panic!("no line begins with {start:?} in\n{text}"));
    found.split_whitespace().collect::<Vec<_>>().join(" ")
}
