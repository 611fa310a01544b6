//! What the library adds to a launch, beside a tool that enables the same records and does nothing.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use support::host::{Host, INJECTION_VARIABLES, Vendor, compile, compile_library};

const EVENTS: u64 = 400_000;
const PER_SECOND: u64 = 200_000;
const ROUNDS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    None,
    Dormant,
    Floor,
    Recording,
}

/// For each event.
#[derive(Clone, Copy)]
struct Cost {
    thread_ns: f64,
    process_ns: f64,
    allocations: u64,
}

fn children_cpu_ns() -> f64 {
    // SAFETY: zeroed bytes are a valid `rusage`, and it is valid for the write.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3)
        .sum()
}

fn measure(vendor: Vendor, event: &str, tool: Tool) -> Cost {
    let host = Host::new(vendor, compile("launches.c", &[])).args([
        event,
        &EVENTS.to_string(),
        &PER_SECOND.to_string(),
    ]);
    let host = match tool {
        Tool::None => host.untraced(),
        Tool::Dormant => host.dormant(),
        Tool::Floor => INJECTION_VARIABLES
            .iter()
            .fold(host, |host, name| host.env(name, compile_library("floor.c"))),
        Tool::Recording => host,
    };
    let before = children_cpu_ns();
    let run = host.run_alone("").quiet();
    let process_ns = (children_cpu_ns() - before) / EVENTS as f64;
    if tool == Tool::Recording {
        let launches = if event == "launch" { EVENTS } else { 0 };
        assert_eq!(
            run.trace().reported(["kernels", "api_calls", "lost"]),
            [launches, launches, 0],
            "the trace is incomplete"
        );
    }
    let printed = support::last_json_line(&run.stdout);
    Cost {
        thread_ns: printed["thread_ns"].as_f64().unwrap(),
        process_ns,
        allocations: printed["allocations"].as_u64().unwrap(),
    }
}

/// The median, and the lowest and highest.
fn spread(values: impl Iterator<Item = f64>) -> String {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    format!("{:.0} ({:.0} to {:.0})", values[values.len() / 2], values[0], values[values.len() - 1])
}

fn main() {
    println!(
        "{EVENTS} events at {PER_SECOND} a second, {ROUNDS} interleaved rounds; nanoseconds for each event.\n"
    );
    println!(
        "| Vendor | Event | gputrail | Against | Thread, base | Thread, added | Allocations, added | Process, base | Process, added |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (vendor, event) in [Vendor::Cuda, Vendor::Hip]
        .into_iter()
        .flat_map(|vendor| [(vendor, "launch"), (vendor, "range")])
    {
        for (ours, base, names) in [
            (Tool::Recording, Tool::Floor, "to a file | floor"),
            (Tool::Dormant, Tool::None, "dormant | no tool"),
        ] {
            let rounds =
                [(); ROUNDS].map(|()| [base, ours].map(|tool| measure(vendor, event, tool)));
            let columns = |part: fn(Cost) -> f64| {
                [
                    spread(rounds.iter().map(|&[base, _]| part(base))),
                    spread(rounds.iter().map(|&[base, ours]| part(ours) - part(base))),
                ]
                .join(" | ")
            };
            let allocations = rounds
                .iter()
                .map(|[base, ours]| ours.allocations.saturating_sub(base.allocations))
                .max()
                .unwrap();
            let (thread, process) =
                (columns(|cost| cost.thread_ns), columns(|cost| cost.process_ns));
            println!(
                "| {} | {event} | {names} | {thread} | {allocations} | {process} |",
                vendor.pick("CUDA", "HIP")
            );
        }
    }
}
