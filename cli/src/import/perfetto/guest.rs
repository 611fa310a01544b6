//! Marks a trace as another machine's, as `traced_relay` would have: a machine id on each packet, and
//! that machine's clock against the first one's. A manifest could say the same, but Perfetto ignores
//! one before v58.
//!
//! Perfetto knows a process by its machine and its pid. So a process whose pid is taken, as in another
//! container, is marked too, with an attribute by which `report` puts it back on its real machine.

use super::clocks;
use super::origin::attribute;
use super::packets::{self, BATCH_BYTES, Rejection, write_compressed};
use anyhow::{Result, bail};
use gputrail_model::fields::{PACKET, attributes, packet};
use gputrail_model::wire::{Field, Malformed, Write as _, fields, inner};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};
use std::io::{Read, Write};

/// Its text is the id of the real machine.
const CONTAINER_KEY: &str = "gputrail.container_on";
const MAX_CONTAINERS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Guest {
    id: u32,
    /// In nanoseconds, after the first machine.
    booted_later_by: u64,
    /// The real machine, if this is a container on one.
    host: Option<u32>,
}

fn machine_id(identity: impl Hash) -> u32 {
    // Positive as a signed number too.
    (FxBuildHasher.hash_one(identity) as u32 >> 1).max(1)
}

impl Guest {
    /// The machine that keeps the clock, and whose packets have no mark.
    pub const FIRST: Self = Self { id: 0, booted_later_by: 0, host: None };

    pub fn machine(identity: impl Hash, booted_later_by: u64) -> Self {
        Self { id: machine_id(identity), booted_later_by, host: None }
    }

    /// A container on the same machine as this.
    pub fn container(self, identity: impl Hash) -> Self {
        Self { id: machine_id((self.id, identity)), host: self.host.or(Some(self.id)), ..self }
    }

    pub fn is_first(self) -> bool {
        self.id == 0
    }

    fn introduce(self, boot_time: u64, out: &mut Vec<u8>) {
        if let Some(host) = self.host {
            out.message(PACKET, |out| {
                out.uint(packet::MACHINE, self.id);
                out.message(packet::ATTRIBUTES, |out| {
                    out.message(attributes::ENTRIES, |out| {
                        out.bytes(attributes::KEY, CONTAINER_KEY);
                        out.bytes(attributes::TEXT, host.to_string());
                    });
                });
            });
        }
        out.message(PACKET, |out| {
            out.uint(packet::MACHINE, self.id);
            clocks::write_sync(out, boot_time, boot_time.wrapping_add(self.booted_later_by));
        });
    }

    /// Copies a trace that begins at `boot_time` as this guest's. False if it is cut off or damaged.
    pub fn copy(self, trace: impl Read, boot_time: u64, out: &mut dyn Write) -> Result<bool> {
        let mut out = out;
        let mut batch = Vec::new();
        self.introduce(boot_time, &mut batch);
        // The trace's own containers, by their ids in it.
        let mut containers = FxHashMap::<u32, Guest>::default();
        let mut failure = None;
        let damage = packets::for_each(trace, |bytes| {
            let guest = match machine_of(bytes)? {
                0 => self,
                old if real_machine(inner(bytes, packet::ATTRIBUTES)) == Some(0)
                    && containers.len() < MAX_CONTAINERS =>
                {
                    let container = self.container(old);
                    container.introduce(boot_time, &mut batch);
                    containers.insert(old, container);
                    return Ok(());
                }
                old if containers.contains_key(&old) && !inner(bytes, packet::CLOCK_SYNC).is_empty() => return Ok(()),
                old => *containers.get(&old).ok_or(Rejection::Refused(
                    "it holds several machines itself, so it can only be joined with traces from its own host",
                ))?,
            };
            batch.message(PACKET, |packet| {
                packet.extend_from_slice(bytes);
                // Of a field that is there twice, the last counts.
                packet.uint(packet::MACHINE, guest.id);
            });
            if batch.len() >= BATCH_BYTES {
                failure = write_compressed(&mut batch, &mut out).err();
            }
            if failure.is_some() { Err(Rejection::Refused("the output failed")) } else { Ok(()) }
        });
        if let Some(error) = failure {
            bail!(error);
        }
        let is_whole = damage?.is_none();
        write_compressed(&mut batch, &mut out)?;
        Ok(is_whole)
    }
}

pub(super) fn machine_of(packet: &[u8]) -> Result<u32, Malformed> {
    let mut machine = 0;
    for field in fields(packet) {
        if let (packet::MACHINE, Field::Uint(id)) = field? {
            machine = id as u32;
        }
    }
    Ok(machine)
}

/// From the body of a `TraceAttributes` packet: the machine that its own is a container on.
pub(super) fn real_machine(attributes: &[u8]) -> Option<u32> {
    str::from_utf8(attribute(attributes, CONTAINER_KEY)).ok()?.parse().ok()
}
