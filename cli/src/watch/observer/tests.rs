use super::journal::Journal;
use super::ledger::{LINGER, Ledger, RECENT};
use super::*;
use crate::host::health::GpuHealth;
use gputrail_analysis::host_facts::Frame;
use gputrail_cli::import::journal::{NAME, OLDER_NAME};
use gputrail_model::time::{MILLISECOND, SECOND};
use std::io::{Read, Write};
use std::net::TcpStream;

fn stall(rank: u32, start_ns: u64) -> Stall {
    let stall = serde_json::json!({
        "rank": rank, "pid": 100 + rank, "gpu_id": rank, "start_ns": start_ns,
        "duration_ns": 500 * MILLISECOND, "side": "host", "reason": "gc", "ended": true,
        "certain": true, "waiting_ranks": [], "sentence": "It stalled.",
    });
    serde_json::from_value(stall).unwrap()
}

fn process(rank: u32, generation: u32) -> Address {
    Address::parse(&format!("gputrail/default/w/{}.{generation:x}.{rank}", 100 + rank)).unwrap()
}

fn journal(directory: &Path, room: u64) -> Journal {
    Journal::new(IncidentDirectory { path: directory.into(), quota: u64::MAX }, room)
}

fn unsaved(stall: Stall) -> Entry {
    Entry { stall, file: None }
}

fn lines(directory: &Path) -> Vec<Entry> {
    let text = |name| std::fs::read_to_string(directory.join(name)).unwrap_or_default();
    let text = text(OLDER_NAME) + &text(NAME);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn value(text: &str, series: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn watches_that_share_a_journal_keep_its_newest_lines_whole_and_within_its_room() {
    const ROOM: u64 = 100_000;
    const EACH: u64 = 400;
    let directory = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for rank in 0..3 {
            let mut journal = journal(directory.path(), ROOM);
            scope.spawn(move || {
                for start in 0..EACH {
                    journal.add(unsaved(stall(rank, start))).unwrap();
                }
            });
        }
    });
    let size = |name| directory.path().join(name).metadata().unwrap().len();
    assert!((ROOM / 2 - 1000..=ROOM).contains(&(size(NAME) + size(OLDER_NAME))));
    let lines = lines(directory.path());
    for rank in 0..3 {
        let own = lines.iter().filter(|line| line.stall.rank == rank);
        let starts: Vec<u64> = own.map(|line| line.stall.start_ns).collect();
        assert!(starts.iter().copied().eq(EACH - starts.len() as u64..EACH), "{starts:?}");
    }
}

#[test]
fn a_line_that_a_kill_cut_off_is_dropped_and_one_that_only_lacks_its_end_is_kept() {
    let whole = serde_json::to_string(&unsaved(stall(0, 1))).unwrap();
    for cut in 1..=whole.len() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(NAME), format!("{whole}\n{}", &whole[..cut])).unwrap();
        journal(directory.path(), u64::MAX).add(unsaved(stall(1, 2))).unwrap();
        let ranks: Vec<_> = lines(directory.path()).iter().map(|line| line.stall.rank).collect();
        assert_eq!(ranks, if cut == whole.len() { &[0, 0, 1][..] } else { &[0, 1] });
    }
}

#[test]
fn a_stall_that_goes_on_has_one_line_which_its_end_completes() {
    let frame = Frame { function: "f".into(), file: "a.py".into(), line: 1 };
    for (room, frames) in [(u64::MAX, 1), (1200, 1), (u64::MAX, 100)] {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = journal(directory.path(), room);
        let told = Stall { ended: false, ..stall(3, 7) };
        journal.add(Entry { stall: told.clone(), file: Some("saved".into()) }).unwrap();
        journal.add(unsaved(stall(4, 8))).unwrap();
        assert!(!lines(directory.path())[0].stall.ended);

        let stack = Some(vec![frame.clone(); frames]);
        journal.revise(&told, Stall { duration_ns: 90 * SECOND, stack, ..stall(3, 7) }).unwrap();
        let [first, second] = &lines(directory.path())[..] else { panic!("not two lines") };
        assert!(first.stall.ended && first.stall.duration_ns == 90 * SECOND);
        assert_eq!((first.file.as_deref(), second.stall.rank), (Some("saved"), 4));
    }
}

