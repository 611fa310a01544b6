//! The kernels of one step of a small transformer.

use crate::gpu::{Gpu, Vendor};
use gputrail_sim_common::workload::{Work, WorkKind};

const LAYERS: usize = 12;
const STREAM: u32 = 7;

/// A name, registers, shared bytes, blocks, threads and microseconds.
type Spec = (&'static str, u32, u32, u32, u32, u64);

const NORM: Spec = ("_ZN4vllm15rms_norm_kernelIfEEvPT_PKS1_fi", 32, 256, 32, 1024, 20);
const ACTIVATION: Spec = ("_ZN4vllm18act_and_mul_kernelIfEEvPT_PKS1_i", 24, 0, 256, 256, 25);
const DECODE_ATTENTION: Spec =
    ("_ZN4vllm22paged_attention_kernelIfLi128ELi16EEEvPT_PKS1_S4_f", 96, 16_384, 1024, 128, 210);
const PREFILL_ATTENTION: Spec =
    ("_ZN5flash16flash_fwd_kernelILi128EEEvNS_6ParamsE", 168, 49_152, 512, 256, 300);
const GEMM: Spec = ("gemm_bf16_128x128x64", 128, 32_768, 448, 256, 150);
const SAMPLE: Spec = ("triton_top_p_sample", 40, 1024, 32, 512, 60);

/// One piece of a step. A collective ends only when every rank has reached it.
#[derive(Clone, Copy)]
pub struct Node {
    pub work: Work,
    pub is_collective: bool,
}

pub struct Model {
    pub upload: Node,
    pub clear: Node,
    pub prefill: Vec<Node>,
    pub decode: Vec<Node>,
    pub sample: Node,
    pub download: Node,
}

impl Model {
    pub fn load(gpu: Gpu, vendor: Vendor, device: u32, has_peers: bool) -> Self {
        let node =
            |work| Node { work: Work { device, stream: STREAM, ..work }, is_collective: false };
        let kernel = |(name, registers, shared, blocks, threads, microseconds): Spec| {
            let (kernel, duration) = (gpu.kernel(name, registers, shared), microseconds * 1000);
            node(Work {
                kernel,
                grid: [blocks, 1, 1],
                block: [threads, 1, 1],
                duration,
                ..Work::default()
            })
        };
        let transfer = |kind, bytes| {
            node(Work { kind, bytes, duration: 3000 + bytes / 20, ..Work::default() })
        };
        let collective = if vendor == Vendor::Cuda {
            "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
        } else {
            "ncclDevKernel_Generic"
        };
        let all_reduce = has_peers
            .then(|| Node { is_collective: true, ..kernel((collective, 96, 0, 16, 512, 40)) });
        let [norm, activation, gemm] = [NORM, ACTIVATION, GEMM].map(kernel);
        let layers = |attention| {
            let layer: Vec<_> = [norm, gemm, attention, gemm, activation, gemm]
                .into_iter()
                .chain(all_reduce)
                .collect();
            layer.repeat(LAYERS)
        };
        Self {
            upload: transfer(WorkKind::HostToDevice, 16_384),
            clear: transfer(WorkKind::Memset, 1 << 20),
            prefill: layers(kernel(PREFILL_ATTENTION)),
            decode: layers(kernel(DECODE_ATTENTION)),
            sample: kernel(SAMPLE),
            download: transfer(WorkKind::DeviceToHost, 128),
        }
    }
}
