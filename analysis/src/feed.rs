//! Where a source puts its events. It numbers the processes and the names, so that no source has to.

use crate::events::{Consumer, Event, ProcessId, TooLarge};
use crate::names::Names;
use rustc_hash::{FxHashMap, FxHashSet};

/// The limit on machines, and the limit on processes.
const MAX_ANNOUNCED: usize = 4096;
const TOO_MANY: TooLarge = TooLarge("it has over 4,096 machines or processes");

pub struct Feed<C> {
    pub names: Names,
    consumer: C,
    machines: FxHashSet<u32>,
    /// By machine and pid. Of several with one pid, it has the last that was announced.
    processes: FxHashMap<(u32, u32), ProcessId>,
    /// By machine and pid, and then by what tells the processes with that pid apart.
    identified: FxHashMap<(u32, u32), FxHashMap<u64, ProcessId>>,
    process_count: usize,
}

impl<C: Consumer> Feed<C> {
    pub fn new(consumer: C) -> Self {
        Self {
            names: Names::default(),
            consumer,
            machines: FxHashSet::default(),
            processes: FxHashMap::default(),
            identified: FxHashMap::default(),
            process_count: 0,
        }
    }

    #[inline(always)]
    pub fn send(&mut self, event: Event) -> Result<(), TooLarge> {
        self.consumer.take(event, &mut self.names)
    }

    /// Announces the machine if it is new.
    pub fn machine(&mut self, machine: u32) -> Result<(), TooLarge> {
        if !self.machines.insert(machine) {
            return Ok(());
        }
        if self.machines.len() > MAX_ANNOUNCED {
            return Err(TOO_MANY);
        }
        self.send(Event::Machine { machine })
    }

    /// Gives the process's id, and announces the process if it is new.
    pub fn process(&mut self, machine: u32, pid: u32) -> Result<ProcessId, TooLarge> {
        if let Some(&process) = self.processes.get(&(machine, pid)) {
            return Ok(process);
        }
        self.new_process(machine, pid)
    }

    /// Like `process`, for a source that can tell processes with one pid apart by an `identity`.
    pub fn identified_process(
        &mut self,
        machine: u32,
        pid: u32,
        identity: u64,
    ) -> Result<ProcessId, TooLarge> {
        let process = match self.identified.get(&(machine, pid)).map(|known| known.get(&identity)) {
            Some(Some(&process)) => return Ok(process),
            Some(None) => self.new_process(machine, pid)?,
            None => self.process(machine, pid)?,
        };
        self.identified.entry((machine, pid)).or_default().insert(identity, process);
        Ok(process)
    }

    /// Announces a process even if another has its pid, as ranks in containers do.
    pub fn new_process(&mut self, machine: u32, pid: u32) -> Result<ProcessId, TooLarge> {
        self.machine(machine)?;
        if self.process_count >= MAX_ANNOUNCED {
            return Err(TOO_MANY);
        }
        let process = ProcessId(self.process_count as u32);
        self.process_count += 1;
        self.processes.insert((machine, pid), process);
        self.send(Event::Process { process, machine, pid })?;
        Ok(process)
    }

    pub fn finish(mut self) -> (C, Names) {
        self.names.tell_kernels_apart();
        (self.consumer, self.names)
    }
}
