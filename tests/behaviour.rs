//! What a trace holds, on either vendor.

use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;
use std::os::unix::fs::PermissionsExt;

on_both_vendors!(
    kernels_have_names_sizes_and_a_place,
    sizes_are_64_bit,
    transfers_have_direction_and_size,
    every_call_points_to_its_own_work,
    a_failed_call_has_its_result,
    categories_choose_the_calls,
    ranges_nest_and_name_their_work,
    a_gpu_has_one_id_whatever_is_visible,
    work_in_flight_at_exit_arrives,
    the_file_is_private_and_never_replaces_another,
    hostile_names_stay_text,
);

pub fn args_of(slices: &str, keys: &[&str]) -> String {
    let columns: Vec<_> =
        keys.iter().map(|key| format!("extract_arg(arg_set_id, '{key}')")).collect();
    format!("select name, {} from {slices} order by ts", columns.join(", "))
}

fn kernels_have_names_sizes_and_a_place(vendor: Vendor) {
    let run = Host::script(vendor)
        .run("open; device 2; shape 10 3 2 64 2 1; resources 40 2048 512; launch 1")
        .quiet();
    let keys = [
        "kernel_name",
        "kernel_demangled_name",
        "arch",
        "device",
        "grid_size",
        "workgroup_size",
        "thread_count",
        "launch.grid_size.y",
        "launch.workgroup_size.x",
        "registers_per_thread",
        "shared_mem_static",
        "shared_mem_dynamic",
        "process_name",
        "process_id",
    ];
    let arch = vendor.pick("CC_90", "gfx942");
    run.trace().expect(
        &args_of("kernel", &keys),
        &format!(
            "kernel|_Z6kerneli|kernel(int)|{arch}|2|60|128|7680|3|64|40|2048|512|script|{}",
            run.pid
        ),
    );
    let sql = "select gpu_track.name, gpu.name, vendor, pci_bdf, uuid, process.name, pid, (select api from __intrinsic_gpu_context)
        from kernel join gpu_track on gpu_track.id = track_id join gpu on gpu.gpu = extract_arg(dimension_arg_set_id, 'gpu') join process using (upid)";
    let place = vendor.pick(
        "Channel #7|NVIDIA H100 (simulated) #2|NVIDIA|5137:16:00.0|51370000000000000000000000000002",
        "Queue (3)|AMD Instinct MI300X (simulated) #2|AMD|5137:16:00.0|51370000000000020000000000000000",
    );
    run.trace().expect(sql, &format!("{place}|script|{}|{}", run.pid, vendor.pick("CUDA", "HIP")));
    assert_eq!(run.trace().report()["simulated"], true);
}

fn sizes_are_64_bit(vendor: Vendor) {
    let run = Host::script(vendor)
        .run("open; shape 2097152 65535 1 1024 1 1; launch 1; transfer MemcpyAsync 1 6000000000")
        .quiet();
    let sql = args_of("work", &["grid_size", "thread_count", "size_bytes"]);
    run.trace().expect(&sql, "kernel|137436856320|140735340871680|-\nMemcpy HtoD|-|-|6000000000");
}

fn transfers_have_direction_and_size(vendor: Vendor) {
    let script = "open; stream 0; transfer MemcpyAsync 1 11; transfer Memcpy 2 22; transfer MemcpyAsync 3 33; transfer MemcpyAsync 4 44;
        transfer MemcpyPeerAsync 5 55; transfer MemsetAsync 6 66";
    let run = Host::script(vendor).run(script).quiet();
    let expected = "Memcpy HtoD|11|0|0\nMemcpy DtoH|22|0|0\nMemcpy DtoD|33|0|0\nMemcpy HtoH|44|0|0\nMemcpy PtoP|55|0|0\nMemset|66|0|0";
    run.trace().expect(&args_of("work", &["size_bytes", "device", "stream"]), expected);
    assert!(run.trace().counts().is_none_or(|counts| (counts.kernels, counts.arrows) == (0, 6)));
}

pub const ARROWS: &str =
    "select call.name, work.name, count(*) from work left join flow on slice_in = work.id
    left join call on call.id = slice_out group by call.id, work.name order by min(work.ts)";

fn every_call_points_to_its_own_work(vendor: Vendor) {
    let script = "open; kernel a; launch 1; call LaunchKernel; kernel b; graph 5; kernel c; unseen; kernel d; through LaunchCooperativeKernel";
    let expected = "@LaunchKernel|a|1\n@GraphLaunch|b|5\n-|c|1\n@LaunchCooperativeKernel|d|1";
    Host::script(vendor)
        .run(script)
        .quiet()
        .trace()
        .expect(ARROWS, &expected.replace('@', vendor.prefix()));
}

fn a_failed_call_has_its_result(vendor: Vendor) {
    let run = Host::script(vendor).run("open; call Malloc 2; call Free").quiet();
    let sql =
        "select call.name, extract_arg(call.arg_set_id, 'debug.result'), category, tid from call
        join thread_track on thread_track.id = track_id join thread using (utid) order by ts";
    let expected = format!("@Malloc|2|@_runtime|{0}\n@Free|-|@_runtime|{0}", run.pid);
    run.trace().expect(sql, &expected.replace('@', vendor.prefix()));
    let report = run.trace().report();
    assert_eq!(
        report["api"].as_array().unwrap().iter().filter(|row| row["failed"] == 1).count(),
        1
    );
}

