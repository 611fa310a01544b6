//! Judges this process's GPUs by themselves, for when no `gputrail watch` judges them with the others.

use gputrail_analysis::alarms::{incident_for, live_for};
use gputrail_analysis::bulletin::Bulletin;
use gputrail_analysis::detector::thresholds::Pace;
use gputrail_analysis::detector::{Announcement, Live, Member};
use gputrail_analysis::report::Stall;
use gputrail_analysis::witness::NoWitness;
use gputrail_protocol::control::status::Judged;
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
    /// None before the first bulletin.
    pub judged: Option<Judged>,
    /// How much of the stall that goes on has been counted.
    ongoing_ns: u64,
}

impl OwnStalls {
    pub fn new(triggers: &Triggers, pid: u32, rank: Option<u32>) -> Self {
        Self {
            live: live_for(triggers),
            triggers: triggers.clone(),
            pid,
            rank,
            judged: None,
            ongoing_ns: 0,
        }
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
        let pace = bulletin.update.units.iter().find_map(|unit| unit.pace);
        self.live.update(member.process, &mut bulletin.update);
        self.live.describe(member);
        let announcements = self.live.poll(now, &NoWitness);
        self.count(pace, &announcements);
        self.triggering(announcements)
    }

    fn count(&mut self, pace: Option<Pace>, announcements: &[Announcement]) {
        let judged = self.judged.get_or_insert_default();
        judged.step = pace.map(|pace| pace.step).or(judged.step);
        for announcement in announcements {
            match announcement {
                Announcement::New(stall) => {
                    judged.stalls += 1;
                    judged.stall_ns += stall.duration_ns;
                    if !stall.ended {
                        self.ongoing_ns = stall.duration_ns;
                    }
                }
                &(Announcement::Longer { duration_ns, .. }
                | Announcement::Ended(Stall { duration_ns, .. })) => {
                    judged.stall_ns += duration_ns.saturating_sub(self.ongoing_ns);
                    self.ongoing_ns = self.ongoing_ns.max(duration_ns);
                }
            }
        }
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
