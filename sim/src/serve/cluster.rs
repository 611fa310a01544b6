//! The ranks' only link: shared memory, through which each learns when the others reach a collective.

use anyhow::{Result, bail, ensure};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

pub const MAX_RANKS: usize = 64;
const MAX_VALUES: usize = 512;

#[repr(C)]
struct Slot {
    pid: AtomicU32,
    /// How many exchanges this rank has posted.
    posted: AtomicU64,
    /// Two, because a fast rank posts the next while a slow one still reads the last.
    lengths: [AtomicU64; 2],
    values: [[AtomicU64; MAX_VALUES]; 2],
}

pub struct Cluster {
    slots: &'static [Slot],
    rank: u32,
    /// The ranks that it exchanges with, itself included.
    replica: Range<u32>,
    exchanges: u64,
    parent: u32,
}

impl Cluster {
    /// The file has no name, so that nothing is left behind. The path is good while it is open.
    pub fn create() -> Result<(std::fs::File, PathBuf)> {
        let file = tempfile::tempfile()?;
        file.set_len(size_of::<[Slot; MAX_RANKS]>() as u64)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok((file, path.into()))
    }

    pub fn join(path: &Path, rank: u32, replica: Range<u32>) -> Result<Self> {
        let file = std::fs::File::options().read(true).write(true).open(path)?;
        let (size, access) = (size_of::<[Slot; MAX_RANKS]>(), libc::PROT_READ | libc::PROT_WRITE);
        ensure!(file.metadata()?.len() == size as u64, "{} is not this server's", path.display());
        // SAFETY: the file is as long as the mapping, which is never unmapped and holds only atomics.
        let slots: &[Slot] = unsafe {
            let memory = libc::mmap(
                std::ptr::null_mut(),
                size,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            ensure!(memory != libc::MAP_FAILED, std::io::Error::last_os_error());
            std::slice::from_raw_parts(memory.cast(), MAX_RANKS)
        };
        // Relaxed: it guards no memory.
        slots[rank as usize].pid.store(std::process::id(), Ordering::Relaxed);
        Ok(Self { slots, rank, replica, exchanges: 0, parent: std::os::unix::process::parent_id() })
    }

    /// Posts this rank's values, and waits for those of every rank of its replica.
    pub fn exchange(&mut self, values: &[u64]) -> Result<Vec<Vec<u64>>> {
        self.exchanges += 1;
        let (own, side) = (&self.slots[self.rank as usize], self.exchanges as usize % 2);
        // Relaxed, but for `posted`: its Release publishes the values to the Acquire below.
        for (cell, &value) in own.values[side][..values.len()].iter().zip(values) {
            cell.store(value, Ordering::Relaxed);
        }
        own.lengths[side].store(values.len() as u64, Ordering::Relaxed);
        own.posted.store(self.exchanges, Ordering::Release);
        let mut all = Vec::new();
        for rank in self.replica.clone() {
            let slot = &self.slots[rank as usize];
            let mut naps = 0u32;
            while slot.posted.load(Ordering::Acquire) < self.exchanges {
                naps += 1;
                if naps.is_multiple_of(256)
                    && self.has_ended(slot)
                    && slot.posted.load(Ordering::Acquire) < self.exchanges
                {
                    bail!("rank {rank} has gone");
                }
                std::thread::sleep(Duration::from_micros(if naps < 20 { 200 } else { 1000 }));
            }
            let length = slot.lengths[side].load(Ordering::Relaxed) as usize;
            all.push(
                slot.values[side][..length]
                    .iter()
                    .map(|cell| cell.load(Ordering::Relaxed))
                    .collect(),
            );
        }
        ensure!(self.parent == std::os::unix::process::parent_id(), "the launcher has gone");
        Ok(all)
    }

    fn has_ended(&self, slot: &Slot) -> bool {
        // Relaxed: as in `join`.
        let pid = slot.pid.load(Ordering::Relaxed);
        let is_running = std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| !stat.contains(") Z "));
        pid != 0 && !is_running || self.parent != std::os::unix::process::parent_id()
    }
}
