//! What a sequence has interned, as far as its events need it. The first definition of an id holds.

use super::packets::Rejection;
use gputrail_analysis::events::{Consumer, ProcessId, WorkKind};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::{NameId, Names};
use gputrail_model::fields::{
    COMPUTE_GROUP, IID, INTERNED_NAME, arg, context, counter_spec, counters, interned,
    interned_counters, kernel,
};
use gputrail_model::interest::{CATEGORIES, Interest};
use gputrail_model::vocabulary::{self, Arg};
use gputrail_model::wire::tags::{VARINT, tag};
use gputrail_model::wire::{Field, Malformed, Message, fields, inner, repeated};
use rustc_hash::FxHashMap;

/// Sequences, interned entries and open slices together: about 100 MiB.
pub const MAX_ENTRIES: usize = 1 << 20;
const BYTES_PER_ENTRY: usize = 64;
/// No vendor collects more for one kernel.
const MAX_COUNTERS: usize = 4096;
/// Those that `Args` has a place for.
const USED_ARGS: [Arg; 9] = [
    Arg::Pageable,
    Arg::CopyCount,
    Arg::KernelCount,
    Arg::SizeBytes,
    Arg::Range,
    Arg::Unfinished,
    Arg::Stream,
    Arg::GraphId,
    Arg::GraphNodeId,
];
/// The first byte of an arg whose name comes first.
const NAME_TAG: u8 = tag(arg::NAME, VARINT) as u8;

/// What the slices of a category are.
#[derive(Clone, Copy, PartialEq)]
pub enum Category {
    Calls,
    Ranges,
    /// What gputrail says about the recording.
    Own,
    Other,
}

/// What an interned id stands for, in whichever table it is.
#[derive(Clone, Copy)]
enum Meaning {
    Name(NameId),
    WorkKind(WorkKind),
    Process(ProcessId),
    Category(Category),
    Arg(Arg),
    Counter(NameId),
}

/// The args of a launch, or those that all launches of a kernel share.
#[derive(Default)]
pub struct Args {
    pub bytes: u64,
    /// 0 for all but a batch of copies or of kernels.
    pub count: u64,
    pub range: Option<NameId>,
    pub is_pageable: bool,
    pub is_unfinished: bool,
    pub stream: Option<u64>,
    pub graph: Option<u64>,
    pub graph_node: Option<u64>,
    pub counters: Vec<(NameId, f64)>,
}

impl Args {
    /// Becomes a copy of `other`, and keeps its own allocation.
    #[inline]
    fn copy_from(&mut self, other: &Args) {
        let mut counters = std::mem::take(&mut self.counters);
        counters.clone_from(&other.counters);
        *self = Args { counters, ..*other };
    }
}

enum Kernel {
    /// Its args may use names that are interned after it, so they are read at its first launch.
    Unread(Box<[u8]>),
    Read(Box<Args>),
}

#[derive(Default)]
pub struct Interned {
    /// By table and id.
    meanings: FxHashMap<(u32, u64), Meaning>,
    kernels: FxHashMap<u64, Kernel>,
    /// The GPU and name of each periodic counter, by descriptor and counter id.
    sampled: FxHashMap<(u64, u64), (u32, NameId)>,
    kernel_bytes: usize,
    /// A bit for each arg id under 128 that is not in `USED_ARGS`. Most args are skipped by it unread.
    unused_args: u128,
}

impl Interned {
    /// A measure of its memory, in which a name counts as 1.
    #[inline]
    pub fn entries(&self) -> usize {
        let kernels = 2 * self.kernels.len() + 2 * self.kernel_bytes / BYTES_PER_ENTRY;
        self.meanings.len() + self.sampled.len() + kernels
    }

    #[inline]
    fn meaning(&self, table: u32, iid: u64) -> Option<Meaning> {
        self.meanings.get(&(table, iid)).copied()
    }

    #[inline]
    fn name(&self, table: u32, iid: u64) -> NameId {
        match self.meaning(table, iid) {
            Some(Meaning::Name(name)) => name,
            _ => NameId::UNNAMED,
        }
    }

    #[inline]
    pub fn event_name(&self, iid: u64) -> NameId {
        self.name(interned::EVENT_NAMES, iid)
    }

    /// A slice is named by its kernel's function alone, which many kernels may share.
    #[inline]
    pub fn work_name(&self, kernel_iid: u64, name_iid: u64) -> NameId {
        match self.meaning(interned::KERNELS, kernel_iid) {
            Some(Meaning::Name(name)) => name,
            _ => self.event_name(name_iid),
        }
    }

