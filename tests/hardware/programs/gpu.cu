// gpu.h on a real GPU. HIP names its functions as CUDA does, so nvcc and hipcc both compile this.
#include "gpu.h"
#include <cstdio>
#include <cstdlib>

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#include <rocprofiler-sdk-roctx/roctx.h>
#define API(name) hip##name
#define RANGES(name) roctx##name
#else
#include <nvtx3/nvToolsExt.h>
#define API(name) cuda##name
#define RANGES(name) nvtx##name
#endif

#define CALL(name, ...) require(API(name)(__VA_ARGS__), #name)

static void require(API(Error_t) status, const char *function) {
  if (status == API(Success)) return;
  fprintf(stderr, "%s failed: %s\n", function, API(GetErrorString)(status));
  exit(1);
}

// A clock that does not follow the GPU's frequency.
__device__ static uint64_t wall_clock() {
#ifdef __HIPCC__
  return wall_clock64();
#else
  uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
#endif
}

__global__ void tick(uint64_t) {}
__global__ void node(uint64_t) {}
__global__ void spin(uint64_t ticks) {
  for (uint64_t began = wall_clock(); wall_clock() - began < ticks;) {}
}

static API(Stream_t) streams[GPU_STREAMS];
static API(GraphExec_t) graph;
static void *on_host, *on_device[2];
static int wall_kilohertz = 1000000, wave_threads = 32;

void gpu_open(void) {
  for (auto &stream : streams) CALL(StreamCreateWithFlags, &stream, API(StreamNonBlocking));
  for (auto &buffer : on_device) CALL(Malloc, &buffer, GPU_BUFFER_BYTES);
  // Pinned, since a copy of pageable memory may be split.
#ifdef __HIPCC__
  CALL(HostMalloc, &on_host, GPU_BUFFER_BYTES, hipHostMallocDefault);
  CALL(DeviceGetAttribute, &wall_kilohertz, hipDeviceAttributeWallClockRate, 0);
  CALL(DeviceGetAttribute, &wave_threads, hipDeviceAttributeWarpSize, 0);
#else
  CALL(MallocHost, &on_host, GPU_BUFFER_BYTES);
#endif
}

int gpu_wave_threads(void) { return wave_threads; }

void gpu_launch(enum gpu_kernel kernel, int stream, unsigned blocks, uint64_t nanoseconds) {
  const void *kernels[] = {(const void *)tick, (const void *)node, (const void *)spin};
  uint64_t ticks = nanoseconds * wall_kilohertz / 1000000;
  void *arguments[] = {&ticks};
  CALL(LaunchKernel, kernels[kernel], dim3(blocks), dim3(GPU_BLOCK_THREADS), arguments, 0, streams[stream]);
}

void gpu_capture(int nodes) {
  API(Graph_t) captured;
  CALL(StreamBeginCapture, streams[0], API(StreamCaptureModeGlobal));
  while (nodes--) gpu_launch(GPU_NODE, 0, 1, 0);
  CALL(StreamEndCapture, streams[0], &captured);
  CALL(GraphInstantiateWithFlags, &graph, captured, 0);
}

void gpu_replay(void) { CALL(GraphLaunch, graph, streams[0]); }

void gpu_transfer(enum gpu_direction kind, size_t bytes) {
  switch (kind) {
  case GPU_TO_DEVICE: return CALL(MemcpyAsync, on_device[0], on_host, bytes, API(MemcpyHostToDevice), streams[0]);
  case GPU_TO_HOST: return CALL(MemcpyAsync, on_host, on_device[0], bytes, API(MemcpyDeviceToHost), streams[0]);
  case GPU_ON_DEVICE:
    return CALL(MemcpyAsync, on_device[1], on_device[0], bytes, API(MemcpyDeviceToDevice), streams[0]);
  case GPU_FILL: return CALL(MemsetAsync, on_device[0], 1, bytes, streams[0]);
  }
}

void gpu_synchronize(void) { CALL(DeviceSynchronize); }
void gpu_reset(void) { CALL(DeviceReset); }

void gpu_push(const char *name) { RANGES(RangePushA)(name); }
void gpu_pop(void) { RANGES(RangePop)(); }
void gpu_mark(const char *name) { RANGES(MarkA)(name); }
