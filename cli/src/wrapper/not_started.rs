//! The error of a command that could not be started.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

#[derive(Debug)]
pub struct NotStarted {
    pub program: String,
    pub error: std::io::Error,
}

impl NotStarted {
    /// As a shell has it.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }

    /// For what would have worked at a shell's prompt, or looks as if it should.
    fn advice(&self) -> Option<&'static str> {
        let program = &self.program;
        if Path::new(program).is_file() {
            let is_bare = !program.contains('/');
            if program.ends_with(".py") {
                Some("put `python3` before a script")
            } else {
                is_bare.then_some("a program in this directory needs ./ before its name")
            }
        } else if program.split_once('=').is_some_and(|(name, _)| !name.contains([' ', '/'])) {
            Some("set a variable before `gputrail`, or put `env` before it")
        } else if program.contains(' ') {
            Some("leave out the quotes around a command, or put `sh -c` before it")
        } else {
            None
        }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "cannot run {}: {}", self.program, self.error)?;
        match self.advice() {
            Some(advice) => write!(out, "; {advice}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for NotStarted {}
