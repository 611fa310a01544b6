//! The digest of many incident files and journals.

use super::server::{COLLECTIVE, ORIGIN};
use super::writer::{MACHINE, Machine, Writer};
use super::{MS, line, rows};
use crate::support::{gputrail, succeed, text};
use gputrail_cli::import::journal::Entry;
use serde_json::{Value, json};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

const OTHER: Machine = Machine { name: "beta", booted_at: MACHINE.booted_at };
/// The step, the rank, the call that it is in, and for how many milliseconds.
const STALLS: [(u64, u32, &str, u64); 4] = [
    (100, 1, "cudaMalloc", 500),
    (200, 0, "cudaFree", 300),
    (300, 1, "cudaMalloc", 700),
    (400, 0, "cudaMalloc", 400),
];

/// One rank's part of some steps of a job that has two ranks, 10 ms steps and `STALLS`.
fn window(machine: Machine, rank: u32, steps: Range<u64>) -> Vec<u8> {
    let mut writer = Writer::on(machine, rank, Some(rank));
    let mut now = ORIGIN;
    for step in 0..steps.end {
        let stall = STALLS.iter().find(|stall| stall.0 == step);
        let end = now + stall.map_or(0, |stall| stall.3 * MS) + 10 * MS;
        if steps.contains(&step) {
            let mut ready = now;
            if let Some(&(_, _, call, length)) = stall.filter(|stall| stall.1 == rank) {
                ready += length * MS;
                writer.call(call, now, ready);
            }
            writer.call("cudaGraphLaunch", ready + 1000, ready + 9000);
            writer.kernel("gemm", ready + 10_000, ready + 9 * MS, &[]);
            writer.kernel(COLLECTIVE, ready + 9 * MS, end - 20_000, &[]);
            writer.call("cudaStreamSynchronize", ready + 10_000, end - 10_000);
        }
        now = end;
    }
    writer.finish()
}

fn save(path: &Path, bytes: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// A file for each stall, which reaches back over the two before it.
fn night() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (number, (step, ..)) in STALLS.into_iter().enumerate() {
        let ranks = [0, 1].map(|rank| window(MACHINE, rank, step.saturating_sub(250)..step + 50));
        save(&directory.path().join(format!("incident-{number}.pftrace")), ranks.concat());
    }
    directory
}

fn reported(directory: &Path, arguments: &[&str]) -> String {
    text(&succeed(gputrail().arg("report").args(arguments).current_dir(directory)).stdout)
}

fn digest(directory: &Path) -> Value {
    serde_json::from_str(&reported(directory, &[".", "--json"])).unwrap()
}

const CAUSE_KEYS: [&str; 5] = ["reason", "cause", "count", "ranks", "hosts"];

#[test]
fn windows_that_overlap_count_each_stall_once_and_causes_come_by_their_cost() {
    let night = night();
    save(&night.path().join("notes.txt"), "\nnot a trace");
    save(&night.path().join("digest.json"), "{}");
    let found = digest(night.path());
    assert_eq!(
        rows(&found["stalls"], &["rank", "cause"]).replace('\n', " "),
        "1|cudaMalloc 0|cudaFree 1|cudaMalloc 0|cudaMalloc"
    );
    assert_eq!(
        rows(&found["causes"], &CAUSE_KEYS),
        "api_call|cudaMalloc|3|[0,1]|[\"alpha\"]\napi_call|cudaFree|1|[0]|[\"alpha\"]"
    );
    assert_eq!(
        (found["time_ns"].as_u64().unwrap() / (10 * MS), &found["warnings"]),
        (190, &json!([]))
    );

    let shown = reported(night.path(), &["."]);
    assert_eq!(line(&shown, "1. "), "1. The call cudaMalloc");
    assert_eq!(line(&shown, "Where"), "Where rank 1 on alpha (2 times), rank 0 on alpha");
    assert_eq!(
        line(&shown, "Seen"),
        "Seen from 2023-11-14 22:15:01 UTC to 2023-11-14 22:15:05 UTC"
    );
    assert!(
        ["2", "3"].contains(&&line(&shown, "Open")["Open ./incident-".len()..][..1]),
        "{shown}"
    );

    assert!(reported(night.path(), &[".", "--rank=0"]).starts_with("2 stalls in 4 files"));

    let filtered = reported(night.path(), &[".", "--rank=9"]);
    assert_eq!(
        filtered,
        "No stall in 4 files is of that rank or range.\n4 other stalls are left out.\n"
    );

    let twice = ["incident-3.pftrace", "incident-1.pftrace", ".", "--json"];
    let twice: Value = serde_json::from_str(&reported(night.path(), &twice)).unwrap();
    assert_eq!((&twice["files"], &twice["stall_count"]), (&json!(4), &json!(4)));
}

