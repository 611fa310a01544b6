//! The numbers of the fields that only a reader needs.

pub mod packet {
    pub const COUNTERS: u32 = 52;
    pub const CLOCK: u32 = 58;
    pub const DEFAULTS: u32 = 59;
    pub const MACHINE: u32 = 98;
    pub const CLOCK_SYNC: u32 = 107;
}

/// `TracePacketDefaults`, and `TrackEventDefaults` in it.
pub mod defaults {
    pub const CLOCK: u32 = 58;
    pub const TRACK_EVENT: u32 = 11;
    pub const TRACK: u32 = 11;
}

/// `ClockSnapshot.Clock`.
pub mod clock {
    pub const IS_INCREMENTAL: u32 = 3;
    pub const UNIT: u32 = 4;
}

/// `RemoteClockSync`, and `SyncedClocks` in it.
pub mod sync {
    pub const ROUNDS: u32 = 1;
    pub const GUEST: u32 = 2;
    pub const HOST: u32 = 3;
}

/// `GpuCounterEvent`, and `GpuCounter` in it.
pub mod sample {
    pub const VALUES: u32 = 2;
    pub const DESCRIPTOR: u32 = 4;
    pub const ID: u32 = 1;
    pub const INT: u32 = 2;
    pub const DOUBLE: u32 = 3;
}

/// `InternedGpuCounterDescriptor`, down to its `GpuCounterSpec`s.
pub mod counters {
    /// Its field of `InternedData`.
    pub const TABLE: u32 = 47;
    pub const DESCRIPTOR: u32 = 2;
    pub const GPU: u32 = 3;
    pub const SPECS: u32 = 1;
    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const GROUPS: u32 = 10;
    pub const COMPUTE_GROUP: u8 = 6;
}
