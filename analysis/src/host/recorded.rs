//! The witness of a recording: the facts that its files hold, machine by machine.

use super::evidence::{Evidence, Who};
use crate::events::{ProcessId, TooLarge};
use crate::host_facts::Fact;
use crate::spans::Span;
use crate::witness::{Testimony, Witness};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

const MAX_BYTES: usize = 256 << 20;
/// The size is summed anew when this much may have been added.
const BYTES_BETWEEN_CHECKS: usize = 64 << 20;
/// No fact adds more than this, but for its stack.
const FACT_BYTES: usize = 1024;
const TOO_MANY: TooLarge = TooLarge("it has samples of too many threads");

#[derive(Default)]
pub struct Recorded {
    /// The detector shares its witness, and the evidence learns from its questions.
    machines: RefCell<FxHashMap<u32, Evidence>>,
    /// The machine and pid of each, by its id.
    processes: Vec<(u32, u32)>,
    unchecked_bytes: usize,
    /// Whether the oldest samples had to make room.
    pub has_forgotten: bool,
    pub has_stacks: bool,
}

impl Recorded {
    /// Processes are added in the order of their ids.
    pub fn add_process(&mut self, machine: u32, pid: u32) {
        self.processes.push((machine, pid));
    }

    pub fn add(&mut self, machine: u32, fact: &Fact) -> Result<(), TooLarge> {
        let machines = self.machines.get_mut();
        machines.entry(machine).or_default().add(fact.clone());
        self.unchecked_bytes += FACT_BYTES;
        if let Fact::Activity { activity, .. } = fact {
            self.unchecked_bytes += size_of_val(&*activity.stack);
            self.has_stacks |= !activity.stack.is_empty();
        }
        if self.unchecked_bytes < BYTES_BETWEEN_CHECKS {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        let share = MAX_BYTES / machines.len();
        for evidence in machines.values_mut() {
            self.has_forgotten |= evidence.fit(share);
            if evidence.bytes() > share {
                return Err(TOO_MANY);
            }
        }
        Ok(())
    }

    fn ask<T>(
        &self,
        process: ProcessId,
        thread: Option<u64>,
        question: impl FnOnce(&mut Evidence, Who) -> Option<T>,
    ) -> Option<T> {
        let &(machine, pid) = self.processes.get(process.index())?;
        question(self.machines.borrow_mut().get_mut(&machine)?, Who { pid, track: None, thread })
    }

    pub fn note_first_launch(&self, process: ProcessId, thread: u64, time: u64) {
        self.ask(process, Some(thread), |evidence, who| evidence.note_first_launch(who, time));
    }
}

impl Witness for Recorded {
    fn host(&self, process: ProcessId, thread: Option<u64>, span: Span) -> Option<Testimony> {
        self.ask(process, thread, |evidence, who| evidence.testify(who, span))
    }

    fn is_idle_range(&self, family: &str) -> bool {
        let machines = self.machines.borrow();
        super::places::is_engines_idle_name(family)
            || machines.values().any(|evidence| evidence.idle_places.is_named(family))
    }

    fn gpu(&self, process: ProcessId, gpu: u32, span: Span) -> Option<String> {
        self.ask(process, None, |evidence, _| evidence.gauges.clause(gpu, span))
    }
}
