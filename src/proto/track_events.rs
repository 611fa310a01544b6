//! API calls, ranges, marks and loss as track events.

use super::encoder::{Encoder, Short, Stated, named};
use super::gpu_events::LAST_FIXED_NAME;
use gputrail_model::fields::{
    DEFAULT_TRACK, EVENT_DEFAULTS, INSTANT, SLICE_BEGIN, SLICE_END, annotation, event, interned,
    packet, thread, track,
};
use gputrail_model::interest::{CATEGORIES, Interest};
use gputrail_model::loss::Loss;
use gputrail_model::names::Name;
use gputrail_model::records::{Call, Mark, Note, Range};
use gputrail_model::vocabulary::{Arg, LOSS_EVENT, OWN_CATEGORY};
use gputrail_model::wire::Write;
use gputrail_protocol::trace_file::tracks;
use std::hash::BuildHasher;

const LOSS_NAME: u32 = LAST_FIXED_NAME + 1;
/// The bits of GPU work are no categories, so the first one's iid is free.
const OWN_CATEGORY_IID: u32 = 1;

fn category_iid(category: Interest) -> u32 {
    category.0.trailing_zeros() + 1
}

#[inline(always)]
fn write_event<W: Write>(
    out: &mut W,
    time: u64,
    kind: u32,
    track: Option<u64>,
    fill: impl FnOnce(&mut W),
) {
    out.message(
        packet::TRACK_EVENT,
        #[inline(always)]
        |out| {
            out.uint(event::TYPE, kind);
            if let Some(track) = track {
                out.uint(event::TRACK, track);
            }
            fill(out);
        },
    );
    out.uint(packet::TIMESTAMP, time);
}

#[inline(always)]
fn annotate<W: Write>(out: &mut W, name: Arg, fill: impl FnOnce(&mut W)) {
    out.message(
        event::ANNOTATIONS,
        #[inline(always)]
        |out| {
            out.bytes(annotation::NAME, name.name());
            fill(out);
        },
    );
}

impl Encoder {
    #[inline]
    pub fn call(&mut self, call: &Call) {
        let track = self.thread_track(call.thread);
        let name = self.name_iid(&call.function.name);
        self.short_event(
            call.start,
            SLICE_BEGIN,
            track,
            #[inline(always)]
            |out| {
                out.uint(event::CATEGORY, category_iid(call.function.category));
                out.uint(event::API, call.function.platform.api);
                out.uint(event::NAME, name);
                if let Some(submission) = call.submission.filter(|_| call.function.may_submit) {
                    out.message(
                        event::CORRELATION,
                        #[inline(always)]
                        |out| out.uint(event::SUBMITTED, submission.0),
                    );
                }
                if call.result != 0 {
                    annotate(
                        out,
                        Arg::Result,
                        #[inline(always)]
                        |out| out.uint(annotation::UINT, call.result),
                    );
                }
            },
        );
        self.short_event(call.end, SLICE_END, track, |_| {});
    }

    pub fn begin_range(&mut self, range: &Range) {
        let track = self.range_track(range);
        let name = self.name_iid(&range.label.name);
        self.short_event(
            range.start,
            SLICE_BEGIN,
            track,
            #[inline(always)]
            |out| {
                out.uint(event::CATEGORY, category_iid(Interest::RANGES));
                out.uint(event::NAME, name);
            },
        );
    }

    pub fn end_range(&mut self, range: &Range, end: u64) {
        let track = self.range_track(range);
        self.short_event(end, SLICE_END, track, |_| {});
    }

    pub fn mark(&mut self, mark: &Mark) {
        let track = self.domain_track(mark.thread, mark.label.domain.as_ref());
        let name = self.name_iid(&mark.label.name);
        self.event(mark.time, INSTANT, track, |out| {
            out.uint(event::CATEGORY, category_iid(mark.category));
            out.uint(event::NAME, name);
            if let Some((arg, text)) = &mark.detail {
                annotate(out, *arg, |out| out.bytes(annotation::STRING, text.text()));
            }
        });
    }

    pub fn loss(&mut self, loss: Loss, time: u64) {
        let track = self.child_track(self.process.track(), LOSS_EVENT, 0);
        self.event(time, INSTANT, track, |out| {
            out.uint(event::CATEGORY, OWN_CATEGORY_IID);
            out.uint(event::NAME, LOSS_NAME);
            annotate(out, Arg::LostKind, |out| out.bytes(annotation::STRING, loss.kind.name()));
            annotate(out, Arg::LostCause, |out| out.bytes(annotation::STRING, loss.cause.name()));
            annotate(out, Arg::LostCount, |out| out.uint(annotation::UINT, loss.count));
        });
    }

