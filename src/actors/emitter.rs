//! Writes each session's share of the records as packets, and hands them to its sink in chunks.
//!
//! It never waits for a sink. While a session's queue is full, that session's records are counted
//! instead of encoded, so what was interned stays valid and the other sessions lose nothing.

use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::outlet::{Outlet, empty_chunk};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::{Encoder, Process};
use crate::sync::Losses;
use gputrail_model::counters::Reading;
use gputrail_model::gpu::Gpu;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::records::{
    Call, Measured, OutOfBand, Range, RangeEnd, Submission, Unfinished, Work,
};
use gputrail_model::session::SessionId;
use gputrail_model::time::MILLISECOND;
use rustc_hash::{FxHashMap, FxHashSet};

/// Bounds what a killed process loses.
const CHUNK_PERIOD: u64 = 200 * MILLISECOND;
/// A restart writes all interned data again. It counts as cheap once this many times as much has been
/// written since the last, so that long names cannot crowd out events.
const BYTES_PER_RESTART_BYTE: usize = 8;
const MIN_RESTART_BYTES: usize = 512;

pub struct Emitter {
    process: Process,
    writers: Vec<SessionWriter>,
    /// How many records found no room, in the writers that have closed since `take_refused`.
    refused: u64,
    chunk_bytes: usize,
    max_interned: usize,
}

impl Emitter {
    pub fn new(process: Process, chunk_bytes: usize, max_interned: usize) -> Self {
        Self { process, writers: Vec::new(), refused: 0, chunk_bytes, max_interned }
    }

    /// Takes the batch's marker.
    pub fn step(&mut self, batch: &mut Batch, now: u64) {
        for &loss in &batch.losses {
            self.share_loss(loss);
        }
        for writer in &mut self.writers {
            match &batch.excerpt {
                Some(excerpt) if writer.session.ranges.is_some() => writer.write(excerpt, now),
                _ => writer.write(batch, now),
            }
        }
        match batch.marker.take() {
            Some(Marker::Start(session, Some(outlet), _)) => self.start(session, outlet),
            Some(Marker::Flush(id, reply)) => {
                if let Some(writer) = self.writer(id) {
                    writer.send();
                    writer.outlet.flush(reply);
                }
            }
            Some(Marker::Lost(id, loss)) => {
                if let Some(writer) = self.writer(id)
                    && writer.is_concerned_by(loss)
                {
                    writer.lost.add(loss.kind, loss.cause, loss.count);
                }
            }
            Some(Marker::Stop(id, reply)) => {
                for writer in self.writers.extract_if(.., |writer| writer.session.id == id) {
                    self.refused += writer.refused;
                    writer.close(now, reply.clone());
                }
            }
            _ => {}
        }
    }

    /// How many records have found no room in a sink's queue since the last call.
    pub fn take_refused(&mut self) -> u64 {
        for writer in &mut self.writers {
            self.refused += std::mem::take(&mut writer.refused);
        }
        std::mem::take(&mut self.refused)
    }

    /// Whether a pause would hold up none of its sessions, and might spare all of them a loss.
    pub fn all_sinks_are_nearly_full(&self) -> bool {
        !self.writers.is_empty() && self.writers.iter().all(|writer| writer.outlet.is_nearly_full())
    }

    /// Writes what is left when the actors before this one are gone.
    pub fn close(self, now: u64) {
        for writer in self.writers {
            writer.close(now, Reply::default());
        }
    }

    fn writer(&mut self, id: SessionId) -> Option<&mut SessionWriter> {
        self.writers.iter_mut().find(|writer| writer.session.id == id)
    }

    /// Gives a loss to the first session of each trace that it concerns, so that two data sources
    /// of one trace do not both report it.
    fn share_loss(&self, loss: Loss) {
        let mut traces = Vec::new();
        for writer in &self.writers {
            if writer.is_concerned_by(loss) && !traces.contains(&writer.session.trace) {
                traces.push(writer.session.trace);
                writer.lost.add(loss.kind, loss.cause, loss.count);
            }
        }
    }

