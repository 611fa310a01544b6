//! Turns the sessions' requests into the vendors' counter configs, evaluates what kernels
//! collected, and samples.
//!
//! It stands beside the timeline's path, so that a slow config or sample holds up no record. Its
//! results join that path at ingest.

mod kernels;
mod results;
mod sampling;
mod shares;

use crate::pipeline::meter::{Enquiry, Meter, Order};
use crate::pipeline::session::Session;
use gputrail_model::counters::Mode;
use kernels::Kernels;
use sampling::{Occasion, Sampling};
use shares::Planner;

pub use results::Results;

#[derive(Default)]
pub struct Counters {
    meters: Vec<Box<dyn Meter>>,
    planner: Planner,
    kernels: Kernels,
    sampling: Sampling,
}

impl Counters {
    /// When a `Tick` is due. Only sampling needs one.
    pub fn deadline(&self) -> Option<u64> {
        self.sampling.deadline()
    }

    pub fn step(&mut self, order: Order, now: u64, out: &mut impl Results) {
        match order {
            Order::Attach(meter) => self.meters.push(meter),
            Order::Sessions(sessions) => self.adopt(sessions, out),
            Order::Resume => self.sampling.is_paused = false,
            Order::Enquire(enquiry) => self.answer(enquiry, out),
            Order::Evaluate(collected) => kernels::evaluate(collected, &mut self.planner, out),
            Order::Complain(line) => self.planner.complain(line),
            Order::Flush => self.sampling.read(Occasion::Flush, &mut self.planner, out),
            Order::Tick => {}
        }
        self.sampling.advance(now, &mut self.meters, &mut self.planner, out);
        self.planner.say_complaints(out);
    }

    fn answer(&mut self, enquiry: Enquiry, out: &mut impl Results) {
        let api = enquiry.platform.api;
        let plan = match self.meters.iter_mut().find(|meter| meter.platform().api == api) {
            Some(meter) => self.kernels.plan(&enquiry, &mut **meter, &mut self.planner),
            None => None,
        };
        // The lines go first, since the answer may be all that the program's exit waits for.
        self.planner.say_complaints(out);
        (enquiry.answer)(plan);
    }

    fn adopt(&mut self, sessions: Vec<Session>, out: &mut impl Results) {
        let mut sampled = sessions.clone();
        sampled.retain(|session| session.counts(Mode::Periodic).is_some());
        if sessions.iter().any(|session| session.counts(Mode::PerKernel).is_some()) {
            if !sampled.is_empty() {
                self.planner.complain(
                    "counters are not sampled while per-kernel counters are on: a GPU does one or the other"
                        .into(),
                );
            }
            sampled.clear();
            self.sampling.is_paused = true;
        } else {
            self.kernels = Kernels::default();
        }
        self.sampling.adopt(sampled, &mut self.planner, out);
        if sessions.is_empty() {
            self.planner.say_complaints(out);
            self.planner = Planner::default();
        }
    }
}
