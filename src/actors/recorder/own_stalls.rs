//! Judges this process's GPUs by themselves, for when no `gputrail watch` judges them with the others.

use gputrail_analysis::alarms::{incident_for, live_for};
use gputrail_analysis::bulletin::Bulletin;
use gputrail_analysis::detector::{Announcement, Live, Member};
use gputrail_analysis::witness::NoWitness;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::trigger::Triggers;

/// A stall on which a trigger fires.
pub struct Found {
    pub incident: Incident,
    pub sentence: String,
}

pub struct OwnStalls {
    live: Live,
    triggers: Triggers,
    pid: u32,
    rank: Option<u32>,
}

impl OwnStalls {
    pub fn new(triggers: &Triggers, pid: u32, rank: Option<u32>) -> Self {
        Self { live: live_for(triggers), triggers: triggers.clone(), pid, rank }
    }

    pub fn judge(&mut self, mut bulletin: Bulletin, now: u64) -> Vec<Found> {
        let first_gpu = bulletin.update.units.iter().map(|unit| unit.gpu).min();
        let member = Member {
            rank: self.rank.or(first_gpu).unwrap_or(0),
            is_labelled: self.rank.is_some(),
            pid: self.pid,
            has_loss: bulletin.has_loss,
            ..Member::default()
        };
        self.live.update(member.process, &mut bulletin.update);
        self.live.describe(member);
        let announcements = self.live.poll(now, &NoWitness);
        self.triggering(announcements)
    }

    /// Gives the stalls that are left when the process exits.
    pub fn finish(&mut self, now: u64) -> Vec<Found> {
        let announcements = self.live.flush(now, &NoWitness);
        self.triggering(announcements)
    }

    fn triggering(&self, announcements: Vec<Announcement>) -> Vec<Found> {
        let found = |announcement| {
            let Announcement::New(stall) = announcement else { return None };
            Some(Found {
                incident: incident_for(&stall, &self.triggers)?,
                sentence: stall.sentence,
            })
        };
        announcements.into_iter().filter_map(found).collect()
    }
}
