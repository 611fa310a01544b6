//! Files that released versions wrote, one directory for each format version. They must open whole.

use crate::support::ROOT;
use crate::support::trace::Trace;
use std::path::Path;

#[test]
fn the_files_of_version_1_open_whole() {
    let totals = ["kernels", "copies", "memsets", "api_calls", "unfinished", "lost"];
    for (name, expected) in [
        ("trace.pftrace", [13, 1, 1, 13, 0, 0]),
        ("incident.pftrace", [5, 0, 0, 5, 1, 0]),
        ("archive.tar", [18, 1, 1, 18, 1, 0]),
    ] {
        let trace = Trace(Path::new(ROOT).join("tests/formats/1").join(name));
        assert_eq!(trace.reported(totals), expected, "{name}");
        assert_eq!(trace.report()["warnings"], serde_json::json!([]), "{name}");
        assert_eq!(trace.report()["triggers"][0]["trigger"] == "hang", name != "trace.pftrace");
        trace.counts();
    }
}
