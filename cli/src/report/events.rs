//! Reads packets as Perfetto does: names by what their sequence has interned, and slices by pairing
//! begins with ends.

use super::message::{Message, repeated};
use super::names::NameId;
use super::packets::Rejection;
use super::summary::{Report, Stage, Summary, Work};
use gputrail::interest::{CATEGORIES, Interest};
use gputrail::proto::fields::{
    self as numbers, annotation, arg, context, event, gpu_info, interned, launch, packet, process,
    stage, track,
};
use gputrail::proto::wire::{Field, Malformed, fields};
use gputrail::vocabulary::{self, Arg};
use rustc_hash::FxHashMap;

/// Sequences, interned entries and open slices together: about 100 MiB.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_GPUS: u64 = 1024;

/// What an interned name stands for, in whichever table it is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Meaning {
    #[default]
    Nothing,
    Name(NameId),
    Stage(Stage),
    Process(u32),
    Calls,
    Ranges,
    Loss,
    SizeArg,
    RangeArg,
}

#[derive(Default)]
struct Sequence {
    /// False before its first clear and after a gap: packets that need state are then skipped.
    is_valid: bool,
    /// 0 until it describes its process, as each of ours does.
    pid: u32,
    interned: FxHashMap<(u32, u64), Meaning>,
}

impl Sequence {
    fn get(&self, table: u32, iid: u64) -> Meaning {
        self.interned.get(&(table, iid)).copied().unwrap_or_default()
    }

    fn name(&self, table: u32, iid: u64) -> NameId {
        if let Meaning::Name(name) = self.get(table, iid) { name } else { NameId::UNNAMED }
    }
}

struct Open {
    start: u64,
    name: NameId,
    category: Meaning,
}

#[derive(Default)]
pub struct Reader {
    sequences: FxHashMap<u64, Sequence>,
    /// By sequence and track.
    open: FxHashMap<(u64, u64), Vec<Open>>,
    /// The stack of the last slice, kept to spare an allocation for each.
    spare: Vec<Open>,
    entries: usize,
    summary: Summary,
}

impl Reader {
    pub fn finish(self, damage: Option<String>) -> Report {
        self.summary.finish(damage)
    }

