//! Which API calls a look-back traces.

use super::{looking_back, snapshot};
use crate::support::host::{Capture, Vendor};

on_both_vendors!(only_those_that_it_needs, a_capture_beside_it_gets_them_all);

const SCRIPT: &str = "call StreamWaitEvent; call StreamQuery; call GetDevice; call Malloc; \
    call StreamSynchronize; launch 1";
const NEEDED: &str = "Malloc StreamSynchronize LaunchKernel";
const NAMES: &str = "select name from call order by ts";

fn lines(vendor: Vendor, calls: &str) -> String {
    calls.split_whitespace().map(|call| format!("{}{call}\n", vendor.prefix())).collect()
}

fn only_those_that_it_needs(vendor: Vendor) {
    for (triggers, categories, more) in [
        ("none", "", ""),
        ("api:*StreamW*>1h;api:*GetDev*>1h", "", "StreamWaitEvent"),
        (&format!("api:{}GetDevice>1h", vendor.prefix()), "", "GetDevice"),
        ("none", "*", "StreamWaitEvent StreamQuery"),
    ] {
        let mut host =
            looking_back(vendor, triggers).env("GPUTRAIL_CATEGORIES", categories).start();
        host.step(&format!("open; {SCRIPT}"));
        snapshot(&host, "saved").expect(NAMES, &lines(vendor, &format!("{more} {NEEDED}")));
    }
}

fn a_capture_beside_it_gets_them_all(vendor: Vendor) {
    let mut host = looking_back(vendor, "none").start();
    host.step("open");
    let capture = Capture::of(&host, "captured");
    host.step(SCRIPT);
    capture.stop().expect(NAMES, &lines(vendor, &format!("StreamWaitEvent StreamQuery {NEEDED}")));
    host.step("call StreamQuery; call StreamQuery");
    let later_polls = "select count(*) < 2 from call where name glob '*StreamQuery'";
    snapshot(&host, "saved").expect(later_polls, "1");
}
