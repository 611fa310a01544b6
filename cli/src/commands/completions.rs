//! `gputrail completions`: a script made from the arguments that the command really takes.

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Options {
    /// The shell that is to read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(options: &Options, mut command: clap::Command) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "gputrail", &mut script);
    Ok(String::from_utf8(script)?)
}
