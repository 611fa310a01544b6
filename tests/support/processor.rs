//! Perfetto's trace processor, in a few processes that all tests share. See `processor.js`.

use super::{Owned, ROOT, oracles};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;

/// There is a process for each core up to this, since each compiles the engine for itself.
const MAX_PROCESSES: usize = 4;

struct Processor {
    /// It ends when its stdin is closed, as it is when the tests end.
    process: Owned,
    results: BufReader<ChildStdout>,
}

#[derive(serde::Deserialize)]
struct Outcome {
    stdout: String,
    stderr: String,
    succeeded: bool,
}

impl Processor {
    fn start(shell: &Path) -> std::io::Result<Self> {
        let mut node = Command::new("node");
        node.arg(Path::new(ROOT).join("tests/support/processor.js")).arg(shell);
        let mut child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let results = BufReader::new(child.stdout.take().unwrap());
        Ok(Self { process: Owned(child), results })
    }

    fn run(&mut self, arguments: &[&str]) -> std::io::Result<Outcome> {
        let request = serde_json::to_string(arguments)?;
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{request}")?;
        let mut line = String::new();
        self.results.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// The processors that are idle. None stands for one that has not been started.
struct Pool {
    give_back: crossbeam_channel::Sender<Option<Processor>>,
    take: crossbeam_channel::Receiver<Option<Processor>>,
}

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let (give_back, take) = crossbeam_channel::unbounded();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for _ in 0..cores.min(MAX_PROCESSES) {
        give_back.send(None).unwrap();
    }
    Pool { give_back, take }
});

/// What `trace_processor_shell` prints with these arguments. None if it is not installed.
#[track_caller]
pub fn run(arguments: &[&str]) -> Option<String> {
    let shell = oracles::perfetto_tool("trace_processor_shell")?;
    let idle = POOL.take.recv().unwrap();
    let attempt = idle.map_or_else(|| Processor::start(&shell), Ok);
    let attempt = attempt.and_then(|mut processor| Ok((processor.run(arguments)?, processor)));
    // The pool gets its place back before any panic, or other tests would wait for ever.
    let outcome = match attempt {
        Ok((outcome, processor)) => {
            POOL.give_back.send(Some(processor)).unwrap();
            outcome
        }
        Err(error) => {
            POOL.give_back.send(None).unwrap();
            panic!("node could not run the trace processor: {error}");
        }
    };
    assert!(outcome.succeeded, "{arguments:?}: {}", outcome.stderr);
    Some(outcome.stdout)
}
