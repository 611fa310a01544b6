//! How long a thing must last to be a stall. The manual gives these in a table.

use gputrail_model::time::MILLISECOND;

/// A stall of 10 steps must be found, and a host that runs ahead hides up to two of them.
const STALL_STEPS: u64 = 7;
/// Ranks differ a little in their steps and their waits, so they tell of shorter episodes too.
const EPISODE_STEPS: u64 = 5;
/// Shorter pauses are the ordinary noise of an operating system.
pub const MIN_STALL: u64 = 10 * MILLISECOND;
pub const MIN_EPISODE: u64 = MIN_STALL * EPISODE_STEPS / STALL_STEPS;
/// The least for a program in which no whole step was found.
pub const MIN_STALL_WITHOUT_STEPS: u64 = 100 * MILLISECOND;
/// What repeats in such a program is probably a layer, and a step has about this many.
const LAYERS_IN_A_STEP: u64 = 8;
/// A gap or a wait that is longer than this, and long enough for a stall, is no piece of another.
pub const LONGEST_PIECE: u64 = 500 * MILLISECOND;
/// A kernel is slow at this many times its usual length.
pub const MIN_EXCESS: u64 = 4;
/// A kernel that may be a whole prefill is a stall only from this many steps.
pub const LONGEST_PREFILL_STEPS: u64 = 40;
/// A GPU that is idle this long, with its host in no call, may be waiting for requests.
pub const MIN_IDLE_SPELL: u64 = 20 * MILLISECOND;
/// Work is resident once this many steps have passed while it runs.
pub const RESIDENT_STEPS: usize = 3;

/// How fast a unit's steps come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Pace {
    /// The length of a typical recent step.
    pub step: u64,
    /// False if what repeats may be only a part of a step, such as a layer.
    pub is_whole: bool,
}

impl Pace {
    /// The length of a whole step, which is a guess if only a part of one was found.
    pub fn whole_step(self) -> u64 {
        if self.is_whole { self.step } else { self.step.saturating_mul(LAYERS_IN_A_STEP) }
    }

    pub fn shortest_stall(self) -> u64 {
        let least = if self.is_whole { MIN_STALL } else { MIN_STALL_WITHOUT_STEPS };
        self.whole_step().saturating_mul(STALL_STEPS).max(least)
    }

    pub fn shortest_episode(self) -> u64 {
        self.shortest_stall() / STALL_STEPS * EPISODE_STEPS
    }
}
