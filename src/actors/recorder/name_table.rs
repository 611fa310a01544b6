//! The names of kernels and calls as the detector knows them, in a table that lasts for months.
//!
//! A program may make up kernels without end. When the table is full, the half that has been used
//! the least of late is dropped, so such a flood costs the kernels that repeat nothing.

use gputrail_analysis::events::WorkKind;
use gputrail_analysis::names::{NameId, Names};
use gputrail_model::kernel::{Kernel, SharedKernel};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::kinds::KernelKind;
use gputrail_model::memo::Memo;
use gputrail_model::names::Name;
use gputrail_model::records::{Direction, Operation};
use gputrail_model::time::SECOND;
use gputrail_model::vocabulary::{GRAPH_SLICE, MEMSET_SLICE};
use rustc_hash::FxHashMap;

const MAX_KERNELS: usize = 4096;
/// How often the kernels' weights are halved.
const HALF_LIFE: u64 = 30 * SECOND;
const RECENT_KERNELS: usize = 1024;
const RECENT_CALLS: usize = 64;

pub struct NameTable {
    pub names: Names,
    /// By fingerprint.
    kernels: FxHashMap<u64, NameId>,
    /// By the kernel's id.
    recent_kernels: Memo<(NameId, KernelKind), RECENT_KERNELS>,
    /// By the index of a kernel's name: the time that it has run of late. So one that stalls keeps its
    /// name, though it ran only once.
    weights: Vec<u64>,
    /// Both by the id of the name. A vendor has a fixed number of functions.
    calls: FxHashMap<u64, NameId>,
    recent_calls: Memo<NameId, RECENT_CALLS>,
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
            recent_kernels: Memo::default(),
            weights: Vec::new(),
            calls: FxHashMap::default(),
            recent_calls: Memo::default(),
            next_decay: 0,
        }
    }
}

impl NameTable {
    #[inline(always)]
    pub fn work(&mut self, operation: &Operation, length: u64) -> (WorkKind, NameId) {
        match operation {
            Operation::Kernel { kernel, .. } => (WorkKind::Kernel, self.kernel(kernel, length).0),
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
    pub fn kernel(&mut self, kernel: &SharedKernel, length: u64) -> (NameId, KernelKind) {
        let (id, kind) =
            self.recent_kernels.get(kernel.id()).unwrap_or_else(|| self.look_up_kernel(kernel));
        let weight = &mut self.weights[id.index()];
        *weight = weight.saturating_add(length);
        (id, kind)
    }

    #[cold]
    fn look_up_kernel(&mut self, kernel: &Kernel) -> (NameId, KernelKind) {
        let known = self.kernels.get(&kernel.name.fingerprint).copied();
        let id = known.unwrap_or_else(|| self.add_kernel(&kernel.name));
        let found = (id, self.names.traits(id).kernel);
        self.recent_kernels.insert(kernel.id, found);
        found
    }

    #[cold]
    fn add_kernel(&mut self, name: &KernelName) -> NameId {
        if self.kernels.len() >= MAX_KERNELS {
            self.drop_lighter_half();
        }
        let id = self.names.add_kernel(name);
        self.kernels.insert(name.fingerprint, id);
        self.weights.resize(self.weights.len().max(id.index() + 1), 0);
        id
    }

    fn drop_lighter_half(&mut self) {
        let weighed = |(&fingerprint, id): (&u64, &NameId)| (self.weights[id.index()], fingerprint);
        let mut weights: Vec<_> = self.kernels.iter().map(weighed).collect();
        let (lighter, ..) = weights.select_nth_unstable(MAX_KERNELS / 2);
        for id in lighter.iter().filter_map(|(_, fingerprint)| self.kernels.remove(fingerprint)) {
            self.weights[id.index()] = 0;
            self.names.remove(id);
        }
        self.recent_kernels.clear();
    }

    #[inline(always)]
    pub fn call(&mut self, name: &Name) -> NameId {
        self.recent_calls.get(name.id()).unwrap_or_else(|| self.look_up_call(name))
    }

    #[inline(never)]
    fn look_up_call(&mut self, name: &Name) -> NameId {
        let known = self.calls.entry(name.id());
        let id = *known.or_insert_with(|| self.names.id(name.text().as_bytes()));
        self.recent_calls.insert(name.id(), id);
        id
    }

    pub fn pass_time(&mut self, now: u64) {
        if now >= self.next_decay {
            self.next_decay = now.saturating_add(HALF_LIFE);
            for weight in &mut self.weights {
                *weight /= 2;
            }
        }
    }
}
