//! AMD's hardware counters. The sdk takes their services only at load, and each has a price even
//! while it is stopped, so they are set up only where the settings ask.

mod chip;
mod dialect;
mod dispatches;
mod sampling;

pub use dialect::DIALECT;

use super::agents::{self, Agent};
use super::{PLATFORM, SETUP};
use crate::host::log;
use crate::pipeline::meter::{Chip, Meter, Site};
use chip::AmdChip;
use dispatches::Dispatches;
use gputrail_model::counters::Mode;
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_model::interest::Interest;
use gputrail_protocol::settings::{PREPARE, Prepared};
use gputrail_sys::rocprofiler::*;
use sampling::Service;
use std::sync::atomic::Ordering::Relaxed;

pub struct Counters {
    pub dispatches: Option<Dispatches>,
    services: Vec<&'static Service>,
    prepared: Prepared,
}

impl Counters {
    pub fn configure(api: &Rocprofiler, agents: &[Agent], prepared: Prepared) -> Self {
        let mut failure = None;
        let dispatches = prepared.kernels.and_then(|delivery| {
            Dispatches::configure(api, delivery).map_err(|why| failure = Some(why)).ok()
        });
        let visible = agents.iter().filter(|agent| prepared.samples && agent.gpu.ordinal.is_some());
        let configure = |agent: &Agent| {
            Service::configure(api, agent.handle).map_err(|why| failure = Some(why)).ok()
        };
        let services = visible.filter_map(configure).collect();
        failure.into_iter().for_each(|why| log::say(format!("counters are not set up: {why}")));
        Self { dispatches, services, prepared }
    }
}

/// The line for a session that has just asked for a mode which it cannot have.
pub fn refusal(counters: Option<&Counters>, asked: Interest) -> Option<String> {
    let (kernels, samples) = (asked.meets(PLATFORM.kernel_counters), asked.meets(PLATFORM.samples));
    let Some(Counters { prepared, .. }) = counters else {
        return (kernels || samples)
            .then(|| "a child forked after HIP started has no counters".into());
    };
    let (what, word) = match () {
        _ if kernels && prepared.kernels.is_none() => ("kernels are not measured", "counters"),
        _ if samples && !prepared.samples => ("counters are not sampled", "sample"),
        _ => return None,
    };
    Some(format!(
        "{what}: AMD needs that set up at load, so start the program with {PREPARE}={word}"
    ))
}

fn chip(api: &'static Rocprofiler, agent: &Agent, mode: Mode) -> AmdChip {
    let name = agent.gpu.architecture.clone().unwrap_or_else(|| "this GPU".into());
    AmdChip {
        api,
        agent: rocprofiler_agent_id_t { handle: agent.handle },
        name,
        mode,
        service: None,
    }
}

pub struct AmdMeter;

impl Meter for AmdMeter {
    fn platform(&self) -> &'static Platform {
        &PLATFORM
    }

    fn in_use(&mut self) -> Vec<(Site, &'static Gpu)> {
        let setup = SETUP
            .get()
            .filter(|setup| setup.counters().is_some_and(|counters| counters.prepared.samples));
        // Relaxed: see the flag.
        let used = setup
            .into_iter()
            .flat_map(|setup| &setup.agents)
            .filter(|agent| agent.has_code.load(Relaxed));
        used.map(|agent| (Site { device: agent.handle, context: 0 }, &agent.gpu)).collect()
    }

    fn open(&mut self, site: Site, mode: Mode) -> Result<Box<dyn Chip>, String> {
        let setup = SETUP.get().ok_or("rocprofiler-sdk has not started")?;
        let agent = setup.agents.iter().find(|agent| agent.handle == site.device);
        let mut services = setup.counters().into_iter().flat_map(|counters| &counters.services);
        let service = Some(services.find(|service| service.agent == site.device).copied());
        Ok(Box::new(AmdChip {
            service,
            ..chip(setup.api, agent.ok_or("the sdk does not list this GPU")?, mode)
        }))
    }
}

/// This machine's chips. For the `gputrail` command.
pub fn local_chips(mode: Mode) -> Result<Vec<Box<dyn Chip>>, String> {
    let api = Box::leak(Box::new(super::library::sdk()?));
    let chips: Vec<_> =
        agents::list(api).iter().map(|agent| Box::new(chip(api, agent, mode)) as _).collect();
    if chips.is_empty() { Err("rocprofiler-sdk finds no GPU".into()) } else { Ok(chips) }
}
