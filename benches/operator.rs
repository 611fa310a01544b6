//! What a scrape takes at 64 ranks, and a digest of 500 incident files. It fails beyond 50 ms for the
//! one, or a minute or 400 MiB for the other.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use support::host::{Host, INJECTION_VARIABLES, Vendor};
use support::{built, gputrail, http, incidents, wait_until};

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const RANKS: usize = 64;
const SCRAPES: usize = 200;
const FILES: usize = 500;
const MIB: f64 = (1 << 20) as f64;

fn watched_server(options: &str, server: &str) -> Host {
    let host = Host::new(Vendor::Cuda, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    let host = host.args(["watch", "-o", "saved"]).args(options.split(' ')).args(["--"]);
    // Real ranks have cores of their own. These would otherwise decide when the watch gets its turn.
    let host = host.args(["nice", "-n", "19"]);
    host.args([built("gputrail-sim")]).args(["serve"]).args(server.split(' '))
}

/// Answers every request with `body` and does nothing else, which is the least that a scrape can take.
fn serve_fixed(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let response = format!("HTTP/1.0 200 OK\r\n\r\n{body}");
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            client.write_all(response.as_bytes()).unwrap();
        }
    });
    address
}

fn scrapes() -> bool {
    let mut watch =
        watched_server("--metrics=0", &format!("--ranks={RANKS} --seconds=600 --bursts")).start();
    let address = || http::address_after(&watch.stderr(), "serving metrics at http://");
    wait_until("the watch listens", || address().is_some());
    let address = address().unwrap();
    let mut metrics = String::new();
    wait_until("every rank has steps", || {
        std::thread::sleep(Duration::from_millis(200));
        metrics = http::get(&address, "/metrics").unwrap();
        let counts = metrics.lines().filter(|line| line.starts_with("gputrail_step_seconds_count"));
        counts.filter(|line| !line.ends_with(" 0")).count() == RANKS
    });
    let series = metrics.lines().filter(|line| !line.starts_with('#')).count();
    println!("A scrape of {RANKS} ranks has {series} series in {} KiB.", metrics.len() >> 10);

    let servers = [("watch", address), ("the same bytes, ready", serve_fixed(metrics))];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..SCRAPES {
        for ((_, address), times) in servers.iter().zip(&mut times) {
            std::thread::sleep(Duration::from_millis(20));
            let began = Instant::now();
            http::get(address, "/metrics").unwrap();
            times.push(began.elapsed());
        }
    }
    watch.child.signal(libc::SIGTERM);
    watch.child.wait();
    for ((name, _), times) in servers.iter().zip(&mut times) {
        times.sort();
        let [median, p99] = [50, 99].map(|percent| times[SCRAPES * percent / 100 - 1]);
        println!("  {name}: median {median:.1?}, 99th percentile {p99:.1?}");
    }
    times[0][SCRAPES * 99 / 100 - 1] < Duration::from_millis(50)
}

/// Gives the time that it took, and its peak memory in MiB.
#[expect(clippy::zombie_processes, reason = "`wait4` reaps it")]
fn digest(directory: &Path) -> (Duration, f64) {
    let began = Instant::now();
    let child = gputrail().arg("report").arg(directory).stdout(Stdio::null()).spawn().unwrap();
    let mut status = 0;
    // SAFETY: zeroed bytes are a valid `rusage`, and the pid is that of our child.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0);
    (began.elapsed(), usage.ru_maxrss as f64 / 1024.0)
}

/// The files are copies of one incident, with a short look-back. Even so, 500 are more than the default quota holds.
fn digests() -> bool {
    let server = "--ranks=8 --seconds=5 --stall=3:3500ms:300ms:host";
    let run = watched_server("--lookback=1500ms --cooldown=0", server).start().finish();
    let incident = incidents::files(&run.directory.path().join("saved")).pop().unwrap();
    let line = incident.report()["stalls"][0].take();
    let night = tempfile::tempdir().unwrap();
    let mut journal = String::new();
    let mut bytes = 0;
    for number in 0..FILES {
        let copy = night.path().join(format!("{number}.pftrace"));
        bytes += std::fs::copy(&incident.0, &copy).unwrap();
        let mut line = line.clone();
        line["file"] = copy.to_str().into();
        journal += &format!("{line}\n");
    }
    let [kernels] = incident.reported(["kernels"]);
    println!(
        "A digest of {FILES} files of {kernels} kernels each, {:.0} MiB in all:",
        bytes as f64 / MIB
    );

    let alone = digest(night.path());
    std::fs::write(night.path().join("stalls.jsonl"), journal).unwrap();
    let with_journal = digest(night.path());
    for (name, (time, mib)) in [("with no journal", alone), ("with the journal", with_journal)] {
        println!("  {name}: {time:.1?} and {mib:.0} MiB");
    }
    [alone, with_journal].iter().all(|&(time, mib)| time.as_secs() < 60 && mib < 400.0)
}

fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_wanted = |name| wanted.as_deref().is_none_or(|wanted| wanted == name);
    let are_scrapes_quick = !is_wanted("scrape") || scrapes();
    let are_digests_quick = !is_wanted("digest") || digests();
    assert!(are_scrapes_quick && are_digests_quick);
}
