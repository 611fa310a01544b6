//! What a sequence has interned, as far as a report cares.

use super::message::{Message, fields, inner, repeated};
use super::names::NameId;
use super::numbers::counters;
use super::packets::Rejection;
use super::process::ProcessId;
use super::summary::{Stage, Summary};
use gputrail_model::fields::{IID, INTERNED_NAME, arg, context, interned, kernel};
use gputrail_model::interest::{CATEGORIES, Interest};
use gputrail_model::vocabulary;
use gputrail_model::vocabulary::Arg;
use gputrail_model::wire::{Field, Malformed};
use rustc_hash::FxHashMap;

/// Sequences, interned entries and open slices together: about 100 MiB.
pub const MAX_ENTRIES: usize = 1 << 20;
const BYTES_PER_ENTRY: usize = 64;
/// No vendor collects more for one kernel.
const MAX_COUNTERS: usize = 4096;
const USED_ARGS: [Arg; 5] =
    [Arg::CopyCount, Arg::SizeBytes, Arg::Range, Arg::Unfinished, Arg::GraphNodeId];
/// How an arg begins if its name comes first.
const NAME_TAG: u8 = (arg::NAME << 3) as u8;

/// What an interned name stands for, in whichever table it is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Meaning {
    #[default]
    Nothing,
    Name(NameId),
    Stage(Stage),
    Process(ProcessId),
    Calls,
    Ranges,
    OwnEvents,
    Arg(Arg),
    Counter(NameId),
}

/// The args of a launch, or those that all launches of a kernel share.
#[derive(Default)]
pub struct Args {
    pub bytes: u64,
    /// 0 for all but a batch of copies.
    pub copies: u64,
    pub range: Option<NameId>,
    pub is_unfinished: bool,
    pub graph_node: u64,
    pub counters: Vec<(NameId, f64)>,
}

enum Kernel {
    /// Its args may use names that are interned after it, so they are read at its first launch.
    Unread(Box<[u8]>),
    Read(Args),
}

#[derive(Default)]
pub struct Interned {
    meanings: FxHashMap<(u32, u64), Meaning>,
    kernels: FxHashMap<u64, Kernel>,
    /// The GPU and name of each periodic counter, by descriptor and counter id.
    sampled: FxHashMap<(u64, u64), (u32, NameId)>,
    kernel_bytes: usize,
    /// A bit for each low arg iid that a report has no use for, as it has none for most.
    unused_args: u128,
}

impl Interned {
    pub fn entries(&self) -> usize {
        let kernels = 2 * self.kernels.len() + 2 * self.kernel_bytes / BYTES_PER_ENTRY;
        self.meanings.len() + self.sampled.len() + kernels
    }

    #[inline]
    pub fn get(&self, table: u32, iid: u64) -> Meaning {
        self.meanings.get(&(table, iid)).copied().unwrap_or_default()
    }

    #[inline]
    pub fn name(&self, table: u32, iid: u64) -> NameId {
        if let Meaning::Name(name) = self.get(table, iid) { name } else { NameId::UNNAMED }
    }

    pub fn sampled(&self, descriptor: u64, counter: u64) -> Option<(u32, NameId)> {
        self.sampled.get(&(descriptor, counter)).copied()
    }

