"""What torch_engine.py offers, on a simulated vendor. The library is simulated.c."""

import ctypes

# Those of gpu.h.
GPU_SPIN = 2
GPU_TO_HOST = 1

KERNELS_IN_A_LAYER = 14
KERNEL_NS = 20_000
STALL_NS = 600_000_000


class Engine:
    def __init__(self, library):
        self.gpu = ctypes.CDLL(library)

    def open(self, shape):
        self.kernels = shape.layers * KERNELS_IN_A_LAYER
        self.gpu.gpu_open()

    def close(self):
        pass

    def spin(self, nanoseconds):
        self.gpu.gpu_launch(GPU_SPIN, 0, 1, ctypes.c_uint64(nanoseconds))

    def launch(self):
        for _ in range(self.kernels):
            self.spin(KERNEL_NS)

    def capture(self):
        self.gpu.gpu_capture(self.kernels)

    def replay(self):
        self.gpu.gpu_replay()

    def fetch(self):
        """The simulators have no events, so the wait is for all work."""
        self.gpu.gpu_transfer(GPU_TO_HOST, ctypes.c_size_t(64))
        return self.gpu.gpu_synchronize

    def allocate(self):
        self.gpu.simulated_slow_allocation(ctypes.c_uint64(STALL_NS))

    def long_kernel(self):
        self.spin(STALL_NS)
