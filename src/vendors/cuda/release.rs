//! What differs between CUPTI's releases. The faults are those that NVIDIA's release notes name.

use std::fmt;

/// CUPTI's API version. It counted one by one until CUDA 13.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32);

impl Release {
    /// CUDA 12.0.
    pub const OLDEST: Self = Self(18);
    const CUDA_12_4: Self = Self(22);
    pub const CUDA_12_6: Self = Self(24);
    const CUDA_12_8: Self = Self(26);
    const CUDA_12_9: Self = Self(27);
    const CUDA_13_0_UPDATE_1: Self = Self(130_001);
    const CUDA_13_1: Self = Self(130_100);
    const CUDA_13_1_UPDATE_1: Self = Self(130_101);
    const CUDA_13_3: Self = Self(130_300);
    const CUDA_13_4_UPDATE_1: Self = Self(130_401);

    pub fn reports_green_contexts(self) -> bool {
        self >= Self::CUDA_12_4
    }

    pub fn counts_batched_copies(self) -> bool {
        self >= Self::CUDA_12_8
    }

    pub fn can_crash_if_refused_a_buffer(self) -> bool {
        self < Self::CUDA_12_9
    }

    /// Whether kernels can get zero times once a clock is registered. That began with 12.6 Update 2,
    /// which has the same version as 12.6.
    pub fn breaks_under_a_registered_clock(self) -> bool {
        (Self::CUDA_12_6..Self::CUDA_13_1).contains(&self)
    }

    /// Whether graph launches get wrong correlation ids in the sessions after the first.
    pub fn misnumbers_later_graphs(self) -> bool {
        self < Self::CUDA_13_1_UPDATE_1
    }

    /// The faults that show in long runs and that no tool can avoid, with the release that mends each.
    pub fn long_run_faults(self) -> Option<String> {
        let faults = [
            (Self::CUDA_13_0_UPDATE_1, "it can deadlock or crash when tracing stops or flushes"),
            (Self::CUDA_13_3, "it leaks memory for graphs with copy or memset nodes"),
            (Self::CUDA_13_4_UPDATE_1, "its use of the CPU grows the longer it traces"),
        ];
        let present: Vec<_> = faults
            .into_iter()
            .filter(|&(mended, _)| self < mended)
            .map(|(mended, fault)| format!("{fault} (mended in {mended})"))
            .collect();
        let list = present.join("; ");
        (!present.is_empty())
            .then(|| format!("the libcupti of {self} has faults of its own: {list}"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            version @ 130_000.. => {
                write!(out, "CUDA {}.{}", version / 10_000, version / 100 % 100)?;
                match version % 100 {
                    0 => Ok(()),
                    update => write!(out, " Update {update}"),
                }
            }
            27.. => write!(out, "CUDA 12.9"),
            version @ 20.. => write!(out, "CUDA 12.{}", version - 18),
            18.. => write!(out, "CUDA 12.0 or 12.1"),
            version => write!(out, "API version {version}"),
        }
    }
}
