//! NVIDIA's GPUs, through NVML. None of these calls needs a privilege.

use super::reading::{GpuHealth, Throttled};
use super::vendor::{HERTZ_PER_MEGAHERTZ, MAX_GPUS, TEXT_BYTES, Text, ask};
use gputrail_sys::loader;
use gputrail_sys::nvml::*;
use std::ffi::CString;
use std::path::PathBuf;

/// A GPU that fails can raise Xids without end.
const MAX_EVENTS_AT_ONCE: usize = 1024;
const MILLIWATTS_PER_WATT: f64 = 1000.0;

struct Device {
    handle: nvmlDevice_t,
    /// What does not change, and the count of Xids.
    known: GpuHealth,
}

pub struct Nvidia {
    nvml: Nvml,
    devices: Vec<Device>,
    events: Option<nvmlEventSet_t>,
}

impl Nvidia {
    /// `on_bus` is the machine's NVIDIA GPUs in sysfs, whose order gives the trace's ids.
    pub fn open(on_bus: &[PathBuf]) -> Option<Self> {
        // SAFETY: a library of this name has NVML's ABI, and each pointer outlives its call.
        let (nvml, count, events) = unsafe {
            let nvml = Nvml::from_library(loader::load("libnvidia-ml.so.1").ok()?).ok()?;
            ask(&nvml.nvmlInit_v2, |init, ()| init())?;
            let count: u32 = ask(&nvml.nvmlDeviceGetCount_v2, |get, count| get(count))?;
            let events = ask(&nvml.nvmlEventSetCreate, |create, set| create(set));
            (nvml, count, events)
        };
        let mut nvidia = Self { nvml, devices: Vec::new(), events };
        let handles_on_bus: Vec<_> = on_bus.iter().map(|path| nvidia.handle_at(path)).collect();
        let devices = (0..count.min(MAX_GPUS)).filter_map(|at| nvidia.device(at, &handles_on_bus));
        nvidia.devices = devices.collect();
        Some(nvidia)
    }

    fn handle_at(&self, on_bus: &std::path::Path) -> Option<nvmlDevice_t> {
        let address = CString::new(on_bus.file_name()?.as_encoded_bytes()).ok()?;
        // SAFETY: the address is a C string, and both pointers outlive the call.
        ask(&self.nvml.nvmlDeviceGetHandleByPciBusId_v2, |get, handle| unsafe {
            get(address.as_ptr(), handle)
        })
    }

    /// In a container, NVML's index counts only the container's GPUs.
    fn device(&self, index: u32, on_bus: &[Option<nvmlDevice_t>]) -> Option<Device> {
        let nvml = &self.nvml;
        // SAFETY: the handle and the set are NVML's own, and each buffer has the length that is given.
        unsafe {
            let handle = ask(&nvml.nvmlDeviceGetHandleByIndex_v2, |get, out| get(index, out))?;
            let [model, uuid] = [&nvml.nvmlDeviceGetName, &nvml.nvmlDeviceGetUUID].map(|getter| {
                ask(getter, |get, out: &mut Text| get(handle, out.0.as_mut_ptr(), TEXT_BYTES as _))
                    .and_then(Text::into_string)
            });
            let xid = nvmlEventTypeXidCriticalError.into();
            let hears_xids = self.events.and_then(|set| {
                ask(&nvml.nvmlDeviceRegisterEvents, |register, ()| register(handle, xid, set))
            });
            let position = on_bus.iter().position(|&found| found == Some(handle));
            let gpu = position.map_or(index, |position| position as u32);
            let xids = hears_xids.map(|()| 0);
            Some(Device {
                handle,
                known: GpuHealth { gpu, uuid, model, xids, ..Default::default() },
            })
        }
    }

    pub fn read(&mut self) -> Vec<GpuHealth> {
        self.count_xids();
        self.devices.iter().map(|device| self.read_device(device)).collect()
    }

    fn count_xids(&mut self) {
        let Some(set) = self.events else { return };
        for _ in 0..MAX_EVENTS_AT_ONCE {
            // SAFETY: the set is NVML's own, and the pointer outlives the call.
            let next =
                ask(&self.nvml.nvmlEventSetWait_v2, |wait, out| unsafe { wait(set, out, 0) });
            let Some(event): Option<nvmlEventData_t> = next else { return };
            if let Some(device) = self.devices.iter_mut().find(|known| known.handle == event.device)
            {
                *device.known.xids.get_or_insert(0) += 1;
                device.known.last_xid = Some(event.eventData);
            }
        }
    }

    fn read_device(&self, &Device { handle, ref known }: &Device) -> GpuHealth {
        let nvml = &self.nvml;
        // SAFETY: the handle is NVML's own, and each pointer outlives its call.
        unsafe {
            let clock = |kind| {
                let megahertz =
                    ask(&nvml.nvmlDeviceGetClockInfo, |get, out| get(handle, kind, out));
                megahertz.map(|megahertz: u32| u64::from(megahertz) * HERTZ_PER_MEGAHERTZ)
            };
            let errors = |kind| {
                ask(&nvml.nvmlDeviceGetTotalEccErrors, |get, out: &mut u64| {
                    get(handle, kind, NVML_VOLATILE_ECC, out)
                })
            };
            let milliwatts: Option<u32> =
                ask(&nvml.nvmlDeviceGetPowerUsage, |get, out| get(handle, out));
            // Its newer name, with `Event` for `Throttle`, is missing from drivers before 535.
            let reasons: Option<u64> =
                ask(&nvml.nvmlDeviceGetCurrentClocksThrottleReasons, |get, out| get(handle, out));
            GpuHealth {
                clock_hertz: clock(NVML_CLOCK_SM),
                memory_clock_hertz: clock(NVML_CLOCK_MEM),
                power_watts: milliwatts.map(|power| f64::from(power) / MILLIWATTS_PER_WATT),
                throttled: reasons.map(throttled).unwrap_or_default(),
                ecc_corrected: errors(NVML_MEMORY_ERROR_TYPE_CORRECTED),
                ecc_uncorrected: errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
                ..known.clone()
            }
        }
    }
}

fn throttled(reasons: u64) -> Throttled {
    let has = |bits: u32| Some(reasons & u64::from(bits) != 0);
    Throttled {
        by_power_cap: has(nvmlClocksEventReasonSwPowerCap),
        by_heat: has(
            nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown
        ),
        by_power_brake: has(nvmlClocksThrottleReasonHwPowerBrakeSlowdown),
        by_hardware: has(nvmlClocksThrottleReasonHwSlowdown),
    }
}
