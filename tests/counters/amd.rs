//! What only rocprofiler-sdk has: instances, two forms of delivery, passes that take turns, and
//! thread trace.

use super::{expect_measured, measuring, names};
use crate::support::host::{Finished, Host, Vendor::Hip, compile};
use crate::support::trace::Trace;
use std::collections::BTreeMap;
use std::path::Path;

#[test]
fn the_buffered_form_gives_the_same_values() {
    // 48 records a kernel do not divide the watermark, so flushes split them.
    let host = measuring(Hip).env("GPUTRAIL_PREPARE", "buffered-counters");
    let host =
        host.env("GPUTRAIL_SIM", "fail=rocprofiler_configure_callback_dispatch_counting_service");
    let run = host.run("open; numbered; launch 200").quiet();
    run.trace().expect_launches(200);
    for name in &names(Hip) {
        expect_measured(&run.trace(), name, 1..=200);
    }
}

#[test]
fn instances_are_reduced_as_the_name_says() {
    let names = "SQ_WAVES SQ_WAVES_sum SQ_WAVES_avr SQ_WAVES_min SQ_WAVES_max GRBM_COUNT TCC_HIT_sum GRBM_TIME_DUR_max";
    let run = Host::script(Hip)
        .env("GPUTRAIL_COUNTERS", names)
        .run("open; duration 99; launch 1")
        .quiet();
    let args: Vec<_> = names
        .split(' ')
        .map(|name| format!("cast(2 * extract_arg(arg_set_id, '{name}') as int)"))
        .collect();
    // SQ's 32 instances have 800 to 831, GRBM's 8 have 1000 to 1007, and TCC's 16 have 700 to 715.
    let doubled = [2 * 26_096, 2 * 26_096, 1631, 2 * 800, 2 * 831, 2 * 1007, 2 * 11_320, 2 * 99];
    run.trace().expect(
        &format!("select {} from kernel", args.join(", ")),
        &doubled.map(|value| value.to_string()).join("|"),
    );
    let run = Host::script(Hip)
        .env("GPUTRAIL_COUNTERS", "GRBM_TIME_DUR_max")
        .run("open; launch 1")
        .quiet();
    run.trace()
        .expect("select extract_arg(arg_set_id, 'GRBM_TIME_DUR_max') = dur from kernel", "1");
}

#[test]
fn a_set_too_large_for_one_pass_takes_turns_over_each_kernels_launches() {
    let host = Host::script(Hip)
        .env("GPUTRAIL_COUNTERS", "TA_TA_BUSY_min TA_FLAT_WAVEFRONTS_min TA_BUFFER_WAVEFRONTS_min");
    let run = host
        .run("open; numbered; kernel a; launch 3; transfer MemsetAsync 6 64; kernel b; launch 3")
        .quiet();
    expect_measured(&run.trace(), "TA_TA_BUSY_min", [1, 3, 4, 6]);
    expect_measured(&run.trace(), "TA_BUFFER_WAVEFRONTS_min", [2, 5]);
}

#[test]
fn a_forked_child_goes_without_counters() {
    let run = Host::new(Hip, compile("fork.c", &[]))
        .args(["gpu"])
        .env("GPUTRAIL_COUNTERS", "SQ_WAVES")
        .run("");
    assert!(
        run.status.success()
            && run.stderr.lines().count() == run.other_traces().len()
            && !run.stderr.is_empty()
            && run.stderr.lines().all(|line| line.contains("a child forked after HIP started")),
        "{}",
        run.stderr
    );
}

/// Each file's content, by its name with the pid and the agent's handle left out.
fn files(run: &Finished, directory: &str) -> BTreeMap<String, String> {
    let read = |path: &Path| {
        let name = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_start_matches(|letter: char| letter == '_' || letter.is_ascii_digit());
        (name.to_owned(), std::fs::read_to_string(path).unwrap())
    };
    std::fs::read_dir(run.directory.path().join(directory))
        .unwrap()
        .map(|entry| read(&entry.unwrap().path()))
        .collect()
}

#[test]
fn a_thread_trace_spans_its_dispatches_and_keeps_the_code() {
    let options = "record -o t.pftrace --thread-trace 3-5 --thread-trace-cu 2 --thread-trace-simd-mask 0x3 \
        --thread-trace-engine-mask 5 --thread-trace-buffer 2MiB";
    let host = Host::new(Hip, crate::support::built("gputrail")).args(options.split_whitespace());
    let commands = "open; numbered; transfer MemsetAsync 6 64; launch 1; sync; duration 100000000; launch 1; stream 8; duration 20; launch 2";
    let run = host.args([compile("script.c", &[])]).run_alone(commands);
    assert!(run.status.success() && run.stderr.contains("t.thread-trace"), "{}", run.stderr);
    let files = files(&run, "t.thread-trace");
    for engine in [0, 2] {
        let data = format!("engine {engine}, CU 2, SIMDs 3, 2097152 bytes, dispatches [3, 4, 5]");
        assert_eq!(files[&format!("shader_engine_{engine}_3.att")], data);
    }
    let code = files
        .iter()
        .filter(|(name, _)| name.starts_with("gfx942_code_object_id_") && name.ends_with(".out"));
    let mut code: Vec<_> = code.map(|(_, bytes)| bytes.as_str()).collect();
    code.sort();
    assert_eq!(
        (code, files.len(), files["code_objects.csv"].lines().count()),
        (vec!["ELF", "ELF", "_Z6kerneli"], 6, 4)
    );
    Trace(run.directory.path().join("t.pftrace")).expect(
        "select extract_arg(kernel.arg_set_id, 'grid_size') from kernel join slice window on window.name = 'Thread trace'
        where kernel.ts >= window.ts and kernel.ts + kernel.dur <= window.ts + window.dur order by 1",
        "2\n3\n4",
    );
}

#[test]
fn a_thread_trace_that_cannot_be_whole_is_saved_or_explained() {
    let host = |span: &str| {
        Host::script(Hip)
            .env("GPUTRAIL_THREAD_TRACE", span)
            .env("GPUTRAIL_THREAD_TRACE_DIR", "att")
            .env("ROCPROFILER_QUEUE_INTERPOSITION", "0")
    };
    let run = host("2-100").run("open; launch 3").quiet();
    assert!(files(&run, "att")["shader_engine_0_2.att"].ends_with("[2, 3]"));
    host("7-9")
        .run("open; launch 3")
        .said(&["begin at dispatch 7", "made 3"])
        .trace()
        .expect_launches(3);
    for version in [10100, 10300, 10305, 10500] {
        let later = host("2-3").env("GPUTRAIL_SIM", format!("version={version}"));
        let run = later.run("open; launch 3").quiet();
        assert!(files(&run, "att")["shader_engine_0_2.att"].ends_with("[2, 3]"), "{version}");
    }
    let unknown = host("1").env("GPUTRAIL_SIM", "version=10303").run("open; launch 3");
    unknown.said(&["1.3.3", "between two forms"]).trace().expect_launches(3);
    let full = host("1").env("GPUTRAIL_SIM", "version=10305,overflow=1").run("open; launch 3");
    full.said(&["GPUTRAIL_THREAD_TRACE_BUFFER"]).trace().expect_launches(3);
    let unwritable = host("1").env("GPUTRAIL_THREAD_TRACE_DIR", "/proc/none").run("open; launch 3");
    unwritable.said(&["cannot write /proc/none"]).trace().expect_launches(3);
}
