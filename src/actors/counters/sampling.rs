//! Periodic sampling of each GPU that the process uses.

use super::results::Results;
use super::shares::Planner;
use crate::pipeline::meter::{Interval, Meter, Sampler, Shares, Site};
use crate::pipeline::session::Session;
use gputrail_model::counters::{Mode, Sample};
use gputrail_model::gpu::Gpu;
use gputrail_model::loss::Cause;
use gputrail_model::records::OutOfBand;
use gputrail_model::time::MILLISECOND;

/// How often to look for the first GPU in use, and then for more.
const FIRST_SEARCH_PERIOD: u64 = 10 * MILLISECOND;
const SEARCH_PERIOD: u64 = 200 * MILLISECOND;

#[derive(Clone, Copy)]
pub enum Occasion {
    Tick(u64),
    Flush,
    End,
}

struct SampledGpu {
    gpu: &'static Gpu,
    shares: Shares,
    sampler: Box<dyn Sampler>,
    due: u64,
}

#[derive(Default)]
pub struct Sampling {
    /// While kernels may hold the counters.
    pub is_paused: bool,
    sessions: Vec<Session>,
    /// By platform and GPU. One that failed is not tried again until the sessions change.
    tried: Vec<(u8, u64)>,
    running: Vec<SampledGpu>,
    next_search: u64,
}

impl Sampling {
    pub fn deadline(&self) -> Option<u64> {
        let reads = self.running.iter().map(|running| running.due);
        reads.chain(self.is_searching().then_some(self.next_search)).min()
    }

    fn is_searching(&self) -> bool {
        !self.sessions.is_empty() && !self.is_paused
    }

    /// Starts over, if these are other sessions than before.
    pub fn adopt(&mut self, sessions: Vec<Session>, planner: &mut Planner, out: &mut impl Results) {
        let id = |session: &Session| session.id;
        if !sessions.iter().map(id).eq(self.sessions.iter().map(id)) {
            self.read(Occasion::End, planner, out);
            *self = Self { sessions, is_paused: self.is_paused, ..Self::default() };
        }
    }

    pub fn advance(
        &mut self,
        now: u64,
        meters: &mut [Box<dyn Meter>],
        planner: &mut Planner,
        out: &mut impl Results,
    ) {
        self.read(Occasion::Tick(now), planner, out);
        if !self.is_searching() || now < self.next_search {
            return;
        }
        for meter in meters {
            let platform = meter.platform();
            if !self.sessions.iter().any(|session| session.interest.meets(platform.samples)) {
                continue;
            }
            for (site, gpu) in meter.in_use() {
                if self.tried.contains(&(platform.api, site.device)) {
                    continue;
                }
                self.tried.push((platform.api, site.device));
                match self.start(&mut **meter, site, gpu, now, planner) {
                    Ok(running) => self.running.extend(running),
                    Err(why) => planner.complain(format!("counters are not sampled: {why}")),
                }
            }
        }
        self.next_search =
            now + if self.tried.is_empty() { FIRST_SEARCH_PERIOD } else { SEARCH_PERIOD };
    }

    fn start(
        &self,
        meter: &mut dyn Meter,
        site: Site,
        gpu: &'static Gpu,
        now: u64,
        planner: &mut Planner,
    ) -> Result<Option<SampledGpu>, String> {
        let sessions =
            self.sessions.iter().filter(|session| session.interest.meets(gpu.platform.samples));
        let chip = meter.open(site, Mode::Periodic)?;
        let Some(shares) = planner.share(&*chip, Mode::Periodic, sessions.clone())? else {
            return Ok(None);
        };
        let periods = sessions.filter_map(|session| Some(session.counts(Mode::Periodic)?.period));
        let sampler = chip.sample(&shares.counters, periods.min().unwrap_or(0))?;
        Ok(Some(SampledGpu { gpu, shares, due: now + sampler.pause(), sampler }))
    }

    pub fn read(&mut self, occasion: Occasion, planner: &mut Planner, out: &mut impl Results) {
        self.running.retain_mut(|gpu| {
            if !gpu.take_turn(occasion) {
                return true;
            }
            let result = gpu.read(planner, out);
            if let Err(why) = &result {
                planner.complain(format!("counters are no longer sampled: {why}"));
            }
            result.is_ok()
        });
    }
}

impl SampledGpu {
    /// Whether to read it on this occasion. If that is a tick, the next read is scheduled.
    fn take_turn(&mut self, occasion: Occasion) -> bool {
        match occasion {
            Occasion::Tick(now) if now < self.due => false,
            Occasion::Tick(now) => {
                // The reads keep their rhythm, but do not catch up after a delay.
                let pause = self.sampler.pause();
                self.due = (self.due + pause).max(now + pause / 2);
                true
            }
            Occasion::Flush => self.sampler.holds_samples(),
            Occasion::End => true,
        }
    }

    fn read(&mut self, planner: &mut Planner, out: &mut impl Results) -> Result<(), String> {
        let mut intervals = Vec::new();
        // What was read before an error is still sent.
        let lost = self.sampler.read(&mut intervals);
        let mut samples = Vec::new();
        for Interval { start, end, instances } in intervals {
            for reading in self.shares.deal(&instances, 0..self.shares.views.len()) {
                samples.push(Sample { gpu: self.gpu, start, end, reading });
            }
        }
        if !samples.is_empty() {
            out.send(OutOfBand::Samples(samples));
        }
        let lost = lost?;
        if lost > 0 {
            out.lose(Cause::VendorDropped, lost);
            planner.complain(
                "the GPU's counters overflowed, so some samples are lost; sampling goes on".into(),
            );
        }
        Ok(())
    }
}
