//! `gputrail doctor`: with nothing installed, with NVIDIA's real wheels, and on the simulators.

use crate::support::daemon::Daemon;
use crate::support::host::{Host, INJECTION_VARIABLES, Vendor};
use crate::support::{Owned, built, gputrail, isolated, oracles, succeed, text};
use serde_json::Value;
use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// A machine whose vendor libraries are those linked into one directory.
struct Machine {
    command: Command,
    directory: TempDir,
}

impl Machine {
    fn bare() -> Self {
        let (mut command, directory) = (gputrail(), tempfile::tempdir().unwrap());
        command.arg("doctor").env("PATH", "").env_remove("HOME");
        command.env("LD_LIBRARY_PATH", directory.path()).current_dir(&directory);
        Self { command, directory }
    }

    fn with(self, simulator: &str, soname: &str) -> Self {
        let library = built(&format!("libgputrail_sim_{simulator}.so"));
        symlink(library, self.directory.path().join(soname)).unwrap();
        self
    }

    fn driver_only(quirks: &str) -> Self {
        Self::bare().with("cuda", "libcuda.so.1").env("GPUTRAIL_SIM", quirks)
    }

    fn nvidia(quirks: &str) -> Self {
        Self::driver_only(quirks).with("cupti", "libcupti.so.13")
    }

    fn amd(quirks: &str) -> Self {
        Self::bare().with("rocprofiler", "librocprofiler-sdk.so.1").env("GPUTRAIL_SIM", quirks)
    }

    fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    fn examine(mut self) -> Findings {
        Findings::of(self.command.arg("--json"))
    }
}

struct Findings(Vec<Value>);

impl Findings {
    /// Checks what holds for every run.
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        assert_eq!(text(&output.stderr), "");
        let all: Value = serde_json::from_slice(&output.stdout).unwrap();
        let findings = all["findings"].as_array().unwrap().clone();
        let is_ready = findings.iter().all(|finding| finding["level"] != "problem");
        assert_eq!(
            (&all["ready"], output.status.code()),
            (&is_ready.into(), Some(!is_ready as i32))
        );
        for finding in &findings {
            assert_eq!(finding["level"] == "ok", finding["advice"].is_null(), "{finding}");
        }
        Self(findings)
    }

    fn on(&self, topic: &str) -> Vec<&Value> {
        self.0.iter().filter(|finding| finding["topic"] == topic).collect()
    }

    /// The words may be in the text or in the advice.
    #[track_caller]
    fn has(self, topic: &str, level: &str, words: &[&str]) -> Self {
        let fits = |finding: &&Value| {
            let said = finding.to_string();
            finding["level"] == level && words.iter().all(|word| said.contains(word))
        };
        assert!(self.on(topic).iter().any(fits), "no {level} with {words:?} in {:#?}", self.0);
        self
    }

    #[track_caller]
    fn ready(self) -> Self {
        assert!(self.0.iter().all(|finding| finding["level"] != "problem"), "{:#?}", self.0);
        self
    }
}

/// Some tests need a machine that has nothing of the vendors' own.
fn has_no_vendor() -> bool {
    let marks = ["/dev/nvidiactl", "/dev/kfd", "/usr/local/cuda", "/opt/rocm"];
    let found = marks.into_iter().find(|mark| Path::new(mark).exists());
    found.inspect(|mark| eprintln!("skipped: this machine has {mark}")).is_none()
}

#[test]
fn with_nothing_installed_it_says_what_is_missing() {
    if !has_no_vendor() {
        return;
    }
    let findings = Machine::bare()
        .examine()
        .has("install", "ok", &[env!("CARGO_PKG_VERSION"), "libgputrail.so"])
        .has("nvidia", "note", &["libcuda.so.1) is not installed", "--gpus all"])
        .has("amd", "note", &["/dev/kfd"])
        .has("machine", "problem", &["gputrail demo"])
        .has("daemon", "note", &["/nonexistent/producer", "traced"])
        .has("variables", "ok", &[]);
    assert!(findings.on("cupti").is_empty() && findings.on("counters").is_empty());
    let shown = text(&Machine::bare().command.output().unwrap().stdout);
    assert!(shown.contains("\nproblem  machine      there is no GPU"), "{shown}");
    assert!(
        shown.contains("-> for an NVIDIA GPU") && shown.contains("Not ready to record: 1 problem,")
    );
}

#[test]
fn real_wheels_with_no_driver_are_named_even_if_they_crash() {
    for (release, words) in [
        ("12.0", "of CUDA 12.0"),
        ("12.9", "of CUDA 12.9"),
        ("13.1", "of CUDA 13.1"),
        ("13.2", "it crashed"),
        ("13.5", "error 999"),
    ] {
        let wheels = oracles::vendor(&format!("cuda-{release}")).filter(|_| has_no_vendor());
        let Some(wheels) = wheels else { continue };
        let findings = Machine::bare().env("PYTHONPATH", &wheels).examine();
        findings.has("cupti", "note", &[wheels.to_str().unwrap(), words]).has(
            "daemon",
            "note",
            &[],
        );
    }
}

