//! Traces recorded on real GPUs, replayed: the size of our trace, and the CPU it takes.

use crate::bench::Bench;
use crate::load::Replay;
use crate::numbers::number;
use crate::subject::Run;
use crate::support::host::Vendor;
use crate::support::oracles;
use crate::table::{head, row, rows, target};
use crate::tool::Tool;

const SPEED: u64 = 4;

struct Workload {
    name: &'static str,
    vendor: Vendor,
    /// Those in the `.debug` categories, counted from the file.
    hidden_calls: u64,
    /// For the large ones, which are timed: the loops that make about 1.2 s of the recording.
    loops: Option<u64>,
}

const fn workload(name: &'static str, vendor: Vendor, hidden: u64, loops: Option<u64>) -> Workload {
    Workload { name, vendor, hidden_calls: hidden, loops }
}

const ALL: [Workload; 6] = [
    workload("a100-train-nccl-graphs", Vendor::Cuda, 0, Some(1)),
    workload("b200-vllm-prefill-eager", Vendor::Cuda, 0, Some(14)),
    workload("pair-rank0", Vendor::Cuda, 0, None),
    workload("pair-rank1", Vendor::Cuda, 0, None),
    workload("mi300x-diffusion-triton", Vendor::Hip, 12_507, Some(1)),
    workload("mi300x-sglang-decode-graph", Vendor::Hip, 2, None),
];

impl Workload {
    fn replay(&self, loops: u64) -> Option<Replay> {
        let path = oracles::data(&format!("workloads/{}.json.gz", self.name))?;
        Some(Replay { path, loops, speed: SPEED, hidden_calls: self.hidden_calls })
    }
}

fn size(bench: &Bench, workload: &Workload, tool: Tool) -> Result<Vec<String>, String> {
    let replay = workload.replay(1).ok_or("the file is missing")?;
    let run = bench.run(tool, &replay).inspect_err(|_| bench.blame(tool))?;
    let kept = bench.checked(tool, run).kept.expect("the tool records");
    let each = kept.bytes as f64 / kept.events as f64;
    let is_judged = tool == Tool::File && workload.loops.is_some();
    let mut cells = Vec::from([kept.events as f64, kept.bytes as f64, each].map(number));
    cells.push(kept.describe(tool));
    cells.push(if is_judged { target(16, each <= 16.0) } else { String::new() });
    Ok(cells)
}

pub fn run(bench: &Bench) {
    let workloads = || ALL.iter().filter(|workload| workload.vendor == bench.vendor);
    println!("Each is played once. An event is a kernel, copy, memset or call in the trace.\n");
    head("Workload | Tool | Events | Bytes | Bytes for each | Trace | Target");
    for workload in workloads() {
        for tool in bench.chosen(&[Tool::File, Tool::Predecessor]) {
            if tool == Tool::File || workload.loops.is_some() {
                let cells = size(bench, workload, tool).unwrap_or_else(|why| vec![why]);
                row([workload.name, tool.label()].map(String::from).into_iter().chain(cells));
            }
        }
    }
    println!(
        "\nThe large ones are played for about 1.2 s of the recording, at {SPEED} times its pace. \
         Figures are the process's CPU ns for each event played, and + is over the floor.\n"
    );
    head("Workload | Tool | Process | Trace");
    for workload in workloads() {
        let Some(replay) = workload.loops.and_then(|loops| workload.replay(loops)) else {
            continue;
        };
        let rounds = &bench.compare(&Tool::RECORDING, &replay);
        rows(&[workload.name], rounds, |tool| {
            vec![rounds.cell(tool, Run::event_ns), rounds.traces(tool)]
        });
    }
}
