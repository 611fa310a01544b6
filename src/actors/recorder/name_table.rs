//! The names of kernels and calls as the detector knows them, in a table that lasts for months.
//!
//! A program may make up kernels without end. When the table is full, the half that has been used
//! the least of late is dropped, so such a flood costs the kernels that repeat nothing.

use gputrail_analysis::events::WorkKind;
use gputrail_analysis::names::{NameId, Names};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::names::Name;
use gputrail_model::records::{Direction, Operation};
use gputrail_model::time::SECOND;
use gputrail_model::vocabulary::{GRAPH_SLICE, MEMSET_SLICE};
use rustc_hash::FxHashMap;

const MAX_KERNELS: usize = 4096;
/// How often the kernels' weights are halved.
const HALF_LIFE: u64 = 30 * SECOND;

struct Kernel {
    id: NameId,
    /// The time that it has run of late. So one that stalls keeps its name, though it ran only once.
    weight: u64,
}

pub struct NameTable {
    pub names: Names,
    /// By fingerprint.
    kernels: FxHashMap<u64, Kernel>,
    /// By the id of the name. A vendor has a fixed number of functions.
    calls: FxHashMap<u64, NameId>,
    copies: [NameId; Direction::ALL.len()],
    memset: NameId,
    graph: NameId,
    next_decay: u64,
}

impl Default for NameTable {
    fn default() -> Self {
        let mut names = Names::default();
        Self {
            copies: Direction::ALL.map(|direction| names.id(direction.name().as_bytes())),
            memset: names.id(MEMSET_SLICE.as_bytes()),
            graph: names.id(GRAPH_SLICE.as_bytes()),
            names,
            kernels: FxHashMap::default(),
            calls: FxHashMap::default(),
            next_decay: 0,
        }
    }
}

impl NameTable {
    #[inline(always)]
    pub fn work(&mut self, operation: &Operation, length: u64) -> (WorkKind, NameId) {
        match operation {
            Operation::Kernel { kernel, .. } => {
                (WorkKind::Kernel, self.kernel(&kernel.name, length))
            }
            Operation::Copy { direction, .. } => (WorkKind::Copy, self.copies[*direction as usize]),
            Operation::Memset { .. } => (WorkKind::Memset, self.memset),
            Operation::Graph { .. } => (WorkKind::Graph, self.graph),
            // These are few, and their names differ only in the count.
            Operation::Batch { name, .. } => {
                (WorkKind::Graph, self.names.id(name.text().as_bytes()))
            }
        }
    }

    #[inline(always)]
    fn kernel(&mut self, name: &KernelName, length: u64) -> NameId {
        let Some(known) = self.kernels.get_mut(&name.fingerprint) else {
            return self.add_kernel(name, length);
        };
        known.weight = known.weight.saturating_add(length);
        known.id
    }

    #[cold]
    fn add_kernel(&mut self, name: &KernelName, weight: u64) -> NameId {
        if self.kernels.len() >= MAX_KERNELS {
            self.drop_lighter_half();
        }
        let id = self.names.add_kernel(name);
        self.kernels.insert(name.fingerprint, Kernel { id, weight });
        id
    }

    fn drop_lighter_half(&mut self) {
        let mut weights: Vec<_> = self.kernels.iter().map(|(&key, it)| (it.weight, key)).collect();
        let (lighter, ..) = weights.select_nth_unstable(MAX_KERNELS / 2);
        for kernel in lighter.iter().filter_map(|(_, key)| self.kernels.remove(key)) {
            self.names.remove(kernel.id);
        }
    }

    #[inline(always)]
    pub fn call(&mut self, name: &Name) -> NameId {
        match self.calls.get(&name.id()) {
            Some(&id) => id,
            None => self.add_call(name),
        }
    }

    #[cold]
    fn add_call(&mut self, name: &Name) -> NameId {
        let id = self.names.id(name.text().as_bytes());
        self.calls.insert(name.id(), id);
        id
    }

    pub fn pass_time(&mut self, now: u64) {
        if now >= self.next_decay {
            self.next_decay = now.saturating_add(HALF_LIFE);
            for kernel in self.kernels.values_mut() {
                kernel.weight /= 2;
            }
        }
    }
}
