// Questions about kernel records. argv[1] names one.
#include "probe.h"
#include <dlfcn.h>
#include <map>

// The driver's stub library is not in every toolkit, so it is not linked.
#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

static void trace_kernels() { subscribe(), record_kinds({CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL}); }

// Whether a name's address is used again for another name, once its module is unloaded.
static void names() {
  constexpr int MODULES = 100;
  trace_kernels();
  std::map<const void *, std::string> seen;
  int reused = 0, wrong = 0;
  for (int index = 0; index < MODULES; index++) {
    const std::string name = "generated_" + std::to_string(1000 + index);
    const std::string code = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry " + name + "() { ret; }\n";
    CUmodule module;
    CUfunction function;
    REQUIRE(DRIVER(cuModuleLoadData)(&module, code.c_str()));
    REQUIRE(DRIVER(cuModuleGetFunction)(&function, module, name.c_str()));
    REQUIRE(DRIVER(cuLaunchKernel)(function, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr));
    REQUIRE(cudaDeviceSynchronize());
    trying("to read a name after its module is unloaded");
    REQUIRE(DRIVER(cuModuleUnload)(module));
    const auto kernels = take_kernels();
    expect(kernels.size() == 1, "a launch did not give one record");
    wrong += kernels[0].name != name;
    reused += !seen.emplace(kernels[0].name_address, name).second;
  }
  printf("of %d names, %d had an earlier one's address and %d were wrong\n", MODULES, reused, wrong);
}

// Whether work on one channel overlaps. There are more streams here than a context has channels.
static void channels() {
  trace_kernels();
  std::vector<cudaStream_t> streams(48);
  std::generate(streams.begin(), streams.end(), new_stream);
  for (int round = 0; round < 20; round++)
    for (auto stream : streams) REQUIRE(launch_spin(round % 2 ? 300000 : 0, stream));
  REQUIRE(cudaDeviceSynchronize());
  auto kernels = take_kernels();
  expect(!kernels.empty(), "no kernel was recorded");
  std::sort(kernels.begin(), kernels.end(), [](auto &a, auto &b) { return a.start < b.start; });
  std::map<uint32_t, uint64_t> channel_ends, stream_ends;
  int on_channel = 0, on_stream = 0;
  for (const Kernel &kernel : kernels) {
    uint64_t &channel_end = channel_ends[kernel.channel], &stream_end = stream_ends[kernel.stream];
    on_channel += kernel.start < channel_end, on_stream += kernel.start < stream_end;
    channel_end = std::max(channel_end, kernel.end), stream_end = std::max(stream_end, kernel.end);
  }
  printf("of %zu kernels on %zu channels, %d overlap another on their channel and %d on their stream\n",
         kernels.size(), channel_ends.size(), on_channel, on_stream);
}

// What a forced flush gives for a kernel that is over, one that runs, and one queued behind it.
static void forced_flush() {
  trace_kernels();
  REQUIRE(launch_tick());
  REQUIRE(launch_spin(2000000000));
  REQUIRE(launch_tick());
  usleep(300000);
  trying("a forced flush under a running kernel");
  uint64_t began = now();
  const auto kernels = take_kernels(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  uint64_t took = now() - began;
  REQUIRE(cudaDeviceSynchronize());
  printf("done, running, queued:");
  for (const Kernel &kernel : kernels) printf(" (%s, %s)", kernel.start ? "start" : "0", kernel.end ? "end" : "0");
  const size_t later = take_kernels().size();
  printf("; in %.0f ms; %zu came later; %d buffers ended in an error\n", took / 1e6, later, delivered.broken_walks);
}

static uint64_t CUPTIAPI real_time() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * uint64_t{1000000000} + time.tv_nsec;
}

// Whether kernels follow a clock that is registered late, and then again for each session.
static void clocks() {
  constexpr uint64_t SLACK = 1000000;
  printf("kernels off the clock in each session:");
  for (int session = 0; session < 4; session++) {
    auto subscriber = subscribe();
    REQUIRE(cuptiActivityRegisterTimestampCallback(now));
    record_kinds({CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL});
    uint64_t began = now();
    for (int i = 0; i < 20; i++) REQUIRE(launch_tick()), REQUIRE(cudaDeviceSynchronize());
    uint64_t ended = now();
    REQUIRE(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    const auto kernels = take_kernels();
    int off = 0;
    for (const Kernel &kernel : kernels) off += kernel.start + SLACK < began || kernel.end > ended + SLACK;
    printf(" %d of %zu,", off, kernels.size());
    REQUIRE(cuptiActivityRegisterTimestampCallback(real_time));
    REQUIRE(cuptiUnsubscribe(subscriber));
    sleep(1);
  }
  puts(" with 1 s between");
}

int main(int, char **arguments) {
  const std::map<std::string, void (*)()> questions = {
      {"names", names}, {"channels", channels}, {"forced-flush", forced_flush}, {"clocks", clocks}};
  warm_up();
  questions.at(arguments[1])();
  return finish();
}
