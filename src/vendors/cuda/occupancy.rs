//! How many blocks of a kernel fit on one multiprocessor. `tests/occupancy.rs` holds this against
//! NVIDIA's calculator.

const WARP_THREADS: u32 = 32;
/// Registers go to a warp in multiples of this.
const REGISTER_GRANULE: u32 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Multiprocessor {
    pub capability: (u32, u32),
    pub threads: u32,
    pub blocks: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    /// What the driver takes from each block.
    pub reserved_shared_bytes: u32,
}

/// What one block needs.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub threads: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    /// The multiprocessor's shared memory, where the program chose less than all of it.
    pub carveout: Option<u32>,
}

/// The limits are in blocks. A resource that the kernel does not use sets none.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub by_blocks: u32,
    pub by_warps: u32,
    pub by_registers: Option<u32>,
    pub by_shared: Option<u32>,
    pub blocks: u32,
    pub warps: u32,
    pub percent: f64,
}

impl Multiprocessor {
    pub fn occupancy(self, demand: Demand) -> Option<Occupancy> {
        let block_warps = demand.threads.div_ceil(WARP_THREADS);
        let all_warps = self.threads / WARP_THREADS;
        let by_warps = all_warps.checked_div(block_warps).filter(|_| all_warps > 0)?;

        // A warp's registers all come from one of the equal parts of the register file.
        let parts = if self.capability == (6, 0) { 2 } else { 4 };
        let warp_registers = (demand.registers * WARP_THREADS).next_multiple_of(REGISTER_GRANULE);
        let by_registers = (self.registers / parts)
            .checked_div(warp_registers)
            .map(|warps| warps * parts / block_warps);

        let granule = if self.capability.0 < 8 { 256 } else { 128 };
        let block_shared = demand
            .shared_bytes
            .checked_add(self.reserved_shared_bytes)?
            .checked_next_multiple_of(granule)?;
        let by_shared = demand.carveout.unwrap_or(self.shared_bytes).checked_div(block_shared);

        let blocks =
            by_registers.into_iter().chain(by_shared).fold(by_warps.min(self.blocks), u32::min);
        let warps = blocks * block_warps;
        let percent = 100.0 * f64::from(warps) / f64::from(all_warps);
        Some(Occupancy {
            by_blocks: self.blocks,
            by_warps,
            by_registers,
            by_shared,
            blocks,
            warps,
            percent,
        })
    }
}
