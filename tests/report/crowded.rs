//! Traces with more names than a report keeps.

use super::writer::{Value, Writer};
use super::{report, rows};
use gputrail_model::vocabulary::{Arg, LOSS_EVENT, TRIGGER_EVENT};

#[test]
fn what_follows_a_flood_of_names_is_still_understood() {
    let mut writer = Writer::new(0, None);
    for number in 0..16_000 {
        writer.kernel(&format!("{number:x>2000}"), number, number + 1, &[]);
    }
    writer.kernel("late", 20_000, 90_000, &[]);
    writer.kernel("ncclDevKernel_AllReduce", 90_000, 99_000, &[]);
    writer.call("cudaMalloc", 100_000, 101_000);
    let loss = [
        (Arg::LostKind, Value::Text("ranges")),
        (Arg::LostCause, Value::Text("overload")),
        (Arg::LostCount, Value::Count(7)),
    ];
    writer.own_instant(LOSS_EVENT, 102_000, &loss);
    let trigger = [(Arg::Trigger, Value::Text("step")), (Arg::Reason, Value::Text("slow"))];
    writer.own_instant(TRIGGER_EVENT, 103_000, &trigger);

    let found = report(&writer.finish());
    assert_eq!(rows(&found["losses"], &["kind", "cause", "count"]), "ranges|overload|7");
    assert_eq!(rows(&found["triggers"], &["trigger", "reason"]), "step|slow");
    let all = found.to_string();
    let is_named = |name| all.contains(&format!("\"{name}\""));
    assert_eq!(
        ["late", "(other names)", "ncclDevKernel_AllReduce", "cudaMalloc"].map(is_named),
        [false, true, true, true]
    );
}
