//! AMD's GPUs, through amdsmi.

use super::reading::{GpuHealth, Throttled};
use super::vendor::{HERTZ_PER_MEGAHERTZ, MAX_GPUS, TEXT_BYTES, Text, ask};
use gputrail_sys::amdsmi::*;
use gputrail_sys::loader;
use std::ffi::c_void;
use std::path::PathBuf;

const LIBRARY: &str = "libamd_smi.so";

/// How long the firmware has held the clocks down so far, for each cause.
#[derive(Clone, Copy)]
struct Violations {
    power: u64,
    heat: u64,
}

struct Device {
    handle: amdsmi_processor_handle,
    /// What does not change.
    known: GpuHealth,
    violations: Option<Violations>,
}

pub struct Amd {
    amdsmi: Amdsmi,
    devices: Vec<Device>,
}

/// amdsmi first gives the length of a list, and then fills it.
fn list(call: impl Fn(&mut u32, *mut *mut c_void) -> amdsmi_status_t) -> Vec<*mut c_void> {
    let mut count = 0;
    if call(&mut count, std::ptr::null_mut()) != AMDSMI_STATUS_SUCCESS || count > MAX_GPUS {
        return Vec::new();
    }
    let mut handles = vec![std::ptr::null_mut(); count as usize];
    let is_filled = call(&mut count, handles.as_mut_ptr()) == AMDSMI_STATUS_SUCCESS;
    handles.truncate(if is_filled { count as usize } else { 0 });
    handles
}

fn load() -> Option<Amdsmi> {
    let rocm = std::env::var_os("ROCM_PATH").map(PathBuf::from).filter(|path| path.is_absolute());
    let installed = rocm.unwrap_or_else(|| "/opt/rocm".into()).join("lib").join(LIBRARY);
    // SAFETY: a library of this name has amdsmi's ABI.
    unsafe {
        let library = loader::load(LIBRARY).or_else(|_| loader::load(installed)).ok()?;
        Amdsmi::from_library(library).ok()
    }
}

impl Amd {
    /// The trace numbers AMD's GPUs from `first_id`, in the kernel driver's order.
    pub fn open(first_id: u32) -> Option<Self> {
        let amdsmi = load()?;
        let sockets_of = *amdsmi.amdsmi_get_socket_handles.as_ref().ok()?;
        let gpus_of = *amdsmi.amdsmi_get_processor_handles.as_ref().ok()?;
        let mut handles = Vec::new();
        // SAFETY: the handles are amdsmi's own, and each list has room for its count.
        unsafe {
            ask(&amdsmi.amdsmi_init, |init, ()| init(AMDSMI_INIT_AMD_GPUS.into()))?;
            for socket in list(|count, sockets| sockets_of(count, sockets)) {
                handles.extend(list(|count, gpus| gpus_of(socket, count, gpus)));
            }
            handles.sort_by_cached_key(|&gpu| {
                ask(&amdsmi.amdsmi_get_gpu_kfd_info, |get, out| get(gpu, out))
                    .map(|info: amdsmi_kfd_info_t| info.node_id)
            });
        }
        let devices = (first_id..).zip(handles).map(|(id, gpu)| Device::new(&amdsmi, id, gpu));
        Some(Self { devices: devices.collect(), amdsmi })
    }

    pub fn read(&mut self) -> Vec<GpuHealth> {
        self.devices.iter_mut().map(|device| device.read(&self.amdsmi)).collect()
    }
}

/// None for a field that the GPU lacks.
fn given(field: u16) -> Option<u16> {
    (field != u16::MAX).then_some(field)
}

impl Device {
    fn new(amdsmi: &Amdsmi, gpu: u32, handle: amdsmi_processor_handle) -> Self {
        // SAFETY: the handle is amdsmi's own, and each buffer has room for what is written.
        let (info, uuid) = unsafe {
            let info = ask(&amdsmi.amdsmi_get_gpu_asic_info, |get, out| get(handle, out));
            let uuid = ask(&amdsmi.amdsmi_get_gpu_device_uuid, |get, out: &mut Text| {
                get(handle, &mut (TEXT_BYTES as u32), out.0.as_mut_ptr())
            });
            (info, uuid)
        };
        let model = info.and_then(|info: amdsmi_asic_info_t| Text(info.market_name).into_string());
        let uuid = uuid.and_then(Text::into_string);
        let known = GpuHealth { gpu, model, uuid, ..Default::default() };
        Self { handle, known, violations: None }
    }

    fn read(&mut self, amdsmi: &Amdsmi) -> GpuHealth {
        let handle = self.handle;
        let mut health = self.known.clone();
        // SAFETY: the handle is amdsmi's own, and the struct has room for what any release writes.
        let metrics =
            ask(&amdsmi.amdsmi_get_gpu_metrics_info, |get, out| unsafe { get(handle, out) });
        if let Some(metrics) = metrics {
            add_metrics(&metrics, &mut health);
        }
        // SAFETY: as above.
        let errors =
            ask(&amdsmi.amdsmi_get_gpu_total_ecc_count, |get, out| unsafe { get(handle, out) });
        if let Some(amdsmi_error_count_t { correctable_count, uncorrectable_count, .. }) = errors {
            health.ecc_corrected = Some(correctable_count);
            health.ecc_uncorrected = Some(uncorrectable_count);
        }
        let latest = self.violations(amdsmi);
        if let (Some(before), Some(latest)) = (self.violations, latest) {
            health.throttled = Throttled {
                by_power_cap: Some(latest.power > before.power),
                by_heat: Some(latest.heat > before.heat),
                ..health.throttled
            };
        }
        self.violations = latest;
        health
    }

    /// From the MI300 on. The call sleeps for 0.1 s.
    fn violations(&self, amdsmi: &Amdsmi) -> Option<Violations> {
        // SAFETY: the handle is amdsmi's own, and the struct has room for what any release writes.
        let status: amdsmi_violation_status_t =
            ask(&amdsmi.amdsmi_get_violation_status, |get, out| unsafe { get(self.handle, out) })?;
        let heat = [
            status.acc_prochot_thrm,
            status.acc_socket_thrm,
            status.acc_vr_thrm,
            status.acc_hbm_thrm,
        ];
        let heat = heat.into_iter().filter(|&count| count != u64::MAX).fold(0, u64::saturating_add);
        (status.acc_ppt_pwr != u64::MAX).then_some(Violations { power: status.acc_ppt_pwr, heat })
    }
}

fn add_metrics(metrics: &amdsmi_gpu_metrics_t, health: &mut GpuHealth) {
    let hertz = |field| given(field).map(|megahertz| u64::from(megahertz) * HERTZ_PER_MEGAHERTZ);
    health.clock_hertz = hertz(metrics.current_gfxclk);
    health.memory_clock_hertz = hertz(metrics.current_uclk);
    let power = given(metrics.current_socket_power).or(given(metrics.average_socket_power));
    health.power_watts = power.map(f64::from);
    // Older GPUs have only this, whose bits differ from chip to chip.
    let status = Some(metrics.throttle_status).filter(|&status| status != u32::MAX);
    health.throttled.by_hardware = status.map(|status| status != 0);
}
