//! 100 million launches under 1,000 daemon sessions, with ever-new range and kernel names. It fails
//! if resident memory, threads or descriptors move after the warm-up. `-- cuda` or `-- hip` picks one.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use support::daemon::{Daemon, everything};
use support::host::{Host, Vendor};

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const SESSIONS: usize = 1000;
const WARM_UP: usize = 200;
/// Together 100,000.
const SESSION_WORK: &str = "new-names 1024; steps 8976; launch 90000";

fn soak(vendor: Vendor) {
    let mut daemon = Daemon::started().expect("the soak needs traced");
    // The real sdk keeps memory for each call, which would end the run at the default budget.
    let host = Host::script(vendor).dormant().env("GPUTRAIL_SDK_MEMORY", "64GiB");
    let mut host = daemon.serve(host).start();
    host.step("open");
    let (began, mut samples, mut last_kernels) = (std::time::Instant::now(), Vec::new(), 0);
    for number in 1..=SESSIONS {
        let session = daemon.record(&format!(
            "buffers {{ size_kb: 2048 fill_policy: RING_BUFFER }} {}",
            everything(vendor)
        ));
        host.wait_for_sessions(2);
        if number < WARM_UP && number % 40 == 0 {
            // Memory is touched only as a backlog needs it, so each queue is filled to its bound.
            for thread in ["ingest", "join", "emit"] {
                host.step(&format!(
                    "freeze gputrail-{thread}; {SESSION_WORK}; {SESSION_WORK}; freeze; sleep 300"
                ));
            }
            daemon.signal(libc::SIGSTOP);
            host.step(&format!("{SESSION_WORK}; {SESSION_WORK}; sleep 300"));
            daemon.signal(libc::SIGCONT);
        }
        host.step(SESSION_WORK);
        let trace = session.stop();
        if number == SESSIONS {
            [last_kernels] = trace.reported(["kernels"]);
        }
        std::fs::remove_file(trace.0).unwrap();
        host.wait_for_sessions(0);
        samples.push(host.step(""));
    }
    let range = |key: &str| {
        let values = samples[WARM_UP..].iter().map(|sample| sample[key].as_u64().unwrap());
        (values.clone().min().unwrap(), values.max().unwrap())
    };
    let [(least, most), threads, descriptors] = ["resident", "threads", "descriptors"].map(range);
    let moved = 100.0 * (most - least) as f64 / least as f64;
    println!(
        "{vendor:?}: {:.0?}; resident {least} to {most} KiB ({moved:.1}%), threads {threads:?}, descriptors {descriptors:?}",
        began.elapsed()
    );
    assert!(host.finish().status.success() && last_kernels > 0);
    assert!(moved < 5.0 && threads.0 == threads.1 && descriptors.0 == descriptors.1);
}

fn main() {
    let named = |vendor: &Vendor| std::env::args().any(|argument| argument == vendor.prefix());
    let vendors = [Vendor::Cuda, Vendor::Hip];
    vendors.into_iter().filter(|vendor| named(vendor) || !vendors.iter().any(named)).for_each(soak);
}
