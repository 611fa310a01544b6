//! The first steps of a program, between which it compiles kernels and captures graphs.

use crate::detector::episode::StartUp;
use gputrail_model::kinds::builds_a_graph;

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

    /// Takes a long gap in which the host loaded code or built a graph, by calling `function`.
    pub fn add_load(&mut self, function: &str, has_launched_graphs: bool) -> Option<StartUp> {
        if self.steps_since_load <= CALM_STEPS && self.loads < MAX_LOADS {
            self.steps_since_load = 0;
            self.loads += 1;
            return Some(StartUp::WarmUp);
        }
        (builds_a_graph(function) && !has_launched_graphs).then_some(StartUp::FirstGraphs)
    }
}