    pub fn note(&mut self, note: &Note) {
        let track = self.child_track(self.process.track(), note.name.text(), 0);
        let name = self.name_iid(&note.name);
        self.event(
            note.start,
            if note.end.is_some() { SLICE_BEGIN } else { INSTANT },
            track,
            |out| {
                out.uint(event::CATEGORY, OWN_CATEGORY_IID);
                out.uint(event::NAME, name);
                for (arg, text) in &note.args {
                    annotate(out, *arg, |out| out.bytes(annotation::STRING, text));
                }
            },
        );
        if let Some(end) = note.end {
            self.event(end, SLICE_END, track, |_| {});
        }
    }

    /// Describes the known threads again if one has been given a new name.
    pub fn rename_threads(&mut self) {
        let renames = (self.process.renames)();
        if std::mem::replace(&mut self.renames_seen, renames) != renames {
            let thread =
                |stated: &Stated| if let Stated::Thread(id) = *stated { Some(id) } else { None };
            let threads: Vec<_> = self.stated.iter().filter_map(thread).collect();
            for id in threads {
                self.describe_thread(id);
            }
        }
    }

    fn event(&mut self, time: u64, kind: u32, track: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        self.packet(|out| write_event(out, time, kind, Some(track), fill));
    }

    #[inline(always)]
    fn short_event(&mut self, time: u64, kind: u32, track: u64, fill: impl FnOnce(&mut Short)) {
        let track = Some(track).filter(|_| self.default_track != Some(track));
        self.short_packet(
            #[inline(always)]
            |out, _| write_event(out, time, kind, track, fill),
        );
    }

    #[inline]
    fn thread_track(&mut self, id: u32) -> u64 {
        if self.last_thread.replace(id) != Some(id) && self.stated.insert(Stated::Thread(id)) {
            self.describe_thread(id);
            self.default_to(self.thread_uuid(id));
        }
        self.thread_uuid(id)
    }

    /// The first thread is usually the one that launches. Perfetto copies all that is interned when
    /// the default changes, so it never does.
    fn default_to(&mut self, track: u64) {
        if self.default_track.is_none() {
            self.default_track = Some(track);
            self.packet(|out| {
                out.message(packet::DEFAULTS, |out| {
                    out.message(EVENT_DEFAULTS, |out| out.uint(DEFAULT_TRACK, track))
                })
            });
        }
    }

    fn thread_uuid(&self, id: u32) -> u64 {
        tracks::of_thread(self.process.track(), id)
    }

    fn describe_thread(&mut self, id: u32) {
        let pid = self.process.pid;
        let name = (self.process.thread_name)(id);
        self.describe_track(self.thread_uuid(id), |out| {
            out.message(track::THREAD, |out| {
                out.uint(thread::PID, pid);
                // The field is signed, and a thread id that is not the system's may be any number.
                out.uint(thread::TID, id & i32::MAX as u32);
                if let Some(name) = name {
                    out.bytes(thread::NAME, name);
                }
            });
        });
    }

    /// Each domain has its own stack, so its ranges need not nest with the thread's other slices.
    fn domain_track(&mut self, thread: u32, domain: Option<&Name>) -> u64 {
        let thread_track = self.thread_track(thread);
        domain.map_or(thread_track, |domain| self.child_track(thread_track, domain.text(), 0))
    }

    fn range_track(&mut self, range: &Range) -> u64 {
        let domain = range.label.domain.as_ref();
        match range.thread {
            Some(thread) => self.domain_track(thread, domain),
            // These overlap freely, so each has a track. Perfetto draws those of one name together.
            None => self.child_track(
                self.process.track(),
                domain.map_or("Ranges", Name::text),
                range.serial,
            ),
        }
    }

    fn child_track(&mut self, parent: u64, name: &str, serial: u64) -> u64 {
        let uuid = rustc_hash::FxBuildHasher.hash_one((parent, name)).wrapping_add(serial);
        if self.stated.insert(Stated::Track(uuid)) {
            self.describe_track(uuid, |out| {
                out.uint(track::PARENT, parent);
                out.bytes(track::NAME, name);
            });
        }
        uuid
    }

    /// Every event's track passes through here first, so this is also where its fixed names go.
    fn describe_track(&mut self, uuid: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        if self.stated.insert(Stated::Categories) {
            self.define(|out| {
                named(out, interned::EVENT_NAMES, LOSS_NAME, LOSS_EVENT);
                named(out, interned::CATEGORIES, OWN_CATEGORY_IID, OWN_CATEGORY);
                for category in CATEGORIES {
                    named(
                        out,
                        interned::CATEGORIES,
                        category_iid(category.interest),
                        category.name,
                    );
                }
            });
        }
        self.packet(|out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, uuid);
                fill(out);
            });
        });
    }
}
