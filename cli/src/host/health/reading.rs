//! One reading of one GPU's health, in no vendor's terms.

use gputrail_analysis::gauges::Gauge;

/// What the GPU or its library cannot tell is None.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuHealth {
    /// The trace's `gpu_id`.
    pub gpu: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub clock_hertz: Option<u64>,
    pub memory_clock_hertz: Option<u64>,
    pub power_watts: Option<f64>,
    pub throttled: Throttled,
    /// Both count from when the driver was loaded.
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    /// How many Xid errors there have been since the watch began.
    pub xids: Option<u64>,
    pub last_xid: Option<u64>,
}

/// Whether each of these holds the GPU's clocks down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Throttled {
    pub by_power_cap: Option<bool>,
    pub by_heat: Option<bool>,
    /// The power supply has asserted its brake.
    pub by_power_brake: Option<bool>,
    /// The hardware has slowed itself down, for one of the above or for a cause that it does not give.
    pub by_hardware: Option<bool>,
}

impl GpuHealth {
    /// The values that are known.
    pub fn gauges(&self) -> impl Iterator<Item = (Gauge, f64)> {
        let count = |count: Option<u64>| count.map(|count| count as f64);
        let flag = |flag: Option<bool>| flag.map(f64::from);
        let all = [
            (Gauge::Clock, count(self.clock_hertz)),
            (Gauge::MemoryClock, count(self.memory_clock_hertz)),
            (Gauge::Power, self.power_watts),
            (Gauge::PowerCap, flag(self.throttled.by_power_cap)),
            (Gauge::Heat, flag(self.throttled.by_heat)),
            (Gauge::PowerBrake, flag(self.throttled.by_power_brake)),
            (Gauge::HardwareSlowdown, flag(self.throttled.by_hardware)),
            (Gauge::EccCorrected, count(self.ecc_corrected)),
            (Gauge::EccUncorrected, count(self.ecc_uncorrected)),
            (Gauge::Xids, count(self.xids)),
            (Gauge::LastXid, count(self.last_xid)),
        ];
        all.into_iter().filter_map(|(gauge, value)| Some((gauge, value?)))
    }
}
