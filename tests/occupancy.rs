//! Our occupancy against NVIDIA's calculator, `cuda_occupancy.h`.

use crate::support::host::compile;
use crate::support::{oracles, succeed, text};
use shipped::{Demand, Multiprocessor};

#[path = "../src/vendors/cuda/occupancy.rs"]
#[expect(dead_code, reason = "the calculator gives only some of the figures")]
mod shipped;

#[test]
fn occupancy_equals_nvidias() {
    let Some(includes) = oracles::cuda_includes("13.5") else { return };
    let calculator =
        compile("occupancy.cc", &includes.iter().map(String::as_str).collect::<Vec<_>>());
    let cases = text(&succeed(&mut std::process::Command::new(calculator)).stdout);
    assert!(cases.lines().count() > 5000);
    for case in cases.lines() {
        let numbers: Vec<u32> = case.split(' ').map(|number| number.parse().unwrap()).collect();
        let (
            &[
                major,
                minor,
                all_threads,
                shared_bytes,
                reserved_shared_bytes,
                threads,
                registers,
                shared,
                blocks,
            ],
            expected,
        ) = numbers.split_first_chunk().unwrap();
        let multiprocessor = Multiprocessor {
            capability: (major, minor),
            threads: all_threads,
            blocks,
            registers: 65_536,
            shared_bytes,
            reserved_shared_bytes,
        };
        let ours = multiprocessor
            .occupancy(Demand { threads, registers, shared_bytes: shared, carveout: None })
            .unwrap();
        let limit = |limit: Option<u32>| limit.unwrap_or(i32::MAX as u32);
        assert_eq!(
            [ours.by_warps, limit(ours.by_registers), limit(ours.by_shared), ours.blocks],
            expected,
            "{case}"
        );
    }
}
