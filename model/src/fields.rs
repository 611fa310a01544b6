//! The numbers of every Perfetto field that gputrail writes or reads, with a module for each message.
//! They are taken from the SDK's crates wherever those have them, and else from Perfetto's `.proto` files.

macro_rules! message {
    (
        $module:ident { $($source:path => [$($name:ident = $field:ident),* $(,)?])* }
        $(, not_in_sdk { $($own:ident = $number:literal),* $(,)? })?
    ) => {
        pub mod $module {
            #[allow(unused_imports)]
            use {perfetto_sdk::protos as sdk, perfetto_sdk_protos_gpu::protos as gpu};
            #[allow(unused_imports)]
            use {gpu::trace::gpu::gpu_render_stage_event as stages, sdk::trace::track_event as events};
            $($(pub const $name: u32 = <$source>::$field as u32;)*)*
            $($(pub const $own: u32 = $number;)*)?
        }
    };
}

/// `Trace.packet`.
pub const PACKET: u32 = 1;
/// `TracePacket.compressed_packets`: a zlib stream that holds a `Trace`.
pub const COMPRESSED_PACKETS: u32 = 50;
/// `TracePacketDefaults.track_event_defaults`, and its `track_uuid`.
pub const EVENT_DEFAULTS: u32 = 11;
pub const DEFAULT_TRACK: u32 = 11;
/// `TracePacketDefaults.timestamp_clock_id`.
pub const DEFAULT_CLOCK: u32 = 58;
/// Every interned entry has these two.
pub const IID: u32 = 1;
pub const INTERNED_NAME: u32 = 2;

// These are values of enums, and not fields.
pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const STAGE_OTHER: u32 = 0;
pub const STAGE_COMPUTE: u32 = 2;
pub const COMPUTE_GROUP: u32 = 6;
pub const HERTZ: u32 = 13;
pub const WATT: u32 = 29;
pub const CLOCK_REALTIME: u32 = 1;
pub const CLOCK_MONOTONIC: u32 = 3;
pub const CLOCK_BOOTTIME: u32 = 6;

