//! The highest rate of launches that a tool records whole.

use crate::bench::Bench;
use crate::load::Load;
use crate::numbers::number;
use crate::table::{head, row, target};
use crate::tool::Tool;

const RATES: [u64; 15] = [
    1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 300_000, 400_000, 500_000, 750_000,
    1_000_000, 1_500_000, 2_000_000,
];
const HELD_SECONDS: u64 = 10;
/// A program that falls further behind than this has not held the rate.
const MOST_DELAY: f64 = 1.02;

/// Gives the process's CPU for each launch, or what went wrong.
fn hold(bench: &Bench, tool: Tool, rate: u64, seconds: u64) -> Result<Result<f64, String>, String> {
    let run = bench.run(tool, &Load::held(rate, seconds))?;
    let kept = run.kept.expect("the tool records");
    Ok(if !kept.is_complete {
        Err(kept.percent())
    } else if run.get("seconds") > seconds as f64 * MOST_DELAY {
        Err(format!("reached only {}", number(run.get("kernels") / run.get("seconds"))))
    } else {
        Ok(run.process_ns())
    })
}

/// Short trials bisect the rates. The best is then held, or failing that the ones below it.
fn cells(bench: &Bench, tool: Tool, rates: &[u64]) -> Result<[String; 4], String> {
    let (mut passed, mut failed, mut limit) = (1, rates.len(), String::new());
    let mut passes = |rate: u64, seconds| {
        let held = hold(bench, tool, rate, seconds)?;
        if let Err(what) = &held {
            limit = format!("{} for {seconds} s: {what}", number(rate as f64));
        }
        Ok::<_, String>(held.ok())
    };
    // The predecessor loses records only around a flush, which one second may not reach.
    let trial_seconds = if tool.is_predecessor() { 3 } else { 1 };
    while passed < failed {
        let middle = passed.midpoint(failed);
        match passes(rates[middle], trial_seconds)? {
            Some(_) => passed = middle + 1,
            None => failed = middle,
        }
    }
    let (mut best, mut cost) = (0, String::new());
    for &rate in rates[..passed].iter().rev() {
        if let Some(process_ns) = passes(rate, HELD_SECONDS)? {
            (best, cost) = (rate, number(process_ns));
            break;
        }
    }
    let goal = match tool {
        Tool::Predecessor => String::new(),
        Tool::LookBack => target("1,000,000", best >= 1_000_000),
        _ => target("500,000", best >= 500_000),
    };
    Ok([if best == 0 { "none".into() } else { number(best as f64) }, cost, limit, goal])
}

pub fn run(bench: &Bench) {
    let rates = bench.options.rate.map_or(RATES.to_vec(), |rate| vec![rate]);
    println!(
        "One thread launches in bursts of 500 for {HELD_SECONDS} s, once. The program must keep the \
         pace, and the trace must hold every kernel and call. The rates to choose from are {}. CPU \
         is the whole process's, with the simulator's.\n",
        rates.iter().map(|&rate| number(rate as f64)).collect::<Vec<_>>().join("; ")
    );
    head("Tool | Launches a second | CPU ns for each | Lowest that failed | Target");
    for tool in bench.chosen(&Tool::RECORDING) {
        // Past these the predecessor's backlog takes minutes, and the daemon's buffer is full.
        let most = match tool {
            Tool::Predecessor => 50_000,
            Tool::Daemon => 1_000_000,
            _ => u64::MAX,
        };
        let sane = rates.partition_point(|&rate| rate <= most).max(1);
        let cells = cells(bench, tool, &rates[..sane]).inspect_err(|_| bench.blame(tool));
        row([tool.label().into()].into_iter().chain(cells.map_or_else(|why| vec![why], Vec::from)));
    }
}
