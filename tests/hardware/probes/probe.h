// What the probes share. Each asks CUPTI one question with no gputrail loaded, and prints the answer.
//
// A probe that cannot ask its question exits with 1. After `trying`, a crash or a hang is the answer.
#pragma once
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <cupti.h>
#include <mutex>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

#define REQUIRE(call) require(int(call), #call)

inline void require(int status, const char *call) {
  if (status == 0) return;
  fprintf(stderr, "%s failed with error %d\n", call, status);
  _exit(1);
}

inline void expect(bool holds, const char *otherwise) {
  if (!holds) fprintf(stderr, "%s\n", otherwise), _exit(1);
}

inline void trying(const char *what) { printf("trying %s\n", what), fflush(stdout); }

inline uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * uint64_t{1000000000} + time.tv_nsec;
}

__global__ void tick() {}

__global__ void spin(uint64_t nanoseconds) {
  uint64_t began, time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  while (time - began < nanoseconds);
}

// Not `<<<>>>`, which calls another function from CUDA 13 on.
inline cudaError_t launch_tick(cudaStream_t stream = nullptr, unsigned blocks = 1) {
  return cudaLaunchKernel((const void *)tick, dim3(blocks), dim3(32), nullptr, 0, stream);
}

inline cudaError_t launch_spin(uint64_t nanoseconds, cudaStream_t stream = nullptr) {
  void *arguments[] = {&nanoseconds};
  return cudaLaunchKernel((const void *)spin, dim3(1), dim3(32), arguments, 0, stream);
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Makes the context and loads both kernels.
inline void warm_up() {
  REQUIRE(launch_tick());
  REQUIRE(launch_spin(0));
  REQUIRE(cudaDeviceSynchronize());
}

struct Kernel {
  uint64_t start, end;
  uint32_t id, stream, channel;
  const void *name_address;
  std::string name;
};

// Leaked, since CUPTI's thread may deliver during exit.
struct Delivered {
  std::mutex lock;
  std::vector<Kernel> kernels;
  int broken_walks = 0;
  bool is_ignored = false;
};
inline Delivered &delivered = *new Delivered;

inline void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  *size = 1 << 20, *max_records = 0, *buffer = (uint8_t *)malloc(*size);
}

inline void CUPTIAPI read_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t length) {
  std::lock_guard<std::mutex> held(delivered.lock);
  CUpti_Activity *record = nullptr;
  CUptiResult status = CUPTI_ERROR_MAX_LIMIT_REACHED;
  while (!delivered.is_ignored && (status = cuptiActivityGetNextRecord(buffer, length, &record)) == CUPTI_SUCCESS)
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      auto &kernel = *(CUpti_ActivityKernel9 *)record;
      delivered.kernels.push_back({kernel.start, kernel.end, kernel.correlationId, kernel.streamId,
                                   kernel.channelID, kernel.name, kernel.name ? kernel.name : ""});
    }
  delivered.broken_walks += status != CUPTI_ERROR_MAX_LIMIT_REACHED;
  free(buffer);
}

inline void CUPTIAPI ignore_callback(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}

inline CUpti_SubscriberHandle subscribe(CUpti_CallbackFunc callback = ignore_callback) {
  CUpti_SubscriberHandle subscriber;
  REQUIRE(cuptiSubscribe(&subscriber, callback, nullptr));
  return subscriber;
}

inline void record_kinds(std::initializer_list<CUpti_ActivityKind> kinds) {
  REQUIRE(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
  for (auto kind : kinds) REQUIRE(cuptiActivityEnable(kind));
}

// The kernels delivered since the last time, in the order of their launches.
inline std::vector<Kernel> take_kernels(uint32_t flags = 0) {
  cuptiActivityFlushAll(flags);
  // A buffer can come back just after the flush.
  usleep(10000);
  std::lock_guard<std::mutex> held(delivered.lock);
  std::vector<Kernel> kernels;
  kernels.swap(delivered.kernels);
  std::stable_sort(kernels.begin(), kernels.end(), [](auto &a, auto &b) { return a.id < b.id; });
  return kernels;
}

// Exit handlers are no part of any question.
inline int finish() { return fflush(stdout), _exit(0), 0; }
