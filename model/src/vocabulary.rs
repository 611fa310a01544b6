//! The names in a trace. Users' queries depend on them, so none may change.

pub const KERNEL_STAGE: &str = "Kernel";
pub const COPY_STAGE: &str = "MemoryTransfer";
pub const MEMSET_STAGE: &str = "MemorySet";
pub const MEMSET_SLICE: &str = "Memset";
/// The stage and the slice of a graph that was traced whole.
pub const GRAPH_STAGE: &str = "GraphLaunch";
pub const GRAPH_SLICE: &str = "Graph";
/// The stage of a launch's unfinished kernels, where it is not known which of them runs.
pub const BATCH_STAGE: &str = "KernelBatch";
/// The category of our own events, and the name of the ones that report loss.
pub const OWN_CATEGORY: &str = "gputrail";
pub const LOSS_EVENT: &str = "Records lost";
/// The instant at which a trigger fired, with the args `trigger` and `reason`.
pub const TRIGGER_EVENT: &str = "Trigger";
/// The instant at which gputrail stopped tracing for good, with the arg `reason`.
pub const STOPPED_EVENT: &str = "Tracing stopped";
/// The slices in which `gputrail watch` saw a process stopped, or gone. One that still lasts has
/// the arg `unfinished`.
pub const PROCESS_STOPPED_EVENT: &str = "Process stopped";
pub const PROCESS_ENDED_EVENT: &str = "Process ended";
/// A slice between two chosen ranges, in which GPU work may have run that the trace leaves out.
pub const UNRECORDED_EVENT: &str = "Not recorded";
/// The slice that spans a thread trace.
pub const THREAD_TRACE_EVENT: &str = "Thread trace";
/// Begins the label of a process that has a rank.
pub const RANK_LABEL: &str = "rank ";
/// Joins the names of nested ranges in the `range` arg.
pub const RANGE_SEPARATOR: &str = " > ";

/// The name of a slice of `BATCH_STAGE`.
pub fn batch_slice(kernels: u64) -> String {
    format!("one of {kernels} kernels of this launch")
}

/// What the command sees of the host from outside. Its events have `OWN_CATEGORY`, which queries for
/// the program's calls and ranges already leave out.
pub mod host {
    /// Under each thread, its activities, with the args `state`, `gil_holder` and `seen_for_ns`. Under
    /// a process, the next two instants.
    pub const SAMPLES_TRACK: &str = "Samples";
    pub const THROTTLED_EVENT: &str = "CPU quota used up";
    pub const ENDED_EVENT: &str = "Gone";
    /// Holds the next three instants.
    pub const IDLE_TRACK: &str = "Idle places";
    /// Says that the others are all that a watch knew.
    pub const WATCHED_EVENT: &str = "Watched";
    /// With the arg `glob`.
    pub const IDLE_IN_EVENT: &str = "Idle in";
    /// With the arg `state`, and a callstack.
    pub const IDLE_PLACE_EVENT: &str = "Idle place learnt";

    pub const STATE_ARG: &str = "state";
    pub const GIL_HOLDER_ARG: &str = "gil_holder";
    /// The time from an activity's first sample to its last.
    pub const SEEN_FOR_ARG: &str = "seen_for_ns";
    pub const GLOB_ARG: &str = "glob";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Count(u64),
    Real(f64),
    Text(&'static str),
}

crate::named_enum! {
    pub enum Arg {
        Device = "device",
        Stream = "stream",
        GridSize = "grid_size",
        WorkgroupSize = "workgroup_size",
        ThreadCount = "thread_count",
        Waves = "waves_per_multiprocessor",
        Registers = "registers_per_thread",
        ScalarRegisters = "scalar_registers",
        AccumulationRegisters = "accumulation_registers",
        Scratch = "scratch_bytes_per_thread",
        SharedStatic = "shared_mem_static",
        SharedDynamic = "shared_mem_dynamic",
        SharedDriver = "shared_mem_driver",
        SharedConfigSize = "shared_mem_config_size",
        CacheConfig = "func_cache_config",
        LimitBlocks = "occupancy_limit_blocks",
        LimitRegisters = "occupancy_limit_registers",
        LimitShared = "occupancy_limit_shared_mem",
        LimitWarps = "occupancy_limit_warps",
        OccupancyPercent = "sm__maximum_warps_per_active_cycle_pct",
        OccupancyWarps = "sm__maximum_warps_avg_per_active_cycle",
        ProcessName = "process_name",
        ProcessId = "process_id",
        SizeBytes = "size_bytes",
        GraphId = "graph_id",
        GraphNodeId = "graph_node_id",
        Range = "range",
        Result = "result",
        Uri = "uri",
        LostKind = "kind",
        LostCause = "cause",
        LostCount = "count",
        Unfinished = "unfinished",
        Trigger = "trigger",
        Reason = "reason",
        IdleBefore = "idle_before_ns",
        CopyCount = "copy_count",
        Pageable = "pageable",
        KernelCount = "kernel_count",
    }
}
