/* gpu.h on a simulated vendor, so that the suite's own logic can be tested with no GPU. */
#include "../../hosts/sim.h"
#include "gpu.h"

/* suite/machine.py needs this to work out the simulators' counter values. */
enum { SHORT_NANOSECONDS = 1000 };

static const void *kernels[3];
static int graph_nodes;

__attribute__((constructor)) static void map_at_load(void) { map_vendor(); }

static void call(const char *name) { sim->call(&(struct call){.function = function(name)}); }

static struct work kernel_work(enum gpu_kernel kernel, int stream, unsigned blocks, uint64_t nanoseconds) {
  return (struct work){
      .kernel = kernels[kernel],
      .stream = 7 + stream,
      .duration = kernel == GPU_SPIN && nanoseconds ? nanoseconds : SHORT_NANOSECONDS,
      .grid = {blocks, 1, 1},
      .block = {GPU_BLOCK_THREADS, 1, 1},
  };
}

void gpu_open(void) {
  const char *names[] = {"_Z4tickm", "_Z4nodem", "_Z4spinm"};
  sim->open(NULL);
  for (int i = 0; i < 3; i++) kernels[i] = sim->load(names[i], 16, 0);
}

int gpu_wave_threads(void) { return GPU_BLOCK_THREADS; }

void gpu_launch(enum gpu_kernel kernel, int stream, unsigned blocks, uint64_t nanoseconds) {
  struct work work = kernel_work(kernel, stream, blocks, nanoseconds);
  submit(launch_function, &work);
}

void gpu_capture(int nodes) {
  bool is_cuda = !strcmp(getenv("SIM_PREFIX"), "cuda");
  if (is_cuda) call("cuStreamBeginCapture");
  for (graph_nodes = 0; graph_nodes < nodes; graph_nodes++) call("LaunchKernel");
  if (is_cuda) call("cuStreamEndCapture");
}

void gpu_replay(void) {
  struct work nodes[graph_nodes];
  for (int i = 0; i < graph_nodes; i++) nodes[i] = kernel_work(GPU_NODE, 0, 1, 0);
  sim->call(&(struct call){.function = function("GraphLaunch"), .graph = 3, .work = nodes, .work_count = graph_nodes});
}

void gpu_transfer(enum gpu_direction kind, size_t bytes) {
  const enum kind kinds[] = {HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, MEMSET};
  struct work work = {.kind = kinds[kind], .stream = 7, .duration = SHORT_NANOSECONDS, .bytes = bytes};
  submit(function(kind == GPU_FILL ? "MemsetAsync" : "MemcpyAsync"), &work);
}

static void wait_for_gpu(void *unused) { sim->synchronize(); }

void gpu_synchronize(void) {
  sim->call(&(struct call){.function = function("DeviceSynchronize"), .body = wait_for_gpu});
}

void gpu_reset(void) { call("DeviceReset"); }

void gpu_push(const char *name) { sim->annotate(PUSH, name, 0); }
void gpu_pop(void) { sim->annotate(POP, NULL, 0); }
void gpu_mark(const char *name) { sim->annotate(MARK, name, 0); }

static void sleep_for(void *nanoseconds) { usleep(*(uint64_t *)nanoseconds / 1000); }

/* For simulated_engine.py. */
void simulated_slow_allocation(uint64_t nanoseconds) {
  sim->call(&(struct call){.function = function("Malloc"), .body = sleep_for, .argument = &nanoseconds});
}
