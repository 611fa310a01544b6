//! What surrounds the counters actor: a GPU with one counter, and the link from control.

use super::world::Shared;
use crate::actors::counters::Results;
use crate::pipeline::backend::Vendor;
use crate::pipeline::meter::{Chip, Config, Interval, Meter, Order, Sampler, Site};
use crate::pipeline::session::Session;
use crate::proto::fixtures::{GPU, PLATFORM};
use gputrail_model::counters::catalogue::{Catalogue, Dialect, Family};
use gputrail_model::counters::{Counter, Mode, Unit};
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::OutOfBand;
use gputrail_model::session::SessionId;
use gputrail_model::time::MILLISECOND;
use std::sync::Arc;

pub const COUNTER: &str = "cycles";
/// A read finds no more samples than this. The GPU has overwritten the rest.
const SAMPLES_HELD: u64 = 8;

static DIALECT: Dialect = Dialect {
    advertised: &[],
    periods: 0..=u64::MAX,
    reduces_by_suffix: false,
    unit: |_, _| Unit::None,
    group: |_| String::new(),
};

impl Meter for Shared {
    fn platform(&self) -> &'static Platform {
        &PLATFORM
    }

    fn in_use(&mut self) -> Vec<(Site, &'static Gpu)> {
        vec![(Site::default(), &GPU)]
    }

    fn open(&mut self, _: Site, mode: Mode) -> Result<Box<dyn Chip>, String> {
        Ok(Box::new(OneCounter { shared: self.clone(), mode }))
    }
}

struct OneCounter {
    shared: Shared,
    mode: Mode,
}

impl Chip for OneCounter {
    fn name(&self) -> &str {
        "chip"
    }

    fn catalogue(&self) -> Result<Catalogue, String> {
        let suffixes = [String::new()].into();
        let family = Family { name: COUNTER.into(), suffixes, ..Family::default() };
        Ok(Catalogue { mode: self.mode, dialect: &DIALECT, families: vec![family] })
    }

    fn passes(&self, _: &[Arc<Counter>]) -> Result<usize, String> {
        Ok(1)
    }

    fn configure(&self, _: &[Arc<Counter>]) -> Result<Config, String> {
        Ok(Arc::new(()))
    }

    fn sample(&self, _: &[Arc<Counter>], period: u64) -> Result<Box<dyn Sampler>, String> {
        Ok(Box::new(Ticking { shared: self.shared.clone(), period, read_until: self.shared.now() }))
    }
}

struct Ticking {
    shared: Shared,
    period: u64,
    read_until: u64,
}

impl Sampler for Ticking {
    fn pause(&self) -> u64 {
        100 * MILLISECOND
    }

    fn holds_samples(&self) -> bool {
        true
    }

    fn read(&mut self, out: &mut Vec<Interval>) -> Result<u64, String> {
        let taken = (self.shared.now() - self.read_until) / self.period;
        self.shared.world().readings += taken;
        let overwritten = taken.saturating_sub(SAMPLES_HELD);
        for number in overwritten..taken {
            let start = self.read_until + number * self.period;
            out.push(Interval { start, end: start + self.period, instances: vec![vec![1.0]] });
        }
        self.read_until += taken * self.period;
        Ok(overwritten)
    }
}

impl Results for Shared {
    fn send(&mut self, record: OutOfBand) {
        self.world().out_of_band.push(record);
    }

    fn lose(&mut self, cause: Cause, count: u64) {
        self.losses.add(Kind::Counters, cause, count);
    }

    fn say(&mut self, line: String) {
        assert!(line.contains("overflowed"), "{line}");
    }
}

/// Control's link to the counters actor. An order holds flushes and stops back until it is carried out.
pub struct OrderLink {
    pub shared: Shared,
    pub counting: Vec<SessionId>,
}

impl Vendor for OrderLink {
    fn prepare(&mut self, sessions: &[Session]) {
        let mut sessions = sessions.to_vec();
        sessions.retain(|session| session.counters.is_some());
        let ids: Vec<_> = sessions.iter().map(|session| session.id).collect();
        if ids != self.counting {
            self.counting = ids;
            self.shared.order(Order::Sessions(sessions));
        }
    }

    fn enable(&mut self, _: Interest) {}

    fn flush(&mut self) {
        let is_idle = self.shared.world().orders.is_empty();
        if is_idle && !self.counting.is_empty() {
            self.shared.order(Order::Flush);
        }
    }

    fn holding_since(&self) -> Option<u64> {
        self.shared.world().orders.front().map(|&(sent, _)| sent)
    }
}
