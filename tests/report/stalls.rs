//! Steps, idle gaps and stalls, in traces whose every time is chosen.

use super::server::{COLLECTIVE, Fault, Server};
use super::writer::{Value, Writer};
use super::{MS, line, report, rows, text_report};
use gputrail_model::vocabulary::{
    Arg, LOSS_EVENT, OWN_CATEGORY, THREAD_TRACE_EVENT, TRIGGER_EVENT,
};

const FAULTS: [(Fault, &str); 3] =
    [(Fault::Gpu, "gpu"), (Fault::InCall("cudaMalloc"), "host"), (Fault::InNoCall, "host")];

/// With ranges, with graphs alone and with collectives alone; steady and in bursts.
fn servers(seeds: u64) -> impl Iterator<Item = Server> {
    (0..6 * seeds).map(|seed| Server {
        seed,
        has_ranges: seed % 3 == 0,
        has_graphs: seed % 3 < 2,
        has_bursts: seed % 2 == 1,
        ..Server::default()
    })
}

fn sentence(server: Server) -> String {
    rows(&report(&server.trace())["stalls"], &["sentence"])
}

#[test]
fn the_rank_and_side_of_a_stall_of_ten_steps_are_named() {
    for server in servers(6) {
        for (fault, side) in FAULTS {
            let mut random = fastrand::Rng::with_seed(server.seed);
            let rank = random.u32(..8);
            let server = Server {
                fault: Some((random.u64(10..60), rank, fault, 100 * MS)),
                ..server.clone()
            };
            let run = server.run();
            let stalls = &report(&run.files.concat())["stalls"];
            assert_eq!(
                rows(stalls, &["rank", "side", "ended", "certain"]),
                format!("{rank}|{side}|true|true"),
                "{server:?}"
            );
            let [start, length] =
                ["start_ns", "duration_ns"].map(|key| stalls[0][key].as_u64().unwrap());
            assert!(
                start.abs_diff(run.fault_start) < MS && (100 * MS..116 * MS).contains(&length),
                "{server:?} {stalls}"
            );
            assert_eq!(stalls[0]["waiting_ranks"].as_array().unwrap().len(), 7);
        }
    }
}

#[test]
fn idle_spells_and_prefills_are_no_stalls() {
    for server in servers(6).filter(|server| server.has_bursts) {
        for ranks in [1, 8] {
            let server = Server { ranks, steps: 120, ..server.clone() };
            assert_eq!(sentence(server.clone()), "", "{server:?}");
        }
    }
}

#[test]
fn a_lone_rank_has_stalls_wherever_the_trace_can_tell() {
    for has_ranges in [true, false] {
        for (fault, side) in FAULTS {
            let can_tell = has_ranges || fault != Fault::InNoCall;
            let fault = Some((30, 0, fault, 200 * MS));
            let trace =
                Server { ranks: 1, has_ranges, has_bursts: true, fault, ..Server::default() }
                    .trace();
            assert_eq!(
                rows(&report(&trace)["stalls"], &["side"]),
                if can_tell { side } else { "" },
                "{fault:?}"
            );
            assert_eq!(
                text_report(&trace).contains("cannot tell a host stall outside API calls"),
                !can_tell
            );
        }
    }
}

#[test]
fn each_stall_has_one_plain_sentence() {
    let with =
        |fault| Server { fault: Some((30, 3, fault, 500 * MS)), ragged_ns: 0, ..Server::default() };
    let peers = format!("while 7 other ranks waited in {COLLECTIVE}");
    let sentences = [
        sentence(with(Fault::InCall("cuModuleLoadData"))),
        sentence(with(Fault::InNoCall)),
        sentence(Server { has_labels: false, ..with(Fault::Gpu) }),
        sentence(with(Fault::Network)),
    ];
    assert_eq!(
        sentences,
        [
            format!(
                "Rank 3 stalled for 500 ms on the host side, 300 ms into the trace: it was in cuModuleLoadData (a module load), {peers}."
            ),
            format!(
                "Rank 3 stalled for 500 ms on the host side, 300 ms into the trace: it was in no API call (the trace cannot tell what it did instead), {peers}."
            ),
            format!(
                "Rank 3 (named by its GPU) stalled for 501 ms on the GPU side, 300 ms into the trace: its GPU was in gemm, which usually takes 928 us, {peers}."
            ),
            format!(
                "Rank 0 and 7 other ranks waited for 500 ms on the GPU side, in {COLLECTIVE}, 301 ms into the trace; the trace cannot tell why, as the cause is in the network or on a rank that it does not show."
            ),
        ]
    );
}

