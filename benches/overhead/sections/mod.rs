//! The tables. Each says how it was measured.

mod bursts;
mod idle;
mod latency;
mod rate;
mod report;
mod scaling;
mod startup;
mod window;
mod workloads;

use crate::bench::{Bench, Rounds};
use crate::numbers::number;
use crate::subject::Run;
use crate::tool::Tool;

pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn(&Bench),
}

pub static ALL: [Section; 12] = [
    Section { name: "launch", title: "eager launches", run: bursts::launches },
    Section { name: "threads", title: "several launching threads", run: bursts::threads },
    Section { name: "graphs", title: "graphs", run: bursts::graphs },
    Section { name: "ranges", title: "ranges", run: bursts::ranges },
    Section { name: "latency", title: "launch time at a steady pace", run: latency::run },
    Section { name: "rate", title: "highest rate with no loss", run: rate::run },
    Section { name: "workloads", title: "real workloads", run: workloads::run },
    Section { name: "idle", title: "an idle program", run: idle::run },
    Section { name: "startup", title: "start-up", run: startup::run },
    Section { name: "window", title: "look-back memory", run: window::run },
    Section { name: "report", title: "`gputrail report`", run: report::run },
    Section { name: "scaling", title: "ten times as much", run: scaling::run },
];

/// What a launching thread should never do.
const HABITS: &str = "Allocations | Page faults | System calls | Sleeps";

/// For each 1,000 events after the warm-up, over all rounds.
fn habits(rounds: &Rounds<Run>, tool: Tool) -> [f64; 4] {
    let sum = |key| rounds.of(tool).iter().map(|run| run.get(key)).sum::<f64>();
    [
        ("allocations", "tallied"),
        ("faults", "tallied"),
        ("calling", "watched"),
        ("sleeps", "tallied"),
    ]
    .map(|(count, of)| 1000.0 * sum(count) / sum(of))
}

fn habit_cells(rounds: &Rounds<Run>, tool: Tool) -> [String; 4] {
    habits(rounds, tool).map(|rate| if rate.is_nan() { "not known".into() } else { number(rate) })
}