#[test]
fn a_real_cupti_that_does_not_fit_the_driver_is_a_problem() {
    let Some(wheels) = oracles::vendor("cuda-13.1").filter(|_| has_no_vendor()) else { return };
    let with_wheels = |quirks| Machine::driver_only(quirks).env("PYTHONPATH", &wheels).examine();
    let words = ["libcupti.so.13 is too new", "CUDA 12.9", "nvidia-cuda-cupti-cu12<12.10"];
    with_wheels("version=28").has("cupti", "problem", &words);
    with_wheels("").has("cupti", "problem", &["of CUDA 13.1", "does not start"]);
    let words = ["no libcupti", "nvidia-cuda-cupti<13.2"];
    Machine::driver_only("").examine().has("cupti", "problem", &words);
}

#[test]
fn a_sound_nvidia_machine_is_ready() {
    Machine::nvidia("")
        .env("CUDA_VISIBLE_DEVICES", "1,0")
        .examine()
        .ready()
        .has("nvidia", "ok", &["CUDA 13.1", "2 x NVIDIA", "(simulated) (CC_90)"])
        .has("cupti", "ok", &["/libcupti.so.13, of CUDA 13.1"])
        .has("counters", "ok", &["GH100"]);
}

#[test]
fn nvidias_faults_are_told_apart() {
    for (quirks, topic, level, words) in [
        ("fail=cuInit", "nvidia", "warning", "cuInit gives error 3"),
        ("held", "cupti", "problem", "another profiler"),
        ("fail=cuptiSubscribe", "cupti", "problem", "error 999"),
        ("version=17", "cupti", "problem", "too old"),
        ("version=22", "cupti", "ok", "of CUDA 12.4"),
        ("version=22", "counters", "warning", "CUDA 12.6"),
        ("no-privilege", "counters", "warning", "NVreg_RestrictProfilingToAdminUsers"),
        // Sampling would lock the GPU's clocks, so it is never tried.
        ("fail=cuptiPmSamplingEnable", "counters", "ok", "none was read"),
        ("version=28", "cupti", "note", "mended in CUDA 13.4 Update 1"),
    ] {
        let soname =
            if quirks.starts_with("version") { "libcupti.so.12" } else { "libcupti.so.13" };
        Machine::driver_only(quirks).with("cupti", soname).examine().has(topic, level, &[words]);
    }
    let hidden = Machine::nvidia("").env("CUDA_VISIBLE_DEVICES", "").examine();
    hidden.has("nvidia", "warning", &["CUDA_VISIBLE_DEVICES"]);
}

#[test]
fn amds_sdk_and_gpus_are_named() {
    let findings = Machine::amd("mixed")
        .env("HIP_VISIBLE_DEVICES", "0,1,2")
        .examine()
        .ready()
        .has("amd", "ok", &["2 x AMD", "(gfx942)", "1 x AMD", "(gfx90a)"])
        .has("rocprofiler", "ok", &["/librocprofiler-sdk.so.1 is version 1."]);
    assert_eq!(findings.on("counters").len(), 1);
    Machine::amd("version=600").examine().has(
        "rocprofiler",
        "warning",
        &["not rocprofiler-sdk 1.x"],
    );
}

#[test]
fn the_sdks_own_deadlock_is_named_with_the_setting_that_avoids_it() {
    const SETTING: &str = "ROCPROFILER_QUEUE_INTERPOSITION";
    Machine::amd("version=10305").examine().has("rocprofiler", "warning", &["can hang", SETTING]);
    for safe in [Machine::amd("version=10305").env(SETTING, "0"), Machine::amd("version=10402")] {
        assert_eq!(safe.examine().on("rocprofiler").len(), 1);
    }
}

#[test]
fn a_rival_that_runs_or_is_preloaded_is_named() {
    let machine = Machine::bare();
    let (program, preload) = ("rdcd", machine.directory.path().join("libToolsInjection64.so"));
    symlink("/bin/sh", machine.directory.path().join(program)).unwrap();
    symlink(built("libgputrail_sim_nvml.so"), &preload).unwrap();
    let mut rival = isolated(machine.directory.path().join(program));
    let rival = Owned(rival.stdin(Stdio::piped()).spawn().unwrap());
    let comm = format!("/proc/{}/comm", rival.0.id());
    crate::support::wait_until("it has its name", || std::fs::read(&comm).unwrap() == b"rdcd\n");
    machine
        .env("LD_PRELOAD", preload)
        .examine()
        .has("rivals", "warning", &[&format!("rdcd is running, as process {}", rival.0.id())])
        .has("rivals", "warning", &["LD_PRELOAD", "libToolsInjection64.so"]);
}