#[test]
fn a_missing_rank_is_not_guessed_at() {
    let mut run = Server { fault: Some((30, 3, Fault::Gpu, 500 * MS)), ..Server::default() }.run();
    run.files.remove(3);
    let stalls = &report(&run.files.concat())["stalls"];
    assert_eq!(rows(stalls, &["certain", "cause"]), format!("false|{COLLECTIVE}"));
}

#[test]
fn a_hang_is_a_stall_that_has_not_ended() {
    for server in servers(1) {
        for (fault, side) in FAULTS {
            let server =
                Server { fault: Some((30, 5, fault, 2000 * MS)), hangs: true, ..server.clone() };
            let found = report(&server.trace());
            assert_eq!(
                rows(&found["stalls"], &["rank", "side", "ended", "certain"]),
                format!("5|{side}|false|true"),
                "{server:?}"
            );
            assert!(rows(&found["stalls"], &["sentence"]).contains("has not ended"));
            assert_eq!(found["unfinished"], if fault == Fault::Gpu { 8 } else { 7 });
        }
    }
}

#[test]
fn a_hang_with_no_steps_is_in_the_first_of_the_unfinished_work() {
    let mut writer = Writer::new(2, None);
    let unfinished = |node| {
        [(Arg::Unfinished.name(), Value::Count(1)), (Arg::GraphNodeId.name(), Value::Count(node))]
    };
    writer.kernel("done", MS, 2 * MS, &[]);
    writer.kernel("queued", 2 * MS, 900 * MS, &unfinished(8));
    writer.kernel("stuck", 2 * MS, 900 * MS, &unfinished(7));
    let found = report(&writer.finish());
    assert_eq!(rows(&found["stalls"], &["rank", "side", "cause", "ended"]), "2|gpu|stuck|false");
    assert_eq!(
        ["kernels", "kernel_time_ns"].map(|key| found[key].clone()),
        [3, (1 + 2 * 898) * MS]
    );
}

#[test]
fn a_hang_is_found_though_the_ranks_last_looked_at_different_times() {
    let unfinished = [(Arg::Unfinished.name(), Value::Count(1))];
    let ranks = [("ncclAllReduce", 3000), ("stuck", 1100), ("ncclAllReduce", 1100)];
    let parts = (0..).zip(ranks).flat_map(|(rank, (name, seen_until))| {
        let mut writer = Writer::new(rank, None);
        writer.kernel("seen running once", MS, 2 * MS, &unfinished);
        writer.kernel("ncclAllReduce", 10 * MS, 11 * MS, &[]);
        writer.kernel(name, 100 * MS, seen_until * MS, &unfinished);
        writer.finish()
    });
    let found = report(&parts.collect::<Vec<_>>());
    assert_eq!(rows(&found["stalls"], &["rank", "cause", "waiting_ranks"]), "1|stuck|[0,2]");
}

#[test]
fn a_step_is_the_same_with_ranges_with_graphs_and_with_neither() {
    let expected = [("ranges", 10 * MS), ("graph_launches", 10 * MS), ("waits", 10 * MS)];
    for (server, (source, usual)) in servers(1).zip(expected) {
        let steps = &report(&Server { has_bursts: true, ..server }.trace())["steps"];
        let [median, longest] = ["p50_ns", "max_ns"].map(|key| steps[key].as_u64().unwrap());
        assert_eq!(steps["source"], source);
        // A prefill is a step, but idle spells are in none.
        assert!(median.abs_diff(usual) < usual / 20 && longest < 16 * usual, "{steps}");
    }
}

#[test]
fn the_step_is_the_range_that_launches_work_whatever_its_number() {
    let mut writer = Writer::new(0, None);
    for turn in 0..100 {
        let (start, name) = (turn * 1000 * MS, format!("step #{turn}"));
        let end = start + (turn + 1) * MS;
        writer.begin("tx", &name, start);
        writer.kernel(
            &format!("kernel{turn}"),
            start,
            end,
            &[(Arg::Range.name(), Value::Text(&name))],
        );
        writer.end(end);
        writer.begin("tx", "wait for a request", end);
        writer.end(start + 1000 * MS);
    }
    let trace = writer.finish();
    let keys = ["range", "count", "p50_ns", "p90_ns", "p99_ns", "max_ns"];
    assert_eq!(
        rows(&[report(&trace)["steps"].clone()].into(), &keys),
        "step|100|50000000|90000000|99000000|100000000"
    );
    assert_eq!(rows(&report(&trace)["ranks"], &["rank", "named_by"]), "0|gpu");
}

