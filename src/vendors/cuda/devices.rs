//! Asks the driver about a GPU when its first work arrives: outside any callback, and sure to be
//! after the driver has started.

use super::library;
use super::machine_index::{PciAddress, machine_index};
use super::occupancy::Multiprocessor;
use super::platform::PLATFORM;
use gputrail_model::gpu::Gpu;
use gputrail_model::names::printable;
use gputrail_protocol::host::identity;
use gputrail_sys::cuda::*;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A higher ordinal in a record is damage.
const MAX_DEVICES: usize = 256;

pub struct Device {
    pub gpu: Gpu,
    pub multiprocessor: Option<Multiprocessor>,
    pub multiprocessors: u32,
}

pub struct Devices {
    by_ordinal: [OnceLock<Box<Device>>; MAX_DEVICES],
    /// The counters actor's thread. Relaxed: it guards no memory.
    polling_thread: AtomicU32,
}

impl Devices {
    pub const fn unknown() -> Self {
        Self { by_ordinal: [const { OnceLock::new() }; _], polling_thread: AtomicU32::new(0) }
    }

    #[inline]
    pub fn get(&self, ordinal: u32) -> Option<&Device> {
        Some(self.by_ordinal.get(ordinal as usize)?.get_or_init(|| Box::new(describe(ordinal))))
    }

    /// Our own questions to the driver are no calls of the program. For the ingest thread.
    pub fn asking_threads(&self) -> [u32; 2] {
        [identity::thread_id(), self.polling_thread.load(Relaxed)]
    }

    /// Those that a started driver shows to this process.
    pub fn all(&self, driver: &Driver) -> Vec<&Gpu> {
        (0..count(driver)).filter_map(|ordinal| Some(&self.get(ordinal)?.gpu)).collect()
    }

    /// The GPUs that have the runtime's context, or whose work has been seen.
    pub fn in_use(&self, driver: &Driver) -> Vec<&Gpu> {
        let is_known = |ordinal: u32| self.by_ordinal[ordinal as usize].get().is_some();
        let used =
            (0..count(driver)).filter(|&ordinal| is_known(ordinal) || has_context(driver, ordinal));
        used.filter_map(|ordinal| Some(&self.get(ordinal)?.gpu)).collect()
    }

    /// `in_use`, for the one thread that asks again and again.
    pub fn poll_in_use(&self, driver: &Driver) -> Vec<&Gpu> {
        self.polling_thread.store(identity::thread_id(), Relaxed);
        self.in_use(driver)
    }
}

/// 0 before the driver has started.
pub fn count(driver: &Driver) -> u32 {
    let mut count = 0;
    if let Ok(get_count) = driver.cuDeviceGetCount {
        // SAFETY: `count` is valid for the write. After a failure it stays 0.
        unsafe { get_count(&mut count) };
    }
    (count as u32).min(MAX_DEVICES as u32)
}

fn has_context(driver: &Driver, ordinal: u32) -> bool {
    let Ok(get_device) = driver.cuDeviceGet else { return false };
    let Ok(get_state) = driver.cuDevicePrimaryCtxGetState else { return false };
    let mut device = 0;
    let mut flags = 0;
    let mut is_active = 0;
    // SAFETY: each pointer is valid for its write.
    unsafe {
        get_device(&mut device, ordinal as i32) == CUDA_SUCCESS
            && get_state(device, &mut flags, &mut is_active) == CUDA_SUCCESS
            && is_active != 0
    }
}

/// One device of the driver. Each answer may be missing by itself.
struct Query {
    driver: Driver,
    device: CUdevice,
}

impl Query {
    fn open(ordinal: u32) -> Option<Self> {
        let driver = library::driver()?;
        let mut device = 0;
        // SAFETY: `device` is valid for the write.
        let status = unsafe { driver.cuDeviceGet.as_ref().ok()?(&mut device, ordinal as i32) };
        (status == CUDA_SUCCESS).then_some(Self { driver, device })
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> Option<u32> {
        let mut value = 0;
        // SAFETY: `value` is valid for the write.
        let status = unsafe {
            self.driver.cuDeviceGetAttribute.as_ref().ok()?(&mut value, attribute, self.device)
        };
        (status == CUDA_SUCCESS).then_some(value as u32)
    }

    fn name(&self) -> Option<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes no more than the length it is given.
        let status = unsafe {
            self.driver.cuDeviceGetName.as_ref().ok()?(
                name.as_mut_ptr().cast(),
                name.len() as i32,
                self.device,
            )
        };
        (status == CUDA_SUCCESS).then(|| {
            printable(name.split(|&byte| byte == 0).next().unwrap_or_default(), name.len())
        })
    }

    fn uuid(&self) -> Option<u128> {
        let mut uuid = CUuuid::default();
        // SAFETY: `uuid` is valid for the write.
        let status =
            unsafe { self.driver.cuDeviceGetUuid_v2.as_ref().ok()?(&mut uuid, self.device) };
        (status == CUDA_SUCCESS).then(|| u128::from_be_bytes(uuid.bytes.map(|byte| byte as u8)))
    }

    fn memory(&self) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: `bytes` is valid for the write.
        (unsafe { self.driver.cuDeviceTotalMem_v2.as_ref().ok()?(&mut bytes, self.device) }
            == CUDA_SUCCESS)
            .then_some(bytes as u64)
    }

    fn capability(&self) -> Option<(u32, u32)> {
        self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            .zip(self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
    }

    fn pci_address(&self) -> Option<PciAddress> {
        Some(PciAddress {
            domain: self.attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            bus: self.attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
            device: self.attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
        })
    }

    fn multiprocessor(&self) -> Option<Multiprocessor> {
        Some(Multiprocessor {
            capability: self.capability()?,
            threads: self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            blocks: self.attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            registers: self.attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_bytes: self
                .attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            reserved_shared_bytes: self
                .attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)?,
        })
    }
}

#[cold]
fn describe(ordinal: u32) -> Device {
    let query = Query::open(ordinal);
    let query = query.as_ref();
    let pci_address = query.and_then(Query::pci_address);
    let multiprocessors =
        query.and_then(|query| query.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    let details = [
        ("multiprocessors", multiprocessors.map(u64::from)),
        ("memory_bytes", query.and_then(Query::memory)),
    ];
    let gpu = Gpu {
        platform: &PLATFORM,
        id: machine_index(ordinal, pci_address),
        ordinal: Some(ordinal),
        model: query.and_then(Query::name),
        architecture: query
            .and_then(Query::capability)
            .map(|(major, minor)| format!("CC_{major}{minor}")),
        uuid: query.and_then(Query::uuid),
        pci_address: pci_address.map(|address| address.to_string()),
        details: details.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
    };
    Device {
        gpu,
        multiprocessor: query.and_then(Query::multiprocessor),
        multiprocessors: multiprocessors.unwrap_or(0),
    }
}
