"""A transformer's decode step in PyTorch. The device is `cuda` on ROCm too."""

import os

import torch
import torch.distributed
from torch.nn import functional

# Layers take turns with as few sets of weights as outgrow any GPU's cache. Each step then
# reads as much memory as the real model's does, and a dozen processes fit on one GPU.
DISTINCT_BYTES = 512 << 20
PINNED_BYTES = 2 << 30
# About half a second.
LONG_KERNEL_CYCLES = 1_000_000_000


class Model:
    """Every tensor keeps its address from step to step, so a graph can replay one."""

    def __init__(self, shape, device):
        torch.manual_seed(0)
        self.shape = shape
        self.device = device
        self.kind = torch.float32 if device == "cpu" else torch.bfloat16
        self.layers = []
        while len(self.layers) < shape.layers and self.layer_bytes() < DISTINCT_BYTES:
            self.layers.append(self.new_layer())
        self.embedding = self.weights(shape.vocabulary, shape.width)
        self.rotation = self.weights(shape.head_width)
        self.tokens = torch.zeros(shape.batch, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def weights(self, *sizes):
        random = torch.randn(*sizes, dtype=self.kind, device=self.device)
        return random.div_(sizes[-1] ** 0.5)

    def new_layer(self):
        shape = self.shape
        projected = (shape.heads + 2 * shape.key_heads) * shape.head_width
        cache = (shape.batch, shape.key_heads, shape.context, shape.head_width)
        return [
            self.weights(projected, shape.width),
            self.weights(shape.width, shape.heads * shape.head_width),
            self.weights(2 * shape.hidden, shape.width),
            self.weights(shape.width, shape.hidden),
            self.weights(*cache),
            self.weights(*cache),
        ]

    def layer_bytes(self):
        return sum(tensor.nbytes for layer in self.layers for tensor in layer)

    def normalised(self, state):
        # One kernel in every release of PyTorch, as a server's fused RMS norm is.
        return functional.layer_norm(state, [self.shape.width])

    def layer(self, state, project, mix, widen, narrow, keys, values):
        shape = self.shape
        projected = functional.linear(self.normalised(state), project)
        heads = projected.view(shape.batch, -1, 1, shape.head_width)
        counts = [shape.heads, shape.key_heads, shape.key_heads]
        query, key, value = heads.split(counts, dim=1)
        keys.index_copy_(2, self.position, key * self.rotation)
        values.index_copy_(2, self.position, value)
        # The queries that share a key head go in as one sequence.
        grouped = (shape.batch, shape.key_heads, -1, shape.head_width)
        query = (query * self.rotation).reshape(grouped)
        attended = functional.scaled_dot_product_attention(query, keys, values)
        state = state + functional.linear(attended.reshape(shape.batch, -1), mix)
        gate, up = functional.linear(self.normalised(state), widen).chunk(2, dim=1)
        change = functional.linear(functional.silu(gate) * up, narrow)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(change)
        return state + change

    def step(self):
        state = self.embedding[self.tokens]
        for index in range(self.shape.layers):
            state = self.layer(state, *self.layers[index % len(self.layers)])
        scores = functional.linear(self.normalised(state), self.embedding)
        self.tokens.copy_(scores.argmax(-1))
        self.position.add_(1).remainder_(self.shape.context)


class Engine:
    def __init__(self, device):
        self.device = device
        # The CPU only tries the program out.
        self.has_gpu = device != "cpu"
        self.profiler = None
        self.kept = []

    def open(self, shape):
        self.model = Model(shape, self.device)
        self.replay = self.model.step
        self.results = [
            torch.zeros(shape.batch, dtype=torch.long, pin_memory=self.has_gpu)
            for _ in range(2)
        ]

    def join(self, rank, ranks):
        """Comes before `open`. Each layer then ends in an all-reduce."""
        os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        os.environ["NCCL_IB_DISABLE"] = "1"
        if self.has_gpu:
            torch.cuda.set_device(rank % torch.cuda.device_count())
            if torch.cuda.device_count() < ranks:
                # NCCL lets ranks share a GPU only if it takes them for different hosts.
                os.environ["NCCL_HOSTID"] = f"rank-{rank}"
        store = torch.distributed.FileStore("rendezvous", ranks)
        backend = "nccl" if self.has_gpu else "gloo"
        torch.distributed.init_process_group(
            backend, store=store, rank=rank, world_size=ranks
        )

    def close(self):
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def launch(self):
        self.model.step()

    def capture(self):
        if self.has_gpu:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.model.step()
            self.replay = graph.replay

    def fetch(self):
        """Starts to copy the step's tokens to the host, and gives what waits for them."""
        self.results.reverse()
        self.results[0].copy_(self.model.tokens, non_blocking=True)
        if not self.has_gpu:
            return lambda: None
        copied = torch.cuda.Event()
        copied.record()
        return copied.synchronize

    def push(self, name):
        torch.cuda.nvtx.range_push(name)

    def pop(self):
        torch.cuda.nvtx.range_pop()

    def start_profiler(self):
        self.profiler = torch.profiler.profile()
        self.profiler.start()

    def stop_profiler(self, path):
        self.profiler.stop()
        if path:
            self.profiler.export_chrome_trace(path)

    def allocate(self):
        self.kept.append(torch.empty(PINNED_BYTES, dtype=torch.uint8, pin_memory=True))

    def long_kernel(self):
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
