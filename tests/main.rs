//! Real processes with the real library injected, judged by Perfetto's own tools.

/// Makes two tests of each function that takes a vendor.
macro_rules! on_both_vendors {
    ($($test:ident),* $(,)?) => {
        mod on_cuda { $(#[test] fn $test() { super::$test(crate::support::host::Vendor::Cuda) })* }
        mod on_hip { $(#[test] fn $test() { super::$test(crate::support::host::Vendor::Hip) })* }
    };
}

mod a_long_wait;
mod abi;
mod behaviour;
mod command;
mod counters;
mod cuda;
mod daemon;
mod doctor;
mod excerpts;
mod files;
mod formats;
mod graphs;
mod hardware_suite;
mod hip;
mod install;
mod manual;
mod nvtx;
mod occupancy;
mod operator;
mod python;
mod recorder;
mod report;
mod rocm;
mod safety;
mod simulators;
mod stacks;
mod starting;
mod support;
mod typed;
mod workloads;
mod wrapper;

/// The repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
