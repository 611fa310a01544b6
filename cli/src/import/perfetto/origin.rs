//! The machine that a trace was recorded on, as the packets that open it tell.

use super::clocks::reading;
use super::packets::for_each;
use gputrail_model::fields::{CLOCK_BOOTTIME, CLOCK_REALTIME, attributes, packet, system_info};
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::wire::{inner, repeated};
use gputrail_protocol::trace_file::preamble::BOOT_ID_KEY;
use std::io::Read;

/// Our files and a daemon's both begin with what is looked for.
const OPENING_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Origin {
    pub host: Option<String>,
    pub boot_id: Option<String>,
    /// The boot clock and the wall clock, at one instant.
    pub clocks: Option<(u64, u64)>,
}

impl Origin {
    pub fn read(trace: impl Read) -> anyhow::Result<Self> {
        let mut origin = Self::default();
        for_each(trace.take(OPENING_BYTES), |bytes| {
            let snapshot = inner(bytes, packet::CLOCKS);
            let clocks =
                || reading(snapshot, CLOCK_BOOTTIME).zip(reading(snapshot, CLOCK_REALTIME));
            origin.clocks = origin.clocks.or_else(clocks);
            let host = inner(inner(bytes, packet::SYSTEM_INFO), system_info::MACHINE_NAME);
            keep_first(&mut origin.host, host);
            keep_first(&mut origin.boot_id, boot_id(inner(bytes, packet::ATTRIBUTES)));
            Ok(())
        })?;
        Ok(origin)
    }
}

fn keep_first(known: &mut Option<String>, found: &[u8]) {
    if known.is_none() && !found.is_empty() {
        *known = Some(printable(found, MAX_LABEL_BYTES));
    }
}

/// From the body of a `TraceAttributes` packet. Empty if it has none.
pub(super) fn boot_id(message: &[u8]) -> &[u8] {
    attribute(message, BOOT_ID_KEY)
}

pub(super) fn attribute<'a>(message: &'a [u8], key: &str) -> &'a [u8] {
    let has_key = |entry: &&[u8]| inner(entry, attributes::KEY) == key.as_bytes();
    let entry = repeated(message, attributes::ENTRIES).find(has_key);
    inner(entry.unwrap_or_default(), attributes::TEXT)
}
