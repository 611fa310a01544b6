//! AMD's counters, as the counters actor and the `gputrail` command open them.

use super::chip::{AmdChip, Purpose};
use crate::pipeline::meter::{Chip, Meter, Site};
use crate::vendors::hip::platform::PLATFORM;
use crate::vendors::hip::state::HIP;
use crate::vendors::hip::{agents, library};
use gputrail_model::counters::Mode;
use gputrail_model::gpu::{Gpu, Platform};

pub struct AmdMeter;

impl Meter for AmdMeter {
    fn platform(&self) -> &'static Platform {
        &PLATFORM
    }

    fn in_use(&mut self) -> Vec<(Site, &'static Gpu)> {
        let Some(setup) = HIP.setup.get() else { return Vec::new() };
        if !setup.usable_counters().is_some_and(|counters| counters.prepared.samples) {
            return Vec::new();
        }
        let used = setup.agents_in_use();
        used.map(|agent| (Site { device: agent.handle, context: 0 }, &agent.gpu)).collect()
    }

    fn open(&mut self, site: Site, mode: Mode) -> Result<Box<dyn Chip>, String> {
        let setup = HIP.setup.get().ok_or("rocprofiler-sdk has not started")?;
        let agent = setup.agent(site.device).ok_or("the sdk does not list this GPU")?;
        let services = setup.usable_counters().map_or(&[][..], |counters| &counters.services);
        let service = services.iter().copied().find(|service| service.agent == site.device);
        Ok(Box::new(AmdChip::new(setup.sdk, agent, mode, Purpose::Measuring(service))))
    }
}

/// This machine's chips. For the `gputrail` command.
pub fn local_chips(mode: Mode) -> Result<Vec<Box<dyn Chip>>, String> {
    let sdk = &*Box::leak(Box::new(library::sdk()?));
    let agents = agents::list(sdk);
    if agents.is_empty() {
        return Err("rocprofiler-sdk finds no GPU".into());
    }
    Ok(agents
        .iter()
        .map(|agent| Box::new(AmdChip::new(sdk, agent, mode, Purpose::Listing)) as _)
        .collect())
}