    pub fn define(
        &mut self,
        definitions: &[u8],
        machine: u32,
        summary: &mut Summary,
    ) -> Result<(), Rejection> {
        for field in fields(definitions) {
            let (table, Field::Bytes(bytes)) = field? else { continue };
            let entry = Message::<4>::parse(bytes)?;
            let iid = entry.number(IID);
            match table {
                _ if self.entries() > MAX_ENTRIES => break,
                interned::KERNELS => {
                    self.kernel_bytes += bytes.len();
                    self.kernels.entry(iid).or_insert_with(|| Kernel::Unread(bytes.into()));
                }
                counters::TABLE => self.define_counters(&entry, summary)?,
                interned::CONTEXTS => {
                    let process = summary.process(machine, entry.number(context::PID) as u32)?;
                    self.meanings.entry((table, iid)).or_insert(Meaning::Process(process));
                }
                _ => {
                    if let Some(meaning) = meaning(table, entry.bytes(INTERNED_NAME), summary) {
                        let meaning = *self.meanings.entry((table, iid)).or_insert(meaning);
                        if matches!(meaning, Meaning::Arg(arg) if !USED_ARGS.contains(&arg))
                            && iid < 128
                        {
                            self.unused_args |= 1 << iid;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn define_counters(
        &mut self,
        entry: &Message<4>,
        summary: &mut Summary,
    ) -> Result<(), Malformed> {
        let gpu = entry.number(counters::GPU) as u32;
        for spec in repeated(entry.bytes(counters::DESCRIPTOR), counters::SPECS).take(MAX_COUNTERS)
        {
            // A kernel's values are read from its args, which need no join by time.
            let is_per_kernel = fields(spec).flatten().any(|field| match field {
                (counters::GROUPS, Field::Uint(group)) => group == counters::COMPUTE_GROUP.into(),
                (counters::GROUPS, Field::Bytes(packed)) => {
                    packed.contains(&counters::COMPUTE_GROUP)
                }
                _ => false,
            });
            if !is_per_kernel {
                let key = (entry.number(IID), Message::<2>::parse(spec)?.number(counters::ID));
                let name = summary.names.label(inner(spec, counters::NAME));
                self.sampled.entry(key).or_insert((gpu, name));
            }
        }
        Ok(())
    }

    /// Sets `args` to those of an interned kernel, or to none.
    pub fn kernel_args(&mut self, iid: u64, args: &mut Args) -> Result<(), Malformed> {
        let mut counters = std::mem::take(&mut args.counters);
        counters.clear();
        match self.kernels.get(&iid) {
            None => *args = Args { counters, ..Args::default() },
            Some(Kernel::Read(shared)) => {
                counters.extend_from_slice(&shared.counters);
                *args = Args { counters, ..*shared };
            }
            Some(Kernel::Unread(bytes)) => {
                let mut shared = Args::default();
                self.read_args(bytes, kernel::ARGS, &mut shared)?;
                self.kernels.insert(iid, Kernel::Read(shared));
                return self.kernel_args(iid, args);
            }
        }
        Ok(())
    }

    /// Adds the args in field `number` of `message`. They win over those that `args` has.
    pub fn read_args(&self, message: &[u8], number: u32, args: &mut Args) -> Result<(), Malformed> {
        let shared = args.counters.len();
        for field in fields(message) {
            let (found, Field::Bytes(argument)) = field? else { continue };
            let is_unused = matches!(*argument, [NAME_TAG, iid @ ..0x80, ..] if self.unused_args >> iid & 1 == 1);
            if found != number || is_unused {
                continue;
            }
            let (mut name, mut value) = (0, Field::Uint(0));
            for field in fields(argument) {
                match field? {
                    (arg::NAME, Field::Uint(iid)) => name = iid,
                    (_, found) => value = found,
                }
            }
            match (self.get(interned::ARG_NAMES, name), value) {
                (Meaning::Arg(Arg::SizeBytes), Field::Uint(bytes)) => args.bytes = bytes,
                (Meaning::Arg(Arg::CopyCount), Field::Uint(copies)) => {
                    args.copies = copies.min(u32::MAX.into())
                }
                (Meaning::Arg(Arg::Range), Field::Uint(iid)) => {
                    args.range = Some(self.name(interned::STRINGS, iid))
                }
                (Meaning::Arg(Arg::Unfinished), Field::Uint(flag)) => {
                    args.is_unfinished = flag != 0
                }
                (Meaning::Arg(Arg::GraphNodeId), Field::Uint(node)) => args.graph_node = node,
                (Meaning::Counter(name), Field::Fixed(bits))
                    if args.counters.len() < MAX_COUNTERS =>
                {
                    let counter = (name, f64::from_bits(bits));
                    match args.counters[..shared].iter_mut().find(|known| known.0 == name) {
                        Some(known) => *known = counter,
                        None => args.counters.push(counter),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn meaning(table: u32, name: &[u8], summary: &mut Summary) -> Option<Meaning> {
    let is = |text: &str| name == text.as_bytes();
    Some(match table {
        interned::EVENT_NAMES | interned::STRINGS => Meaning::Name(summary.names.id(name)),
        interned::SPECIFICATIONS if is(vocabulary::KERNEL_STAGE) => Meaning::Stage(Stage::Kernel),
        interned::SPECIFICATIONS if is(vocabulary::COPY_STAGE) => Meaning::Stage(Stage::Copy),
        interned::SPECIFICATIONS if is(vocabulary::MEMSET_STAGE) => Meaning::Stage(Stage::Memset),
        interned::ARG_NAMES => match Arg::ALL.iter().find(|arg| is(arg.name())) {
            Some(&arg) => Meaning::Arg(arg),
            None => Meaning::Counter(summary.names.label(name)),
        },
        interned::CATEGORIES if is(vocabulary::OWN_CATEGORY) => Meaning::OwnEvents,
        interned::CATEGORIES => {
            match CATEGORIES.iter().find(|category| is(category.name))?.interest {
                Interest::RANGES => Meaning::Ranges,
                _ => Meaning::Calls,
            }
        }
        _ => return None,
    })
}
