//! What one GPU is given in a step of a small transformer.

use super::options::{Exchange, Launching, Options};
use crate::gpu::{Gpu, Vendor};
use gputrail_sim_common::workload::{Work, WorkKind};

const LAYERS: u32 = 12;
const STREAM: u32 = 7;
const RESIDENT_STREAM: u32 = 9;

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
const RESIDENT: Spec = ("request_queue_poller", 32, 0, 1, 32, 0);

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL";
const ALL_GATHER: &str = "ncclDevKernel_AllGather_RING_LL";
const SEND_RECEIVE: &str = "ncclDevKernel_SendRecv";
/// RCCL has one kernel for all operations.
const RCCL: &str = "ncclDevKernel_Generic";
const CUSTOM_ALL_REDUCE: &str = "_ZN4vllm26cross_device_reduce_1stageIfLi8EEEvPT_i";
const DISPATCH: &str = "_ZN7deep_ep12internode_ll8dispatchILb1ELi7168EEEvPvi";
const COMBINE: &str = "_ZN7deep_ep12internode_ll7combineILb1ELi7168EEEvPvi";

/// One piece of a step.
#[derive(Clone, Copy)]
pub struct Node {
    pub work: Work,
    /// For a collective, a bit for each of its ranks, counted within the replica. Otherwise 0.
    pub group: u64,
}

/// One call, and the work that it submits.
#[derive(Clone)]
pub struct Launch {
    /// 0 for all but a graph's launch.
    pub graph: u32,
    pub nodes: Vec<Node>,
}

fn alone(node: Node) -> Launch {
    Launch { graph: 0, nodes: vec![node] }
}

pub struct Model {
    pub upload: Vec<Launch>,
    pub prefill: Vec<Launch>,
    pub decode: Vec<Launch>,
    pub sample: Vec<Launch>,
    /// Those of the stage's own collectives.
    pub stage_group: u64,
    /// What takes the place of such a collective in a mismatch.
    pub stray: Option<Work>,
    pub resident: Option<Work>,
}

/// Makes the nodes of one GPU.
struct Loader {
    gpu: Gpu,
    device: u32,
}

impl Loader {
    fn node(&self, work: Work) -> Node {
        Node { work: Work { device: self.device, stream: STREAM, ..work }, group: 0 }
    }

    fn kernel(&self, (name, registers, shared, blocks, threads, microseconds): Spec) -> Node {
        self.node(Work {
            kernel: self.gpu.kernel(name, registers, shared),
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            duration: microseconds * 1000,
            ..Work::default()
        })
    }

    fn collective(&self, name: &'static str, group: u64) -> Node {
        Node { group, ..self.kernel((name, 96, 0, 16, 512, 40)) }
    }

    fn transfer(&self, kind: WorkKind, bytes: u64) -> Launch {
        alone(self.node(Work { kind, bytes, duration: 3000 + bytes / 20, ..Work::default() }))
    }
}

/// A rank's exchanges with the other stages of its pipeline.
#[derive(Default)]
struct Pipeline {
    receive: Option<Launch>,
    send: Option<Launch>,
    /// The last stage gives the first its tokens.
    feed_back: Option<Launch>,
}

impl Pipeline {
    /// `place` is the rank within its replica.
    fn load(loader: &Loader, kernel: &'static str, place: u32, width: u32, stages: u32) -> Self {
        let exchange = loader.collective(kernel, 0);
        let with_stage = |stage: u32| {
            let peer = stage * width + place % width;
            alone(Node { group: 1 << place | 1 << peer, ..exchange })
        };
        let stage = place / width;
        let last = stages - 1;
        Self {
            receive: stage.checked_sub(1).map(with_stage),
            send: (stage < last).then(|| with_stage(stage + 1)),
            feed_back: (stage == 0 || stage == last).then(|| with_stage(last - stage)),
        }
    }
}

/// `attention` is the one kernel that a piecewise graph cannot hold.
fn launches(nodes: Vec<Node>, attention: Node, launching: Launching) -> Vec<Launch> {
    match launching {
        Launching::Graph => vec![Launch { graph: 1, nodes }],
        Launching::Eager => nodes.into_iter().map(alone).collect(),
        Launching::Piecewise => {
            let pieces = nodes.split(|node| node.work.kernel == attention.work.kernel);
            let graphs =
                (1..).zip(pieces).map(|(graph, nodes)| Launch { graph, nodes: nodes.into() });
            graphs.flat_map(|graph| [alone(attention), graph]).skip(1).collect()
        }
    }
}

impl Model {
    pub fn load(gpu: Gpu, options: &Options, rank: u32) -> Self {
        let loader = Loader { gpu, device: rank };
        let shape = &options.shape;
        let library = |name| if options.vendor == Vendor::Cuda { name } else { RCCL };
        let width = options.stage_width();
        let place = rank - options.replica_of(rank).start;
        let stage_group = u64::MAX >> (u64::BITS - width) << (place - place % width);
        let collective = |name| Some(loader.collective(name, stage_group));
        let (before_experts, after_layer) = match shape.exchange {
            _ if width == 1 => (None, None),
            Exchange::Nccl => (None, collective(library(ALL_REDUCE))),
            Exchange::Custom => (None, collective(CUSTOM_ALL_REDUCE)),
            Exchange::Experts => (collective(DISPATCH), collective(COMBINE)),
        };
        let pipeline = match shape.stages {
            1 => Pipeline::default(),
            stages => Pipeline::load(&loader, library(SEND_RECEIVE), place, width, stages),
        };

        let [norm, activation, gemm] = [NORM, ACTIVATION, GEMM].map(|spec| loader.kernel(spec));
        // A step has as many microbatches as there are stages.
        let forward = |attention: Node, launching: Launching| {
            let mut layer = vec![norm, gemm, attention];
            layer.extend(before_experts);
            layer.extend([gemm, activation, gemm]);
            layer.extend(after_layer);
            let layers = layer.repeat(LAYERS.div_ceil(shape.stages) as usize);
            let mut microbatch = Vec::from_iter(pipeline.receive.clone());
            microbatch.extend(launches(layers, attention, launching));
            microbatch.extend(pipeline.send.clone());
            vec![microbatch; shape.stages as usize].concat()
        };
        let mut prefill = vec![loader.transfer(WorkKind::Memset, 1 << 20)];
        prefill.extend(forward(loader.kernel(PREFILL_ATTENTION), Launching::Eager));
        let decode = forward(loader.kernel(DECODE_ATTENTION), shape.launch);
        let mut sample = vec![alone(loader.kernel(SAMPLE))];
        sample.extend(pipeline.feed_back.clone());
        sample.push(loader.transfer(WorkKind::DeviceToHost, 128));

        let resident = || Work { stream: RESIDENT_STREAM, ..loader.kernel(RESIDENT).work };
        Self {
            upload: vec![loader.transfer(WorkKind::HostToDevice, 16_384)],
            prefill,
            decode,
            sample,
            stage_group,
            stray: options.has_mismatch().then(|| loader.collective(ALL_GATHER, 0).work),
            resident: shape.resident.then(resident),
        }
    }
}
