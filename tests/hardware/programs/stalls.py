"""Real stalls. Each function gets one ready, and gives what then causes it."""

import gc
import os
import threading
import time

SECONDS = 0.4


def seconds_of(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def collection(engine):
    gc.disable()
    sessions = []
    while seconds_of(gc.collect) < SECONDS / 2:
        sessions += [[] for _ in range(len(sessions) // 2 + 500_000)]

    def trim_sessions():
        gc.collect()
        return len(sessions)

    return trim_sessions


def gil(engine):
    # `sum` over a range runs in C, and so never lets another thread have the GIL.
    trial = 2_000_000
    count = int(trial * SECONDS / seconds_of(lambda: sum(range(trial))))

    def hold_the_gil():
        return sum(range(count))

    return threading.Timer(0.05, hold_the_gil).start


def allocation(engine):
    return engine.allocate


def triton(engine):
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("triton-cache")
    import triton_kernel

    return triton_kernel.compile_and_launch


def kernel(engine):
    return engine.long_kernel


def late_rank(engine):
    def fall_behind():
        if os.environ["RANK"] == "1":
            time.sleep(SECONDS)

    return fall_behind
