//! The packets that open and close a file.

use super::encoder::frame;
use super::fields::{self, clocks, packet};
use super::wire::Write;

/// The packet that opens a file, and ties its times to the wall clock.
pub fn clock_snapshot(sequence: u32, boot: u64, monotonic: u64, real: u64) -> Vec<u8> {
    let readings = [
        (fields::CLOCK_BOOTTIME, boot),
        (fields::CLOCK_MONOTONIC, monotonic),
        (fields::CLOCK_REALTIME, real),
    ];
    let mut out = Vec::new();
    frame(&mut out, Some(sequence), 0, |out| {
        out.message(packet::CLOCKS, |out| {
            for (id, time) in readings {
                out.message(clocks::CLOCKS, |out| {
                    out.uint(clocks::ID, id);
                    out.uint(clocks::TIMESTAMP, time);
                });
            }
        });
    });
    out
}

/// The packet that closes a file: it clears the sequence, and holds nothing else.
pub fn end_of_sequence(sequence: u32) -> Vec<u8> {
    let mut out = Vec::new();
    frame(&mut out, Some(sequence), fields::STATE_CLEARED, |_| {});
    out
}
