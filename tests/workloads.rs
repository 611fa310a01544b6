//! Traces recorded on real GPUs, replayed. The expected figures were counted from the files.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, last_json_line, oracles, succeed, text};

struct Workload {
    name: &'static str,
    vendor: Vendor,
    /// Kernels, copies, memsets and total kernel time.
    work: [u64; 4],
    /// Without the noisy calls, which are off by default.
    api_calls: u64,
    kernels_without_call: u64,
    graph_kernels: u64,
    /// The kernels that start before an earlier one on their stream ends.
    overlapping: u64,
}

const fn plain(name: &'static str, vendor: Vendor, work: [u64; 4], api_calls: u64) -> Workload {
    Workload {
        name,
        vendor,
        work,
        api_calls,
        kernels_without_call: 0,
        graph_kernels: 0,
        overlapping: 0,
    }
}

const A100: Workload = Workload {
    kernels_without_call: 705,
    graph_kernels: 135,
    ..plain("a100-train-nccl-graphs", Vendor::Cuda, [6080, 1390, 277, 401_445_000], 33_924)
};
const B200: Workload = Workload {
    overlapping: 74,
    ..plain("b200-vllm-prefill-eager", Vendor::Cuda, [768, 161, 0, 10_862_916], 1372)
};
const PAIR_0: Workload = plain("pair-rank0", Vendor::Cuda, [1154, 40, 10, 606_519_000], 1204);
const PAIR_1: Workload = plain("pair-rank1", Vendor::Cuda, [1104, 40, 10, 651_026_000], 1154);
const SGLANG: Workload = Workload {
    graph_kernels: 544,
    ..plain("mi300x-sglang-decode-graph", Vendor::Hip, [555, 3, 0, 9_765_437], 29 - 2)
};
const DIFFUSION: Workload = Workload {
    overlapping: 1,
    ..plain("mi300x-diffusion-triton", Vendor::Hip, [8042, 23, 1, 712_014_250], 30_453 - 12_507)
};

impl Workload {
    fn path(&self) -> Option<std::path::PathBuf> {
        oracles::data(&format!("workloads/{}.json.gz", self.name))
    }

    fn check(&self, trace: &Trace) {
        assert_eq!(trace.reported(["kernels", "copies", "memsets", "kernel_time_ns"]), self.work);
        let Some(counts) = trace.counts() else { return };
        assert_eq!((counts.api_calls, counts.lost, counts.unfinished), (self.api_calls, 0, 0));
        assert_eq!(counts.kernel_arrows, counts.kernels - self.kernels_without_call);
        let sql = "select
            (select count(*) from flow join call on call.id = slice_out join kernel on kernel.id = slice_in where call.name glob '*GraphLaunch'),
            (select count(*) from flow join call on call.id = slice_out join kernel on kernel.id = slice_in
                where call.name not glob '*Launch*' or call.ts > kernel.ts),
            (select count(*) from (select ts < max(ts + dur) over (partition by extract_arg(arg_set_id, 'stream') order by ts
                rows between unbounded preceding and 1 preceding) as overlaps from kernel) where overlaps)";
        trace.expect(sql, &format!("{}|0|{}", self.graph_kernels, self.overlapping));
    }

    fn recorded(&self, directory: &std::path::Path) -> Option<Trace> {
        let trace = Trace(directory.join("trace.pftrace"));
        let mut record = gputrail();
        record
            .args(["record", "-o"])
            .arg(&trace.0)
            .arg("--")
            .arg(built("gputrail-sim"))
            .arg("replay")
            .arg(self.path()?);
        let played = last_json_line(&text(&succeed(&mut record).stdout));
        assert_eq!(
            ["kernels", "copies", "memsets", "kernel_time_ns"]
                .map(|key| played[key].as_u64().unwrap()),
            self.work
        );
        Some(trace)
    }

    fn to_a_file(&self) {
        let directory = tempfile::tempdir().unwrap();
        self.recorded(directory.path()).inspect(|trace| self.check(trace));
    }

