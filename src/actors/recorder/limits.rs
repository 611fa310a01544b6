//! The triggers that put a limit on how long a named range, kernel or call may last.

use crate::pipeline::batch::Batch;
use gputrail_model::records::{Operation, RangeEnd, Work};
use gputrail_model::units;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::trigger::{Limit, Subject};
use rustc_hash::FxHashSet;

pub fn matches_kernel(limit: &Limit, work: &Work) -> bool {
    let Operation::Kernel { kernel, .. } = &work.operation else { return false };
    let names = [kernel.name.function.text(), &kernel.name.demangled, &kernel.name.symbol];
    names.into_iter().any(|name| limit.glob.matches(name))
}

/// The first record of the batch that ended over the limit. `reported` holds the serials of the
/// ranges that have fired already, while they were open.
pub fn find_over(limit: &Limit, batch: &Batch, reported: &FxHashSet<u64>) -> Option<Incident> {
    let is_long = |start: u64, end: u64| end - start > limit.limit;
    let took = |name: &str, start: u64, end: u64| {
        Incident::new(end, limit, format!("{name} took {}", units::time(end - start)))
    };
    match limit.subject {
        Subject::Range => {
            for range in &batch.ranges {
                let RangeEnd::At(end) = range.end else { continue };
                let name = range.label.name.text();
                if is_long(range.start, end)
                    && !reported.contains(&range.serial)
                    && limit.glob.matches(name)
                {
                    return Some(took(name, range.start, end));
                }
            }
        }
        Subject::Kernel => {
            let measured = batch.measured.iter().map(|measured| &measured.work);
            for work in batch.work.iter().chain(measured) {
                if is_long(work.start, work.end) && matches_kernel(limit, work) {
                    return Some(took(work.operation.name(), work.start, work.end));
                }
            }
        }
        Subject::Api => {
            for call in &batch.calls {
                let name = call.function.name.text();
                if is_long(call.start, call.end) && limit.glob.matches(name) {
                    return Some(took(name, call.start, call.end));
                }
            }
        }
    }
    None
}

/// The incident of something that began at `start` and has not ended at `time`.
pub fn still_going(limit: &Limit, name: &str, start: u64, time: u64) -> Incident {
    let reason = format!("{name} has not ended after {}", units::time(time - start));
    Incident::new(time, limit, reason)
}
