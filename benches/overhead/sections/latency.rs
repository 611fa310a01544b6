//! The real time that each launch takes, at a steady pace.

use super::{HABITS, habit_cells};
use crate::bench::Bench;
use crate::load::{Load, Shape};
use crate::numbers::number;
use crate::subject::Run;
use crate::table::{head, rows, target};
use crate::tool::Tool;

pub fn run(bench: &Bench) {
    println!(
        "One launch every 20 us for 1.5 s, each timed by the real clock, whose own cost is \
         included; ns. The thread spins between launches. The four counts are for each 1,000 \
         launches. \"Other threads\" is their CPU ns for each launch, over the floor.\n"
    );
    head(&format!("Tool | p50 | p99.9 | Longest | {HABITS} | Other threads | Trace | Targets"));
    // Longer than the predecessor's flush period, since it stalls launches during a flush.
    let load = Load { shape: Shape::Paced, events: 75_000, ..Load::held(50_000, 1) };
    let rounds = &bench.compare(&Tool::RECORDING, &load);
    rows(&[], rounds, |tool| {
        let spread = |tool, key| rounds.spread(tool, |run| run.get(key));
        let mut cells =
            Vec::from(["p50_ns", "p999_ns", "max_ns"].map(|key| spread(tool, key).to_string()));
        cells.extend(habit_cells(rounds, tool));
        cells.extend([rounds.cell(tool, Run::process_ns), rounds.traces(tool)]);
        let ratio = spread(tool, "p999_ns").median / spread(Tool::Floor, "p999_ns").median;
        let targets = [
            target(format!("p99.9 within 1.2 x the floor's ({} x)", number(ratio)), ratio <= 1.2),
            target("never asleep", spread(tool, "sleeps").highest == 0.0),
        ];
        let is_ours = !tool.is_base() && !tool.is_predecessor();
        cells.push(if is_ours { targets.join("; ") } else { String::new() });
        cells
    });
}
