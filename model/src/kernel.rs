//! What all launches of a kernel have in common, and how their records share it.

use crate::kernel_name::KernelName;
use crate::vocabulary::{Arg, Value};
use std::sync::Arc;

/// All that launches of one kernel with one block size and resource use have in common.
/// Aligned so that its count of references, which ingest keeps changing, has a cache line to itself.
#[derive(Debug)]
#[repr(align(64))]
pub struct Kernel {
    pub id: u64,
    pub name: Arc<KernelName>,
    pub block: [u32; 3],
    pub args: Vec<(Arg, Value)>,
    /// A launch's `waves_per_multiprocessor` is its block count over this.
    pub blocks_per_wave: Option<f64>,
}

/// Counting a reference is an atomic instruction, which makes the processor wait for each cache miss
/// before it. So a program's first kernels, which as a rule are all that it has, are never freed.
#[derive(Clone, Debug)]
pub enum SharedKernel {
    /// With its id, so that telling kernels apart takes no look at them.
    Lasting(u32, &'static Kernel),
    Counted(Arc<Kernel>),
}

impl SharedKernel {
    #[inline(always)]
    pub fn id(&self) -> u64 {
        match self {
            Self::Lasting(id, _) => (*id).into(),
            Self::Counted(kernel) => kernel.id,
        }
    }
}

impl std::ops::Deref for SharedKernel {
    type Target = Kernel;

    #[inline(always)]
    fn deref(&self) -> &Kernel {
        match self {
            Self::Lasting(_, kernel) => kernel,
            Self::Counted(kernel) => kernel,
        }
    }
}

/// The memory that is left for kernels that are never freed.
pub struct LastingRoom(pub usize);

impl LastingRoom {
    /// A name counts once for each kernel that has it, since any of them keeps it alive.
    pub fn share(&mut self, kernel: Kernel) -> SharedKernel {
        let bytes = size_of::<Kernel>()
            + kernel.args.capacity() * size_of::<(Arg, Value)>()
            + size_of::<KernelName>()
            + kernel.name.bytes();
        let (Some(left), Ok(id)) = (self.0.checked_sub(bytes), kernel.id.try_into()) else {
            return SharedKernel::Counted(Arc::new(kernel));
        };
        self.0 = left;
        SharedKernel::Lasting(id, Box::leak(Box::new(kernel)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_beyond_the_room_are_freed() {
        let name = Arc::new(KernelName::new(&[b'k'; 1000]));
        let mut room = LastingRoom(10_000);
        for id in 0..100 {
            let name = name.clone();
            let kernel =
                Kernel { id, name, block: [1; 3], args: Vec::new(), blocks_per_wave: None };
            assert_eq!(room.share(kernel).id(), id);
        }
        // Each kernel weighs a little over 3,000 bytes, for the three forms of its name.
        assert_eq!(Arc::strong_count(&name), 1 + 3);
    }
}
