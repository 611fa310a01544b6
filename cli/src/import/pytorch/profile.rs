//! A profile's events in order of time, each piece of work with the annotations around its launch.
//!
//! A file may list all its annotations, then all its calls and then all its kernels, and give its base
//! time last. So nothing can be passed on before it has been read to the end.

use super::sorter::Sorter;
use super::texts::Texts;
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use gputrail_analysis::spans::{Extent, Span};
use gputrail_kineto::{Event, Header, Kind, STEP_PREFIX, Shape};
use gputrail_model::loss;
use gputrail_model::records::Direction;
use gputrail_model::vocabulary::MEMSET_SLICE;
use rustc_hash::FxHashMap;
use std::io::Read;

/// 56 MiB of records.
const RECORDS_HELD: usize = 1 << 20;
const MAX_SHAPES: usize = 1 << 16;
/// The GPU's clock can be ahead of the host's, so that work seems to start before its launch. Work is
/// sorted as if it began this much later.
const WORK_DELAY_NS: u64 = 1_000_000;
/// Between this many launches and twice as many are remembered, for work that has yet to start.
const LAUNCHES_HELD: usize = 1 << 17;
const MAX_OPEN_ANNOTATIONS: usize = 256;
const MAX_THREADS: usize = 4096;
/// Stands for no correlation, no stream and no shape.
const NONE: u32 = u32::MAX;

/// An event as it is sorted. The first four fields put a range before what it holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Record {
    order: u64,
    /// The duration's complement, so that the longest is first.
    shortness: u64,
    kind: u8,
    /// 0 for a step, which holds even an annotation that has its very times.
    depth: u8,
    is_pageable: u16,
    name: u32,
    /// One more than the correlation, or 0.
    submission: u64,
    bytes: u64,
    thread: u32,
    device: u32,
    stream: u32,
    shape: u32,
}

/// An event on the wall clock. Its name and path are in `Texts`.
pub(super) struct Item {
    pub kind: Kind,
    pub name: u32,
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    pub submission: Option<u64>,
    pub device: u32,
    pub stream: Option<u32>,
    pub bytes: u64,
    pub is_pageable: bool,
    pub shape: Shape,
    /// The annotations that were open when the work was launched.
    pub path: Option<u32>,
}

/// How much work of each kind had no time.
pub(super) type Untimed = Vec<(loss::Kind, u64)>;

pub struct Profile {
    pub header: Header,
    /// Of the events, from the header's base time.
    extent: Extent,
    texts: Texts,
    shapes: FxHashMap<Shape, u32>,
    records: Sorter<Record>,
}

impl Profile {
    pub fn read(json: impl Read) -> Result<Self> {
        let mut profile = Self {
            header: Header::default(),
            extent: Extent::default(),
            texts: Texts::default(),
            shapes: FxHashMap::default(),
            records: Sorter::new(RECORDS_HELD),
        };
        profile.header = gputrail_kineto::read(json, |event| profile.add(&event))?;
        Ok(profile)
    }

    /// From its first event to its last, on the wall clock.
    pub fn span(&self) -> Span {
        let base = self.header.base_time.unwrap_or(0);
        let Span { start, end, .. } = self.extent.span();
        Span::unnamed(start.saturating_add(base), end.saturating_add(base))
    }

    fn add(&mut self, event: &Event) -> Result<()> {
        if event.start > 0 {
            self.extent
                .cover(Span::unnamed(event.start, event.start.saturating_add(event.duration)));
        }
        let name = match event.kind {
            Kind::Annotation => self.texts.range(&event.name),
            Kind::Copy => self.texts.name(copy_slice(&event.name)),
            Kind::Memset => self.texts.name(MEMSET_SLICE),
            Kind::RuntimeCall | Kind::DriverCall | Kind::Kernel => self.texts.name(&event.name),
        };
        let shape = if event.kind == Kind::Kernel { self.shape_id(event.shape) } else { NONE };
        self.records.push(Record {
            order: event.start.saturating_add(delay(event.kind)),
            shortness: !event.duration,
            kind: event.kind as u8,
            depth: (!event.name.starts_with(STEP_PREFIX)).into(),
            is_pageable: (event.kind == Kind::Copy && event.name.contains("Pageable")).into(),
            name,
            submission: event.correlation.map_or(0, |correlation| correlation.wrapping_add(1)),
            bytes: event.bytes.unwrap_or(0),
            thread: event.thread,
            device: event.device,
            stream: event.stream.unwrap_or(NONE),
            shape,
        })
    }

