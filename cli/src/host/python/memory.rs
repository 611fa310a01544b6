//! Another process's memory, read while it runs.
//!
//! The file stays tied to the program that the process ran when it was opened, so it never yields the
//! bytes of a program that has replaced that one, or of a process that has taken over its pid.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// It divides every page size, so a block can be read if any of its bytes can.
const BLOCK_BYTES: usize = 4096;
const KEPT_BLOCKS: usize = 8;

/// Keeps the last few blocks, since a stack's frames lie side by side.
pub struct Memory {
    file: File,
    /// The address of the block in each slot.
    addresses: [Option<u64>; KEPT_BLOCKS],
    blocks: Box<[[u8; BLOCK_BYTES]; KEPT_BLOCKS]>,
    next_slot: usize,
}

impl Memory {
    /// This needs the right to trace the process, and neither stops nor traces it.
    pub fn open(pid: u32) -> io::Result<Self> {
        Ok(Self {
            file: File::open(format!("/proc/{pid}/mem"))?,
            addresses: [None; KEPT_BLOCKS],
            blocks: Box::new([[0; BLOCK_BYTES]; KEPT_BLOCKS]),
            next_slot: 0,
        })
    }

    /// Makes what is read from now on as new as this moment.
    pub fn refresh(&mut self) {
        self.addresses = [None; KEPT_BLOCKS];
    }

    fn block(&mut self, address: u64) -> Option<&[u8; BLOCK_BYTES]> {
        if let Some(slot) = self.addresses.iter().position(|&kept| kept == Some(address)) {
            return Some(&self.blocks[slot]);
        }
        let slot = self.next_slot;
        self.next_slot = (slot + 1) % KEPT_BLOCKS;
        self.addresses[slot] = None;
        self.file.read_exact_at(&mut self.blocks[slot], address).ok()?;
        self.addresses[slot] = Some(address);
        Some(&self.blocks[slot])
    }

    /// A field of the struct at `base`. None if it is not mapped or not aligned, as in a torn read.
    fn field<const N: usize>(&mut self, base: u64, offset: u64) -> Option<[u8; N]> {
        let address = base.checked_add(offset).filter(|_| base != 0)?;
        let within = address as usize % BLOCK_BYTES;
        self.block(address - within as u64)?[within..].first_chunk().copied()
    }

    pub fn word(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.field(base, offset).map(u64::from_ne_bytes)
    }

    pub fn int(&mut self, base: u64, offset: u64) -> Option<i32> {
        self.field(base, offset).map(i32::from_ne_bytes)
    }

    pub fn byte(&mut self, base: u64, offset: u64) -> Option<u8> {
        self.field(base, offset).map(u8::from_ne_bytes)
    }

    pub fn bytes(&self, base: u64, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, base.checked_add(offset)?).ok()?;
        Some(bytes)
    }
}