#[test]
fn a_host_that_only_waited_adds_no_stall() {
    let directory = tempfile::tempdir().unwrap();
    save(&directory.path().join("alpha/a.pftrace"), window(MACHINE, 0, 0..450));
    save(&directory.path().join("beta/kept"), window(OTHER, 1, 0..450));
    assert_eq!(
        rows(&digest(directory.path())["stalls"], &["host", "rank", "side"]).replace('\n', " "),
        "beta|1|host alpha|0|host beta|1|host alpha|0|host"
    );
}

fn journal_line(time: &str, more: Value) -> String {
    let mut stall = json!({
        "rank": 5, "pid": 9, "start_ns": 1, "time": time, "duration_ns": 3000 * MS, "side": "host",
        "reason": "gc", "ended": true, "certain": true, "waiting_ranks": [], "host": "alpha",
        "sentence": "Rank 5 stalled.", "file": null,
    });
    stall.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    stall.to_string()
}

#[test]
fn the_journal_adds_the_stalls_that_have_no_file_however_it_was_saved() {
    let night = night();
    let mut saved = digest(night.path())["stalls"][0].clone();
    saved["file"] = "/on/another/machine/incident-0.pftrace".into();
    let unsaved = journal_line("2023-11-15T03:00:00.000Z", json!({}));
    let removed =
        journal_line("2023-11-15T04:00:00.000Z", json!({ "file": "/gone.pftrace", "pid": 8 }));
    save(
        &night.path().join("stalls.1.jsonl"),
        format!("\u{feff}{unsaved}\n{saved}\r\n\r\n{unsaved}   \r\n"),
    );
    save(&night.path().join("stalls.jsonl"), format!("{removed}\n{}", &unsaved[..40]));
    save(&night.path().join("incident-9.pftrace"), "");

    let found = digest(night.path());
    assert_eq!(rows(&found["causes"], &["reason", "count"]), "gc|2\napi_call|3\napi_call|1");
    assert_eq!(rows(&found["causes"], &["file"]).lines().next(), Some("null"));
    assert_eq!(found["stalls"][0]["file"], "./incident-0.pftrace");
    let warnings = found["warnings"].to_string();
    assert!(
        warnings.contains("1 line is cut off") && warnings.contains("incident-9"),
        "{warnings}"
    );
    assert!(reported(night.path(), &["stalls.jsonl"]).starts_with("1 stall in"));
}

#[test]
fn a_directory_that_was_packed_to_be_sent_gives_the_same_digest() {
    let night = night();
    let mut saved = digest(night.path())["stalls"][0].clone();
    saved["file"] = "incident-0.pftrace".into();
    let unsaved = journal_line("2023-11-15T03:00:00.000Z", json!({}));
    save(&night.path().join("stalls.jsonl"), format!("{saved}\n{unsaved}\n"));
    save(&night.path().join("notes.txt"), "not a trace");
    let facts = |digest: Value| {
        let counts = ["files", "journals", "warnings"].map(|key| digest[key].clone());
        (rows(&digest["causes"], &CAUSE_KEYS), counts)
    };
    let plain = facts(digest(night.path()));
    assert_eq!(plain.1, [json!(4), json!(1), json!([])]);

    let sent = tempfile::tempdir().unwrap();
    let archive = sent.path().join("night.tgz");
    succeed(Command::new("tar").arg("czf").arg(&archive).arg(".").current_dir(&night));
    let named = reported(sent.path(), &["night.tgz", "--json"]);
    assert_eq!(facts(serde_json::from_str(&named).unwrap()), plain);
    assert_eq!(facts(digest(sent.path())), plain);

    let deep = format!(".cache/{}", "long/".repeat(25));
    for format in ["--format=gnu", "--format=pax"] {
        let mut tar = Command::new("tar");
        tar.args([format, &format!("--transform=s,^\\./*,{deep},"), "-czf"]).arg(&archive);
        succeed(tar.arg(".").current_dir(&night));
        assert_eq!(facts(digest(sent.path())), plain, "{format}");
    }

    succeed(Command::new("gzip").args(["-r", "."]).current_dir(&night));
    assert_eq!(facts(digest(night.path())), plain);
    assert!(reported(night.path(), &["stalls.jsonl.gz"]).starts_with("2 stalls in"));
}

