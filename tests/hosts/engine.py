"""An inference server on a simulated GPU, with no ranges, that stalls or idles as it is told.

Its last line is JSON: the stalls that it made, and its median step in the even and in the odd
quarters of a second.
"""

import argparse
import ctypes
import gc
import json
import mmap
import os
import queue
import random
import signal
import socket
import subprocess
import threading
import time

STEP_NS = 5_000_000
PR_SET_DUMPABLE = 4
PHASE_NS = 250_000_000
step_lengths = ([], [])


def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def time_waited_for_cpu():
    with open("/proc/thread-self/schedstat") as numbers:
        return int(numbers.read().split()[1])


def later(seconds, action, *arguments):
    threading.Timer(seconds, action, arguments).start()


def trim_sessions(seconds):
    gc.enable()
    sessions = []
    for _ in range(5000):
        sessions.append([sessions])


def free_blocks(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        gc.collect()


def detokenize(seconds):
    # A call through PyDLL keeps the GIL.
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def share_gil(seconds):
    thread = threading.Thread(target=detokenize, args=(seconds,), name="detokenizer")
    thread.start()


def build_grammar(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(number * number for number in range(200))


def load_adapter(seconds):
    reader, writer = os.pipe()
    later(seconds, os.write, writer, b".")
    os.read(reader, 1)


def update_cache(seconds):
    lock = threading.Semaphore(0)
    later(seconds, lock.release)
    lock.acquire()


def back_off(seconds):
    time.sleep(seconds)


def halt(seconds):
    subprocess.Popen(["sh", "-c", f"sleep {seconds}; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)


def pin_buffer(seconds):
    end = time.monotonic() + seconds
    pages = 4096
    while time.monotonic() < end:
        with mmap.mmap(-1, pages * mmap.PAGESIZE) as buffer:
            buffer[:: mmap.PAGESIZE] = bytes(pages)


def grow_pool(seconds):
    gpu.allocate(ctypes.c_long(int(seconds * 1e9)))


def sample_tokens(seconds):
    gpu.lose_cpu(ctypes.c_long(int(seconds * 1e9)))


def exceed_quota(seconds):
    with open(os.environ["CGROUP"] + "/cgroup.procs", "w") as members:
        members.write("0")
    build_grammar(seconds)


def die(seconds):
    """Its peers are killed that much later."""
    print(json.dumps({"stalls": []}), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def tear_down(seconds):
    time.sleep(1.5)
    die(seconds)


def halt_and_die(seconds):
    subprocess.Popen(["sh", "-c", f"sleep 1.5; kill -KILL {os.getpid()}"])
    print(json.dumps({"stalls": []}), flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)


STALLS = {
    "gc": trim_sessions,
    "collect": free_blocks,
    "gil": share_gil,
    "running": build_grammar,
    "io": load_adapter,
    "lock": update_cache,
    "sleep": back_off,
    "stopped": halt,
    "page_faults": pin_buffer,
    "api_call": grow_pool,
    "cpu_starved": sample_tokens,
    "throttled": exceed_quota,
    "ended": die,
    "ended_slowly": tear_down,
    "ended_stopped": halt_and_die,
}


def make_heap(stalls):
    """Lists that no collection has seen yet, so many that one takes about as long as is asked."""
    gc.disable()
    seconds = sum(length for kind, length in stalls if kind == "gc") / 1000
    if not seconds:
        return []
    gc.collect()
    items = [[] for _ in range(100_000)]
    # In this order each of them misses the cache, so that less memory takes longer.
    random.Random(1).shuffle(items)
    gc.collect()
    sample = [items[:] for _ in range(10)]
    began = time.thread_time()
    gc.collect(0)
    count = len(sample) * seconds / (time.thread_time() - began)
    # The sample fitted in the cache, and each of these takes about twice as long.
    return [items[:] for _ in range(int(count / 2))]


def stalling(options, step):
    """Takes `options.steps` steps before each stall, and after the last."""
    made = []
    for kind, milliseconds in options.stall:
        for _ in range(options.steps):
            step()
        start, waited = now(), time_waited_for_cpu()
        STALLS[kind](milliseconds / 1000)
        step()
        length = now() - start
        starved = (time_waited_for_cpu() - waited) / length
        made.append(
            {"kind": kind, "start_ns": start, "duration_ns": length, "starved": starved}
        )
    for _ in range(options.steps):
        step()
    return made


def step():
    start = now()
    gpu.step(ctypes.c_long(options.step_ns))
    step_lengths[start // PHASE_NS % 2].append(now() - start)


def schedule(options, connection):
    def hand_out():
        connection.send(b".")
        connection.recv(1)

    heap = make_heap(options.stall)
    connection.recv(1)
    made = stalling(options, hand_out)
    print(json.dumps({"stalls": made, "heap": len(heap)}), flush=True)


def work(connection):
    connection.send(b".")
    while connection.recv(1):
        step()
        connection.send(b".")


def send_bursts(options, send):
    for milliseconds in options.pauses:
        time.sleep(milliseconds / 1000)
        for _ in range(options.steps):
            send(b".")
            time.sleep(options.step_ns / 1e9)
    send(b"q")


def serve(options):
    ours, theirs = socket.socketpair()
    requests = queue.Queue()
    reader, writer = os.pipe()

    def block():
        return ours.recv(1)

    def spin():
        while True:
            try:
                return ours.recv(1, socket.MSG_DONTWAIT)
            except BlockingIOError:
                pass

    def take():
        return os.read(reader, 1)

    receive, send = {
        "blocking": (block, theirs.send),
        "polling": (spin, theirs.send),
        "queue": (requests.get, requests.put),
        "own": (take, lambda request: os.write(writer, request)),
    }[options.idle]
    threading.Thread(target=send_bursts, args=(options, send)).start()
    while receive() != b"q":
        step()


def descend(depth, then):
    return descend(depth - 1, then) if depth else then()


def keep_house(number, closing):
    """Half of these threads wake ten times a second, and the others never."""
    while not closing.wait(0.1 if number % 2 else None):
        pass


def run_rank(options, rank):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    closing = threading.Event()
    keepers = []
    for number in range(options.threads - 1):
        arguments = (options.depth, lambda number=number: keep_house(number, closing))
        keepers.append(threading.Thread(target=descend, args=arguments, daemon=True))
        keepers[-1].start()
    if rank != options.stalled_rank:
        extra = len(options.stall)
        options.steps += extra * (options.steps + 1)
        options.stall = []
    heap = make_heap(options.stall)
    gpu.open_gpu()
    made = descend(options.depth, lambda: stalling(options, step))
    # CPython 3.10 can crash if a daemon thread wakes while the interpreter shuts down.
    closing.set()
    for keeper in keepers:
        keeper.join()
    if rank == options.stalled_rank:
        medians = [
            sorted(lengths)[len(lengths) // 2] for lengths in step_lengths if lengths
        ]
        print(
            json.dumps({"stalls": made, "heap": len(heap), "step_ns": medians}),
            flush=True,
        )


def launch_ranks(options):
    children = set()
    for rank in range(options.ranks):
        child = os.fork()
        if not child:
            return run_rank(options, rank)
        children.add(child)
    while children:
        child, status = os.wait()
        children.remove(child)
        if os.WIFSIGNALED(status) and children:
            time.sleep(options.stall[-1][1] / 1000)
            for child in children:
                os.kill(child, signal.SIGKILL)
            return None


def parse_stall(text):
    kind, milliseconds = text.split(":")
    return kind, int(milliseconds)


parser = argparse.ArgumentParser()
parser.add_argument("library")
parser.add_argument("--stall", type=parse_stall, action="append", default=[])
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--step-ns", type=int, default=STEP_NS)
parser.add_argument("--ranks", type=int, default=1)
parser.add_argument("--stalled-rank", type=int, default=0)
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--depth", type=int, default=0)
parser.add_argument(
    "--scheduler", action="store_true", help="it stalls, in a process of its own"
)
parser.add_argument("--idle", help="how the server waits for requests")
parser.add_argument(
    "--pauses", type=json.loads, help="the milliseconds before each burst"
)
parser.add_argument("--undumpable", action="store_true")
options = parser.parse_args()
if options.undumpable:
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
gpu = ctypes.CDLL(options.library)

if options.idle:
    gpu.open_gpu()
    serve(options)
    print(json.dumps({"stalls": []}))
elif options.scheduler:
    to_worker, to_scheduler = socket.socketpair()
    if os.fork():
        to_scheduler.close()
        schedule(options, to_worker)
        to_worker.close()
        os.wait()
    else:
        to_worker.close()
        gpu.open_gpu()
        work(to_scheduler)
elif options.ranks == 1:
    run_rank(options, 0)
else:
    gpu.open_job(options.ranks)
    launch_ranks(options)