    fn start(&mut self, mut session: Session, outlet: Box<dyn Outlet>) {
        let same_trace = self.writers.iter().filter(|other| other.session.trace == session.trace);
        session.interest =
            session.interest.without(same_trace.map(|other| other.session.interest).collect());
        let mut encoder = Encoder::new(self.process.clone(), outlet.sequence());
        encoder.bytes = empty_chunk(self.chunk_bytes);
        self.writers.push(SessionWriter {
            encoder,
            session,
            outlet,
            announced: FxHashSet::default(),
            earlier: FxHashMap::default(),
            lost: Losses::default(),
            refused: 0,
            chunk_bytes: self.chunk_bytes,
            max_interned: self.max_interned,
            bytes_since_restart: 0,
            chunk_due: 0,
        });
    }
}

/// One session's encoder and sink.
struct SessionWriter {
    session: Session,
    outlet: Box<dyn Outlet>,
    encoder: Encoder,
    /// Ranges whose beginning is written and whose end is not.
    announced: FxHashSet<u64>,
    /// By platform: the latest submission that is known to be from before the session.
    earlier: FxHashMap<u8, Submission>,
    lost: Losses,
    /// How many records found no room, since the emitter last looked.
    refused: u64,
    chunk_bytes: usize,
    max_interned: usize,
    bytes_since_restart: usize,
    chunk_due: u64,
}

impl SessionWriter {
    fn is_concerned_by(&self, loss: Loss) -> bool {
        self.session.interest.meets(loss.kind.concerns())
    }

    fn wants(&self, interest: Interest, time: u64) -> bool {
        self.session.interest.meets(interest) && time >= self.session.started
    }

    /// A GPU's clock may be behind ours, so an early time alone does not show that work is older than
    /// the session.
    #[inline]
    fn wants_work(&self, work: &Work) -> bool {
        let was_submitted_earlier = || {
            let earlier = self.earlier.get(&work.gpu.platform.api);
            work.submission.zip(earlier).is_some_and(|(own, earlier)| own <= *earlier)
        };
        self.session.interest.meets(work.gpu.platform.work)
            && (work.end >= self.session.started || !was_submitted_earlier())
    }

    fn write(&mut self, batch: &Batch, now: u64) {
        // Correlation has made ranges of the edges, and the emitter has shared out the losses.
        let Batch {
            work,
            calls,
            edges: _,
            ranges,
            marks,
            losses: _,
            out_of_band,
            measured,
            unfinished,
            excerpt: _,
            as_of: _,
            marker: _,
        } = batch;
        self.note_earlier_submissions(calls);
        for work in work {
            if self.wants_work(work) && self.admit_work(work) {
                self.encoder.work(work);
            }
        }
        for unfinished in unfinished {
            self.write_unfinished(unfinished);
        }
        for measured in measured {
            self.write_measured(measured);
        }
        for record in out_of_band {
            self.write_out_of_band(record);
        }
        for call in calls {
            if self.wants(call.function.category, call.end) && self.admit(Kind::Call) {
                self.encoder.call(call);
            }
        }
        for range in ranges {
            self.write_range(range);
        }
        for mark in marks {
            let kind = if mark.category == Interest::RANGES { Kind::Range } else { Kind::Call };
            if self.wants(mark.category, mark.time) && self.admit(kind) {
                self.encoder.mark(mark);
            }
        }
        if self.has_room() {
            self.write_losses(now);
        }
        if now >= self.chunk_due && !self.outlet.is_behind() {
            self.encoder.rename_threads();
            self.send();
            self.chunk_due = now + CHUNK_PERIOD;
        }
    }

    fn note_earlier_submissions(&mut self, calls: &[Call]) {
        // The session that the variables ask for has nothing before it.
        if self.session.started == 0 {
            return;
        }
        for call in calls.iter().filter(|call| call.end < self.session.started) {
            if let Some(submission) = call.submission {
                let latest = self.earlier.entry(call.function.platform.api).or_insert(submission);
                *latest = submission.max(*latest);
            }
        }
    }