fn categories_choose_the_calls(vendor: Vendor) {
    for (categories, expected) in [
        ("", "@LaunchKernel kernel m"),
        ("@", "@GetDevice @LaunchKernel kernel"),
        ("TX", "kernel m"),
    ] {
        let host = Host::script(vendor)
            .env("GPUTRAIL_CATEGORIES", categories.replace('@', vendor.prefix()));
        let run = host.run("open; call GetDevice; launch 1; mark m").quiet();
        run.trace().expect(
            "select name from slice order by name",
            &expected.replace('@', vendor.prefix()).replace(' ', "\n"),
        );
    }
}

fn ranges_nest_and_name_their_work(vendor: Vendor) {
    let script = "name early; open; launch 1; push step; launch 1; push a > b; start request 0; graph 2; pop; mark here; pop; pop; end 0;
        launch 1; push never ends; name worker";
    let run = Host::script(vendor).run(script).quiet();
    let sql = "select tx.name, depth, sign(dur), thread.name from tx left join thread_track on thread_track.id = track_id
        left join thread using (utid) order by ts";
    run.trace().expect(
        sql,
        "step|0|1|worker\na > b|1|1|worker\nrequest|0|1|-\nhere|1|0|worker\nnever ends|0|-1|worker",
    );
    run.trace().expect(
        &args_of("kernel", &["range"]),
        "kernel|-\nkernel|step\nkernel|step > a › b\nkernel|step > a › b\nkernel|-",
    );
    let ranges = serde_json::json!([{ "name": "step", "count": 3, "time_ns": 60 }, { "name": "step > a › b", "count": 2, "time_ns": 40 }]);
    assert_eq!(run.trace().report()["ranges"], ranges);
}

fn a_gpu_has_one_id_whatever_is_visible(vendor: Vendor) {
    let host =
        Host::script(vendor).env(vendor.pick("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "5,3");
    let run = host
        .env("ROCR_VISIBLE_DEVICES", "0,1,2,3,4,5")
        .run("open; launch 1; device 1; sleep 1; launch 1")
        .quiet();
    let sql = "select extract_arg(arg_set_id, 'device'), extract_arg(dimension_arg_set_id, 'gpu') from kernel join gpu_track on gpu_track.id = track_id order by ts";
    run.trace().expect(sql, "0|5\n1|3");
}

fn work_in_flight_at_exit_arrives(vendor: Vendor) {
    let run = Host::script(vendor).run("open; duration 50000000; launch 4; exit 3");
    assert_eq!((run.status.code(), run.stderr.as_str()), (Some(3), ""));
    run.trace().expect_launches(4);
}

fn the_file_is_private_and_never_replaces_another(vendor: Vendor) {
    let directory = tempfile::tempdir().unwrap();
    let host = || {
        Host::script(vendor)
            .env("GPUTRAIL_OUTPUT", directory.path().join("rank%r.pftrace"))
            .env("RANK", "3")
    };
    let first = Trace(directory.path().join("rank3.pftrace"));
    std::fs::write(&first.0, "").unwrap();
    host().run("open; launch 1").quiet();
    let second = host().run("open; launch 2").said(&["rank3.pftrace is taken"]);
    let second = Trace(directory.path().join(format!("rank3.{}.pftrace", second.pid)));
    for (trace, launches) in [(first, 1), (second, 2)] {
        assert_eq!(
            (trace.reported(["kernels"]), trace.0.metadata().unwrap().permissions().mode() & 0o777),
            ([launches], 0o600)
        );
    }
}

fn hostile_names_stay_text(vendor: Vendor) {
    let (odd, long) = (&b"a\xff\x1b[2J\x07\\\"b"[..], &[b'x'; 1 << 20][..]);
    let use_name = |name: &[u8]| {
        [b"; kernel ", name, b"; push ", name, b"; launch 1; pop; name ", name].concat()
    };
    let run = Host::script(vendor)
        .run([b"open".to_vec(), use_name(odd), use_name(long)].concat())
        .quiet();
    run.trace().expect_launches(2);
    let sql = "select length(cast(name as blob)), substr(name, 1, 15), substr(name, -1) from (select * from tx union all select * from slice
        where id in (select id from kernel)) order by 1";
    run.trace().expect(sql, "21|a\u{fffd}\\u{1b}[2J\\u{7|b\n21|a\u{fffd}\\u{1b}[2J\\u{7|b\n1024|xxxxxxxxxxxxxxx|…\n32768|xxxxxxxxxxxxxxx|…");
    assert_eq!(run.trace().report()["top_kernels"][0]["name"], "a\u{fffd}\\u{1b}[2J\\u{7}\\\"b");
    let shown = String::from_utf8(
        crate::support::succeed(crate::support::gputrail().arg("report").arg(run.trace().0)).stdout,
    )
    .unwrap();
    assert!(
        shown.len() < 3000
            && !shown.contains(|character: char| character.is_control() && character != '\n'),
        "{shown}"
    );
}