    #[inline]
    pub fn category(&self, iid: u64) -> Category {
        match self.meaning(interned::CATEGORIES, iid) {
            Some(Meaning::Category(category)) => category,
            _ => Category::Other,
        }
    }

    /// None for a stage that is not one of gputrail's.
    #[inline]
    pub fn work_kind(&self, stage_iid: u64) -> Option<WorkKind> {
        match self.meaning(interned::SPECIFICATIONS, stage_iid)? {
            Meaning::WorkKind(kind) => Some(kind),
            _ => None,
        }
    }

    #[inline]
    pub fn process(&self, context_iid: u64) -> Option<ProcessId> {
        match self.meaning(interned::CONTEXTS, context_iid)? {
            Meaning::Process(process) => Some(process),
            _ => None,
        }
    }

    /// The GPU and the name of a periodic counter.
    pub fn sampled(&self, descriptor: u64, counter: u64) -> Option<(u32, NameId)> {
        self.sampled.get(&(descriptor, counter)).copied()
    }

    /// Takes a packet's `InternedData`. `own` is the sequence's process, with its pid.
    pub fn define(
        &mut self,
        definitions: &[u8],
        machine: u32,
        own: Option<(u32, ProcessId)>,
        feed: &mut Feed<impl Consumer>,
    ) -> Result<(), Rejection> {
        for field in fields(definitions) {
            let (table, Field::Bytes(bytes)) = field? else { continue };
            let entry = Message::parse(bytes)?;
            if self.entries() > MAX_ENTRIES {
                break;
            }
            let iid = entry.number(IID);
            match table {
                interned::KERNELS => {
                    self.kernel_bytes += bytes.len();
                    let signatures = [entry.bytes(kernel::DEMANGLED), entry.bytes(INTERNED_NAME)];
                    if let Some(signature) = signatures.iter().find(|text| !text.is_empty()) {
                        let name = Meaning::Name(feed.names.kernel(signature));
                        self.meanings.entry((table, iid)).or_insert(name);
                    }
                    self.kernels.entry(iid).or_insert_with(|| Kernel::Unread(bytes.into()));
                }
                interned::COUNTERS => self.define_counters(entry, &mut feed.names)?,
                interned::CONTEXTS => {
                    let pid = entry.number(context::PID) as u32;
                    let process = match own {
                        Some((own_pid, own)) if own_pid == pid => own,
                        _ => feed.process(machine, pid)?,
                    };
                    self.meanings.entry((table, iid)).or_insert(Meaning::Process(process));
                }
                _ => self.define_name(table, iid, entry.bytes(INTERNED_NAME), &mut feed.names),
            }
        }
        Ok(())
    }

    fn define_name(&mut self, table: u32, iid: u64, name: &[u8], names: &mut Names) {
        let Some(meaning) = meaning_of(table, name, names) else { return };
        let first = *self.meanings.entry((table, iid)).or_insert(meaning);
        let is_unused = matches!(first, Meaning::Arg(arg) if !USED_ARGS.contains(&arg));
        if is_unused && iid < u64::from(u128::BITS) {
            self.unused_args |= 1 << iid;
        }
    }

    fn define_counters(&mut self, entry: Message, names: &mut Names) -> Result<(), Malformed> {
        let iid = entry.number(IID);
        let gpu = entry.number(interned_counters::GPU) as u32;
        let descriptor = entry.bytes(interned_counters::DESCRIPTOR);
        for spec in repeated(descriptor, counters::SPECS).take(MAX_COUNTERS) {
            // A kernel's values are read from its args, which need no join by time.
            if !is_per_kernel(spec) {
                let id = Message::parse(spec)?.number(counter_spec::ID);
                let name = names.label(inner(spec, counter_spec::NAME));
                self.sampled.entry((iid, id)).or_insert((gpu, name));
            }
        }
        Ok(())
    }

    /// Sets `args` to those of an interned kernel, or to none.
    pub fn kernel_args(&mut self, iid: u64, args: &mut Args) -> Result<(), Malformed> {
        match self.kernels.get(&iid) {
            None => args.copy_from(&Args::default()),
            Some(Kernel::Read(shared)) => args.copy_from(shared),
            Some(Kernel::Unread(bytes)) => {
                let mut shared = Box::default();
                self.read_args(bytes, kernel::ARGS, &mut shared)?;
                args.copy_from(&shared);
                self.kernels.insert(iid, Kernel::Read(shared));
            }
        }
        Ok(())
    }