    pub fn packet(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let (mut id, mut time, mut flags, mut follows_gap, mut definitions, mut body) =
            (0, 0, None, false, &[][..], None);
        let (mut has_clocks, mut count) = (false, 0);
        for field in fields(bytes) {
            count += 1;
            match field? {
                (packet::SEQUENCE, Field::Uint(value)) => id = value,
                (packet::TIMESTAMP, Field::Uint(value)) => time = value,
                (packet::FLAGS, Field::Uint(value)) => flags = Some(value as u32),
                (packet::CLOCKS, _) => has_clocks = true,
                (numbers::TRACE_STATS, Field::Bytes(stats)) => {
                    self.summary.has_gaps |= lost_chunks(stats)
                }
                (numbers::PREVIOUS_PACKET_DROPPED, Field::Uint(value)) => follows_gap = value != 0,
                (packet::INTERNED, Field::Bytes(bytes)) => definitions = bytes,
                (
                    kind @ (packet::RENDER_STAGE
                    | packet::TRACK_EVENT
                    | packet::TRACK
                    | packet::GPU_INFO),
                    Field::Bytes(bytes),
                ) => body = Some((kind, bytes)),
                _ => {}
            }
        }
        if self.entries + self.sequences.len() > MAX_ENTRIES {
            return Err(Rejection::Refused(
                "it has over a million interned names, sequences and open slices at once",
            ));
        }
        // Only our files begin with a snapshot that has flags, and end with a packet that has no more.
        match flags {
            Some(0) if has_clocks => self.summary.unclosed_files += 1,
            Some(numbers::STATE_CLEARED) if count == 2 => self.summary.unclosed_files -= 1,
            _ => {}
        }
        let (sequence, flags) = (self.sequences.entry(id).or_default(), flags.unwrap_or(0));
        let clears = flags & numbers::STATE_CLEARED != 0;
        // The daemon marks every sequence's first packet so, whether or not any was lost.
        self.summary.has_gaps |= follows_gap && sequence.pid != 0;
        sequence.is_valid = clears || sequence.is_valid && !follows_gap;
        if clears {
            self.entries -= std::mem::take(&mut sequence.interned).len();
        }
        if flags & numbers::NEEDS_STATE != 0 && !sequence.is_valid {
            self.summary.has_gaps |=
                matches!(body, Some((packet::RENDER_STAGE | packet::TRACK_EVENT, _)));
            return Ok(());
        }
        self.entries += define(sequence, definitions, &mut self.summary)?;
        match body {
            Some((packet::RENDER_STAGE, bytes)) => {
                render_stage(sequence, time, bytes, &mut self.summary)?
            }
            Some((packet::TRACK_EVENT, bytes)) => self.track_event(id, time, bytes)?,
            Some((packet::TRACK, bytes)) => {
                for described in repeated(bytes, track::PROCESS) {
                    let described = Message::<9>::parse(described)?;
                    sequence.pid = described.number(process::PID) as u32;
                    let rank = described
                        .bytes(process::LABELS)
                        .strip_prefix(vocabulary::RANK_LABEL.as_bytes());
                    let rank = rank.and_then(|rank| str::from_utf8(rank).ok()?.parse().ok());
                    self.summary.process(sequence.pid, described.bytes(process::NAME), rank);
                }
            }
            Some((_, bytes)) => {
                for (gpu, info) in (0..MAX_GPUS)
                    .zip(repeated(bytes, gpu_info::GPUS))
                    .filter(|(_, info)| !info.is_empty())
                {
                    self.summary.gpu(gpu as u32, Message::<8>::parse(info)?.bytes(gpu_info::MODEL));
                }
            }
            None => {}
        }
        self.summary.check_size()
    }

