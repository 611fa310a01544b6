//! The speed and memory of `gputrail report`.

use crate::bench::Bench;
use crate::load::Load;
use crate::numbers::{Spread, number};
use crate::support::gputrail;
use crate::support::trace::Trace;
use crate::table::{head, row, target};
use crate::tool::Tool;
use std::process::Stdio;
use std::time::Instant;

const LAUNCHES: u64 = 100_000;
/// Ten times the events may take this much more memory and still count as flat.
const MOST_GROWTH: f64 = 1.25;

/// The events that it counted, its seconds, and its peak of resident memory in MiB.
fn report(trace: &Trace) -> [f64; 3] {
    let (mut command, began) = (gputrail(), Instant::now());
    command.args(["report", "--json"]).arg(&trace.0).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let printed = std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    // SAFETY: zeroed bytes are valid for both structs, which are valid for the writes. The system
    // call, unlike libc's function, gives the usage, and WNOWAIT leaves the child to `wait`.
    let usage = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOWAIT;
        libc::syscall(libc::SYS_waitid, libc::P_PID, child.id(), &mut info, flags, &mut usage);
        usage
    };
    let seconds = began.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success() && usage.ru_maxrss > 0);
    let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let events = ["kernels", "api_calls"].map(|key| printed[key].as_f64().unwrap());
    [events.iter().sum(), seconds, usage.ru_maxrss as f64 / 1024.0]
}

fn measure(bench: &Bench, events: u64) -> Result<Vec<[f64; 3]>, String> {
    let mut subject = bench.start(Tool::File, &Load { events, ..Load::EAGER })?;
    subject.run()?;
    let trace = subject.save()?.expect("the tool records");
    subject.process.end()?;
    Ok((0..bench.options.rounds).map(|_| report(&trace)).collect())
}

pub fn run(bench: &Bench) {
    println!(
        "It reads a compressed file of eager launches. An event is a kernel or a call, and the time \
         is real time from start to exit.\n"
    );
    head("Events | Events a second | Peak resident, MiB | Trace | Targets");
    let mut first_peak = None;
    for launches in [LAUNCHES, 10 * LAUNCHES] {
        let runs = match measure(bench, launches) {
            Ok(runs) => runs,
            Err(why) => {
                bench.blame(Tool::File);
                return row([why]);
            }
        };
        let speed: Spread = runs.iter().map(|[events, seconds, _]| events / seconds).collect();
        let peak: Spread = runs.iter().map(|[.., peak]| *peak).collect();
        let mut targets = vec![target("2,000,000", speed.median >= 2e6)];
        targets.extend(first_peak.replace(peak.median).map(|first| {
            target(format!("memory within {MOST_GROWTH} x"), peak.median <= first * MOST_GROWTH)
        }));
        let is_complete = runs[0][0] == 2.0 * launches as f64;
        if !is_complete {
            bench.blame(Tool::File);
        }
        let trace = if is_complete { "complete" } else { "**INCOMPLETE**" }.into();
        row([number(runs[0][0]), speed.to_string(), peak.to_string(), trace, targets.join("; ")]);
    }
}
