//! What kind of thing a kernel, a call or a range is. Only this file judges that by a name's spelling.

use crate::signature::qualified_name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum KernelKind {
    #[default]
    Compute,
    /// It waits for all the ranks of its group, each of which is in the same step.
    Collective,
    /// A send or a receive. It may be posted long before its peer has anything to send.
    PointToPoint,
    /// As a receive, but from one rank to all of its group.
    Broadcast,
    /// Any of the three. RCCL runs every operation in a kernel of one name.
    AnyExchange,
}

/// In the names of NCCL's, RCCL's, MSCCL's, NVSHMEM's and DeepEP's kernels, and of the engines' own.
const EXCHANGE_WORDS: [&str; 13] = [
    "nccl",
    "rccl",
    "msccl",
    "nvshmem",
    "deepep",
    "allreduce",
    "allgather",
    "reducescatter",
    "alltoall",
    "all2all",
    "crossdevicereduce",
    "internode",
    "intranode",
];
/// Expert-parallel libraries keep `dispatch` and `combine` in such a namespace.
const EXCHANGE_NAMESPACES: [&str; 3] = ["ep", "moea2a", "a2a"];
const POINT_TO_POINT_WORDS: [&str; 2] = ["send", "recv"];

fn without_case_or_underscores(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "")
}

fn holds_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

impl KernelKind {
    /// By the function's name and its namespaces. The types of its arguments say nothing.
    pub fn of(signature: &str) -> Self {
        let name = without_case_or_underscores(qualified_name(signature));
        let mut namespaces = name.rsplit("::").skip(1);
        let is_exchange = holds_any(&name, &EXCHANGE_WORDS)
            || name.contains("sendrecv")
            || namespaces.any(|namespace| EXCHANGE_NAMESPACES.contains(&namespace));
        if !is_exchange {
            Self::Compute
        } else if holds_any(&name, &POINT_TO_POINT_WORDS) {
            Self::PointToPoint
        } else if name.contains("broadcast") {
            Self::Broadcast
        } else if name.contains("generic") {
            Self::AnyExchange
        } else {
            Self::Collective
        }
    }

    /// Whether it waits for other ranks.
    pub fn is_exchange(self) -> bool {
        self != Self::Compute
    }

