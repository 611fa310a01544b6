//! Which triggers get a file, and when.
//!
//! After a file comes a cool-down, in which more of the same gets none. A stall gets through it if
//! it has a new cause, or is far worse than what has been saved.

use crate::incident::{Harm, Incident};
use crate::settings::LookbackSettings;
use gputrail_model::session::Extent;
use gputrail_model::time::SECOND;

/// Triggers in a cool-down that are closer together than this count as one.
const SAME_TRIGGER: u64 = SECOND;
/// A stall is far worse than another at this many times its length.
const FAR_WORSE: u64 = 3;
/// Once a cool-down has held this many causes, a new one is no longer enough.
const MAX_CAUSES: usize = 8;

/// Where an incident is to be seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// In a file of its own, which is now pending.
    NewFile,
    PendingFile,
    /// In the file that was taken last.
    LastFile,
    NoFile,
}

pub struct Schedule {
    settings: LookbackSettings,
    /// The incident whose aftermath is being waited for.
    pending: Option<Incident>,
    /// When the earliest of the incidents in the pending file began.
    pending_began: u64,
    saved_until: u64,
    quiet_until: u64,
    /// The longest stall of each cause that has been saved since the last cool-down ran out.
    saved: Vec<Harm>,
    saved_a_hang: bool,
    last_ignored: u64,
    /// How many triggers the cool-down has swallowed.
    pub ignored: u64,
}

impl Schedule {
    pub fn new(settings: LookbackSettings) -> Self {
        Self {
            settings,
            pending: None,
            pending_began: 0,
            saved_until: 0,
            quiet_until: 0,
            saved: Vec::new(),
            saved_a_hang: false,
            last_ignored: 0,
            ignored: 0,
        }
    }

    pub fn offer(&mut self, incident: Incident) -> Fate {
        let fate = self.fate_of(&incident);
        if fate == Fate::NoFile {
            if incident.time > self.last_ignored + SAME_TRIGGER {
                self.ignored += 1;
                self.last_ignored = incident.time;
            }
            return fate;
        }
        if fate == Fate::NewFile && incident.time >= self.quiet_until {
            self.saved.clear();
            self.saved_a_hang = false;
        }
        self.remember(&incident);
        if fate == Fate::NewFile {
            self.pending_began = incident.began();
            self.pending = Some(incident);
        } else if fate == Fate::PendingFile {
            self.pending_began = self.pending_began.min(incident.began());
        }
        fate
    }

    fn fate_of(&self, incident: &Incident) -> Fate {
        // A hang fires only once, and often follows a slow step.
        let is_first_hang = incident.is_hang() && !self.saved_a_hang;
        let is_news = is_first_hang || incident.harm.is_some_and(|harm| self.is_news(harm));
        if self.pending.is_some() {
            Fate::PendingFile
        } else if incident.time <= self.saved_until && !is_first_hang {
            Fate::LastFile
        } else if incident.time >= self.quiet_until || is_news {
            Fate::NewFile
        } else {
            Fate::NoFile
        }
    }

    fn is_news(&self, harm: Harm) -> bool {
        let is_far_worse = |saved: &Harm| harm.length / FAR_WORSE >= saved.length;
        match self.saved.iter().find(|saved| saved.cause == harm.cause) {
            Some(saved) => is_far_worse(saved),
            None => self.saved.len() < MAX_CAUSES || self.saved.iter().all(is_far_worse),
        }
    }

    fn remember(&mut self, incident: &Incident) {
        self.saved_a_hang |= incident.is_hang();
        let Some(harm) = incident.harm else { return };
        if let Some(saved) = self.saved.iter_mut().find(|saved| saved.cause == harm.cause) {
            saved.length = saved.length.max(harm.length);
        } else {
            self.saved.push(harm);
            self.saved.sort_by_key(|saved| std::cmp::Reverse(saved.length));
            self.saved.truncate(MAX_CAUSES);
        }
    }

    /// When to save the pending incident. None if there is none.
    pub fn due(&self) -> Option<u64> {
        Some(self.pending.as_ref()?.time.saturating_add(self.settings.after))
    }

    /// What to save of the pending incident, or with none, in a snapshot.
    pub fn extent(&self, now: u64) -> Extent {
        let began = if self.pending.is_some() { self.pending_began } else { now };
        Extent { from: began.saturating_sub(self.settings.length), until: now }
    }

    /// Gives the pending incident to be saved now, and begins the cool-down.
    pub fn take(&mut self, now: u64) -> Option<(Incident, Extent)> {
        let extent = self.extent(now);
        let incident = self.pending.take()?;
        self.saved_until = now;
        self.quiet_until = now + self.settings.cooldown;
        Some((incident, extent))
    }

    /// A file that could not be written must not cost the next incident its own.
    pub fn cancel_cooldown(&mut self) {
        self.saved_until = 0;
        self.quiet_until = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;
    use crate::settings::trigger::{HANG, STEP};
    use gputrail_model::time::MILLISECOND;

    struct Timeline {
        schedule: Schedule,
        now: u64,
    }

    impl Timeline {
        fn new() -> Self {
            let lookback = |name: &str| (name == "GPUTRAIL_LOOKBACK").then(|| "30s".into());
            let settings = Settings::read(lookback, drop).lookback.unwrap();
            Self { schedule: Schedule::new(settings), now: 100 * SECOND }
        }

        /// Whether an incident half a second later gets a file.
        fn saves(&mut self, trigger: &str, cause: u64, milliseconds: u64) -> bool {
            self.now += SECOND / 2;
            let harm = Some(Harm { length: milliseconds * MILLISECOND, cause });
            self.schedule
                .offer(Incident { harm, ..Incident::new(self.now, trigger, String::new()) });
            self.schedule.take(self.now).is_some()
        }
    }

    #[test]
    fn a_new_cause_or_a_far_worse_stall_gets_through_the_cool_down() {
        let mut timeline = Timeline::new();
        let stalls = [(1, 100), (1, 290), (1, 300), (1, 500), (2, 80), (2, 80)];
        let saved = stalls.map(|(cause, length)| timeline.saves(STEP, cause, length));
        assert_eq!(saved, [true, false, true, false, true, false]);
        assert_eq!([0; 2].map(|_| timeline.saves(HANG, 1, 400)), [true, false]);
        timeline.now += 10 * SECOND;
        assert!(timeline.saves(STEP, 1, 100));
    }

    #[test]
    fn causes_without_end_do_not_make_files_without_end() {
        let mut timeline = Timeline::new();
        let files = (0..20).filter(|&cause| timeline.saves(STEP, cause, 100)).count();
        assert_eq!(files, MAX_CAUSES);
        assert!(timeline.saves(STEP, 99, 300));
    }

    #[test]
    fn a_file_reaches_back_from_the_start_of_its_earliest_stall() {
        let Timeline { mut schedule, now } = Timeline::new();
        let stall = |time, length| Incident {
            harm: Some(Harm { length, cause: 0 }),
            ..Incident::new(time, STEP, String::new())
        };
        assert_eq!(schedule.offer(stall(now, SECOND)), Fate::NewFile);
        assert_eq!(schedule.offer(stall(now + SECOND, 5 * SECOND)), Fate::PendingFile);
        assert_eq!(schedule.take(now + SECOND).unwrap().1.from, now - 34 * SECOND);
        assert_eq!(schedule.offer(stall(now + SECOND, SECOND)), Fate::LastFile);
    }
}