#[test]
fn a_link_in_the_journals_place_is_not_followed() {
    let directory = tempfile::tempdir().unwrap();
    let other = directory.path().join("other");
    std::os::unix::fs::symlink(&other, directory.path().join(NAME)).unwrap();
    assert!(journal(directory.path(), u64::MAX).add(unsaved(stall(0, 0))).is_err());
    assert!(!other.exists());
}

#[test]
fn the_observer_puts_each_thing_that_it_is_told_in_the_journal_and_the_metrics() {
    let directory = tempfile::tempdir().unwrap();
    let incidents = IncidentDirectory { path: directory.path().into(), quota: u64::MAX };
    let name = format!("{:x}", identity::random());
    let observer = Observer::start(incidents, u64::MAX, &name, Outlets::default()).unwrap();
    let rank = Address { watch: name, ..process(3, 0) };
    let steps = [9 * MILLISECOND, 9 * MILLISECOND, SECOND];
    observer.joined(&rank);
    for lost in [5, 7] {
        observer.progress(&rank, &Progress { rank: 3, steps: &steps, lost, ..Progress::default() });
    }
    let told = Stall { ended: false, ..stall(3, 1) };
    observer.stall(&told, None);
    assert_eq!(
        value(&scrape(&observer.ledger, &Host::default()), r#"gputrail_stalled{rank="3"}"#),
        Some(1.0)
    );
    observer.stall_revised(&told, &Stall { duration_ns: 2 * SECOND, ..stall(3, 1) });

    let text = scrape(&observer.ledger, &Host::default());
    for (series, expected) in [
        ("gputrail_processes", 1.0),
        (r#"gputrail_stalled{rank="3"}"#, 0.0),
        (r#"gputrail_records_lost_total{rank="3"}"#, 7.0),
        (r#"gputrail_step_seconds_count{rank="3"}"#, 6.0),
        (r#"gputrail_stalls_total{rank="3",side="host",reason="gc"}"#, 1.0),
        (r#"gputrail_stalls_total{rank="3",side="gpu",reason="kernel"}"#, 0.0),
        (r#"gputrail_stall_seconds_total{rank="3",side="host",reason="gc"}"#, 2.0),
    ] {
        assert_eq!(value(&text, series), Some(expected), "{series} in {text}");
    }
    let status = &crate::client::watches::ask(std::slice::from_ref(&rank))[&rank.name];
    assert_eq!((status.step_ns, status.stalls, status.stall_ns), (Some(steps[0]), 1, 2 * SECOND));

    assert!(observer.finish().recv().is_err());
    let [line] = &lines(directory.path())[..] else { panic!("not one line") };
    assert!(line.stall.ended && line.stall.time.as_ref().unwrap().ends_with('Z'));
    assert_eq!(line.stall.host, identity::host_name());
}

#[test]
fn a_rank_that_restarts_keeps_its_series_and_one_that_goes_leaves_none() {
    let mut ledger = Ledger::default();
    let empty = metrics::encode(ledger.figures(0), Vec::new());
    let mut line_counts = Vec::new();
    for generation in 0..3 {
        ledger.join(&process(0, generation));
        line_counts.push(metrics::encode(ledger.figures(0), Vec::new()).lines().count());
        ledger.leave(&process(0, generation), 0);
        ledger.add_stall(&stall(0, 0), 0);
    }
    assert_eq!(line_counts, [line_counts[0]; 3]);

    let lingering = metrics::encode(ledger.figures(LINGER - 1), Vec::new());
    assert_eq!(lingering.lines().filter(|line| line.contains("rank=")).count(), 2);
    let stalls = r#"gputrail_stalls_total{rank="0",side="host",reason="gc"}"#;
    assert_eq!(value(&lingering, stalls), Some(3.0));
    assert_eq!(metrics::encode(ledger.figures(LINGER), Vec::new()), empty);

    for rank in 0..5000 {
        ledger.add_stall(&stall(rank, 0), LINGER);
    }
    assert_eq!(ledger.figures(LINGER).ranks.len(), 256);
}

#[test]
fn a_rank_is_late_by_what_its_own_group_waits_longer() {
    let mut ledger = Ledger::default();
    for (rank, group, waiting_ms) in [(0, 1, 500), (1, 1, 250), (2, 2, 125), (3, 2, 125)] {
        let progress = Progress {
            rank,
            gpu_id: rank,
            group: Some(group),
            covered_ns: SECOND,
            busy_ns: 750 * MILLISECOND,
            waiting_ns: waiting_ms * MILLISECOND,
            ..Progress::default()
        };
        ledger.join(&process(rank, 0));
        ledger.add_progress(&process(rank, 0), &progress, 0);
    }
    let figures = ledger.figures(RECENT - 1);
    assert_eq!(Vec::from_iter(figures.lateness.into_values()), [0.0, 0.25, 0.0, 0.0]);
    assert_eq!(figures.busy[&(2, 2)], 0.75);
    assert!(ledger.figures(RECENT).busy.is_empty());
}

#[test]
fn a_gpu_is_labelled_as_by_dcgm_exporter_and_what_it_cannot_tell_is_left_out() {
    let mut health = GpuHealth { gpu: 2, uuid: Some("GPU-\"\n".into()), ..GpuHealth::default() };
    health.throttled.by_heat = Some(true);
    health.xids = Some(3);
    let text = metrics::encode(Ledger::default().figures(0), vec![health]);
    assert_eq!(
        Vec::from_iter(text.lines().filter(|line| line.starts_with("gputrail_gpu_"))),
        [
            r#"gputrail_gpu_throttled{gpu="2",UUID="GPU-\"\n",cause="heat"} 1"#,
            r#"gputrail_gpu_xid_errors_total{gpu="2",UUID="GPU-\"\n"} 3"#
        ]
    );
}

#[test]
fn an_address_with_no_host_is_loopback() {
    for typed in ["9464", " '9464' ", ":9464", "127.0.0.1:9464", "HTTP://127.0.0.1:9464/metrics"] {
        assert_eq!(MetricsAddress::parse(typed), MetricsAddress::parse("127.0.0.1:9464"));
    }
    for typed in ["", "localhost", "99999", "python3", "a:b"] {
        assert!(MetricsAddress::parse(typed).is_err_and(|why| why.contains("HOST:PORT")));
    }
}

#[test]
fn clients_that_are_silent_slow_or_wrong_keep_no_scrape_waiting() {
    let listener = MetricsAddress::parse("0").unwrap().listen().unwrap();
    let address = listener.local_addr().unwrap();
    assert!(address.ip().is_loopback());
    // Larger than a socket's buffers, so that a client which does not read blocks its response.
    const BODY_BYTES: usize = 8 << 20;
    std::thread::spawn(move || server::serve(&listener, || "x".repeat(BODY_BYTES)));
    let send = |request: &[u8]| {
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(request).unwrap();
        client
    };
    let answer = |mut client: TcpStream| {
        let mut response = String::new();
        let _ = client.read_to_string(&mut response);
        response
    };
    let mut silent: Vec<_> = (0..2 * server::MAX_CLIENTS).map(|_| send(b"GET /met")).collect();
    let _not_reading = send(b"GET /metrics HTTP/1.1\r\n\r\n");

    let scraped = answer(send(b"GET /metrics?a=b HTTP/1.1\r\nHost: x\r\n\r\n"));
    let (head, body) = scraped.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200") && body.len() == BODY_BYTES, "{head}");
    assert_eq!(answer(silent.remove(0)), "");
    let endless = [b"GET /".as_slice(), &[b'a'; (16 << 10) - 5]].concat();
    for (request, status) in [
        (b"GET / HTTP/1.0\r\n\r\n".as_slice(), "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\x16\x03\x01\x02\x00", "400"),
        (&endless, "400"),
    ] {
        assert!(answer(send(request)).starts_with(&format!("HTTP/1.1 {status}")), "{status}");
    }
}
