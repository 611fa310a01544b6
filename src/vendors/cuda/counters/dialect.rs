//! NVIDIA's counter names: the defaults, and the unit and group that a name implies.

use gputrail_model::counters::Unit;
use gputrail_model::counters::catalogue::{Advertised, BOTH, Dialect, Family, KERNELS, SAMPLES};

pub static DIALECT: Dialect = Dialect {
    advertised: ADVERTISED,
    periods: 100_000..=1_000_000_000,
    reduces_by_suffix: false,
    unit,
    group,
};

/// The defaults for kernels fill Perfetto's Compute tab. Those for samples fit in one pass.
#[rustfmt::skip]
const ADVERTISED: &[Advertised] = &[
    Advertised::new("gpu__time_duration.sum", Unit::Nanoseconds, KERNELS, "The kernel's time on the GPU"),
    Advertised::new("gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, KERNELS, "The busiest part of the memory system, against its peak"),
    Advertised::new("sm__cycles_active.avg", Unit::None, KERNELS, "Cycles in which an SM had a warp"),
    Advertised::new("sm__cycles_elapsed.avg", Unit::None, KERNELS, "SM clock cycles"),
    Advertised::new("gpc__cycles_elapsed.avg.per_second", Unit::Hertz, BOTH, "The SM clock's rate"),
    Advertised::new("gpc__cycles_elapsed.max", Unit::None, KERNELS, "GPC clock cycles"),
    Advertised::new("sm__throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, KERNELS, "The busiest part of the SMs, against its peak"),
    Advertised::new("dram__cycles_elapsed.avg.per_second", Unit::Hertz, KERNELS, "The memory clock's rate"),
    Advertised::new("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, KERNELS, "Device memory traffic, against its peak"),
    Advertised::new("lts__throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, KERNELS, "L2 traffic, against its peak"),
    Advertised::new("l1tex__throughput.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "L1 traffic, against its peak"),
    Advertised::new("sm__warps_active.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Achieved occupancy"),
    Advertised::new("sm__warps_active.avg.per_cycle_active", Unit::None, KERNELS, "Warps on an SM that has any"),
    Advertised::new("sm__inst_executed.avg.per_cycle_active", Unit::None, KERNELS, "Warp instructions in an active cycle"),
    Advertised::new("sm__inst_executed.avg.per_cycle_elapsed", Unit::None, KERNELS, "Warp instructions in any cycle"),
    Advertised::new("sm__instruction_throughput.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Instruction issue, against its peak"),
    Advertised::new("sm__pipe_alu_cycles_active.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Time that the integer and logic pipe was busy"),
    Advertised::new("sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Time that the multiply-add pipe was busy"),
    Advertised::new("sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Time that the double precision pipe was busy"),
    Advertised::new("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Time that the tensor pipe was busy"),
    Advertised::new("sm__inst_executed_pipe_alu.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Instructions on the integer and logic pipe, against its peak"),
    Advertised::new("sm__inst_executed_pipe_fma.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Instructions on the multiply-add pipe, against its peak"),
    Advertised::new("sm__inst_executed_pipe_fp64.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Instructions on the double precision pipe, against its peak"),
    Advertised::new("sm__inst_executed_pipe_tensor.avg.pct_of_peak_sustained_active", Unit::Percent, KERNELS, "Instructions on the tensor pipe, against its peak"),
    Advertised::new("sm__cycles_active.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Time that an SM had a warp"),
    Advertised::new("gr__cycles_active.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Time that the GPU had work"),
    Advertised::new("sm__inst_executed_realtime.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Instructions, against their peak"),
    Advertised::new("sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Time that the tensor pipe was busy"),
    Advertised::new("dram__read_throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Device memory reads, against their peak"),
    Advertised::new("dram__write_throughput.avg.pct_of_peak_sustained_elapsed", Unit::Percent, SAMPLES, "Device memory writes, against their peak"),
    Advertised::new("dram__bytes_read.sum", Unit::Bytes, &[], "Read from device memory"),
    Advertised::new("dram__bytes_write.sum", Unit::Bytes, &[], "Written to device memory"),
    Advertised::new("pcie__read_bytes.sum", Unit::Bytes, &[], "Read over PCIe"),
    Advertised::new("pcie__write_bytes.sum", Unit::Bytes, &[], "Written over PCIe"),
    Advertised::new("nvlrx__bytes.sum", Unit::Bytes, &[], "Received over NVLink"),
    Advertised::new("nvltx__bytes.sum", Unit::Bytes, &[], "Sent over NVLink"),
];

fn unit(family: &Family, suffix: &str) -> Unit {
    let is_plain = [".sum", ".avg", ".min", ".max"].contains(&suffix);
    let is_rate = suffix.ends_with(".per_second");
    match family.dimension.as_str() {
        _ if suffix.contains(".pct") => Unit::Percent,
        "byte" if is_rate => Unit::BytesPerSecond,
        cycles if is_rate && cycles.ends_with("_cycle") && !cycles.contains('/') => Unit::Hertz,
        "byte" if is_plain => Unit::Bytes,
        "nanosecond" if is_plain => Unit::Nanoseconds,
        "instruction" if is_plain => Unit::Instructions,
        _ => Unit::None,
    }
}

fn group(name: &str) -> String {
    let prefix = name.split("__").next().unwrap_or(name);
    prefix.rsplit('.').next().unwrap_or(prefix).to_uppercase()
}
