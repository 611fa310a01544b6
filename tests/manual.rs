//! What the manual says can be pasted, or looked up.

use crate::support::daemon::Daemon;
use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;
use crate::support::{ROOT, gputrail, succeed};
use gputrail_protocol::settings::Settings;
use std::path::Path;

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join("docs").join(name)).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let inside = page.split("```").skip(1).step_by(2);
    let found: Vec<_> =
        inside.filter_map(|block| Some(block.strip_prefix(language)?.to_owned())).collect();
    assert!(found.len() > 1);
    found
}

#[test]
fn every_query_finds_rows_in_the_demos_trace() {
    let directory = tempfile::tempdir().unwrap();
    succeed(gputrail().arg("demo").current_dir(&directory));
    let trace = Trace(directory.path().join("demo.pftrace"));
    for query in blocks(&page("reference/trace.md"), "sql") {
        assert!(trace.table(&query).is_none_or(|rows| !rows.is_empty()), "{query}");
    }
}

#[test]
fn every_config_records_kernels_and_its_counters() {
    let Some(mut daemon) = Daemon::started() else { return };
    for config in blocks(&page("reference/daemon.md"), "textproto") {
        let mut host = daemon
            .serve(Host::script(Vendor::Cuda).dormant())
            .env("GPUTRAIL_TRIGGER", "api:*Malloc>0ns")
            .start();
        host.step("open; kernel gemm");
        let mut session = daemon.record(&config.replace("duration_ms: 5000", ""));
        host.wait_for_sessions(3);
        host.step("launch 12; sleep 1500; call Malloc 0");
        let trace = if config.contains("trigger_config") {
            assert!(session.process.wait().success());
            Trace(session.path)
        } else {
            session.stop()
        };
        let report = trace.report();
        let has_counters =
            report["samples"][0].is_object() || report["top_kernels"][0]["counters"].is_array();
        assert_eq!(
            (&report["kernels"], has_counters),
            (&12.into(), config.contains("gpu.counters")),
            "{config}"
        );
    }
}

#[test]
fn every_variable_is_listed() {
    let (listed, asked) = (page("reference/settings.md"), std::cell::RefCell::new(Vec::new()));
    let variable = |name: &str| {
        asked.borrow_mut().push(name.to_owned());
        Some("1".into())
    };
    Settings::read(variable, drop);
    let missing: Vec<_> =
        asked.take().into_iter().filter(|name| !listed.contains(&format!("`{name}`"))).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let pages = ["", "docs", "docs/guide", "docs/reference"]
        .map(|directory| Path::new(ROOT).join(directory).read_dir().unwrap());
    let pages = pages.into_iter().flatten().map(|entry| entry.unwrap().path());
    let anchor = |heading: &str| {
        let title =
            heading.split("](").next().unwrap().trim_start_matches(['#', ' ']).to_lowercase();
        title
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    for path in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |page: String| {
                page.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            let is_there = target.exists()
                && (heading.is_empty() || std::fs::read_to_string(&target).is_ok_and(has_heading));
            assert!(is_there, "{}: {link}", path.display());
        }
    }
}