    fn track_event(&mut self, id: u64, time: u64, bytes: &[u8]) -> Result<(), Malformed> {
        let (sequence, message) = (&self.sequences[&id], Message::<12>::parse(bytes)?);
        let key = (id, message.number(event::TRACK));
        let category = || sequence.get(interned::CATEGORIES, message.number(event::CATEGORY));
        match message.number(event::TYPE) as u32 {
            numbers::SLICE_BEGIN => {
                let open = Open {
                    start: time,
                    name: sequence.name(interned::EVENT_NAMES, message.number(event::NAME)),
                    category: category(),
                };
                if open.category == Meaning::Calls {
                    // Only a call that failed has an annotation.
                    self.summary.call_began(
                        open.name,
                        time,
                        !message.bytes(event::ANNOTATIONS).is_empty(),
                    );
                }
                self.open.entry(key).or_insert_with(|| std::mem::take(&mut self.spare)).push(open);
                self.entries += 1;
            }
            numbers::SLICE_END => {
                let Some(stack) = self.open.get_mut(&key) else { return Ok(()) };
                let Some(Open { start, name, category }) = stack.pop() else { return Ok(()) };
                if stack.is_empty() {
                    self.spare = self.open.remove(&key).unwrap_or_default();
                }
                self.entries -= 1;
                match category {
                    Meaning::Calls => self.summary.call_ended(name, start, time.max(start)),
                    Meaning::Ranges => {
                        self.summary.range(sequence.pid, name, start, time.max(start))
                    }
                    _ => {}
                }
            }
            numbers::INSTANT if category() == Meaning::Loss => {
                let annotations: Vec<_> = repeated(bytes, event::ANNOTATIONS)
                    .take(8)
                    .map(Message::<11>::parse)
                    .collect::<Result<_, _>>()?;
                let named = |arg: Arg| {
                    annotations
                        .iter()
                        .find(|found| found.bytes(annotation::NAME) == arg.name().as_bytes())
                };
                let text =
                    |arg| named(arg).map_or(&[][..], |found| found.bytes(annotation::STRING));
                self.summary.loss(
                    text(Arg::LostKind),
                    text(Arg::LostCause),
                    named(Arg::LostCount).map_or(0, |found| found.number(annotation::UINT)),
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn lost_chunks(stats: &[u8]) -> bool {
    let mut buffers = repeated(stats, numbers::BUFFER_STATS).flat_map(Message::<19>::parse);
    buffers.any(|buffer| numbers::LOST_CHUNKS.iter().any(|&field| buffer.number(field) > 0))
}

/// Returns how many entries are new.
fn define(
    sequence: &mut Sequence,
    definitions: &[u8],
    summary: &mut Summary,
) -> Result<usize, Rejection> {
    let before = sequence.interned.len();
    for field in fields(definitions) {
        let (table, Field::Bytes(entry)) = field? else { continue };
        let entry = Message::<3>::parse(entry)?;
        let name = entry.bytes(numbers::INTERNED_NAME);
        let is = |text: &str| name == text.as_bytes();
        let category = || {
            CATEGORIES.iter().find(|category| is(category.name)).map(|category| category.interest)
        };
        let meaning = match table {
            interned::EVENT_NAMES | interned::STRINGS => Meaning::Name(summary.names.id(name)),
            interned::CONTEXTS => Meaning::Process(entry.number(context::PID) as u32),
            interned::SPECIFICATIONS if is(vocabulary::KERNEL_STAGE) => {
                Meaning::Stage(Stage::Kernel)
            }
            interned::SPECIFICATIONS if is(vocabulary::COPY_STAGE) => Meaning::Stage(Stage::Copy),
            interned::SPECIFICATIONS if is(vocabulary::MEMSET_STAGE) => {
                Meaning::Stage(Stage::Memset)
            }
            interned::ARG_NAMES if is(Arg::SizeBytes.name()) => Meaning::SizeArg,
            interned::ARG_NAMES if is(Arg::Range.name()) => Meaning::RangeArg,
            interned::CATEGORIES if is(vocabulary::OWN_CATEGORY) => Meaning::Loss,
            interned::CATEGORIES if category() == Some(Interest::RANGES) => Meaning::Ranges,
            interned::CATEGORIES if category().is_some() => Meaning::Calls,
            _ => continue,
        };
        sequence.interned.entry((table, entry.number(numbers::IID))).or_insert(meaning);
        if sequence.interned.len() > MAX_ENTRIES {
            break;
        }
    }
    Ok(sequence.interned.len() - before)
}

fn render_stage(
    sequence: &Sequence,
    start: u64,
    bytes: &[u8],
    summary: &mut Summary,
) -> Result<(), Malformed> {
    let message = Message::<22>::parse(bytes)?;
    let Meaning::Stage(stage) =
        sequence.get(interned::SPECIFICATIONS, message.number(stage::STAGE))
    else {
        return Ok(());
    };
    let mut work = Work {
        stage,
        name: sequence.name(interned::EVENT_NAMES, message.number(stage::NAME)),
        pid: if let Meaning::Process(pid) =
            sequence.get(interned::CONTEXTS, message.number(stage::CONTEXT))
        {
            pid
        } else {
            0
        },
        gpu: message.number(stage::GPU) as u32,
        start,
        end: start.saturating_add(message.number(stage::DURATION)),
        bytes: 0,
        range: None,
    };
    for argument in repeated(message.bytes(stage::LAUNCH), launch::ARGS) {
        let argument = Message::<8>::parse(argument)?;
        match sequence.get(interned::ARG_NAMES, argument.number(arg::NAME)) {
            Meaning::SizeArg => work.bytes = argument.number(arg::UINT),
            Meaning::RangeArg => {
                work.range =
                    Some(sequence.name(interned::STRINGS, argument.number(arg::STRING_IID)))
            }
            _ => {}
        }
    }
    summary.work(work);
    Ok(())
}
