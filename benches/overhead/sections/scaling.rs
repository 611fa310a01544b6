//! Whether the cost of a kernel stays the same at ten times the threads, names, length or graph size.

use crate::bench::{Bench, Rounds};
use crate::load::{Load, Program};
use crate::numbers::number;
use crate::subject::Run;
use crate::support::host::{Host, Vendor};
use crate::table::{head, rows, target};
use crate::tool::Tool;

/// What the noise of two medians can explain.
const MOST_GROWTH: f64 = 1.25;
const EAGER: Load = Load { events: 60_000, ..Load::EAGER };

/// Ten times as long. The floor keeps nothing, so its cost for each launch needs no longer run.
struct Long(Load);

impl Program for Long {
    fn host(&self, vendor: Vendor, tool: Tool) -> Host {
        let events = self.0.events * if tool.is_base() { 1 } else { 10 };
        Load { events, ..self.0 }.host(vendor, tool)
    }
}

pub fn run(bench: &Bench) {
    println!(
        "200,000 kernels a second. Figures are the process's CPU ns for each kernel and its peak of \
         resident memory, and + is over the floor. Growth is against the first load of that kind.\n"
    );
    head("Load | Tool | Process | Resident, MiB | Trace | Target");
    // One tool is enough, unless the command line names others.
    let is_picked = bench.options.tools.len() < Tool::COMPARED.len();
    let tools = &[Tool::File, Tool::Daemon, Tool::LookBack][..if is_picked { 3 } else { 1 }];
    let measure = |name, program: &dyn Program, plain: Option<&Rounds<Run>>| {
        let rounds = bench.compare(tools, program);
        rows(&[name], &rounds, |tool| {
            let added = |rounds: &Rounds<Run>| rounds.added(tool, Run::process_ns).median;
            let growth =
                plain.filter(|_| !tool.is_base()).map(|plain| added(&rounds) / added(plain));
            let judge = |growth: f64| {
                let words = format!("growth within {MOST_GROWTH} x ({} x)", number(growth));
                target(words, growth <= MOST_GROWTH)
            };
            vec![
                rounds.cell(tool, Run::process_ns),
                rounds.cell(tool, |run| run.peak_mib),
                rounds.traces(tool),
                growth.map(judge).unwrap_or_default(),
            ]
        });
        rounds
    };
    let eager = measure("1 thread, 100 names, 60,000 launches", &EAGER, None);
    measure("10 threads", &Load { threads: 10, ..EAGER }, Some(&eager));
    measure("600,000 launches", &Long(EAGER), Some(&eager));
    // Each name is launched as often as before, since a name is work too.
    measure("1,000 names, 600,000 launches", &Long(Load { names: 1000, ..EAGER }), Some(&eager));
    let graphs = measure("graphs of 2,000 nodes", &Load::GRAPHS, None);
    measure("graphs of 20,000 nodes", &Load { nodes: 20_000, ..Load::GRAPHS }, Some(&graphs));
}