    /// Whether it is known to have a sender and receivers.
    #[inline]
    pub fn is_one_way(self) -> bool {
        matches!(self, Self::PointToPoint | Self::Broadcast)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum CallKind {
    /// It returns when the GPU has done something.
    Wait,
    Launch,
    GraphLaunch,
    /// It loads or builds code, or a graph.
    ModuleLoad,
    /// It allocates, frees or maps memory.
    Allocation,
    /// A copy or a memset that is only queued.
    Copy,
    /// A copy that returns when it is done.
    BlockingCopy,
    /// It asks whether the GPU is done, and programs spin on it.
    Poll,
    #[default]
    Other,
}

const BUILD_GRAPH_WORD: &str = "graphinstantiate";
const MODULE_LOAD_WORDS: [&str; 6] = [
    "moduleload",
    "libraryload",
    "linkcomplete",
    "executableload",
    "executablefreeze",
    BUILD_GRAPH_WORD,
];
const ALLOCATION_WORDS: [&str; 10] = [
    "alloc",
    "free",
    "memcreate",
    "memmap",
    "memunmap",
    "memrelease",
    "mempooltrim",
    "hostregister",
    "hostunregister",
    "ipcopen",
];
/// Calls of the kind `Other` that can take long.
const SLOW_WORDS: [&str; 7] = [
    "prefetch",
    "moduleunload",
    "graphupload",
    "graphexecupdate",
    "graphexecdestroy",
    "endcapture",
    "devicereset",
];

impl CallKind {
    pub fn of(function: &str) -> Self {
        let name = without_case_or_underscores(function);
        let kinds: [(Self, &[&str]); 7] = [
            (Self::Wait, &["synchronize", "signalwait"]),
            (Self::GraphLaunch, &["graphlaunch"]),
            (Self::Launch, &["launch"]),
            (Self::ModuleLoad, &MODULE_LOAD_WORDS),
            (Self::Allocation, &ALLOCATION_WORDS),
            (Self::Copy, &["memcpy", "memset"]),
            (Self::Poll, &["eventquery", "streamquery", "signalload"]),
        ];
        let found = kinds.iter().find(|(_, words)| holds_any(&name, words));
        match found.map_or(Self::Other, |&(kind, _)| kind) {
            Self::Copy if !holds_any(&name, &["async", "memset", "node"]) => Self::BlockingCopy,
            kind => kind,
        }
    }

    pub fn launches(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch)
    }

    /// Whether the GPU has finished some work by the time that it returns.
    pub fn waits_for_gpu(self) -> bool {
        matches!(self, Self::Wait | Self::BlockingCopy)
    }
}

pub fn builds_a_graph(function: &str) -> bool {
    holds_any(&without_case_or_underscores(function), &[BUILD_GRAPH_WORD])
}

/// Whether a call waits, launches, allocates, copies, or loads or builds code.
pub fn can_explain_a_stall(function: &str) -> bool {
    !matches!(CallKind::of(function), CallKind::Poll | CallKind::Other)
        || holds_any(&without_case_or_underscores(function), &SLOW_WORDS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    /// PyTorch's profiler has marked it as a step.
    Step,
    /// Its name says that the program waits in it, as for requests.
    Waiting,
    Other,
}

const WAITING_WORDS: [&str; 8] =
    ["wait", "idle", "fetch", "recv", "receive", "poll", "queue", "getrequest"];

impl RangeKind {
    pub fn of(family: &str) -> Self {
        let name = without_case_or_underscores(family).replace(' ', "");
        if family == "ProfilerStep" {
            Self::Step
        } else if holds_any(&name, &WAITING_WORDS) {
            Self::Waiting
        } else {
            Self::Other
        }
    }
}

/// In the names of calls that put no work on a GPU.
const IDLE_WORDS: [&str; 9] = [
    "Get",
    "Query",
    "Peek",
    "IsCapturing",
    "Occupancy",
    "Attribute",
    "Event",
    "Synchronize",
    "SetDevice",
];

/// Whether a call's name shows that it puts no work on a GPU.
pub fn never_submits(function: &str) -> bool {
    holds_any(function, &IDLE_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_judged_by_its_name_and_namespaces() {
        use KernelKind::{Collective, Compute, PointToPoint};
        for (signature, kind) in [
            (
                "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
                Collective,
            ),
            ("ncclDevKernel_SendRecv", PointToPoint),
            ("ncclDevKernel_Broadcast_RING_LL", KernelKind::Broadcast),
            ("ncclDevKernel_Generic_4", KernelKind::AnyExchange),
            (
                "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
                Collective,
            ),
            ("void deep_ep::internode_ll::dispatch<true, 7168>(void*, int)", Collective),
            ("void a::ep::combine<false, 8>(int4*, int)", Collective),
            ("void at::native::broadcast_add<float>(float*)", Compute),
            ("void flash::combine<float>(float*)", Compute),
            ("void pack<ncclDataType>(ncclComm*)", Compute),
        ] {
            assert_eq!(KernelKind::of(signature), kind, "{signature}");
        }
    }

    #[test]
    fn a_call_is_judged_alike_on_both_vendors() {
        for (functions, kind) in [
            ("cudaEventSynchronize hipDeviceSynchronize hsa_signal_wait_scacquire", CallKind::Wait),
            ("cudaGraphLaunch hipGraphLaunch", CallKind::GraphLaunch),
            ("cuLaunchKernelEx hipExtModuleLaunchKernel", CallKind::Launch),
            ("cuModuleLoadData hipModuleLoad", CallKind::ModuleLoad),
            ("cudaMalloc hipFreeAsync cuMemMap", CallKind::Allocation),
            ("cudaMemcpyAsync hipMemset", CallKind::Copy),
            ("cudaMemcpy hipMemcpyWithStream", CallKind::BlockingCopy),
            ("cudaEventQuery hipStreamQuery", CallKind::Poll),
            ("cudaEventRecord hipGetDevice", CallKind::Other),
        ] {
            for function in functions.split(' ') {
                assert_eq!(CallKind::of(function), kind, "{function}");
            }
        }
    }
}
