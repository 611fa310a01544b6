//! Where HIP calls that submit work keep their stream, size and direction: byte offsets into
//! rocprofiler-sdk's union of arguments. `tests/abi` checks each one.

#[derive(Clone, Copy)]
pub enum Stream {
    /// With its offset in the union, and its place among the call's own `dispatch_tables::Words`. The
    /// two agree for every other member that we read.
    Argument { offset: usize, word: usize },
    /// The first argument points to a launch config, which has it at `CONFIG_STREAM_OFFSET`.
    InConfig,
}

/// In both `hipLaunchConfig_t` and `HIP_LAUNCH_CONFIG`.
pub const CONFIG_STREAM_OFFSET: usize = 32;

#[derive(Clone, Copy)]
pub struct Arguments {
    pub call: &'static str,
    /// Absent when the call always uses the default stream.
    pub stream: Option<Stream>,
    /// The member's name and offset. The size in bytes is count * height * unit.
    pub count: Option<(&'static str, usize)>,
    pub height: Option<usize>,
    pub unit: u64,
    /// A `hipMemcpyKind`.
    pub kind: Option<usize>,
}

const fn call(call: &'static str) -> Arguments {
    Arguments { call, stream: None, count: None, height: None, unit: 1, kind: None }
}

impl Arguments {
    const fn stream(self, offset: usize) -> Self {
        self.stream_at_word(offset, offset / 8)
    }
    const fn stream_at_word(self, offset: usize, word: usize) -> Self {
        Self { stream: Some(Stream::Argument { offset, word }), ..self }
    }
    const fn stream_in_config(self) -> Self {
        Self { stream: Some(Stream::InConfig), ..self }
    }
    const fn count(self, member: &'static str, offset: usize) -> Self {
        Self { count: Some((member, offset)), ..self }
    }
    const fn height(self, offset: usize) -> Self {
        Self { height: Some(offset), ..self }
    }
    const fn unit(self, unit: u64) -> Self {
        Self { unit, ..self }
    }
    const fn kind(self, offset: usize) -> Self {
        Self { kind: Some(offset), ..self }
    }
}

pub fn find(call: &str) -> Option<&'static Arguments> {
    ALL.iter().find(|arguments| arguments.call == call)
}