#[test]
fn a_journal_that_is_renamed_or_cut_counts_and_other_lines_of_json_do_not() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let line = journal_line("2023-11-15T03:00:00.000Z", json!({}));
    let entry: Entry = serde_json::from_str(&line).unwrap();
    let lines = format!("{}\n", serde_json::to_string(&entry).unwrap()).repeat(9);
    save(&path("node1.jsonl"), lines);
    save(&path("losses.jsonl"), r#"{"rank":0,"loss":2.5}"#);
    let found = digest(directory.path());
    assert_eq!((rows(&found["causes"], &["count"]), &found["warnings"]), ("1".into(), &json!([])));

    succeed(Command::new("gzip").arg(path("node1.jsonl")));
    let packed = std::fs::read(path("node1.jsonl.gz")).unwrap();
    save(&path("node1.jsonl.gz"), &packed[..packed.len() - 4]);
    let found = digest(directory.path());
    assert_eq!(rows(&found["causes"], &["count"]), "1");
    assert!(found["warnings"].to_string().contains("cut off"), "{found}");
}

#[test]
fn jobs_that_stall_at_once_stay_apart_and_parts_of_one_stall_are_joined() {
    let directory = tempfile::tempdir().unwrap();
    let lines = [
        ("a", "03:00:00", json!({ "ended": false })),
        ("b", "03:00:01", json!({ "start_ns": 1000 * MS + 1, "duration_ns": 9000 * MS })),
        ("c", "03:00:00", json!({ "pid": 10 })),
        // The machine has booted again, and its clock and its pids repeat.
        ("d", "09:00:00", json!({})),
    ];
    for (job, time, more) in lines {
        let line = journal_line(&format!("2023-11-15T{time}.000Z"), more);
        save(&directory.path().join(job).join("stalls.jsonl"), line);
    }
    let found = rows(&digest(directory.path())["stalls"], &["pid", "duration_ns", "ended"]);
    let mut found: Vec<_> = found.lines().collect();
    found.sort();
    assert_eq!(found, ["10|3000000000|true", "9|10000000000|true", "9|3000000000|true"]);
}

#[test]
fn names_stay_text_in_the_terminal_and_on_the_page() {
    let directory = tempfile::tempdir().unwrap();
    let name = "<script>\u{1b}[2J\"";
    let more = json!({ "reason": "api_call", "cause": name, "host": name, "sentence": name });
    let last = journal_line(
        "2262-04-11T00:00:00.000Z",
        json!({ "duration_ns": u64::MAX, "start_ns": u64::MAX }),
    );
    let lines = [
        journal_line("2023-11-15T03:00:00.000Z", more),
        journal_line(name, json!({ "pid": 1 })),
        last,
    ];
    save(&directory.path().join("stalls.jsonl"), lines.join("\n"));
    assert!(!reported(directory.path(), &["."]).contains('\u{1b}'));
    let page = reported(directory.path(), &["--html", "."]);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert_eq!(page.matches("<i class=\"dot").count(), 2);
}

#[test]
fn a_quiet_night_is_no_error_and_files_that_are_no_traces_are() {
    let directory = tempfile::tempdir().unwrap();
    assert!(reported(directory.path(), &["."]).starts_with("No stall was found"));
    save(&directory.path().join("a.txt"), "words");
    save(&directory.path().join("b.jsonl"), "{}");
    for (paths, why) in
        [(["a.txt", "b.jsonl"], "no line of it is a stall"), ([".", "c"], "No such file")]
    {
        let output = gputrail().arg("report").args(paths).current_dir(&directory).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(why), "{output:?}");
    }
}
