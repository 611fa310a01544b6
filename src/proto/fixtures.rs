//! Records and a process for the library's unit tests.

use super::encoder::Process;
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_model::interest::Interest;
use gputrail_model::kernel::{Kernel, SharedKernel};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::kinds::CallKind;
use gputrail_model::names::Name;
use gputrail_model::records::{Call, Function, Layer, Operation, Queue, SubmissionSpace, Work};
use std::sync::Arc;

pub static PLATFORM: Platform = Platform {
    api: 4,
    work: Interest::CUDA_WORK,
    kernel_counters: Interest::CUDA_KERNEL_COUNTERS,
    samples: Interest::CUDA_SAMPLES,
    vendor: "test",
    calls_tell_more: true,
};
pub static GPU: Gpu = gpu(3);

pub const fn gpu(id: u32) -> Gpu {
    Gpu {
        platform: &PLATFORM,
        id,
        ordinal: None,
        model: None,
        architecture: None,
        uuid: None,
        pci_address: None,
        details: Vec::new(),
    }
}

pub fn process() -> Process {
    Process { pid: 1, name: None, rank: None, salt: 5 << 16, thread_name: |_| None, renames: || 0 }
}

pub fn launch_function() -> &'static Function {
    Box::leak(Box::new(Function {
        name: Name::new("launch"),
        platform: &PLATFORM,
        category: Interest::CUDA_RUNTIME,
        layer: Layer::Outer,
        may_submit: true,
        kind: CallKind::Launch,
    }))
}

pub fn kernel_run(start: u64, end: u64, id: u64, grid: [u32; 3]) -> Work {
    let kernel = SharedKernel::Counted(Arc::new(Kernel {
        id: 0,
        name: Arc::new(KernelName::new(b"k")),
        block: [8, 4, 2],
        args: Vec::new(),
        blocks_per_wave: Some(4.0),
    }));
    let (submission, operation) =
        (SubmissionSpace::new(0).submission(id), Operation::Kernel { kernel, grid });
    Work {
        start,
        end,
        submission,
        gpu: &GPU,
        queue: Queue::channel(1),
        context: 2,
        launch: id as u32,
        stream: Some(7),
        graph: None,
        range: None,
        operation,
    }
}

pub fn call(start: u64, end: u64, id: u64, function: &'static Function) -> Call {
    Call {
        start,
        end,
        submission: SubmissionSpace::new(0).submission(id),
        function,
        thread: 9,
        result: 0,
        hints: Default::default(),
    }
}
