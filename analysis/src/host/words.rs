//! A verdict as a reason, and as the clause that follows the colon in a stall's sentence.

use super::places;
use super::verdict::Verdict;
use crate::host_facts::State;
use crate::report::Reason;

pub fn reason(state: State) -> Reason {
    match state {
        State::Running | State::Polling => Reason::Running,
        State::Collecting => Reason::Gc,
        State::Gil(_) => Reason::Gil,
        State::Lock => Reason::Lock,
        State::Sleep => Reason::Sleep,
        State::File | State::Pipe | State::Receive | State::Send | State::Child => Reason::Io,
        State::Driver => Reason::ApiCall,
        State::Blocked => Reason::Unknown,
        State::Stopped => Reason::Stopped,
        State::Starved => Reason::CpuStarved,
        State::Faulting => Reason::PageFaults,
    }
}

/// `subject` is who was asked about, and `thread` is the name of the verdict's thread.
pub fn clause(verdict: &Verdict, subject: &str, thread: &str) -> String {
    let own = |predicate: &str| format!("{subject} {predicate}");
    let (what, link) = match verdict.state {
        State::Collecting => ("Python's garbage collector ran".into(), ", from"),
        State::Gil(_) => (format!("the thread {thread} held Python's GIL"), ", in"),
        State::Running => (own("was running"), " in"),
        State::Polling => (own("was polling"), " in"),
        State::Lock => (own("waited for a lock"), " in"),
        State::Sleep => (own("slept"), " in"),
        State::File => (own("was reading or writing a file"), " in"),
        State::Pipe => (own("waited to read from a pipe"), " in"),
        State::Receive => (own("waited to read"), " in"),
        State::Send => (own("waited to write to a full pipe or socket"), " in"),
        State::Child => (own("waited for a child process"), " in"),
        State::Driver => (own("waited in the GPU's driver"), ", from"),
        State::Blocked => (own("waited in the kernel"), ", from"),
        State::Stopped => (own("was stopped"), " in"),
        State::Starved if verdict.is_throttled => {
            (own("was throttled by its cgroup's CPU limit"), ", in")
        }
        State::Starved => (own("waited for a CPU"), " in"),
        State::Faulting => (own("was held up by page faults"), " in"),
    };
    match places::describe(verdict.stack) {
        Some(place) => format!("{what}{link} {place}"),
        None => what,
    }
}