    fn write_unfinished(&mut self, Unfinished { work, comes_again }: &Unfinished) {
        if self.session.interest.meets(Interest::LOOKBACK) {
            if self.admit_work(work) {
                self.encoder.unfinished_work(work);
            }
        } else if !comes_again && self.session.interest.meets(work.gpu.platform.work) {
            self.lost.add(Kind::of(&work.operation), Cause::Untimed, work.operation.count());
        }
    }

    fn write_measured(&mut self, Measured { work, readings }: &Measured) {
        if self.wants_work(work) && self.admit_work(work) {
            let trace = self.session.trace;
            self.encoder
                .measured_work(work, readings.iter().filter(|reading| reading.view.trace == trace));
        }
        for reading in readings {
            self.write_reading(work.gpu, work.start, work.end, reading);
        }
    }

    fn write_reading(&mut self, gpu: &Gpu, start: u64, end: u64, reading: &Reading) {
        if reading.view.session == self.session.id && self.admit(Kind::Counters) {
            self.encoder.counters(gpu, start, end, reading);
        }
    }

    fn write_out_of_band(&mut self, record: &OutOfBand) {
        match record {
            OutOfBand::Samples(samples) => {
                for sample in samples {
                    self.write_reading(sample.gpu, sample.start, sample.end, &sample.reading);
                }
            }
            // Notes are few, so they are written even with no room.
            OutOfBand::Note(note) | OutOfBand::Stopped(note) => {
                if self.wants(note.concerns, note.start) {
                    self.encoder.note(note);
                }
            }
            // Correlation has joined these to their kernels.
            OutOfBand::Launching(_) | OutOfBand::Measured(..) => {}
        }
    }

    fn write_range(&mut self, range: &Range) {
        if !self.wants(Interest::RANGES, range.start) {
            return;
        }
        if range.end == RangeEnd::NotYet {
            if self.has_room() {
                self.announced.insert(range.serial);
                self.encoder.begin_range(range);
            }
            return;
        }
        // An announced range gets its end even with no room: few are open, and slices must balance.
        if !self.announced.remove(&range.serial) {
            if !self.admit(Kind::Range) {
                return;
            }
            self.encoder.begin_range(range);
        }
        if let RangeEnd::At(end) = range.end {
            self.encoder.end_range(range, end);
        }
    }

    fn write_losses(&mut self, now: u64) {
        self.lost.take(|loss| self.encoder.loss(loss, now));
    }

    /// Makes room for one record, or counts it as lost.
    #[inline]
    fn admit(&mut self, kind: Kind) -> bool {
        let has_room = self.has_room();
        if !has_room {
            self.refuse(kind, 1);
        }
        has_room
    }

    #[inline]
    fn admit_work(&mut self, work: &Work) -> bool {
        let has_room = self.has_room();
        if !has_room {
            self.refuse(Kind::of(&work.operation), work.operation.count());
        }
        has_room
    }

    #[cold]
    fn refuse(&mut self, kind: Kind, count: u64) {
        self.lost.add(kind, Cause::SlowOutput, count);
        self.refused += count;
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.encoder.bytes.len() < self.chunk_bytes || self.send()
    }

    fn send(&mut self) -> bool {
        let length = self.encoder.bytes.len();
        if length > 0 && !self.outlet.offer(&mut self.encoder.bytes) {
            return false;
        }
        self.bytes_since_restart += length;
        let restart_bytes = self.encoder.interned_bytes().max(MIN_RESTART_BYTES);
        let is_cheap = self.bytes_since_restart > BYTES_PER_RESTART_BYTE * restart_bytes;
        if self.outlet.needs_restart(is_cheap)
            || self.encoder.interned_entries() > self.max_interned
        {
            self.encoder.restart();
            self.bytes_since_restart = 0;
        }
        true
    }

    fn close(mut self, now: u64, reply: Reply) {
        self.write_losses(now);
        self.encoder.rename_threads();
        self.outlet.close(std::mem::take(&mut self.encoder.bytes), reply);
    }
}
