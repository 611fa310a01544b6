//! The memory that a look-back window takes.

use crate::bench::Bench;
use crate::load::{Load, Program};
use crate::numbers::number;
use crate::support::host::{Host, Vendor};
use crate::table::{head, row, target};
use crate::tool::Tool;

const RATE: u64 = 50_000;
const SECONDS: u64 = 30;

struct DefaultCap;

impl Program for DefaultCap {
    /// The window is a little longer than the load, so that no launch may be missing from it.
    fn host(&self, vendor: Vendor, tool: Tool) -> Host {
        let host = Load::held(RATE, SECONDS).host(vendor, tool);
        host.env("GPUTRAIL_LOOKBACK", format!("{}s", SECONDS + 5))
    }
}

pub fn run(bench: &Bench) {
    println!(
        "{SECONDS} s at 50,000 launches a second, once, with the default cap on the window. The peak \
         of resident memory is read before the snapshot, which must then hold every launch.\n"
    );
    head("Tool | Resident MiB, over no tool | Trace | Target");
    for tool in bench.chosen(&[Tool::LookBack]) {
        let base = bench.run(Tool::None, &Load::held(RATE, 1)).unwrap();
        let cells = bench.run(tool, &DefaultCap).map(|run| {
            let run = bench.checked(tool, run);
            let (added, kept) = (run.peak_mib - base.peak_mib, run.kept.expect("the tool records"));
            vec![
                number(added),
                kept.describe(tool),
                target(128, added <= 128.0 && kept.is_complete),
            ]
        });
        let cells = cells.inspect_err(|_| bench.blame(tool)).unwrap_or_else(|why| vec![why]);
        row([tool.label().into()].into_iter().chain(cells));
    }
}
