//! All that a process keeps for CUDA. CUPTI's buffer callbacks take no argument, so it is a static.

use super::counters::api::Api;
use super::counters::launches::Launches;
use super::devices::Devices;
use super::loaded::Loaded;
use gputrail_sys::cupti::Cupti;
use std::sync::OnceLock;

pub struct Cuda {
    /// Found when a session first needs it.
    pub cupti: OnceLock<Cupti>,
    /// Made at the first subscription, since CUPTI may be asked nothing before that.
    pub loaded: OnceLock<Loaded>,
    pub devices: Devices,
    pub launches: Launches,
    /// None if it cannot be opened.
    profiler: OnceLock<Option<Api>>,
}

pub static CUDA: Cuda = Cuda {
    cupti: OnceLock::new(),
    loaded: OnceLock::new(),
    devices: Devices::unknown(),
    launches: Launches::unwatched(),
    profiler: OnceLock::new(),
};

impl Cuda {
    /// None unless we are CUPTI's subscriber: no other client may call it.
    pub fn usable(&self) -> Option<&Loaded> {
        self.loaded.get().filter(|loaded| loaded.is_usable())
    }

    /// The profiler of this libcupti.
    pub fn profiler(&self, cupti: &Cupti) -> Result<&Api, String> {
        let api = self.profiler.get_or_init(|| Api::open(cupti));
        api.as_ref().ok_or_else(|| "libcupti cannot be opened again".into())
    }
}
