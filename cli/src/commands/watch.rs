//! `gputrail watch`.

use super::options::{Lookback, Settings};
use crate::watch::{Voice, watch};
use crate::wrapper::Wrapper;
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

#[derive(clap::Args)]
pub struct Options {
    /// The directory for a file of each incident; it is made if need be
    #[arg(short, long, value_name = "DIR", default_value = "gputrail-incidents")]
    output: PathBuf,
    #[command(flatten)]
    lookback: Lookback,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    let variables = [options.lookback.variables(), options.settings.variables()].concat();
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    watch(&mut Wrapper::begin(), &mut command, &options.output, variables, Voice::Explaining)
}
