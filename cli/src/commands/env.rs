//! `gputrail env`: the variables that load the library, as commands for a shell.

use super::options::{Excerpt, Lookback, Settings};
use crate::messages::say;
use crate::output::endings::{self, Holds};
use crate::wrapper::injection;
use anyhow::{Result, bail};
use gputrail_protocol::settings::{LOOKBACK, OUTPUT, TRIGGER};
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Options {
    /// Record to this file, or with --lookback save incidents into this directory; %p is the pid, %h the
    /// host and %r the rank. With neither the library is dormant until `gputrail capture` or a Perfetto
    /// daemon starts a session [variable: GPUTRAIL_OUTPUT]
    #[arg(short, long, value_name = "PATH")]
    output: Option<OsString>,
    #[command(flatten)]
    excerpt: Excerpt,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    lookback: Lookback,
}

pub fn run(options: &Options) -> Result<String> {
    let given =
        [options.excerpt.variables(), options.settings.variables(), options.lookback.variables()]
            .concat();
    if let Some(output) = &options.output {
        let looks_back = given.iter().any(|(name, _)| [LOOKBACK.name, TRIGGER.name].contains(name));
        let holds = if looks_back { Holds::Incidents } else { Holds::Trace };
        endings::say_if_misleading(output.as_ref(), holds);
    }
    let output = options.output.as_ref().map(|path| absolute_pattern(path.as_ref())).transpose()?;
    let variables = injection::variables(output, given)?;
    // These decide whether and how the library records, and an earlier `env` may have set them.
    for name in [OUTPUT, LOOKBACK.name, TRIGGER.name] {
        let is_set = std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if is_set && variables.iter().all(|(given, _)| *given != name) {
            say(format!("{name} is set already, and holds until you unset it"));
        }
    }
    let mut script = String::new();
    for (name, value) in variables {
        let Some(value) = value.to_str() else {
            bail!("{name} would not be UTF-8, so it cannot be printed");
        };
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    Ok(script)
}

/// The traced program may start in another directory than this command did.
fn absolute_pattern(pattern: &Path) -> std::io::Result<OsString> {
    if pattern.is_absolute() {
        return Ok(pattern.into());
    }
    let here = injection::literal(&std::env::current_dir()?);
    Ok(Path::new(&here).join(pattern).into())
}
