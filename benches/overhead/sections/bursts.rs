//! The cost of each event, on its thread and in the process.

use super::{HABITS, habit_cells, habits};
use crate::bench::{Bench, Rounds};
use crate::load::{Load, Shape};
use crate::numbers::number;
use crate::subject::Run;
use crate::table::{head, rows, target};
use crate::tool::Tool;

fn thread_ns(run: &Run) -> f64 {
    run.get("p50_ns")
}

fn introduce(load: Load, what: &str, first_columns: &str) {
    let fewer = match load.predecessor_divisor {
        1 => String::new(),
        divisor => format!("; the predecessor gets 1/{divisor} of them"),
    };
    println!(
        "{} {what}, at {} a second{fewer}. Figures are CPU ns for each, \
         and + is over the floor, or over no tool where nothing records. \"Thread\" is the median \
         burst on a launching thread. \"Process\" is all threads until the tool has caught up. The \
         four counts are the launching threads' for each 1,000, the simulator's included; several \
         system calls in one launch count as one.\n",
        number(load.events as f64),
        number(load.rate as f64)
    );
    head(&format!("{first_columns} | Thread | {HABITS} | Process | Trace | Targets"));
}

fn print(first: &[&str], rounds: &Rounds<Run>, targets: impl Fn(Tool) -> Vec<String>) {
    rows(first, rounds, |tool| {
        let mut cells = vec![rounds.cell(tool, thread_ns)];
        cells.extend(habit_cells(rounds, tool));
        let is_ours = !tool.is_base() && !tool.is_predecessor();
        let targets = if is_ours { targets(tool).join("; ") } else { String::new() };
        cells.extend([rounds.cell(tool, Run::process_ns), rounds.traces(tool), targets]);
        cells
    });
}

fn thread_target(rounds: &Rounds<Run>, tool: Tool, most: f64) -> String {
    target(format!("thread {most}"), rounds.added(tool, thread_ns).median <= most)
}

fn habit_target(rounds: &Rounds<Run>, tool: Tool) -> String {
    let (ours, base) = (habits(rounds, tool), habits(rounds, tool.base()));
    // A count that is not known passes no judgement.
    let adds_some = (0..3).any(|habit| ours[habit] > base[habit]);
    target("no allocation, fault or call", !adds_some)
}

fn process_target(rounds: &Rounds<Run>, tool: Tool) -> String {
    let added = |tool| rounds.added(tool, Run::process_ns).median;
    let (most, why) = match tool {
        Tool::File => (1000.0, ""),
        Tool::LookBack => (300.0, ""),
        _ => (added(Tool::Predecessor) / 20.0, " (1/20 of the predecessor's)"),
    };
    if most.is_nan() {
        return "process 1/20 of the predecessor's, which was not measured".into();
    }
    target(format!("process {}{why}", number(most)), added(tool) <= most)
}

pub fn launches(bench: &Bench) {
    introduce(Load::EAGER, "launches of 100 kernels, in bursts of 500", "Tool");
    let rounds = &bench.compare_fully(&Tool::COMPARED, &Load::EAGER);
    print(&[], rounds, |tool| {
        if tool == Tool::Dormant {
            let base = rounds.spread(Tool::None, thread_ns);
            let is_noise = rounds.added(tool, thread_ns).median <= base.highest - base.lowest;
            return vec![target("thread within the spread of no tool", is_noise)];
        }
        vec![
            thread_target(rounds, tool, bench.vendor.pick(20.0, 100.0)),
            habit_target(rounds, tool),
            process_target(rounds, tool),
        ]
    });
}

/// The threads contend inside the simulator too, so their counts are not judged.
pub fn threads(bench: &Bench) {
    introduce(Load::EAGER, "launches in all, in bursts that begin together", "Threads | Tool");
    for threads in [2, 8] {
        let rounds = &bench.compare(&Tool::RECORDING, &Load { threads, ..Load::EAGER });
        print(&[&threads.to_string()], rounds, |tool| {
            vec![
                thread_target(rounds, tool, bench.vendor.pick(20.0, 100.0)),
                process_target(rounds, tool),
            ]
        });
    }
}

pub fn graphs(bench: &Bench) {
    introduce(Load::GRAPHS, "kernels, as nodes of a graph of 2,000", "Tool");
    let rounds = &bench.compare(&Tool::RECORDING, &Load::GRAPHS);
    print(&[], rounds, |tool| {
        vec![
            thread_target(rounds, tool, bench.vendor.pick(20.0, 100.0)),
            process_target(rounds, tool),
        ]
    });
}

/// The predecessor has no entry for NVTX, and no service for ROCTx.
pub fn ranges(bench: &Bench) {
    let load = Load { shape: Shape::Ranges, events: 60_000, ..Load::held(200_000, 1) };
    let what = bench.vendor.pick("NVTX", "ROCTx");
    introduce(load, &format!("{what} pushes, each with its pop, in bursts of 500"), "Tool");
    let rounds = &bench.compare(&[Tool::Dormant, Tool::File, Tool::Daemon, Tool::LookBack], &load);
    print(&[], rounds, |tool| {
        let most = if tool.records() { 100.0 } else { 10.0 };
        vec![thread_target(rounds, tool, most), habit_target(rounds, tool)]
    });
}
