//! `gputrail doctor`: what will work on this machine, and what to do about the rest.

mod amd;
mod daemon;
mod finding;
mod install;
mod loading;
mod nvidia;
mod rivals;
mod stacks;
mod variables;
mod vendor;

use crate::messages::print;
use anyhow::Result;
use finding::{Finding, Level, Topic};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn examine() -> Vec<Finding> {
    let mut findings = install::check();
    let vendors = [nvidia::check(), amd::check()];
    let has_gpu = vendors.iter().any(|vendor| vendor.has_gpu);
    findings.extend(vendors.into_iter().flat_map(|vendor| vendor.findings));
    if !has_gpu {
        findings.push(Topic::Machine.problem(
            "there is no GPU that gputrail can use",
            "see the lines for the vendor that you expected; `gputrail demo` needs no GPU",
        ));
    }
    findings.extend(stacks::check());
    findings.extend(rivals::check());
    let (settings, mut of_variables) = variables::check();
    findings.push(daemon::check(&settings));
    of_variables.extend(loading::check());
    if of_variables.is_empty() {
        of_variables.push(Topic::Variables.ok("none is stale, misspelt or unreadable"));
    }
    findings.extend(of_variables);
    findings
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let findings = examine();
    let is_ready = findings.iter().all(|finding| finding.level != Level::Problem);
    let text = if options.json {
        let version = env!("CARGO_PKG_VERSION");
        let all = serde_json::json!({"version": version, "ready": is_ready, "findings": findings});
        format!("{all:#}\n")
    } else {
        finding::render(&findings)
    };
    print(&text)?;
    Ok(if is_ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
