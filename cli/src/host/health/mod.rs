//! The GPUs' clocks, power, throttling and errors, from whichever vendors' libraries the machine has.

mod amd;
mod nvidia;
mod reading;
mod vendor;

use gputrail::facade::nvidia::{PCI_DEVICES, nvidia_gpus_on_bus};
pub use reading::GpuHealth;

/// It has a thread of its own, since a GPU that fails can hold any of these calls for long.
pub struct Monitor {
    nvidia: Option<nvidia::Nvidia>,
    amd: Option<amd::Amd>,
}

impl Monitor {
    /// None if the machine has neither library, or neither starts.
    pub fn open() -> Option<Self> {
        let on_bus = nvidia_gpus_on_bus(PCI_DEVICES.as_ref());
        let nvidia = nvidia::Nvidia::open(&on_bus);
        let amd = amd::Amd::open(on_bus.len() as u32);
        (nvidia.is_some() || amd.is_some()).then_some(Self { nvidia, amd })
    }

    pub fn read(&mut self) -> Vec<GpuHealth> {
        let mut all = self.nvidia.as_mut().map(nvidia::Nvidia::read).unwrap_or_default();
        all.extend(self.amd.as_mut().map(amd::Amd::read).unwrap_or_default());
        all
    }
}
