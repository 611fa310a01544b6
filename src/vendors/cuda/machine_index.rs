//! A GPU's number on its machine: its place among NVIDIA's GPUs in PCI order, as `nvidia-smi` has
//! it on the host. A CUDA ordinal means nothing outside its process.

use crate::host::log;
use crate::vendors::places::{MAX_GPU_ID, PCI_DEVICES, nvidia_gpus_on_bus, visible_devices};
use gputrail_sys::loader;
use gputrail_sys::nvml::{NVML_SUCCESS, Nvml};
use std::ffi::CString;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:04x}:{:02x}:{:02x}.0", self.domain, self.bus, self.device)
    }
}

/// The PCI bus comes first: in a container it lists all GPUs, where NVML lists the container's.
pub fn machine_index(ordinal: u32, address: Option<PciAddress>) -> u32 {
    let by_address = address
        .and_then(|address| on_bus(Path::new(PCI_DEVICES), address).or_else(|| by_nvml(address)));
    let index = by_address.or_else(|| {
        log::note(
            "neither the PCI bus nor NVML knows the GPU, so its id follows CUDA_VISIBLE_DEVICES",
        );
        visible_devices("CUDA_VISIBLE_DEVICES")?.get(ordinal as usize)?.parse().ok()
    });
    index.filter(|&index| index < MAX_GPU_ID).unwrap_or(ordinal)
}

fn on_bus(devices: &Path, address: PciAddress) -> Option<u32> {
    let gpus = nvidia_gpus_on_bus(devices);
    gpus.iter().position(|gpu| gpu.ends_with(address.to_string())).map(|index| index as u32)
}

fn by_nvml(address: PciAddress) -> Option<u32> {
    let address = CString::new(address.to_string()).ok()?;
    let mut device = std::ptr::null_mut();
    let mut index = 0;
    // SAFETY: a library of this name has NVML's ABI, the pointers outlive the calls, and NVML counts
    // its users, so our shutdown does not end the program's use of it.
    unsafe {
        let nvml = Nvml::from_library(loader::load("libnvidia-ml.so.1").ok()?).ok()?;
        let find = nvml.nvmlDeviceGetHandleByPciBusId_v2.ok()?;
        let get_index = nvml.nvmlDeviceGetIndex.ok()?;
        let shut_down = nvml.nvmlShutdown.ok()?;
        if nvml.nvmlInit_v2.ok()?() != NVML_SUCCESS {
            return None;
        }
        let found = find(address.as_ptr(), &mut device) == NVML_SUCCESS
            && get_index(device, &mut index) == NVML_SUCCESS;
        shut_down();
        found.then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nvidia_gpus_count_on_the_bus() {
        let bus = tempfile::tempdir().unwrap();
        for (address, vendor, class) in [
            ("0000:c1:00.0", "0x10de", "0x030200"),
            ("0000:02:00.0", "0x1a03", "0x030000"),
            ("0000:05:00.0", "0x10de", "0x068000"),
            ("0000:1b:00.0", "0x10de", "0x030000"),
        ] {
            let device = bus.path().join(address);
            std::fs::create_dir(&device).unwrap();
            std::fs::write(device.join("vendor"), vendor).unwrap();
            std::fs::write(device.join("class"), class).unwrap();
        }
        let index =
            |bus_number| on_bus(bus.path(), PciAddress { domain: 0, bus: bus_number, device: 0 });
        assert_eq!([index(0x1b), index(0xc1), index(0x05)], [Some(0), Some(1), None]);
    }
}
