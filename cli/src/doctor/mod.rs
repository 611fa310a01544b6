//! `gputrail doctor`: what will work on this machine, and what to do about the rest.

mod amd;
mod daemon;
mod finding;
mod install;
mod loading;
mod nvidia;
mod rivals;
mod variables;

use anyhow::Result;
use finding::{Finding, Level, Topic};
use gputrail_model::gpu::Gpu;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What is known of one vendor.
struct Checked {
    has_gpu: bool,
    findings: Vec<Finding>,
}

impl Checked {
    fn without_gpu(finding: Finding) -> Self {
        Self { has_gpu: false, findings: vec![finding] }
    }
}

/// As in "2 x NVIDIA H100 (CC_90)".
fn summary<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Option<String> {
    let mut kinds = std::collections::BTreeMap::<String, usize>::new();
    for Gpu { model, architecture, .. } in gpus {
        let architecture = architecture.as_ref().map(|name| format!(" ({name})"));
        let kind = [model.as_deref().unwrap_or("GPU"), &architecture.unwrap_or_default()].concat();
        *kinds.entry(kind).or_default() += 1;
    }
    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} x {kind}")).collect();
    (!kinds.is_empty()).then(|| kinds.join(", "))
}

fn examine() -> Vec<Finding> {
    let (mut findings, vendors) = (install::check(), [nvidia::check(), amd::check()]);
    let has_gpu = vendors.iter().any(|vendor| vendor.has_gpu);
    findings.extend(vendors.into_iter().flat_map(|vendor| vendor.findings));
    if !has_gpu {
        findings.push(Topic::Machine.problem(
            "there is no GPU that gputrail can use",
            "see the lines for the vendor that you expected; `gputrail demo` needs no GPU",
        ));
    }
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
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(!is_ready))),
    }
}
