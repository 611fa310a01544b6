#![no_main]

use gputrail_model::kernel_name::{KernelName, MAX_KERNEL_NAME_BYTES};

libfuzzer_sys::fuzz_target!(|raw: &[u8]| {
    let name = KernelName::new(raw);
    assert!(
        name.demangled.len() <= MAX_KERNEL_NAME_BYTES && !name.demangled.contains(char::is_control)
    );
    assert!(name.demangled.contains(name.function.text()));
});
