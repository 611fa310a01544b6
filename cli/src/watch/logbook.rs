//! What only the watch knows of its processes, for the traces that are saved of them: the triggers
//! that it fired, and when each was stopped or ended.

use gputrail_analysis::events::{Absence, AbsenceKind, ProcessId};
use gputrail_analysis::spans::Span;
use gputrail_model::fields::{
    IID, INSTANT, INTERNED_NAME, SLICE_BEGIN, SLICE_END, STATE_CLEARED, annotation, event,
    interned, packet, process, track,
};
use gputrail_model::session::Extent;
use gputrail_model::vocabulary::{
    Arg, OWN_CATEGORY, PROCESS_ENDED_EVENT, PROCESS_STOPPED_EVENT, RANK_LABEL, TRIGGER_EVENT,
    UNRECORDED_EVENT,
};
use gputrail_model::wire::Write;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::trace_file::preamble::frame;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

/// Of each kind. Beyond this the oldest is dropped.
const MAX_ENTRIES: usize = 256;
/// A process's sequence has its pid for an id, and no pid is this high.
const SEQUENCE: u32 = 1 << 30;
/// Each entry interns one name and one category.
const ONLY_IID: u32 = 1;

/// A process as its own traces name it.
pub struct Subject {
    pub id: ProcessId,
    pub pid: u32,
    pub rank: Option<u32>,
    /// Empty if it is not known.
    pub name: String,
    /// The uuid of its track. Perfetto would take another for a new process with the same pid.
    pub track: u64,
    /// What to add to a time on its clock to get the watch's.
    pub shift: i64,
}

#[derive(Default)]
pub struct Logbook {
    triggers: VecDeque<(Arc<Subject>, Incident)>,
    absences: VecDeque<(Arc<Subject>, Absence)>,
}

impl Logbook {
    pub fn add_trigger(&mut self, subject: &Arc<Subject>, incident: &Incident) {
        if self.triggers.len() == MAX_ENTRIES {
            self.triggers.pop_front();
        }
        self.triggers.push_back((subject.clone(), incident.clone()));
    }

    /// Adds an absence, or replaces the one of that process that began at the same time.
    pub fn add_absence(&mut self, subject: &Arc<Subject>, absence: Absence) {
        let key = |it: &Absence| (it.process, it.span.start);
        self.absences.retain(|(_, known)| key(known) != key(&absence));
        if self.absences.len() == MAX_ENTRIES {
            self.absences.pop_front();
        }
        self.absences.push_back((subject.clone(), absence));
    }

    /// The packets for a trace of `extent`, of the processes with these `pids`, or with none, of all.
    /// An absence that began before it is in the trace if `still_matters`.
    pub fn packets(
        &self,
        extent: Extent,
        pids: &[u32],
        still_matters: impl Fn(&Absence) -> bool,
    ) -> Vec<u8> {
        let is_wanted = |subject: &Subject| pids.is_empty() || pids.contains(&subject.pid);
        let mut out = Vec::new();
        for (subject, incident) in &self.triggers {
            if is_wanted(subject) && (extent.from..=extent.until).contains(&incident.time) {
                write_trigger(&mut out, subject, incident);
            }
        }
        for (subject, absence) in &self.absences {
            let is_recent = absence.span.end >= extent.from || still_matters(absence);
            if is_wanted(subject) && is_recent && absence.span.start <= extent.until {
                write_absence(&mut out, subject, absence, extent.until);
            }
        }
        out
    }
}

/// Says that a process's window ends before its trace does. The rest would pass for idle time.
pub fn write_unrecorded(out: &mut Vec<u8>, subject: &Subject, span: Span) {
    let track = begin_entry(out, subject, UNRECORDED_EVENT);
    write_event(out, subject, span.start, SLICE_BEGIN, track, |_| {});
    write_event(out, subject, span.end, SLICE_END, track, |_| {});
}

fn write_trigger(out: &mut Vec<u8>, subject: &Subject, incident: &Incident) {
    let track = begin_entry(out, subject, TRIGGER_EVENT);
    write_event(out, subject, incident.time, INSTANT, track, |out| {
        annotate(out, Arg::Trigger, |out| out.bytes(annotation::STRING, &incident.trigger));
        annotate(out, Arg::Reason, |out| out.bytes(annotation::STRING, &incident.reason));
    });
}

fn write_absence(out: &mut Vec<u8>, subject: &Subject, absence: &Absence, now: u64) {
    let name = match absence.kind {
        AbsenceKind::Stopped => PROCESS_STOPPED_EVENT,
        AbsenceKind::Ended => PROCESS_ENDED_EVENT,
    };
    let track = begin_entry(out, subject, name);
    write_event(out, subject, absence.span.start, SLICE_BEGIN, track, |out| {
        if !absence.is_over {
            annotate(out, Arg::Unfinished, |out| out.uint(annotation::UINT, 1u32));
        }
    });
    let end = if absence.is_over { absence.span.end } else { now };
    write_event(out, subject, end, SLICE_END, track, |out| {
        if absence.idle_before > 0 {
            annotate(out, Arg::IdleBefore, |out| out.uint(annotation::UINT, absence.idle_before));
        }
    });
}

/// States all that an entry refers to, since its process may have given no window. Gives its track.
fn begin_entry(out: &mut Vec<u8>, subject: &Subject, name: &str) -> u64 {
    frame(out, Some(SEQUENCE), STATE_CLEARED, |out| {
        out.message(packet::TRACK, |out| {
            out.uint(track::UUID, subject.track);
            out.message(track::PROCESS, |out| describe(out, subject));
        });
    });
    let uuid = rustc_hash::FxBuildHasher.hash_one((subject.track, name));
    frame(out, Some(SEQUENCE), 0, |out| {
        out.message(packet::TRACK, |out| {
            out.uint(track::UUID, uuid);
            out.uint(track::PARENT, subject.track);
            out.bytes(track::NAME, name);
        });
        out.message(packet::INTERNED, |out| {
            for (table, text) in
                [(interned::CATEGORIES, OWN_CATEGORY), (interned::EVENT_NAMES, name)]
            {
                out.message(table, |out| {
                    out.uint(IID, ONLY_IID);
                    out.bytes(INTERNED_NAME, text);
                });
            }
        });
    });
    uuid
}

fn describe(out: &mut Vec<u8>, subject: &Subject) {
    out.uint(process::PID, subject.pid);
    if !subject.name.is_empty() {
        out.bytes(process::NAME, &subject.name);
    }
    if let Some(rank) = subject.rank {
        out.bytes(process::LABELS, format!("{RANK_LABEL}{rank}"));
    }
}

fn write_event(
    out: &mut Vec<u8>,
    subject: &Subject,
    time: u64,
    kind: u32,
    track: u64,
    add_args: impl FnOnce(&mut Vec<u8>),
) {
    frame(out, Some(SEQUENCE), 0, |out| {
        out.uint(packet::TIMESTAMP, time.saturating_sub_signed(subject.shift));
        out.message(packet::TRACK_EVENT, |out| {
            out.uint(event::TYPE, kind);
            out.uint(event::TRACK, track);
            if kind != SLICE_END {
                out.uint(event::CATEGORY, ONLY_IID);
                out.uint(event::NAME, ONLY_IID);
            }
            add_args(out);
        });
    });
}

fn annotate(out: &mut Vec<u8>, name: Arg, add_value: impl FnOnce(&mut Vec<u8>)) {
    out.message(event::ANNOTATIONS, |out| {
        out.bytes(annotation::NAME, name.name());
        add_value(out);
    });
}
