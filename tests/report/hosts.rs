//! `gputrail merge`, and traces from several machines.

use super::collectives::expect_arrivals;
use super::server::{Fault, Run, Server};
use super::writer::{MACHINE, Machine};
use super::{MS, report, rows};
use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;
use crate::support::{gputrail, succeed, text};
use std::path::Path;

/// Six ranks, two to a machine. The machines booted at different times, and the wall clocks of the
/// second and third are `error` ahead and behind.
fn three_machines(error: i64) -> Run {
    let server =
        Server { ranks: 6, fault: Some((30, 3, Fault::Gpu, 200 * MS)), ..Server::default() };
    server.run_on(|rank| {
        let (name, later, error) =
            [("alpha", 0, 0), ("beta", 70_000 * MS, error), ("gamma", 9000 * MS, -error)]
                [rank as usize / 2];
        let booted_at = (MACHINE.booted_at + later).strict_add_signed(error);
        (Machine { name, booted_at }, rank % 2, -(later as i64))
    })
}

/// Each machine's ranks go in one file, as `record` leaves them.
fn merged(run: &Run, directory: &Path) -> Trace {
    let (archive, mut merge) = (Trace(directory.join("merged.tar")), gputrail());
    merge.args(["merge", "-o"]).arg(&archive.0);
    for (index, files) in run.files.chunks(2).enumerate().rev() {
        let path = directory.join(index.to_string()).join("trace.pftrace");
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        std::fs::write(&path, files.concat()).unwrap();
        merge.arg(path);
    }
    assert!(text(&succeed(&mut merge).stderr).contains("3 traces from 3 machines"));
    archive
}

#[test]
fn perfetto_and_report_align_an_archive_of_several_machines() {
    let (directory, run) = (tempfile::tempdir().unwrap(), three_machines(0));
    let archive = merged(&run, directory.path());
    let found = archive.report();
    assert_eq!(found["hosts"], serde_json::json!(["alpha", "beta", "gamma"]));
    assert_eq!(found["warnings"], serde_json::json!([]));
    assert_eq!(rows(&found["stalls"], &["rank", "side", "host"]), "3|gpu|beta");
    assert_eq!(found["kernels"], report(&run.files.concat())["kernels"]);
    expect_arrivals(&found, &run, 6);
    archive.counts();
    // The stall, and the five collectives that wait for it.
    let sql = "select count(distinct machine_id), count(distinct upid), (max(ts) - min(ts)) / 2000000, min(ts)
        from kernel join process using (upid) where dur > 100000000";
    archive.expect(sql, &format!("3|6|0|{}", found["stalls"][0]["start_ns"]));
}

#[test]
fn collectives_correct_wall_clocks_that_are_several_of_them_apart() {
    let (directory, run) = (tempfile::tempdir().unwrap(), three_machines(3_400_000));
    let found = merged(&run, directory.path()).report();
    assert_eq!(rows(&found["stalls"], &["rank", "side"]), "3|gpu");
    for row in
        found["collectives"]["largest"].as_array().unwrap().iter().filter(|row| row["ranks"] == 6)
    {
        let is_same =
            |&(_, last, skew): &(u64, u32, u64)| row["last_rank"] == last && row["skew_ns"] == skew;
        assert!(run.arrivals.iter().any(is_same), "{row}");
    }
    assert_eq!(found["collectives"]["largest"][0]["ranks"], 6);
}

#[test]
fn files_of_several_machines_that_are_only_concatenated_get_a_warning() {
    let found = report(&three_machines(0).files.concat());
    assert!(found["warnings"][0].as_str().unwrap().contains("`gputrail merge`"));
}

#[test]
fn recordings_name_their_machine_and_merge_as_one() {
    let runs = [Vendor::Cuda, Vendor::Hip]
        .map(|vendor| Host::script(vendor).run("open; launch 50").quiet());
    let directory = tempfile::tempdir().unwrap();
    let archive = Trace(directory.path().join("merged.tar"));
    succeed(
        gputrail()
            .args(["merge", "-o"])
            .arg(&archive.0)
            .args(runs.iter().rev().map(|run| run.trace().0)),
    );
    archive.expect_launches(100);
    assert_eq!(
        archive.report()["hosts"],
        serde_json::json!([gputrail_protocol::host::identity::host_name()])
    );
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    runs[0].trace().expect(
        "select str_value from metadata where name = 'trace_attribute.gputrail.boot_id'",
        &boot_id,
    );
}

#[test]
fn merge_names_what_it_cannot_take_and_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let archive = merged(&three_machines(0), directory.path());
    std::fs::write(directory.path().join("notes"), "no trace").unwrap();
    std::fs::write(
        directory.path().join("clockless"),
        gputrail_protocol::trace_file::preamble::end_of_sequence(1),
    )
    .unwrap();
    for (arguments, reason) in [
        ("out 0/trace.pftrace missing", "cannot merge missing: No such file"),
        ("out notes", "not a Perfetto trace"),
        ("out clockless", "no clock snapshot"),
        ("out merged.tar", "archives do not nest"),
        ("out 0/trace.pftrace ./0/trace.pftrace", "named twice"),
        ("0/trace.pftrace 0/trace.pftrace", "both an input and the output"),
        ("nowhere/out 0/trace.pftrace", "directory does not exist"),
    ] {
        let output = gputrail()
            .current_dir(&directory)
            .args(["merge", "-o"])
            .args(arguments.split(' '))
            .output()
            .unwrap();
        assert!(
            !output.status.success() && text(&output.stderr).contains(reason),
            "{}",
            text(&output.stderr)
        );
        assert!(!directory.path().join("out").exists());
    }
    let whole = std::fs::read(archive.0).unwrap();
    assert!(
        report(&whole[..whole.len() * 9 / 10])["warnings"][0].as_str().unwrap().contains("cut off")
    );
}

#[test]
fn files_that_repeat_a_processs_time_get_a_warning() {
    let hosts = [(); 2].map(|()| {
        let mut host = Host::script(Vendor::Hip).dormant().env("GPUTRAIL_LOOKBACK", "60s").start();
        host.step("open; launch 3; sync");
        host
    });
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| {
        text(&succeed(gputrail().args(arguments).current_dir(&directory)).stderr)
    };
    for (name, host) in [("one", &hosts[0]), ("again", &hosts[0]), ("other", &hosts[1])] {
        run(&["snapshot", &host.child.0.id().to_string(), "-o", name]);
    }
    assert!(run(&["merge", "one", "other", "again"]).contains("counts twice"));
    assert!(!run(&["merge", "-o", "apart.tar", "one", "other"]).contains("counts twice"));
}
