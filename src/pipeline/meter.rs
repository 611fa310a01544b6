//! What the counters actor and the vendors know of each other.

use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::counters::catalogue::Catalogue;
use gputrail_model::counters::{Counter, LaunchId, Mode, Reading, Reduction, View};
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_model::kernel_name::KernelName;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A GPU as its vendor names it, and where that matters a context on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub device: u64,
    pub context: usize,
}

/// For each counter that was asked for, the values of its hardware instances.
pub type Instances = Vec<Vec<f64>>;

/// A vendor's counters. Only the counters actor calls it. Its errors say what to do.
pub trait Meter: Send {
    fn platform(&self) -> &'static Platform;
    /// The GPUs that this process uses so far. Others are left to the processes that do.
    fn in_use(&mut self) -> Vec<(Site, &'static Gpu)>;
    fn open(&mut self, site: Site, mode: Mode) -> Result<Box<dyn Chip>, String>;
}

/// One GPU's counters, in one mode.
pub trait Chip: Send {
    fn name(&self) -> &str;
    /// GPUs of one name and one scope have one catalogue.
    fn scope(&self) -> u64 {
        0
    }
    fn catalogue(&self) -> Result<Catalogue, String>;
    fn passes(&self, counters: &[Arc<Counter>]) -> Result<usize, String>;
    /// What the vendor's launch callback needs to measure a kernel.
    fn configure(&self, counters: &[Arc<Counter>]) -> Result<Config, String>;
    /// Samples until the result is dropped.
    fn sample(&self, counters: &[Arc<Counter>], period: u64) -> Result<Box<dyn Sampler>, String>;
}

pub type Config = Arc<dyn Any + Send + Sync>;

pub struct Interval {
    pub start: u64,
    pub end: u64,
    pub instances: Instances,
}

pub trait Sampler: Send {
    /// How long to wait between reads.
    fn pause(&self) -> u64;
    /// Whether the GPU takes samples by itself. If not, each read takes one.
    fn holds_samples(&self) -> bool;
    /// Adds the intervals since the last read, and gives the number that an overflow has cost.
    fn read(&mut self, out: &mut Vec<Interval>) -> Result<u64, String>;
}

/// The union of the sessions' counters on one GPU, and each session's share of it.
#[derive(Default)]
pub struct Shares {
    pub counters: Vec<Arc<Counter>>,
    /// With each of the view's counters as a position in `counters`.
    pub views: Vec<(Arc<View>, Vec<usize>)>,
}

impl Shares {
    /// Reduces the instances, and deals the values out to the views at these positions. A trace
    /// gets each value once, since its sessions share Perfetto's tracks.
    pub fn deal(&self, instances: &Instances, takers: impl Iterator<Item = usize>) -> Vec<Reading> {
        let reduce =
            |index: usize| Reduction::apply(self.counters[index].reduction, instances.get(index)?);
        let mut dealt = rustc_hash::FxHashSet::default();
        let readings = takers.map(|taker| {
            let (view, positions) = &self.views[taker];
            let value =
                |&index: &usize| reduce(index).filter(|_| dealt.insert((view.trace, index)));
            Reading { view: view.clone(), values: positions.iter().map(value).collect() }
        });
        readings.filter(|reading| reading.known().next().is_some()).collect()
    }
}

/// How kernels are measured on one GPU.
pub struct Program {
    pub shares: Shares,
    pub config: Config,
    /// Set once the vendor has refused it. Relaxed: it guards no memory.
    pub is_broken: AtomicBool,
}

/// What launching threads keep for each kernel, so as to ask the actor only once.
pub struct KernelPlan {
    pub program: Arc<Program>,
    /// The sessions whose name filters pass this kernel, each with the position of its view.
    pub candidates: Vec<(Session, usize)>,
    /// How often it was measured. Relaxed: only the number matters.
    pub turns: AtomicUsize,
}

/// A launching thread's question about a kernel that it has not seen.
pub struct Enquiry {
    pub platform: &'static Platform,
    pub site: Site,
    pub symbol: Box<[u8]>,
    pub sessions: Arc<Vec<Session>>,
    pub answer: Box<dyn FnOnce(Option<KernelPlan>) + Send>,
}

impl Enquiry {
    /// Demangling needs more stack than a program's thread may have.
    pub fn kernel_name(&self) -> KernelName {
        KernelName::new(&self.symbol)
    }
}

/// A kernel's raw data.
pub struct Collected {
    pub id: LaunchId,
    pub program: Arc<Program>,
    pub takers: Vec<usize>,
    pub evaluate: Box<dyn FnOnce() -> Result<Instances, String> + Send>,
}

/// The counters actor's mailbox. Each order travels with a reply, dropped once it is carried out.
pub enum Order {
    Attach(Box<dyn Meter>),
    Sessions(Vec<Session>),
    /// The vendors have taken the counters back from the kernels, so sampling may start.
    Resume,
    Enquire(Enquiry),
    Evaluate(Collected),
    /// Says this once, however many GPUs and threads have met it.
    Complain(String),
    Flush,
    /// A deadline has come.
    Tick,
}

pub type Envelope = (Order, Reply);

#[cfg(test)]
mod tests {
    use gputrail_model::counters::Reduction::*;

    #[test]
    fn instances_are_reduced_as_the_name_says() {
        let all = [Sum, Mean, Min, Max];
        assert_eq!(all.map(|how| how.apply(&[4.0, 1.0, 7.0])), [12.0, 4.0, 1.0, 7.0].map(Some));
        assert_eq!(all.map(|how| how.apply(&[])), [None; 4]);
        assert_eq!(all.map(|how| how.apply(&[1.0, f64::NAN])), [None; 4]);
    }
}
