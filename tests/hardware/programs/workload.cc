// A GPU program that does what each line of its standard input says, and keeps a ledger of it.
// `account` prints the ledger as one line of JSON, and starts a new one.
#include "gpu.h"
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

using std::string;

// By table, then by the name that a trace gives the thing.
static std::map<string, std::map<string, uint64_t>> ledger;
static std::mutex ledger_lock;
static std::vector<uint64_t> timings;
static thread_local std::vector<string> open_paths;
static int graph_nodes;

static uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * uint64_t{1000000000} + time.tv_nsec;
}

static void enter(const string &table, const string &name, uint64_t count) {
  std::lock_guard<std::mutex> held(ledger_lock);
  ledger[table][name] += count;
}

static void enter_kernels(gpu_kernel kernel, uint64_t count) {
  const char *names[] = {"tick", "node", "spin"};
  enter("kernels", names[kernel], count);
  for (const string &path : open_paths) enter("ranges", path, count);
}

static void account() {
  ledger["facts"]["pid"] = getpid();
  ledger["facts"]["block_waves"] = GPU_BLOCK_THREADS / gpu_wave_threads();
  std::cout << '{';
  for (const auto &[table, rows] : ledger) {
    const char *separator = "";
    std::cout << '"' << table << "\":{";
    for (const auto &[name, count] : rows) std::cout << separator << '"' << name << "\":" << count, separator = ",";
    std::cout << "},";
  }
  std::cout << "\"timings\":[";
  for (size_t i = 0; i < timings.size(); i++) std::cout << (i ? "," : "") << timings[i];
  std::cout << "]}" << std::endl;
  ledger.clear(), timings.clear();
}

static void push(const string &name) {
  gpu_push(name.c_str());
  open_paths.push_back(open_paths.empty() ? name : open_paths.back() + " > " + name);
}

static void pop() { gpu_pop(), open_paths.pop_back(); }

static void launch(gpu_kernel kernel, int stream = 0, unsigned blocks = 1, uint64_t nanoseconds = 0) {
  gpu_launch(kernel, stream, blocks, nanoseconds);
  enter_kernels(kernel, 1), enter("calls", "LaunchKernel", 1);
  if (kernel == GPU_SPIN) enter("nanoseconds", "spin", nanoseconds);
}

// A kernel's first launch loads it, which may wait for the whole GPU.
static void open_and_warm_up() {
  gpu_open();
  for (gpu_kernel kernel : {GPU_TICK, GPU_NODE, GPU_SPIN}) launch(kernel);
  gpu_synchronize();
}

static void transfers(size_t bytes) {
  const char *names[] = {"Memcpy HtoD", "Memcpy DtoH", "Memcpy DtoD", "Memset"};
  for (gpu_direction kind : {GPU_TO_DEVICE, GPU_TO_HOST, GPU_ON_DEVICE, GPU_FILL}) {
    // Each kind has its own size, so that a mix-up shows.
    size_t own = bytes + 4096 * kind;
    gpu_transfer(kind, own);
    enter("transfers", names[kind], 1), enter("bytes", names[kind], own);
    enter("calls", kind == GPU_FILL ? "MemsetAsync" : "MemcpyAsync", 1);
  }
}

static void threads(long count, long launches) {
  std::vector<std::thread> all;
  for (long index = 0; index < count; index++)
    all.emplace_back([=] {
      push("thread " + string(1, char('a' + index)));
      for (long i = 0; i < launches + index; i++) launch(GPU_TICK, index % GPU_STREAMS);
      pop();
    });
  for (auto &thread : all) thread.join();
}

static void step(long gpu_microseconds, long host_microseconds) {
  push("step");
  launch(GPU_TICK);
  std::this_thread::sleep_for(std::chrono::microseconds(host_microseconds));
  ledger["facts"]["launched_ns"] = now();
  launch(GPU_SPIN, 0, 1, gpu_microseconds * 1000);
  gpu_synchronize();
  ledger["facts"]["finished_ns"] = now();
  pop();
}

// The time for each launch of a batch, with its share of the wait at the end.
static void time_launches(long batches, long each) {
  for (long batch = 0; batch < batches; batch++) {
    uint64_t began = now();
    for (long i = 0; i < each; i++) gpu_launch(GPU_TICK, 0, 1, 0);
    gpu_synchronize();
    timings.push_back((now() - began) / each);
  }
  enter_kernels(GPU_TICK, batches * each), enter("calls", "LaunchKernel", batches * each);
}

// A child with launches prints a ledger of its own. It ends with `exit`, which runs the handlers.
static void run_child(long launches) {
  pid_t child = fork();
  if (child == 0) {
    if (launches) {
      ledger.clear();
      open_and_warm_up();
      while (launches--) launch(GPU_TICK);
      gpu_synchronize();
      account();
    }
    exit(0);
  }
  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
    fprintf(stderr, "a forked child ended with status %d\n", status), exit(1);
}

static void run(const string &verb, const string &text) {
  long a = 0, b = 0, c = 0;
  std::istringstream(text) >> a >> b >> c;
  if (verb == "open") open_and_warm_up();
  else if (verb == "tick") while (a--) launch(GPU_TICK, 0, b ? b : 1);
  else if (verb == "node") while (a--) launch(GPU_NODE, 0, b ? b : 1);
  else if (verb == "spin") launch(GPU_SPIN, b, 1, a * 1000);
  else if (verb == "capture") gpu_capture(graph_nodes = a), enter("calls", "LaunchKernel", a);
  else if (verb == "replay") while (a--) gpu_replay(), enter_kernels(GPU_NODE, graph_nodes), enter("calls", "GraphLaunch", 1);
  else if (verb == "transfers") while (a--) transfers(b);
  else if (verb == "threads") threads(a, b);
  else if (verb == "steps") while (a--) step(b, c);
  else if (verb == "time") time_launches(a, b);
  else if (verb == "fork") run_child(a);
  else if (verb == "push") push(text);
  else if (verb == "pop") pop();
  else if (verb == "mark") gpu_mark(text.c_str());
  else if (verb == "sync") gpu_synchronize();
  else if (verb == "reset") gpu_reset();
  else if (verb == "sleep") std::this_thread::sleep_for(std::chrono::milliseconds(a));
  else if (verb == "account") account();
  else fprintf(stderr, "no such command: %s\n", verb.c_str()), exit(2);
}

int main() {
  for (string verb, text; std::cin >> verb && std::getline(std::cin, text);) run(verb, text.erase(0, 1));
}