    fn to_a_daemon(&self) {
        let (Some(path), Some(mut daemon)) = (self.path(), Daemon::started()) else { return };
        let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(self.vendor)));
        let host = Host::new(self.vendor, built("gputrail-sim"))
            .args(["replay", "--speed=max"])
            .args([path])
            .dormant();
        let host = daemon
            .serve(host)
            .env("__TRACE_STARTUP", format!("{},gpu.track_event", self.vendor.work_source()));
        assert!(host.run_alone("").status.success());
        self.check(&session.stop());
    }
}

macro_rules! replay {
    ($($module:ident: $workload:ident),*) => {$(
        mod $module {
            #[test] fn to_a_file() { super::$workload.to_a_file() }
            #[test] fn to_a_daemon() { super::$workload.to_a_daemon() }
        }
    )*};
}

replay!(a100: A100, b200: B200, pair_0: PAIR_0, pair_1: PAIR_1, sglang: SGLANG, diffusion: DIFFUSION);

#[test]
fn every_b200_kernel_keeps_its_place() {
    let directory = tempfile::tempdir().unwrap();
    let Some(trace) = B200.recorded(directory.path()) else { return };
    let file = flate2::read::GzDecoder::new(std::fs::File::open(B200.path().unwrap()).unwrap());
    let recorded: serde_json::Value =
        serde_json::from_reader(std::io::BufReader::new(file)).unwrap();
    // This file's times are small enough for a float to hold them to the nanosecond.
    let time = |event: &serde_json::Value, key: &str| {
        (event[key].as_f64().unwrap() * 1000.0).round() as u64
    };
    let kernels =
        recorded["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "kernel");
    let mut kernels: Vec<_> =
        kernels.map(|event| (time(event, "ts"), time(event, "dur"))).collect();
    kernels.sort();
    let expected: Vec<_> = kernels
        .iter()
        .map(|(start, duration)| format!("{}|{duration}", start - kernels[0].0))
        .collect();
    trace.expect(
        "select ts - (select min(ts) from kernel), dur from kernel order by ts",
        &expected.join("\n"),
    );
}

#[test]
fn two_ranks_keep_their_own_arrows_processes_and_gpus() {
    let (Some(first), Some(second)) = (PAIR_0.path(), PAIR_1.path()) else { return };
    let directory = tempfile::tempdir().unwrap();
    let trace = Trace(directory.path().join("pair.pftrace"));
    let both = r#""$0" replay "$1" & "$0" replay "$2"; wait"#;
    succeed(gputrail().args(["record", "-o"]).arg(&trace.0).args(["sh", "-c", both]).args([
        built("gputrail-sim"),
        first,
        second,
    ]));
    assert!(trace.counts().is_none_or(|counts| counts.arrows == 1204 + 1154));
    let sql = "select extract_arg(dimension_arg_set_id, 'gpu') as gpu, count(*), sum(kernel.dur), count(distinct kernel.upid), sum(thread.upid = kernel.upid)
        from kernel join gpu_track on gpu_track.id = kernel.track_id join flow on slice_in = kernel.id join call on call.id = slice_out
        join thread_track on thread_track.id = call.track_id join thread using (utid) group by gpu order by gpu";
    trace.expect(sql, "0|1154|606519000|1|1154\n1|1104|651026000|1|1104");
    trace.expect("select count(distinct upid) from kernel", "2");
}

#[test]
fn without_ranges_the_real_workloads_have_their_true_step_or_none_and_no_stall() {
    // The diffusion model's four denoising steps lie within its one ProfilerStep.
    let steps_in_ms = [
        (A100, Some(216)),
        (DIFFUSION, Some(249)),
        (B200, None),
        (SGLANG, None),
        (PAIR_0, None),
        (PAIR_1, None),
    ];
    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("trace.pftrace");
    for (workload, step) in steps_in_ms {
        let Some(path) = workload.path() else { return };
        let mut record = gputrail();
        record.args(["record", "--categories=-tx", "-o"]).arg(&trace);
        succeed(record.arg(built("gputrail-sim")).arg("replay").arg(path));
        let report = succeed(gputrail().arg("report").arg(&trace).arg("--json"));
        let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
        let found = report["steps"]["p50_ns"].as_u64().map(|length| length / 1_000_000);
        assert_eq!((found, &report["stall_count"]), (step, &0.into()), "{}", workload.name);
    }
}
