//! A GPU, and the programming interface through which a process uses it.

use crate::interest::Interest;

/// A programming interface, as the trace labels it.
#[derive(Debug)]
pub struct Platform {
    /// The value in Perfetto's `GpuApi`.
    pub api: u8,
    pub work: Interest,
    pub kernel_counters: Interest,
    pub samples: Interest,
    pub vendor: &'static str,
    /// Whether its calls know things about their work that the work's own records lack.
    pub calls_tell_more: bool,
}

#[derive(Debug)]
pub struct Gpu {
    pub platform: &'static Platform,
    /// The same in every process on the machine.
    pub id: u32,
    /// The number that this process knows it by.
    pub ordinal: Option<u32>,
    pub model: Option<String>,
    pub architecture: Option<String>,
    pub uuid: Option<u128>,
    pub pci_address: Option<String>,
    pub details: Vec<(&'static str, u64)>,
}
