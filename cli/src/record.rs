//! `gputrail record`: each process writes a file of its own, and they are joined at the end.

use crate::options::Settings;
use crate::{child, injection, parts, say};
use anyhow::{Context, Result, ensure};
use gputrail::settings::THREAD_TRACE_DIR;
use gputrail::sinks::preamble;
use gputrail_cli::report;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// For traced processes that outlive the command.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(5);
/// A trace up to this size is read back for its loss, which takes a second or two.
const CHECKED_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The trace to write. One that exists is replaced at the end, unless nothing was recorded
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    record(
        Command::new(&options.command[0]).args(&options.command[1..]),
        &options.output,
        &options.settings,
    )
}

pub fn record(command: &mut Command, output: &Path, settings: &Settings) -> Result<ExitStatus> {
    let destination = Destination::prepare(output)
        .with_context(|| format!("cannot write {}", output.display()))?;
    let (mut pattern, mut variables) =
        (injection::literal(destination.parts.path()), settings.variables());
    pattern.push("/%h-%p.pftrace");
    let beside =
        if destination.is_stream { &std::path::absolute("gputrail")? } else { &destination.path };
    let thread_trace = settings.thread_trace_beside(beside);
    variables.extend(
        thread_trace.iter().map(|directory| (THREAD_TRACE_DIR, injection::literal(directory))),
    );
    let status = child::run(command.envs(injection::variables(Some(pattern), variables)?))?;
    if let Some(directory) = thread_trace.filter(|directory| directory.is_dir()) {
        say(format!("the thread trace is in {}", directory.display()));
    }
    if let Err(error) = destination.finish(output) {
        let kept = destination.parts.keep();
        let error = error.context(format!(
            "each process's trace is kept in {}, but {} could not be written",
            kept.display(),
            output.display()
        ));
        // The command's own failure matters more to a caller than ours.
        ensure!(!status.success(), error);
        say(format!("{error:#}"));
    }
    Ok(status)
}

struct Destination {
    path: PathBuf,
    /// Beside the trace, where a recording that is killed leaves what it has.
    parts: TempDir,
    /// A pipe or a device, which is written to and not replaced.
    is_stream: bool,
}

impl Destination {
    /// Fails now, rather than after a long run.
    fn prepare(output: &Path) -> Result<Self> {
        ensure!(
            !output.is_dir() && !output.as_os_str().as_bytes().ends_with(b"/"),
            "it is a directory; name a file"
        );
        let is_stream = output.metadata().is_ok_and(|found| !found.is_file());
        let path = output.canonicalize().or_else(|_| std::path::absolute(output))?;
        let directory =
            path.parent().filter(|_| !is_stream).map_or_else(std::env::temp_dir, Path::to_owned);
        ensure!(directory.is_dir(), "the directory {} does not exist", directory.display());
        let parts = tempfile::Builder::new().prefix("gputrail-parts-").tempdir_in(directory)?;
        Ok(Self { path, parts, is_stream })
    }

    fn finish(&self, shown: &Path) -> Result<()> {
        let (directory, began) = (self.parts.path(), Instant::now());
        while let [pid, ..] = parts::writers(directory)?[..] {
            if began.elapsed() > STRAGGLER_PATIENCE {
                say(format!(
                    "process {pid} outlives the command; the trace holds what it has written so far"
                ));
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let parts = parts::list(directory)?;
        if !parts.iter().any(|part| part.has_events) {
            say(if parts.is_empty() { NOT_LOADED } else { NO_EVENTS });
            if self.path.metadata().is_ok_and(|found| found.len() > 0) {
                say(format!("{} is left as it was", shown.display()));
                return Ok(());
            }
        }
        if self.is_stream {
            return parts::join(&parts, &mut File::options().write(true).open(&self.path)?);
        }
        let mut whole = tempfile::NamedTempFile::new_in(directory)?;
        if parts.is_empty() {
            std::io::Write::write_all(
                &mut whole,
                &[preamble::header(), preamble::footer()].concat(),
            )?;
        }
        parts::join(&parts, whole.as_file_mut())?;
        let bytes = whole.persist(&self.path)?.metadata()?.len();
        let processes = report::counted(parts.len() as u64, "process", "processes");
        say(format!("wrote {} ({processes}, {})", shown.display(), report::size(bytes)));
        if let Some(Ok(found)) = (bytes <= CHECKED_BYTES).then(|| report::read(&self.path)) {
            found.warnings.iter().for_each(say);
            if found.lost > 0 {
                let lost = report::counted(found.lost, "record was", "records were");
                say(format!(
                    "{lost} lost; `gputrail report` says why, and a larger --memory helps with bursts"
                ));
            }
        }
        Ok(())
    }
}

const NOT_LOADED: &str = "the trace is empty: no process loaded the library. CUDA loads it when its driver starts, and HIP \
    with ROCm 7 or later; a container, sudo or a launcher that clears the environment needs the variables from `gputrail env`";
const NO_EVENTS: &str = "the trace is empty: the library was loaded, but saw no GPU work, call or range. Any line from \
    gputrail above says why; INJECTION_VERBOSE=1 says more";
