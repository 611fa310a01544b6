//! Gives each simulated library its vendor's soname, by which a tool finds it once it is mapped.
//! The files keep names of their own, so that no real program can load one by accident.

fn main() {
    let soname = match env!("CARGO_PKG_NAME") {
        "gputrail-sim-amdsmi" => "libamd_smi.so",
        "gputrail-sim-cuda" => "libcuda.so.1",
        "gputrail-sim-cupti" => "libcupti.so.13",
        "gputrail-sim-nvml" => "libnvidia-ml.so.1",
        "gputrail-sim-roctx" => "librocprofiler-sdk-roctx.so.1",
        _ => "librocprofiler-sdk.so.1",
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname},-z,nodelete");
    println!("cargo::rerun-if-changed=../soname.rs");
}
