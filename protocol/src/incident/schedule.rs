//! Which triggers get a file, and when.

use crate::incident::Incident;
use crate::settings::LookbackSettings;
use gputrail_model::session::Extent;
use gputrail_model::time::SECOND;

/// Triggers in a cool-down that are closer together than this count as one.
const SAME_TRIGGER: u64 = SECOND;

pub struct Schedule {
    settings: LookbackSettings,
    /// The incident whose aftermath is being waited for.
    pending: Option<Incident>,
    saved_until: u64,
    quiet_until: u64,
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
            saved_until: 0,
            quiet_until: 0,
            saved_a_hang: false,
            last_ignored: 0,
            ignored: 0,
        }
    }

    pub fn offer(&mut self, incident: Incident) {
        if self.pending.is_some() || incident.time <= self.saved_until {
            return;
        }
        // A hang fires only once, and often follows a slow step.
        let is_first_hang = incident.is_hang() && !self.saved_a_hang;
        if incident.time >= self.quiet_until || is_first_hang {
            self.pending = Some(incident);
        } else if incident.time > self.last_ignored + SAME_TRIGGER {
            self.ignored += 1;
            self.last_ignored = incident.time;
        }
    }

    /// When to save the pending incident. None if there is none.
    pub fn due(&self) -> Option<u64> {
        Some(self.pending.as_ref()?.time.saturating_add(self.settings.after))
    }

    /// What to save of the pending incident.
    pub fn extent(&self, now: u64) -> Extent {
        let began = self.pending.as_ref().map_or(now, |incident| {
            let lasted = self.settings.triggers.hang.filter(|_| incident.is_hang());
            incident.time.saturating_sub(lasted.unwrap_or(0))
        });
        Extent { from: began.saturating_sub(self.settings.length), until: now }
    }

    /// Gives the pending incident to be saved now, and begins the cool-down.
    pub fn take(&mut self, now: u64) -> Option<(Incident, Extent)> {
        let extent = self.extent(now);
        let incident = self.pending.take()?;
        self.saved_a_hang = incident.is_hang();
        self.saved_until = now;
        self.quiet_until = now + self.settings.cooldown;
        Some((incident, extent))
    }

    /// A file that could not be written must not cost the next incident its own.
    pub fn cancel_cooldown(&mut self) {
        self.quiet_until = 0;
    }
}
