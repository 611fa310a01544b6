//! The packets that open and close a file.

use gputrail_model::fields;
use gputrail_model::fields::{attributes, clocks, packet, system_info};
use gputrail_model::wire::Write;

/// The attribute that holds the kernel's boot id. Files that agree on it share a clock.
pub const BOOT_ID_KEY: &str = "gputrail.boot_id";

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

/// The packets that say which machine a file is from, as far as that is known.
pub fn machine_identity(sequence: u32, host: Option<&str>, boot_id: Option<&str>) -> Vec<u8> {
    let mut out = Vec::new();
    if let Some(host) = host {
        frame(&mut out, Some(sequence), 0, |out| {
            out.message(packet::SYSTEM_INFO, |out| out.bytes(system_info::MACHINE_NAME, host));
        });
    }
    if let Some(boot_id) = boot_id {
        frame(&mut out, Some(sequence), 0, |out| {
            out.message(packet::ATTRIBUTES, |out| {
                out.message(attributes::ENTRIES, |out| {
                    out.bytes(attributes::KEY, BOOT_ID_KEY);
                    out.bytes(attributes::TEXT, boot_id);
                });
            });
        });
    }
    out
}

/// The packet that closes a file: it clears the sequence, and holds nothing else.
pub fn end_of_sequence(sequence: u32) -> Vec<u8> {
    let mut out = Vec::new();
    frame(&mut out, Some(sequence), fields::STATE_CLEARED, |_| {});
    out
}

/// A packet with flags of its own.
pub fn frame(
    out: &mut Vec<u8>,
    sequence: Option<u32>,
    flags: u32,
    fill: impl FnOnce(&mut Vec<u8>),
) {
    out.message(fields::PACKET, |out| {
        if let Some(sequence) = sequence {
            out.uint(packet::SEQUENCE, sequence);
        }
        out.uint(packet::FLAGS, flags);
        fill(out);
    });
}
