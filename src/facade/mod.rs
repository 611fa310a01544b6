//! All that the `gputrail` command takes from the library. `doctor` and `counters` must find the
//! vendors' libraries and name their counters by the very rules that a traced process follows.

pub use crate::pipeline::meter::Chip;
pub use crate::vendors::path_of;

pub mod nvidia {
    pub use crate::vendors::cuda::counters::meter::{check_permission, local_chips, named_chip};
    pub use crate::vendors::cuda::gpus;
    pub use crate::vendors::cuda::library::{cupti, driver_version, load_driver, start_driver};
    pub use crate::vendors::cuda::release::Release;
    pub use crate::vendors::places::{PCI_DEVICES, nvidia_gpus_on_bus};
}

pub mod amd {
    pub use crate::vendors::hip::counters::meter::local_chips;
    pub use crate::vendors::hip::deadlock::deadlock;
    pub use crate::vendors::hip::library::{find as find_sdk, gpus, sdk};
}
