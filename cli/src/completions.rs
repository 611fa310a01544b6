//! `gputrail completions`: a script made from the arguments that the command really takes.

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Options {
    /// The shell that is to read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn script(options: &Options) -> Result<String> {
    let (mut command, mut script) = (<crate::Arguments as clap::CommandFactory>::command(), vec![]);
    clap_complete::generate(options.shell, &mut command, "gputrail", &mut script);
    Ok(String::from_utf8(script)?)
}
