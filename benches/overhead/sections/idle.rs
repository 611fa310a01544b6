//! The CPU that a tool uses while the program does nothing.

use crate::bench::Bench;
use crate::load::Load;
use crate::numbers::Spread;
use crate::table::{head, row, target};
use crate::tool::Tool;
use std::time::{Duration, Instant};

/// For tools and simulators to notice that the program has gone quiet.
const GRACE: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(2);

pub fn run(bench: &Bench) {
    println!(
        "A program makes 1,000 launches and then waits. All the tools run side by side, and each \
         process's CPU is read every {WINDOW:?}.\n"
    );
    head("Tool | % of a core | Trace | Target");
    let load = Load { events: 1000, ..Load::held(200_000, 1) };
    let start = |tool| {
        let mut subject = bench.start(tool, &load)?;
        Ok::<_, String>((subject.run()?, subject, Vec::new()))
    };
    let mut all: Vec<_> =
        bench.chosen(&Tool::COMPARED).into_iter().map(|tool| (tool, start(tool))).collect();
    std::thread::sleep(GRACE);
    for window in 0..=bench.options.rounds {
        std::thread::sleep(if window == 0 { Duration::ZERO } else { WINDOW });
        for (_, subject, readings) in all.iter_mut().flat_map(|(_, started)| started) {
            readings.push((Instant::now(), subject.process.cpu()));
        }
    }
    for (tool, started) in all {
        let cells = started.and_then(|(run, mut subject, readings)| {
            let kept = bench.checked(tool, subject.check(run)?).kept;
            let percent = |[(then, before), (now, after)]: &[(Instant, Duration); 2]| {
                100.0 * (*after - *before).div_duration_f64(*now - *then)
            };
            let used: Spread = readings.array_windows().map(percent).collect();
            let is_judged = tool.records() && !tool.is_predecessor();
            Ok(vec![
                used.to_string(),
                kept.map(|kept| kept.describe(tool)).unwrap_or_default(),
                if is_judged { target("under 0.5", used.median < 0.5) } else { String::new() },
            ])
        });
        let cells = cells.inspect_err(|_| bench.blame(tool)).unwrap_or_else(|why| vec![why]);
        row([tool.label().into()].into_iter().chain(cells));
    }
}
