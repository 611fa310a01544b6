//! What gputrail costs, beside no tool, a tool that enables the same records and does nothing with
//! them, and the predecessor. It prints Markdown, and fails if a trace of gputrail's is incomplete.

#[allow(dead_code)]
#[path = "../../tests/support/mod.rs"]
mod support;

mod bench;
mod command_line;
mod load;
mod numbers;
mod predecessor;
mod process;
mod sections;
mod subject;
mod table;
mod tool;

use bench::Bench;
use command_line::CommandLine;
use std::process::ExitCode;
use std::time::Instant;

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> ExitCode {
    let CommandLine { sections, vendors, options } =
        match CommandLine::parse(std::env::args().skip(1)) {
            Ok(command_line) => command_line,
            Err(usage) => {
                eprintln!("{usage}");
                return ExitCode::from(2);
            }
        };
    // The build is not part of the first section's time.
    support::built("gputrail");
    println!(
        "Figures are medians of interleaved rounds ({}), with the lowest and highest. The recording \
         predecessor takes part in a third of them, except for eager launches. All are from the \
         simulators, on {} cores, and leave out the vendor's own cost.",
        options.rounds,
        std::thread::available_parallelism().map_or(1, usize::from)
    );
    let mut faults = 0;
    for vendor in vendors {
        let bench = Bench::new(vendor, &options);
        for section in &sections {
            println!("\n## {}: {}\n", vendor.pick("CUDA", "HIP"), section.title);
            let began = Instant::now();
            (section.run)(&bench);
            eprintln!("({} took {:.0?})", section.name, began.elapsed());
        }
        faults += bench.faults();
    }
    if faults == 0 {
        return ExitCode::SUCCESS;
    }
    eprintln!("{faults} runs failed or left an incomplete trace");
    ExitCode::FAILURE
}
