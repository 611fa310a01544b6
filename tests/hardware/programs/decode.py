"""A small transformer's decode, driven by the lines of its standard input.

It speaks as workload.cc does: `account` prints one line of JSON. The only argument is
the device, which is `cuda` on ROCm too.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found, unused-ignore]

LAYERS, HEADS, CONTEXT, VOCABULARY, BATCH = 4, 8, 128, 4096, 4
WARM_UP_STEPS = 20
LAUNCHES_IN_A_BATCH = 50


class Model:
    """Every tensor keeps its address from step to step, so a graph can replay one."""

    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        # The CPU only tries the program out.
        kind, width = (torch.float32, 32) if device == "cpu" else (torch.float16, 512)
        self.width = width

        def weights(*shape: int) -> torch.Tensor:
            return torch.randn(*shape).div(width**0.5).to(kind).to(device)

        cache = (BATCH, HEADS, CONTEXT, width // HEADS)
        matrices = [(width, 3 * width), (width, width), (width, 4 * width)]
        shapes = [*matrices, (4 * width, width), cache, cache]
        self.layers = [[weights(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.embedding = weights(VOCABULARY, width)
        self.tokens = torch.zeros(BATCH, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def step(self) -> None:
        width, state = self.width, self.embedding[self.tokens]
        for project, mix, widen, narrow, keys, values in self.layers:
            projected = torch.layer_norm(state, [width]) @ project
            query, key, value = projected.view(BATCH, 3, HEADS, 1, -1).unbind(1)
            keys.index_copy_(2, self.position, key)
            values.index_copy_(2, self.position, value)
            scores = query @ keys.transpose(2, 3) / (width // HEADS) ** 0.5
            state = state + (scores.softmax(-1) @ values).view(BATCH, width) @ mix
            hidden = torch.layer_norm(state, [width]) @ widen
            state = state + torch.nn.functional.gelu(hidden) @ narrow
        self.tokens.copy_((state @ self.embedding.T).argmax(-1))
        self.position.add_(1).remainder_(CONTEXT)


class Program:
    def __init__(self, device: str) -> None:
        self.device = device
        self.bodies: dict[str, Callable[[], object]] = {}
        self.timings: list[int] = []
        self.profiler: torch.profiler.profile | None = None

    def open(self) -> None:
        model = Model(self.device)
        number = torch.zeros(1, device=self.device)

        def launches() -> object:
            for _ in range(LAUNCHES_IN_A_BATCH):
                number.add_(1)
            return number.item()

        def eager() -> object:
            model.step()
            # The copy to the host waits for the step, as in a server.
            return model.tokens.tolist()

        self.model = model
        self.bodies = {"launches": launches, "eager": eager}
        for _ in range(WARM_UP_STEPS):
            launches()
            eager()

    def capture(self) -> None:
        replay: Callable[[], object] = self.model.step
        if self.device != "cpu":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.model.step()
            replay = graph.replay
        self.bodies["graph"] = lambda: (replay(), self.model.tokens.tolist())

    def repeat(self, name: str, count: int) -> None:
        body = self.bodies[name]
        share = LAUNCHES_IN_A_BATCH if name == "launches" else 1
        for _ in range(count):
            began = time.perf_counter_ns()
            body()
            self.timings.append((time.perf_counter_ns() - began) // share)

    def run(self, verb: str, text: str) -> None:
        if verb == "open":
            self.open()
        elif verb == "capture":
            self.capture()
        elif verb in self.bodies:
            self.repeat(verb, int(text))
        elif verb == "push":
            torch.cuda.nvtx.range_push(text)  # type: ignore[no-untyped-call, unused-ignore]
        elif verb == "pop":
            torch.cuda.nvtx.range_pop()  # type: ignore[no-untyped-call, unused-ignore]
        elif verb == "profile":
            self.profiler = torch.profiler.profile()
            self.profiler.start()
        elif verb == "export" and self.profiler:
            self.profiler.stop()
            self.profiler.export_chrome_trace(text)
        elif verb == "account":
            facts = {"pid": os.getpid()}
            print(json.dumps({"facts": facts, "timings": self.timings}), flush=True)
            self.timings = []
        else:
            sys.exit(f"no such command: {verb}")


def main() -> None:
    program = Program(sys.argv[1])
    for line in sys.stdin:
        verb, _, text = line.strip().partition(" ")
        program.run(verb, text)


if __name__ == "__main__":
    main()
