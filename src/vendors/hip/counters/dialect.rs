//! AMD's counter names: the defaults, and the unit and group that a name implies.

use gputrail_model::counters::Unit;
use gputrail_model::counters::catalogue::{Advertised, BOTH, Dialect, Family, KERNELS, SAMPLES};

/// No GPU has it. Perfetto's Compute tab asks for it, so it is made from the kernel's times.
pub const DURATION: &str = "GRBM_TIME_DUR_max";

pub static DIALECT: Dialect = Dialect {
    advertised: ADVERTISED,
    periods: 1_000_000..=1_000_000_000,
    reduces_by_suffix: true,
    unit,
    group,
};

/// Those for samples fit in one pass, and are plain counts, which can be differenced.
#[rustfmt::skip]
const ADVERTISED: &[Advertised] = &[
    Advertised::new("SQ_WAVES", Unit::None, BOTH, "Wavefronts started"),
    Advertised::new("SQ_INSTS_VALU", Unit::Instructions, BOTH, "Vector instructions"),
    Advertised::new("SQ_INSTS_SALU", Unit::Instructions, KERNELS, "Scalar instructions"),
    Advertised::new("SQ_INSTS_SMEM", Unit::Instructions, KERNELS, "Scalar memory instructions"),
    Advertised::new("SQ_INSTS_LDS", Unit::Instructions, KERNELS, "LDS instructions"),
    Advertised::new("SQ_INSTS_FLAT", Unit::Instructions, KERNELS, "Flat memory instructions"),
    Advertised::new("SQ_INSTS_GDS", Unit::Instructions, KERNELS, "GDS instructions"),
    Advertised::new("GRBM_GUI_ACTIVE_avr", Unit::None, BOTH, "Cycles in which the GPU had work"),
    Advertised::new("SQ_BUSY_CYCLES_avr", Unit::None, BOTH, "Cycles in which a sequencer had a wavefront"),
    Advertised::new("TA_BUSY_avr", Unit::None, KERNELS, "Cycles in which a texture addresser was busy"),
    Advertised::new("TCP_TCC_READ_REQ_sum", Unit::None, KERNELS, "Reads from L1 to L2"),
    Advertised::new("TCP_TCC_WRITE_REQ_sum", Unit::None, KERNELS, "Writes from L1 to L2"),
    Advertised::new("TCC_HIT_sum", Unit::None, BOTH, "L2 hits"),
    Advertised::new("TCC_MISS_sum", Unit::None, BOTH, "L2 misses"),
    Advertised::new(DURATION, Unit::Nanoseconds, KERNELS, "The kernel's time on the GPU"),
    Advertised::new("GRBM_COUNT", Unit::None, SAMPLES, "Clock cycles"),
    Advertised::new("GPU_UTIL", Unit::Percent, &[], "Time that the GPU had work"),
    Advertised::new("MfmaUtil", Unit::Percent, &[], "Time that the matrix units were busy"),
    Advertised::new("OccupancyPercent", Unit::Percent, &[], "Achieved occupancy"),
    Advertised::new("FETCH_SIZE", Unit::Kilobytes, &[], "Read from device memory"),
    Advertised::new("WRITE_SIZE", Unit::Kilobytes, &[], "Written to device memory"),
];

/// The sdk states no units, so they are read off the definitions.
pub fn unit(family: &Family, _suffix: &str) -> Unit {
    if let Some(known) = ADVERTISED.iter().find(|known| known.name == family.name) {
        return known.unit;
    }
    let expression = family.expression.as_deref().unwrap_or_default();
    match family.description.to_lowercase() {
        text if text.contains("percent") && expression.contains("100") => Unit::Percent,
        text if text.contains("kilobytes") => Unit::Kilobytes,
        _ if family.name.starts_with("SQ_INSTS") => Unit::Instructions,
        _ => Unit::None,
    }
}

fn group(name: &str) -> String {
    const BLOCKS: [&str; 13] =
        ["SQ", "SQC", "SPI", "TCC", "TCP", "TCA", "GRBM", "TA", "TD", "CPC", "CPF", "GL2C", "GL1C"];
    let block = name.split('_').next().filter(|prefix| BLOCKS.contains(prefix));
    block.unwrap_or("Derived").to_owned()
}
