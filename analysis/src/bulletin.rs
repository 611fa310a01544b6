//! What a process tells `gputrail watch` a few times a second.

use crate::detector::episode::{Detour, Episode, State};
use crate::detector::update::{UnitUpdate, Update};
use crate::spans::Span;

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Bulletin {
    /// Without its steps, of which only the lengths are needed.
    pub update: Update,
    /// One for each unit of the update.
    pub figures: Vec<UnitFigures>,
    /// The records that the process has lost since it began.
    pub lost: u64,
    /// Whether GPU work has been lost of late, so that a gap may be none.
    pub has_loss: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct UnitFigures {
    pub step_lengths: Vec<u64>,
    /// For each new second of the clock, when the first collective to end in it did. The units of
    /// one group agree on these.
    pub collective_ends: Vec<u64>,
}

#[cfg(feature = "serde")]
impl Bulletin {
    pub fn encode(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(self).ok()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl Bulletin {
    /// Puts its times on another clock, as is needed for a process in a time namespace.
    pub fn shift(&mut self, by: i64) {
        let shift = Shift(by);
        shift.time(&mut self.update.complete);
        for unit in &mut self.update.units {
            shift.unit(unit);
        }
        for end in self.figures.iter_mut().flat_map(|unit| &mut unit.collective_ends) {
            shift.time(end);
        }
    }
}

#[derive(Clone, Copy)]
struct Shift(i64);

impl Shift {
    fn time(self, time: &mut u64) {
        *time = time.saturating_add_signed(self.0);
    }

    fn times(self, times: [&mut Option<u64>; 2]) {
        for time in times.into_iter().flatten() {
            self.time(time);
        }
    }

    fn span(self, span: &mut Span) {
        self.time(&mut span.start);
        self.time(&mut span.end);
    }

    fn unit(self, unit: &mut UnitUpdate) {
        self.times([&mut unit.steady_from, &mut unit.idle_since]);
        if let Some((start, _thread)) = &mut unit.first_launch {
            self.time(start);
        }
        if let Some(gap) = &mut unit.longest_gap {
            self.span(gap);
        }
        let ongoing = unit.ongoing.iter_mut().chain(&mut unit.ongoing_detour);
        for episode in unit.episodes.iter_mut().chain(ongoing) {
            self.episode(episode);
        }
    }

    fn episode(self, episode: &mut Episode) {
        self.span(&mut episode.span);
        self.times([&mut episode.previous_exchange, &mut episode.next_exchange]);
        if let Some(spell) = &mut episode.spell {
            self.span(spell);
        }
        match &mut episode.state {
            State::Starved(starvation) | State::Detour(Detour { starvation, .. }) => {
                self.span(&mut starvation.in_step);
                if let Some(run) = &mut starvation.calls {
                    self.span(&mut run.span);
                }
            }
            State::Waiting(_) | State::Busy(_) | State::Working | State::WorkingAlone => {}
        }
    }
}
