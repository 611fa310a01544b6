//! Gives an analysis the events of profiles, each of which is one process.

use super::namesakes::Namesakes;
use super::profile::{Item, Profile};
use super::texts::Texts;
use anyhow::Result;
use gputrail_analysis::events::{Call, Consumer, Event, ProcessId, Range, Work, WorkKind};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::{NameId, Names};
use gputrail_analysis::spans::Span;
use gputrail_kineto::Kind;
use gputrail_model::loss::Cause;
use gputrail_model::names::printable;
use gputrail_model::time::EARLIEST_WALL_TIME;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;

const MAX_HOST_BYTES: usize = 64;
/// Each holds its events meanwhile.
const MAX_POSTPONED: usize = 2;

#[derive(Default)]
pub struct Importer {
    /// Profiles that name no host are taken to be from one.
    machines: FxHashMap<Option<String>, u32>,
    namesakes: Namesakes,
    /// By machine, pid and number among the namesakes.
    processes: FxHashMap<(u32, u32, u32), ProcessId>,
    last_base_time: Option<u64>,
    /// Those that are cut off before their base time, while no other has told it.
    postponed: Vec<Profile>,
}

impl Importer {
    /// Returns a sentence if some of the profile could not be read.
    pub fn read(
        &mut self,
        profile: Profile,
        feed: &mut Feed<impl Consumer>,
    ) -> Result<Option<String>> {
        let header = &profile.header;
        let damage = Some(header.damage.join(" ")).filter(|damage| !damage.is_empty());
        if !header.is_cut_off || header.base_time.is_some() {
            self.last_base_time = header.base_time;
            self.read_postponed(feed)?;
        } else if self.last_base_time.is_none() && self.postponed.len() < MAX_POSTPONED {
            self.postponed.push(profile);
            return Ok(damage);
        }
        self.give_events(profile, feed)?;
        Ok(damage)
    }

    /// To be called after the last profile too.
    pub fn read_postponed(&mut self, feed: &mut Feed<impl Consumer>) -> Result<()> {
        for profile in std::mem::take(&mut self.postponed) {
            self.give_events(profile, feed)?;
        }
        Ok(())
    }

    fn give_events(&mut self, mut profile: Profile, feed: &mut Feed<impl Consumer>) -> Result<()> {
        // Some releases write the base time last. It is the same for months on end.
        profile.header.base_time = profile.header.base_time.or(self.last_base_time);
        let (machine, process) = self.announce(&profile, feed)?;

        let mut ids = Ids::default();
        let mut devices = FxHashSet::default();
        let untimed = profile.for_each(|item, texts, header| {
            if item.kind.is_work()
                && devices.insert(item.device)
                && let Some(model) = header.model(item.device)
            {
                let model = feed.names.label(model.as_bytes());
                feed.send(Event::Gpu { machine, gpu: item.device, model })?;
            }
            let event = ids.event(item, process, texts, &mut feed.names);
            Ok(feed.send(event)?)
        })?;
        for (kind, count) in untimed {
            let kind = feed.names.label(kind.name().as_bytes());
            let cause = feed.names.label(Cause::Untimed.name().as_bytes());
            feed.send(Event::Loss { process, kind, cause, count })?;
        }
        Ok(feed.send(Event::EndOfFile)?)
    }

    /// Gives the profile's machine and process.
    fn announce(
        &mut self,
        profile: &Profile,
        feed: &mut Feed<impl Consumer>,
    ) -> Result<(u32, ProcessId)> {
        let header = &profile.header;
        let next = self.machines.len() as u32;
        let machine = *self.machines.entry(header.host.clone()).or_insert(next);
        feed.machine(machine)?;
        if let Some(host) = &header.host {
            let name = &printable(host.as_bytes(), MAX_HOST_BYTES);
            feed.send(Event::HostName { machine, name })?;
        }
        if profile.span().start >= EARLIEST_WALL_TIME {
            feed.send(Event::WallClock { offset: 0 })?;
        }
        let pid = header.pid.unwrap_or(0);
        let process = match self.processes.entry((machine, pid, self.namesakes.number(profile))) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(feed.new_process(machine, pid)?),
        };
        if let Some(name) = &header.process_name {
            let name = feed.names.label(name.as_bytes());
            feed.send(Event::ProcessName { process, name })?;
        }
        if let Some(rank) = header.rank {
            feed.send(Event::Rank { process, rank })?;
        }
        Ok((machine, process))
    }
}

/// The analysis's ids for a profile's texts.
#[derive(Default)]
struct Ids {
    kernels: FxHashMap<u32, NameId>,
    others: FxHashMap<u32, NameId>,
}

impl Ids {
    fn event(
        &mut self,
        item: &Item,
        process: ProcessId,
        texts: &Texts,
        names: &mut Names,
    ) -> Event<'static> {
        let mut plain =
            |text| *self.others.entry(text).or_insert_with(|| names.id(texts.get(text).as_bytes()));
        let range = item.path.map(&mut plain);
        let name = if item.kind == Kind::Kernel {
            let signature = || names.kernel(texts.get(item.name).as_bytes());
            *self.kernels.entry(item.name).or_insert_with(signature)
        } else {
            plain(item.name)
        };
        let span = Span { start: item.start, end: item.end, name };
        let thread = item.thread.into();
        let submission = item.submission;
        let kind = match item.kind {
            Kind::Annotation => return Event::Range(Range { process, thread, span }),
            Kind::RuntimeCall | Kind::DriverCall => {
                return Event::Call(Call { process, thread, span, submission, has_failed: false });
            }
            Kind::Kernel => WorkKind::Kernel,
            Kind::Copy => WorkKind::Copy,
            Kind::Memset => WorkKind::Memset,
        };
        Event::Work(Work {
            process,
            gpu: item.device,
            kind,
            span,
            stream: item.stream.map(u64::from),
            graph: None,
            graph_node: None,
            submission,
            range,
            count: 1,
            bytes: item.bytes,
            is_pageable: item.is_pageable,
            is_unfinished: false,
            counters: &[],
        })
    }
}