pub const ALL: &[Arguments] = &[
    call("hipDrvLaunchKernelEx").stream_in_config(),
    call("hipDrvMemcpy2DUnaligned"),
    call("hipDrvMemcpy3D"),
    call("hipDrvMemcpy3DAsync").stream(8),
    call("hipExtLaunchKernel").stream_at_word(48, 7),
    call("hipExtModuleLaunchKernel").stream_at_word(40, 8),
    call("hipGraphLaunch").stream(8),
    call("hipGraphLaunch_spt").stream(8),
    call("hipHccModuleLaunchKernel").stream_at_word(40, 8),
    call("hipLaunchCooperativeKernel").stream_at_word(48, 7),
    call("hipLaunchCooperativeKernel_spt").stream_at_word(48, 7),
    call("hipLaunchKernel").stream_at_word(48, 7),
    call("hipLaunchKernelExC").stream_in_config(),
    call("hipLaunchKernel_spt").stream_at_word(48, 7),
    call("hipMemPrefetchAsync").stream(24),
    call("hipMemcpy").count("sizeBytes", 16).kind(24),
    call("hipMemcpy2D").count("width", 32).height(40).kind(48),
    call("hipMemcpy2DArrayToArray").count("width", 48).height(56).kind(64),
    call("hipMemcpy2DAsync").stream(56).count("width", 32).height(40).kind(48),
    call("hipMemcpy2DAsync_spt").stream(56).count("width", 32).height(40).kind(48),
    call("hipMemcpy2DFromArray").count("width", 40).height(48).kind(56),
    call("hipMemcpy2DFromArrayAsync").stream(64).count("width", 40).height(48).kind(56),
    call("hipMemcpy2DFromArrayAsync_spt").stream(64).count("width", 40).height(48).kind(56),
    call("hipMemcpy2DFromArray_spt").count("width", 40).height(48).kind(56),
    call("hipMemcpy2DToArray").count("width", 40).height(48).kind(56),
    call("hipMemcpy2DToArrayAsync").stream(64).count("width", 40).height(48).kind(56),
    call("hipMemcpy2DToArrayAsync_spt").stream(64).count("width", 40).height(48).kind(56),
    call("hipMemcpy2DToArray_spt").count("width", 40).height(48).kind(56),
    call("hipMemcpy2D_spt").count("width", 32).height(40).kind(48),
    call("hipMemcpy3D"),
    call("hipMemcpy3DAsync").stream(8),
    call("hipMemcpy3DAsync_spt").stream(8),
    call("hipMemcpy3DBatchAsync").stream(32),
    call("hipMemcpy3DPeer"),
    call("hipMemcpy3DPeerAsync").stream(8),
    call("hipMemcpy3D_spt"),
    call("hipMemcpyAsync").stream(32).count("sizeBytes", 16).kind(24),
    call("hipMemcpyAsync_spt").stream(32).count("sizeBytes", 16).kind(24),
    call("hipMemcpyAtoA").count("ByteCount", 32),
    call("hipMemcpyAtoD").count("ByteCount", 24),
    call("hipMemcpyAtoH").count("count", 24),
    call("hipMemcpyAtoHAsync").stream(32).count("ByteCount", 24),
    call("hipMemcpyBatchAsync").stream(64),
    call("hipMemcpyDtoA").count("ByteCount", 24),
    call("hipMemcpyDtoD").count("sizeBytes", 16),
    call("hipMemcpyDtoDAsync").stream(24).count("sizeBytes", 16),
    call("hipMemcpyDtoH").count("sizeBytes", 16),
    call("hipMemcpyDtoHAsync").stream(24).count("sizeBytes", 16),
    call("hipMemcpyFromArray").count("count", 32).kind(40),
    call("hipMemcpyFromArray_spt").count("count", 32).kind(40),
    call("hipMemcpyFromSymbol").count("sizeBytes", 16).kind(32),
    call("hipMemcpyFromSymbolAsync").stream(40).count("sizeBytes", 16).kind(32),
    call("hipMemcpyFromSymbolAsync_spt").stream(40).count("sizeBytes", 16).kind(32),
    call("hipMemcpyFromSymbol_spt").count("sizeBytes", 16).kind(32),
    call("hipMemcpyHtoA").count("count", 24),
    call("hipMemcpyHtoAAsync").stream(32).count("ByteCount", 24),
    call("hipMemcpyHtoD").count("sizeBytes", 16),
    call("hipMemcpyHtoDAsync").stream(24).count("sizeBytes", 16),
    call("hipMemcpyParam2D"),
    call("hipMemcpyParam2DAsync").stream(8),
    call("hipMemcpyPeer").count("sizeBytes", 32),
    call("hipMemcpyPeerAsync").stream(40).count("sizeBytes", 32),
    call("hipMemcpyToArray").count("count", 32).kind(40),
    call("hipMemcpyToSymbol").count("sizeBytes", 16).kind(32),
    call("hipMemcpyToSymbolAsync").stream(40).count("sizeBytes", 16).kind(32),
    call("hipMemcpyToSymbolAsync_spt").stream(40).count("sizeBytes", 16).kind(32),
    call("hipMemcpyToSymbol_spt").count("sizeBytes", 16).kind(32),
    call("hipMemcpyWithStream").stream(32).count("sizeBytes", 16).kind(24),
    call("hipMemcpy_spt").count("sizeBytes", 16).kind(24),
    call("hipMemset").count("sizeBytes", 16),
    call("hipMemset2D").count("width", 24).height(32),
    call("hipMemset2DAsync").stream(40).count("width", 24).height(32),
    call("hipMemset2DAsync_spt").stream(40).count("width", 24).height(32),
    call("hipMemset2D_spt").count("width", 24).height(32),
    call("hipMemset3D"),
    call("hipMemset3DAsync").stream_at_word(64, 1),
    call("hipMemset3DAsync_spt").stream_at_word(64, 1),
    call("hipMemset3D_spt"),
    call("hipMemsetAsync").stream(24).count("sizeBytes", 16),
    call("hipMemsetAsync_spt").stream(24).count("sizeBytes", 16),
    call("hipMemsetD16").count("count", 16).unit(2),
    call("hipMemsetD16Async").stream(24).count("count", 16).unit(2),
    call("hipMemsetD2D16").count("width", 24).height(32).unit(2),
    call("hipMemsetD2D16Async").stream(40).count("width", 24).height(32).unit(2),
    call("hipMemsetD2D32").count("width", 24).height(32).unit(4),
    call("hipMemsetD2D32Async").stream(40).count("width", 24).height(32).unit(4),
    call("hipMemsetD2D8").count("width", 24).height(32),
    call("hipMemsetD2D8Async").stream(40).count("width", 24).height(32),
    call("hipMemsetD32").count("count", 16).unit(4),
    call("hipMemsetD32Async").stream(24).count("count", 16).unit(4),
    call("hipMemsetD8").count("count", 16),
    call("hipMemsetD8Async").stream(24).count("count", 16),
    call("hipMemset_spt").count("sizeBytes", 16),
    call("hipModuleLaunchCooperativeKernel").stream_at_word(40, 8),
    call("hipModuleLaunchKernel").stream_at_word(40, 8),
    call("hipStreamWaitValue32").stream(0),
    call("hipStreamWaitValue64").stream(0),
    call("hipStreamWriteValue32").stream(0),
    call("hipStreamWriteValue64").stream(0),
];
