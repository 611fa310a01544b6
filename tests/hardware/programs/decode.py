"""A server's decode loop, driven by the lines of its standard input.

It speaks as workload.cc does: `account` prints one line of JSON. The first argument is
PyTorch's device, or else the library that simulated.c makes. A second is a number of
ranks, which then all get each line.
"""

import json
import os
import subprocess
import sys
import time

import stalls
from shapes import SHAPES

WARM_UP_STEPS = 5


def boot_time():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Server:
    def __init__(self, engine, ranks):
        self.engine = engine
        self.ranks = ranks
        self.serving_loop = "eager"
        self.timings = []
        self.facts = {"pid": os.getpid()}

    def steps(self, loop, count):
        """`ahead` launches each graph before it waits for the one before, as vLLM does."""
        engine = self.engine
        launch = engine.launch if loop == "eager" else engine.replay
        awaited = []
        began = time.perf_counter_ns()
        for _ in range(count):
            launch()
            awaited.append(engine.fetch())
            if loop != "ahead" or len(awaited) > 1:
                awaited.pop(0)()
            ended = time.perf_counter_ns()
            self.timings.append(ended - began)
            began = ended
        for wait in awaited:
            wait()

    def stall(self, name):
        """Steps go on for long enough before and after it that it stands out."""
        cause = getattr(stalls, name)(self.engine)
        self.serve(seconds=2.5)
        self.facts["stall_began_ns"] = boot_time()
        cause()
        self.serve(seconds=1)

    def serve(self, seconds):
        """Ranks must agree on the number of steps, so they count them and not the time."""
        if self.ranks > 1:
            return self.steps(self.serving_loop, int(seconds * 100))
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.steps(self.serving_loop, 1)

    def run(self, verb, text):
        engine = self.engine
        if verb == "open":
            engine.open(SHAPES[text or "tiny"])
            self.steps("eager", WARM_UP_STEPS)
            self.timings = []
        elif verb == "capture":
            engine.capture()
            self.serving_loop = "graph"
        elif verb in ("eager", "graph", "ahead"):
            self.steps(verb, int(text))
        elif verb == "stall":
            self.stall(text)
        elif verb == "push":
            engine.push(text)
        elif verb == "pop":
            engine.pop()
        elif verb == "profile":
            engine.start_profiler()
        elif verb == "export":
            engine.stop_profiler(text)
        elif verb == "account":
            print(
                json.dumps({"facts": self.facts, "timings": self.timings}), flush=True
            )
            self.timings = []
        else:
            sys.exit(f"no such command: {verb}")


def new_engine(device):
    if device.endswith(".so"):
        from simulated_engine import Engine
    else:
        from torch_engine import Engine
    return Engine(device)


def start_peers(ranks):
    """Rank 0 starts the others, whose accounts nobody reads."""
    os.environ["RANK"] = "0"
    return [
        subprocess.Popen(
            [sys.executable, *sys.argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "RANK": str(rank), "IS_PEER": "1"},
        )
        for rank in range(1, ranks)
    ]


def main():
    ranks = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    peers = [] if "IS_PEER" in os.environ else start_peers(ranks)
    engine = new_engine(sys.argv[1])
    if ranks > 1:
        engine.join(int(os.environ["RANK"]), ranks)
    server = Server(engine, ranks)
    for line in sys.stdin:
        for peer in peers:
            print(line, end="", file=peer.stdin, flush=True)
        verb, _, text = line.strip().partition(" ")
        server.run(verb, text)
    for peer in peers:
        peer.stdin.close()
    engine.close()
    if any(peer.wait() for peer in peers):
        sys.exit("another rank failed")


if __name__ == "__main__":
    main()