    fn shape_id(&mut self, shape: Shape) -> u32 {
        let next = self.shapes.len();
        if next < MAX_SHAPES {
            return *self.shapes.entry(shape).or_insert(next as u32);
        }
        self.shapes.get(&shape).copied().unwrap_or(NONE)
    }

    pub(super) fn for_each(
        self,
        mut each: impl FnMut(&Item, &Texts, &Header) -> Result<()>,
    ) -> Result<Untimed> {
        let Self { header, mut texts, shapes, records, .. } = self;
        let shapes: FxHashMap<u32, Shape> =
            shapes.into_iter().map(|(shape, id)| (id, shape)).collect();
        let mut scopes = Scopes::default();
        let mut untimed = [0; Kind::ALL.len()];
        records.drain(|record| {
            let kind = Kind::ALL[usize::from(record.kind)];
            let offset = record.order - delay(kind);
            if header.is_untimed(offset) {
                untimed[kind as usize] += 1;
                return Ok(());
            }
            let start = offset.saturating_add(header.base_time.unwrap_or(0));
            let mut item = Item {
                kind,
                name: record.name,
                start,
                end: start.saturating_add(!record.shortness),
                thread: record.thread,
                submission: Some(record.submission).filter(|&submission| submission != 0),
                device: record.device,
                stream: Some(record.stream).filter(|&stream| stream != NONE),
                bytes: record.bytes,
                is_pageable: record.is_pageable != 0,
                shape: shapes.get(&record.shape).copied().unwrap_or_default(),
                path: None,
            };
            item.path = scopes.follow(&item, &mut texts);
            each(&item, &texts, &header)
        })?;
        let counts = Kind::ALL.into_iter().zip(untimed).filter(|&(_, count)| count > 0);
        Ok(counts.map(|(kind, count)| (lost_kind(kind), count)).collect())
    }
}

fn delay(kind: Kind) -> u64 {
    if kind.is_work() { WORK_DELAY_NS } else { 0 }
}

fn lost_kind(kind: Kind) -> loss::Kind {
    match kind {
        Kind::Annotation => loss::Kind::Range,
        Kind::RuntimeCall | Kind::DriverCall => loss::Kind::Call,
        Kind::Kernel => loss::Kind::Kernel,
        Kind::Copy => loss::Kind::Copy,
        Kind::Memset => loss::Kind::Memset,
    }
}

/// The name that gputrail's own traces have for a copy, so that the two can be compared.
fn copy_slice(name: &str) -> &'static str {
    let name = match name {
        "CopyHostToDevice" => "Memcpy HtoD",
        "CopyDeviceToHost" => "Memcpy DtoH",
        "CopyDeviceToDevice" => "Memcpy DtoD",
        other => other,
    };
    // The name of an unknown direction comes first, and begins all the others.
    let known = Direction::ALL.iter().rfind(|direction| name.starts_with(direction.name()));
    known.unwrap_or(&Direction::Unknown).name()
}

/// Which annotations are open on each thread, and which were open at the latest launches.
#[derive(Default)]
struct Scopes {
    /// The end and the path of each, outermost first.
    threads: FxHashMap<u32, Vec<(u64, u32)>>,
    launches: FxHashMap<u64, Option<u32>>,
    older_launches: FxHashMap<u64, Option<u32>>,
}

impl Scopes {
    /// Takes the next event, and gives its path if it is work.
    fn follow(&mut self, item: &Item, texts: &mut Texts) -> Option<u32> {
        if item.kind.is_work() {
            let submission = item.submission?;
            return *self
                .launches
                .get(&submission)
                .or_else(|| self.older_launches.get(&submission))?;
        }
        if item.kind == Kind::Annotation && self.threads.len() < MAX_THREADS {
            self.threads.entry(item.thread).or_default();
        }
        let open = self.threads.get_mut(&item.thread)?;
        while open.pop_if(|(end, _)| *end <= item.start).is_some() {}
        let path = open.last().map(|&(_, path)| path);
        if item.kind == Kind::Annotation {
            if open.len() < MAX_OPEN_ANNOTATIONS {
                open.push((item.end, texts.path(path, item.name)));
            }
        } else if let Some(submission) = item.submission {
            if self.launches.len() >= LAUNCHES_HELD {
                std::mem::swap(&mut self.launches, &mut self.older_launches);
                self.launches.clear();
            }
            self.launches.insert(submission, path);
        }
        None
    }
}
