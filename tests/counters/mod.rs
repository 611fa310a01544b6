//! Hardware counters and thread trace. The simulators say how their values are made.

mod amd;
mod kernels;
mod listing;
mod nvidia;
mod sampling;
mod sessions;

use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;

/// Two counters whose value for a kernel is the length of their name times its blocks plus its
/// nanoseconds. AMD's lowest instance has that, for the name without its suffix.
fn names(vendor: Vendor) -> [&'static str; 2] {
    vendor.pick(["sm__cycles_active.avg", "dram__bytes_read.sum"], ["SQ_WAVES_min", "TCC_HIT_min"])
}

fn measuring(vendor: Vendor) -> Host {
    Host::script(vendor).env("GPUTRAIL_COUNTERS", names(vendor).join(","))
}

/// What Perfetto's Compute tab finds for each kernel, beside the simulator's value and the slice's arg.
const TAB: &str = "create perfetto view tab as select *, length(replace(counter, '_min', '')) * (number + dur) as expected from (
    select kernel.ts, kernel.dur, extract_arg(kernel.arg_set_id, 'grid_size') as number, track.name as counter,
        sum(value) as sum, avg(value) as mean, extract_arg(kernel.arg_set_id, track.name) as arg
    from kernel join counter on counter.ts >= kernel.ts and counter.ts < kernel.ts + kernel.dur
    join gpu_counter_track track on track.id = counter.track_id
    where track.id in (select track_id from gpu_counter_group where group_id = 6) group by kernel.id, track.name);";

/// Checks that exactly the kernels with these numbers have the counter, with the vendor's value in
/// the tab and in their args. A kernel that touches a measured one finds the 0 that ends that one.
#[track_caller]
fn expect_measured(trace: &Trace, counter: &str, numbers: impl IntoIterator<Item = u32>) {
    let expected: Vec<_> = numbers.into_iter().map(|number| format!("{number}|1")).collect();
    let sql = format!(
        "{TAB} select number, sum = expected and mean = expected and arg = expected from tab
        where counter = '{counter}' and (sum != 0 or arg is not null) order by number"
    );
    trace.expect(&sql, &expected.join("\n"));
    let with_arg = format!(
        "select count(*) from kernel where extract_arg(arg_set_id, '{counter}') is not null"
    );
    trace.expect(&with_arg, &expected.len().to_string());
}