message!(packet {
    sdk::trace::trace_packet::TracePacketFieldNumber => [
        TIMESTAMP = Timestamp, SEQUENCE = TrustedPacketSequenceId, FLAGS = SequenceFlags,
        INTERNED = InternedData, TRACK_EVENT = TrackEvent, TRACK = TrackDescriptor, CLOCKS = ClockSnapshot,
        DEFAULTS = TracePacketDefaults, CLOCK_ID = TimestampClockId,
    ]
    gpu::trace::trace_packet::TracePacketExtFieldNumber => [RENDER_STAGE = GpuRenderStageEvent, GPU_INFO = GpuInfo, COUNTERS = GpuCounterEvent]
}, not_in_sdk {
    TRACE_STATS = 35, FOLLOWS_GAP = 42, SYSTEM_INFO = 45, MACHINE = 98, CLOCK_SYNC = 107, ATTRIBUTES = 126,
});
message!(system_info {}, not_in_sdk { MACHINE_NAME = 17 });
message!(attributes {}, not_in_sdk { ENTRIES = 1, KEY = 1, TEXT = 3 });
message!(clock_sync {}, not_in_sdk { ROUNDS = 1, GUEST = 2, HOST = 3 });
message!(trace_stats {}, not_in_sdk { BUFFERS = 1, CHUNKS_OVERWRITTEN = 3, CHUNKS_DISCARDED = 18 });
message!(interned {
    sdk::trace::interned_data::interned_data::InternedDataFieldNumber => [
        CATEGORIES = EventCategories, EVENT_NAMES = EventNames, STRINGS = DebugAnnotationStringValues,
    ]
    gpu::trace::interned_data::interned_data::InternedDataExtFieldNumber => [
        CONTEXTS = GraphicsContexts, SPECIFICATIONS = GpuSpecifications, COUNTERS = GpuCounterDescriptors,
    ]
    gpu::trace::gpu::gpu_interned_data::InternedDataExtFieldNumber => [KERNELS = ComputeKernels, ARG_NAMES = ComputeArgNames]
}, not_in_sdk { FUNCTIONS = 5, FRAMES = 6, CALLSTACKS = 7, MAPPING_PATHS = 17, SOURCE_PATHS = 18, MAPPINGS = 19 });
message!(callstack { sdk::trace::profiling::profile_common::CallstackFieldNumber => [FRAMES = FrameIds] });
message!(frame {
    sdk::trace::profiling::profile_common::FrameFieldNumber => [
        FUNCTION = FunctionNameId, MAPPING = MappingId, ADDRESS = RelPc, FILE = SourcePathIid, LINE = LineNumber,
    ]
});
message!(mapping { sdk::trace::profiling::profile_common::MappingFieldNumber => [PATH = PathStringIds] });
message!(stage {
    stages::GpuRenderStageEventFieldNumber => [
        EVENT_ID = EventId, DURATION = Duration, QUEUE = HwQueueIid, STAGE = StageIid, GPU = GpuId,
        CONTEXT = Context, NAME = NameIid, KERNEL = KernelIid, LAUNCH = Launch,
    ]
});
message!(launch {
    stages::GpuRenderStageEventComputeKernelLaunchFieldNumber => [GRID = GridSize, BLOCK = WorkgroupSize, ARGS = Args]
});
message!(dim3 { stages::GpuRenderStageEventDim3FieldNumber => [X = X, Y = Y, Z = Z] });
message!(arg {
    stages::GpuRenderStageEventExtraComputeArgFieldNumber => [
        NAME = NameIid, UINT = UintValue, DOUBLE = DoubleValue, STRING = StringValue, STRING_IID = StringValueIid,
    ]
});
message!(kernel {
    stages::InternedComputeKernelFieldNumber => [DEMANGLED = DemangledName, ARCH = Arch, ARGS = Args]
});
message!(specification { stages::InternedGpuRenderStageSpecificationFieldNumber => [CATEGORY = Category] });
message!(context { stages::InternedGraphicsContextFieldNumber => [PID = Pid, API = Api] });
message!(gpu_info {
    gpu::trace::system_info::gpu_info::GpuInfoFieldNumber => [GPUS = Gpus]
    gpu::trace::system_info::gpu_info::GpuInfoGpuFieldNumber => [
        NAME = Name, VENDOR = Vendor, MODEL = Model, ARCHITECTURE = Architecture, UUID = Uuid,
        PCI_ADDRESS = PciBdf, EXTRA = ExtraInfo,
    ]
    gpu::trace::system_info::gpu_info::GpuInfoGpuKeyValueFieldNumber => [KEY = Key, VALUE = Value]
});
message!(event {
    events::track_event::TrackEventFieldNumber => [
        TYPE = Type, TRACK = TrackUuid, NAME = NameIid, CATEGORY = CategoryIids, ANNOTATIONS = DebugAnnotations,
        CALLSTACK = CallstackIid,
    ]
    gpu::trace::gpu::gpu_track_event::TrackEventExtFieldNumber => [CORRELATION = GpuCorrelation, API = GpuApi]
    gpu::trace::gpu::gpu_track_event::GpuCorrelationFieldNumber => [SUBMITTED = RenderStageSubmissionEventIds]
});
message!(annotation {
    events::debug_annotation::DebugAnnotationFieldNumber => [NAME = Name, UINT = UintValue, STRING = StringValue]
});
message!(track {
    events::track_descriptor::TrackDescriptorFieldNumber => [
        UUID = Uuid, PARENT = ParentUuid, NAME = Name, PROCESS = Process, THREAD = Thread,
    ]
});
message!(process { events::process_descriptor::ProcessDescriptorFieldNumber => [PID = Pid, NAME = ProcessName, LABELS = ProcessLabels] });
message!(thread { events::thread_descriptor::ThreadDescriptorFieldNumber => [PID = Pid, TID = Tid, NAME = ThreadName] });
message!(clocks {
    sdk::trace::clock_snapshot::ClockSnapshotFieldNumber => [CLOCKS = Clocks]
    sdk::trace::clock_snapshot::ClockSnapshotClockFieldNumber => [
        ID = ClockId, TIMESTAMP = Timestamp, IS_INCREMENTAL = IsIncremental, UNIT = UnitMultiplierNs,
    ]
});
message!(counter_event {
    gpu::trace::gpu::gpu_counter_event::GpuCounterEventFieldNumber => [DESCRIPTOR = CounterDescriptorIid, COUNTERS = Counters]
    gpu::trace::gpu::gpu_counter_event::GpuCounterEventGpuCounterFieldNumber => [ID = CounterId, VALUE = DoubleValue, INT_VALUE = IntValue]
});
message!(interned_counters {
    gpu::trace::gpu::gpu_counter_event::InternedGpuCounterDescriptorFieldNumber => [DESCRIPTOR = CounterDescriptor, GPU = GpuId]
});
message!(counters {
    gpu::common::gpu_counter_descriptor::GpuCounterDescriptorFieldNumber => [
        SPECS = Specs, GROUPS = CounterGroups, MIN_PERIOD = MinSamplingPeriodNs, MAX_PERIOD = MaxSamplingPeriodNs,
        PER_KERNEL = SupportsInstrumentedSampling, NAMES = SupportsCounterNames, GLOBS = SupportsCounterNameGlobs,
    ]
});
message!(counter_spec {
    gpu::common::gpu_counter_descriptor::GpuCounterDescriptorGpuCounterSpecFieldNumber => [
        ID = CounterId, NAME = Name, DESCRIPTION = Description, NUMERATOR = NumeratorUnits,
        DENOMINATOR = DenominatorUnits, IS_DEFAULT = SelectByDefault, GROUPS = Groups,
    ]
});
message!(counter_group {
    gpu::common::gpu_counter_descriptor::GpuCounterDescriptorGpuCounterGroupSpecFieldNumber => [
        ID = GroupId, NAME = Name, COUNTERS = CounterIds,
    ]
});
message!(counter_config {
    gpu::config::gpu::gpu_counter_config::GpuCounterConfigFieldNumber => [
        PERIOD = CounterPeriodNs, IDS = CounterIds, NAMES = CounterNames, PER_KERNEL = InstrumentedSampling,
        FILTERS = InstrumentedSamplingConfig, FIX_CLOCK = FixGpuClock,
    ]
    gpu::config::gpu::gpu_counter_config::GpuCounterConfigInstrumentedSamplingConfigFieldNumber => [
        NAME_FILTERS = ActivityNameFilters, INSIDE = ActivityTxIncludeGlobs, OUTSIDE = ActivityTxExcludeGlobs,
        STRETCHES = ActivityRanges,
    ]
    gpu::config::gpu::gpu_counter_config::GpuCounterConfigInstrumentedSamplingConfigActivityNameFilterFieldNumber => [
        GLOB = NameGlob, FORM = NameBase,
    ]
    gpu::config::gpu::gpu_counter_config::GpuCounterConfigInstrumentedSamplingConfigActivityRangeFieldNumber => [
        SKIP = Skip, COUNT = Count,
    ]
});
message!(source_config {
    gpu::config::data_source_config::DataSourceConfigExtFieldNumber => [COUNTERS = GpuCounterConfig]
    sdk::config::data_source_config::DataSourceConfigFieldNumber => [TRACE = TracingSessionId, TRACK_EVENT = TrackEventConfig]
    sdk::config::track_event::track_event_config::TrackEventConfigFieldNumber => [
        ENABLED = EnabledCategories, DISABLED = DisabledCategories, ENABLED_TAGS = EnabledTags, DISABLED_TAGS = DisabledTags,
    ]
});
message!(descriptor {
    gpu::common::data_source_descriptor::DataSourceDescriptorExtFieldNumber => [COUNTERS = GpuCounterDescriptor]
    sdk::common::data_source_descriptor::DataSourceDescriptorFieldNumber => [
        NAME = Name, NOTIFIES_ON_STOP = WillNotifyOnStop, HANDLES_CLEAR = HandlesIncrementalStateClear,
        TRACK_EVENT = TrackEventDescriptor,
    ]
    sdk::common::track_event_descriptor::TrackEventDescriptorFieldNumber => [CATEGORIES = AvailableCategories]
    sdk::common::track_event_descriptor::TrackEventCategoryFieldNumber => [
        CATEGORY_NAME = Name, DESCRIPTION = Description, TAGS = Tags,
    ]
});
