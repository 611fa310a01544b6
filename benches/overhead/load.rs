//! What a measured program does.

use crate::support::built;
use crate::support::host::{Host, Vendor, compile};
use crate::tool::Tool;
use std::path::PathBuf;

/// Makes the program for a tool. It speaks as `tests/hosts/launches.c` does.
pub trait Program {
    fn host(&self, vendor: Vendor, tool: Tool) -> Host;

    /// The calls that it makes and that no tool records by default.
    fn hidden_calls(&self) -> u64 {
        0
    }

    /// Whether it makes calls that explain no stall, which a look-back leaves out.
    fn has_minor_calls(&self) -> bool {
        false
    }

    /// Whether it makes more than the daemon can write to a file meanwhile.
    fn outruns_daemon(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// 500 launches flat out, then a sleep.
    Bursts,
    /// Evenly spaced launches.
    Paced,
    Graphs,
    /// As `Bursts`, of a push with its pop.
    Ranges,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub shape: Shape,
    pub events: u64,
    /// Events a second, over all threads.
    pub rate: u64,
    pub threads: u64,
    /// Of kernels.
    pub names: u64,
    /// In a graph.
    pub nodes: u64,
    /// The predecessor gets the events divided by this, since it works off a backlog slowly.
    pub predecessor_divisor: u64,
}

impl Load {
    pub const EAGER: Self = Self {
        shape: Shape::Bursts,
        events: 120_000,
        rate: 200_000,
        threads: 1,
        names: 100,
        nodes: 1,
        predecessor_divisor: 3,
    };
    pub const GRAPHS: Self = Self { shape: Shape::Graphs, nodes: 2000, ..Self::EAGER };

    /// The same for every tool.
    pub fn held(rate: u64, seconds: u64) -> Self {
        Self { events: rate * seconds, rate, predecessor_divisor: 1, ..Self::EAGER }
    }
}

impl Program for Load {
    fn outruns_daemon(&self) -> bool {
        self.rate > Self::EAGER.rate
    }

    fn host(&self, vendor: Vendor, tool: Tool) -> Host {
        let events = self.events / if tool.is_predecessor() { self.predecessor_divisor } else { 1 };
        let numbers = [events, self.rate, self.threads, self.names, self.nodes];
        Host::new(vendor, compile("launches.c", &[]))
            .args([format!("{:?}", self.shape).to_lowercase()])
            .args(numbers.map(|number| number.to_string()))
    }
}

/// A trace recorded on a real GPU.
pub struct Replay {
    pub path: PathBuf,
    pub loops: u64,
    pub speed: u64,
    /// In one loop.
    pub hidden_calls: u64,
}

impl Program for Replay {
    fn host(&self, vendor: Vendor, _: Tool) -> Host {
        Host::new(vendor, built("gputrail-sim"))
            .args(["replay", "--wait"])
            .args([format!("--loops={}", self.loops), format!("--speed={}", self.speed)])
            .args([&self.path])
    }

    fn hidden_calls(&self) -> u64 {
        self.hidden_calls * self.loops
    }

    fn has_minor_calls(&self) -> bool {
        true
    }
}
