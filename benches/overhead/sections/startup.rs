//! What a tool with no session adds to the vendor's start.

use crate::bench::Bench;
use crate::load::Load;
use crate::table::{head, rows, target};
use crate::tool::Tool;

/// A run is short and noisy, so each round asked for is this many.
const REPEATS: usize = 5;

pub fn run(bench: &Bench) {
    println!(
        "No daemon is running. \"Start\" is the real time of the call that starts the vendor and \
         loads the tool. CPU and memory are the whole process's once it is quiet. + is over no \
         tool.\n"
    );
    head("Tool | Start, ms | CPU, ms | Resident, MiB | Target");
    let tools = [Tool::Dormant, Tool::PredecessorDormant];
    let rounds = &bench.interleave(
        &tools,
        |_| bench.options.rounds * REPEATS,
        |tool| {
            let mut subject = bench.start(tool, &Load { names: 1, ..Load::EAGER })?;
            let figures = [
                subject.opened["open_ns"].as_f64().unwrap() / 1e6,
                subject.process.settled_cpu().as_secs_f64() * 1e3,
                subject.process.peak_mib(),
            ];
            subject.process.end().map(|()| figures)
        },
    );
    rows(&[], rounds, |tool| {
        let mut cells: Vec<_> = (0..3).map(|index| rounds.cell(tool, |run| run[index])).collect();
        let goal = target("start 3", rounds.added(tool, |run| run[0]).median <= 3.0);
        cells.push(if tool == Tool::Dormant { goal } else { String::new() });
        cells
    });
}
