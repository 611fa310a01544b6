//! Jobs that end badly: killed in a hang, killed just after a trigger, or left by a rank that dies.

use super::{journal, metrics_address, watched_server};
use crate::support::{http, wait_until};
use gputrail_model::time::SECOND;
use gputrail_model::units::time;

#[test]
fn a_hang_that_ends_in_a_kill_is_counted_for_as_long_as_it_lasted() {
    for vendor in ["cuda", "hip"] {
        let options = ["--metrics=0", "--trigger=hang>1s", "--after=0"];
        let server = format!("--vendor={vendor} --seconds=600 --hang=1:500ms");
        let mut watch = watched_server(&options, &server).start();
        let address = metrics_address(&watch);
        let metric = |name: &str| http::sum(&http::get(&address, "/metrics").unwrap(), name);
        let directory = watch.directory.path().to_owned();
        let hangs = || journal(&directory).into_iter().filter(|stall| stall["ended"] == false);
        wait_until("the hang has grown", || {
            hangs().any(|hang| hang["duration_ns"].as_u64() > Some(4 * SECOND))
        });
        assert!(metric(r#"gputrail_stall_seconds_total{rank="1""#) > 4.0);
        assert_eq!(metric(r#"gputrail_stalled{rank="1""#), 1.0);
        assert!(metric(r#"gputrail_gpu_busy_ratio{rank="1""#) > 0.6, "{vendor}");

        watch.child.signal(libc::SIGTERM);
        watch.child.wait();
        let [hang] = &hangs().collect::<Vec<_>>()[..] else { panic!("not one hang") };
        let length = time(hang["duration_ns"].as_u64().unwrap());
        let sentence = hang["sentence"].as_str().unwrap();
        assert!(sentence.starts_with(&format!("Rank 1 stalled for {length} on the GPU")), "{hang}");
    }
}
