//! Turns the sessions' requests into the vendors' counter configs, evaluates what kernels
//! collected, and samples.
//!
//! It stands beside the timeline's path, so that a slow config or sample holds up no record. Its
//! results join that path at ingest.

mod kernels;
mod sampling;
mod shares;

use crate::pipeline::meter::{Meter, Order};
use crate::pipeline::session::Session;
use gputrail_model::counters::Mode;
use gputrail_model::loss::Cause;
use gputrail_model::records::Aside;
use kernels::Kernels;
use sampling::{Occasion, Sampling};
use shares::Planner;

/// Where the actor's results go.
pub trait Results {
    fn send(&mut self, aside: Aside);
    fn lose(&mut self, cause: Cause, count: u64);
    fn say(&mut self, line: String);
}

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
            Order::Enquire(enquiry) => {
                let is_its =
                    |meter: &&mut Box<dyn Meter>| meter.platform().api == enquiry.platform.api;
                let meter = self.meters.iter_mut().find(is_its);
                let offer = meter.and_then(|meter| {
                    self.kernels.offer(&enquiry, &mut **meter, &mut self.planner)
                });
                // Before the answer, which may be all that the program's exit waits for.
                self.planner.complaints().for_each(|line| out.say(line));
                (enquiry.answer)(offer);
            }
            Order::Evaluate(collected) => kernels::evaluate(collected, &mut self.planner, out),
            Order::Complain(line) => self.planner.complain(line),
            Order::Flush => self.sampling.read(Occasion::Flush, &mut self.planner, out),
            Order::Tick => {}
        }
        self.sampling.advance(now, &mut self.meters, &mut self.planner, out);
        self.planner.complaints().for_each(|line| out.say(line));
    }

    fn adopt(&mut self, sessions: Vec<Session>, out: &mut impl Results) {
        let mut sampled: Vec<_> = sessions.clone();
        sampled.retain(|session| session.counts(Mode::Periodic).is_some());
        let measures_kernels =
            sessions.iter().any(|session| session.counts(Mode::PerKernel).is_some());
        self.sampling.is_paused |= measures_kernels;
        if !measures_kernels {
            self.kernels = Kernels::default();
        } else if !std::mem::take(&mut sampled).is_empty() {
            self.planner.complain(
                "counters are not sampled while per-kernel counters are on: a GPU does one or the other"
                    .into(),
            );
        }
        self.sampling.adopt(sampled, &mut self.planner, out);
        if sessions.is_empty() {
            self.planner.complaints().for_each(|line| out.say(line));
            self.planner = Planner::default();
        }
    }
}
