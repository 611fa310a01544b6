"""Runs GPU work in multiprocessing workers, from a parent that has already loaded the tool."""

import ctypes
import multiprocessing
import sys
import time


def work(library):
    gpu = ctypes.CDLL(library)
    gpu.open_gpu()
    for _ in range(25):
        gpu.step()
    gpu.wait_for_gpu()
    # Forked workers end with _exit, which may cost the last 2 s.
    time.sleep(2)


if __name__ == "__main__":
    method, library = sys.argv[1:]
    ctypes.CDLL(library).mark()
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=work, args=(library,)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print([worker.exitcode for worker in workers])