#[test]
fn the_daemon_is_found_while_it_lives() {
    let Some(mut daemon) = Daemon::started() else { return };
    let host = Host::new(Vendor::Cuda, built("gputrail")).args(["doctor", "--json"]);
    let mut host = daemon.serve(host).env("__TRACE_STARTUP", "gpu.track_event");
    Findings::of(&mut host.command).has("daemon", "ok", &["/producer"]);
    daemon.process = None;
    Findings::of(&mut host.command).has("daemon", "warning", &["__TRACE_STARTUP", "30 s"]);
}

#[test]
fn the_doctor_is_not_traced_and_finds_no_fault_with_env() {
    let mut machine = Machine::nvidia("").with("rocprofiler", "librocprofiler-sdk.so.1");
    let trace = machine.directory.path().join("trace");
    machine.command.envs(INJECTION_VARIABLES.map(|name| (name, built("libgputrail.so"))));
    machine.command.env("GPUTRAIL_OUTPUT", &trace).arg("--json");
    Findings::of(&mut machine.command).ready().has("variables", "ok", &[]).has("cupti", "ok", &[]);
    assert!(!trace.exists());
}

#[test]
fn a_misspelt_variable_gets_the_nearest_name() {
    let slips = [
        ("GPUTRAIL_OUPUT", "GPUTRAIL_OUTPUT"),
        ("GPUTRIAL_MEMORY", "GPUTRAIL_MEMORY"),
        ("gputrail_counters", "GPUTRAIL_COUNTERS"),
        ("GPUTRAIL_VERBOSE", "INJECTION_VERBOSE"),
        ("INJECTION_METRIC", "INJECTION_METRICS"),
        ("TRACE_STARTUP", "__TRACE_STARTUP"),
        ("CUDA_INJECTION_PATH", "CUDA_INJECTION64_PATH"),
    ];
    let mut machine = Machine::bare();
    machine.command.envs(slips.map(|(slip, _)| (slip, "1")));
    machine.command.envs(["CUDA_HOME", "GPUTRAIL_TEST_DATA", "OUTPUT"].map(|name| (name, "x")));
    let mut findings = machine.examine();
    assert_eq!(findings.on("variables").len(), slips.len());
    for (slip, meant) in slips {
        let words = [format!("{slip} is set"), format!("nearest name is {meant};")];
        findings = findings.has("variables", "warning", &[&words[0], &words[1]]);
    }
}

#[test]
fn every_variable_that_the_help_or_the_manual_names_is_known() {
    let help = |command: &str| text(&succeed(gputrail().args([command, "--help"])).stdout);
    let directories = ["docs", "docs/guide", "docs/reference"]
        .map(|directory| Path::new(crate::support::ROOT).join(directory).read_dir().unwrap());
    let pages = directories.into_iter().flatten();
    let pages = pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok());
    let all: String = pages.chain(["record", "env"].map(help)).collect();
    let pattern = regex::Regex::new(r"\bGPUTRAIL_[A-Z_]*[A-Z]\b").unwrap();
    // Each is set alone, since the parser may ask for one only because another is set.
    let names: std::collections::BTreeSet<_> =
        pattern.find_iter(&all).map(|name| name.as_str()).collect();
    assert!(names.len() > 20);
    for name in names {
        let findings = Machine::bare().env(name, "").examine();
        findings.has("variables", "ok", &[]);
    }
}

#[test]
fn stale_and_senseless_values_are_named() {
    let (ours, elsewhere) = (built("libgputrail.so"), tempfile::tempdir().unwrap());
    let (ours, old) = (ours.to_str().unwrap(), elsewhere.path().join("libgputrail.so"));
    std::fs::write(&old, "").unwrap();
    for (name, value, level, words) in [
        ("GPUTRAIL_MEMORY", "lots", "warning", "such as 64MiB"),
        ("GPUTRAIL_OUTPUT", "/nonexistent/%p", "problem", "/nonexistent: No such file"),
        ("CUDA_INJECTION64_PATH", "/gone/libgputrail.so", "problem", "not a file"),
        ("CUDA_INJECTION64_PATH", "libperfetto_cuda_injection.so", "warning", "another tool"),
        ("CUDA_INJECTION64_PATH", ours, "warning", "without NVTX_INJECTION64_PATH"),
        ("NVTX_INJECTION64_PATH", old.to_str().unwrap(), "warning", "another install"),
        ("ROCP_TOOL_LIBRARIES", "/gone/tool.so:", "problem", "HIP programs abort"),
        (
            "ROCP_TOOL_LIBRARIES",
            &format!("other.so:{ours}"),
            "warning",
            "end the list with a colon",
        ),
        ("ROCP_TOOL_LIB", ours, "warning", "legacy"),
        ("ROCPROFILER_REGISTER_ENABLED", "0", "warning", "every tool"),
    ] {
        Machine::bare().env(name, value).examine().has("variables", level, &[name, words]);
    }
}

#[test]
fn a_flight_recorders_directory_need_not_exist_yet() {
    let machine = || Machine::bare().env("GPUTRAIL_OUTPUT", "new/incidents");
    machine().examine().has("variables", "problem", &["/new: No such file"]);
    machine().env("GPUTRAIL_LOOKBACK", "30s").examine().has("variables", "ok", &[]);
}
