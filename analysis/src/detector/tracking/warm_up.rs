//! The first steps of a program, between which it compiles kernels and captures graphs.

/// A warm-up is over once this many steps have passed with no load.
const CALM_STEPS: u32 = 3;
/// An engine captures a graph for each of some tens of batch sizes. What goes on for longer recurs.
const MAX_LOADS: u32 = 128;

#[derive(Default)]
pub struct WarmUp {
    steps_since_load: u32,
    loads: u32,
}

impl WarmUp {
    pub fn end_step(&mut self) {
        self.steps_since_load = self.steps_since_load.saturating_add(1);
    }

    /// Takes a long gap in which the host loaded code or built a graph. True if it is part of the warm-up.
    pub fn add_load(&mut self) -> bool {
        let goes_on = self.steps_since_load <= CALM_STEPS && self.loads < MAX_LOADS;
        if goes_on {
            self.steps_since_load = 0;
            self.loads += 1;
        }
        goes_on
    }
}