    /// Adds the args in field `number` of `message`. They win over those that `args` has.
    pub fn read_args(&self, message: &[u8], number: u32, args: &mut Args) -> Result<(), Malformed> {
        let earlier_counters = args.counters.len();
        for field in fields(message) {
            let (found, Field::Bytes(argument)) = field? else { continue };
            if found != number || self.is_unused(argument) {
                continue;
            }
            let (name_iid, value) = name_and_value(argument)?;
            match (self.meaning(interned::ARG_NAMES, name_iid), value) {
                (Some(Meaning::Arg(arg)), Field::Uint(value)) => self.set_arg(arg, value, args),
                (Some(Meaning::Counter(name)), Field::Fixed(bits))
                    if args.counters.len() < MAX_COUNTERS =>
                {
                    let counter = (name, f64::from_bits(bits));
                    let earlier = &mut args.counters[..earlier_counters];
                    match earlier.iter_mut().find(|(known, _)| *known == name) {
                        Some(known) => *known = counter,
                        None => args.counters.push(counter),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Judges by the first two bytes, so a false answer only means that the arg must be read.
    #[inline]
    fn is_unused(&self, argument: &[u8]) -> bool {
        matches!(*argument, [NAME_TAG, iid @ ..0x80, ..] if self.unused_args >> iid & 1 == 1)
    }

    #[inline]
    fn set_arg(&self, arg: Arg, value: u64, args: &mut Args) {
        match arg {
            Arg::SizeBytes => args.bytes = value,
            Arg::CopyCount | Arg::KernelCount => args.count = value.min(u32::MAX.into()),
            Arg::Range => args.range = Some(self.name(interned::STRINGS, value)),
            Arg::Unfinished => args.is_unfinished = value != 0,
            Arg::Pageable => args.is_pageable = value != 0,
            Arg::Stream => args.stream = Some(value),
            Arg::GraphId => args.graph = Some(value),
            Arg::GraphNodeId => args.graph_node = Some(value),
            _ => {}
        }
    }
}

#[inline]
fn name_and_value(argument: &[u8]) -> Result<(u64, Field<'_>), Malformed> {
    let mut name_iid = 0;
    let mut value = Field::Uint(0);
    for field in fields(argument) {
        match field? {
            (arg::NAME, Field::Uint(iid)) => name_iid = iid,
            (_, found) => value = found,
        }
    }
    Ok((name_iid, value))
}

fn is_per_kernel(spec: &[u8]) -> bool {
    fields(spec).flatten().any(|field| match field {
        (counter_spec::GROUPS, Field::Uint(group)) => group == u64::from(COMPUTE_GROUP),
        (counter_spec::GROUPS, Field::Bytes(packed)) => packed.contains(&(COMPUTE_GROUP as u8)),
        _ => false,
    })
}

/// None for a name that no event needs.
fn meaning_of(table: u32, name: &[u8], names: &mut Names) -> Option<Meaning> {
    let is = |text: &str| name == text.as_bytes();
    Some(match table {
        interned::EVENT_NAMES | interned::STRINGS => Meaning::Name(names.id(name)),
        interned::SPECIFICATIONS => Meaning::WorkKind(match str::from_utf8(name).ok()? {
            vocabulary::KERNEL_STAGE => WorkKind::Kernel,
            vocabulary::COPY_STAGE => WorkKind::Copy,
            vocabulary::MEMSET_STAGE => WorkKind::Memset,
            vocabulary::GRAPH_STAGE | vocabulary::BATCH_STAGE => WorkKind::Graph,
            _ => return None,
        }),
        interned::ARG_NAMES => match Arg::ALL.iter().find(|arg| is(arg.name())) {
            Some(&arg) => Meaning::Arg(arg),
            None => Meaning::Counter(names.label(name)),
        },
        interned::CATEGORIES if is(vocabulary::OWN_CATEGORY) => Meaning::Category(Category::Own),
        interned::CATEGORIES => {
            match CATEGORIES.iter().find(|category| is(category.name))?.interest {
                Interest::RANGES => Meaning::Category(Category::Ranges),
                _ => Meaning::Category(Category::Calls),
            }
        }
        _ => return None,
    })
}