#[test]
fn idle_gaps_say_what_the_host_was_in() {
    let (mut writer, mut now) = (Writer::new(1, Some(4)), 0);
    let calls = [Some("cudaDeviceSynchronize"), Some("hipMalloc"), Some("hipModuleLoad"), None];
    for (length, call) in (1..).map(|count| count * MS).zip(calls) {
        writer.kernel("work", now, now + MS, &[]);
        now += MS + length;
        if let Some(name) = call {
            writer.call(name, now - length * 3 / 4, now);
        }
        writer.call("cudaLaunchKernel", now - 9000, now - 1000);
    }
    writer.kernel("work", now, now + MS, &[]);
    let found = report(&writer.finish());
    assert_eq!(
        rows(&found["idle_gaps"], &["rank", "gpu_id", "duration_ns", "host_in", "call"]),
        "4|1|4000000|no_call|null\n4|1|3000000|module_load|hipModuleLoad\n4|1|2000000|allocation|hipMalloc\n4|1|1000000|sync|cudaDeviceSynchronize"
    );
    assert!(
        rows(&found["idle"], &["host_in", "count", "time_ns"])
            .starts_with("no_call|1|4000000\nmodule_load|1|3000000\n")
    );
}

#[test]
fn a_gap_where_records_were_lost_is_not_certain() {
    let mut run =
        Server { ranks: 1, fault: Some((30, 0, Fault::InNoCall, 500 * MS)), ..Server::default() }
            .run();
    let mut writer = Writer::new(0, Some(0));
    writer.own_instant(LOSS_EVENT, run.fault_start, &[(Arg::LostCount, Value::Count(9))]);
    run.files.push(writer.finish());
    let found = report(&run.files.concat());
    assert_eq!(
        (rows(&found["stalls"], &["side", "certain"]), &found["lost"]),
        ("host|false".into(), &9.into())
    );
}

#[test]
fn triggers_and_thread_traces_are_shown_and_are_no_loss() {
    let mut writer = Writer::new(0, Some(6));
    writer.kernel("work", MS, 2 * MS, &[]);
    writer.begin(OWN_CATEGORY, THREAD_TRACE_EVENT, MS);
    writer.end(3 * MS);
    let args = [
        (Arg::Trigger, Value::Text("range:step>50ms")),
        (Arg::Reason, Value::Text("step took 80 ms")),
    ];
    writer.own_instant(TRIGGER_EVENT, 5 * MS, &args);
    let trace = writer.finish();
    let (found, text) = (report(&trace), text_report(&trace));
    assert_eq!(
        rows(&found["triggers"], &["rank", "time_ns", "trigger", "reason"]),
        "6|5000000|range:step>50ms|step took 80 ms"
    );
    assert_eq!(
        rows(&found["thread_traces"], &["rank", "start_ns", "duration_ns"]),
        "6|1000000|2000000"
    );
    assert_eq!(
        (rows(&found["losses"], &["kind"]), &found["api_calls"]),
        (String::new(), &0.into())
    );
    assert_eq!(
        line(&text, "The trigger"),
        "The trigger \"range:step>50ms\" fired on rank 6, 4.00 ms into the trace: step took 80 ms."
    );
    assert_eq!(
        line(&text, "A thread"),
        "A thread trace ran on rank 6 for 2.00 ms, 0 ns into the trace."
    );
}

#[test]
fn a_step_that_is_still_open_when_a_trigger_fires_is_a_stall() {
    let fault = Some((30, 0, Fault::InNoCall, 500 * MS));
    let mut run = Server { ranks: 1, fault, hangs: true, ..Server::default() }.run();
    let mut watcher = Writer::new(1, None);
    watcher.own_instant(TRIGGER_EVENT, run.fault_start + 500 * MS, &[]);
    run.files.push(watcher.finish());
    let stalls = &report(&run.files.concat())["stalls"];
    assert_eq!(rows(stalls, &["rank", "side", "ended", "duration_ns"]), "0|host|false|500000000");
}

#[test]
fn a_thousand_longer_idle_spells_do_not_hide_a_stall() {
    let fault = Some((9000, 1, Fault::InNoCall, 100 * MS));
    let server = Server {
        ranks: 2,
        steps: 13_000,
        has_ranges: false,
        has_bursts: true,
        fault,
        ..Server::default()
    };
    assert_eq!(rows(&report(&server.trace())["stalls"], &["rank", "side"]), "1|host");
}
