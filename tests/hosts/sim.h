/* Drives a simulated vendor from C. The types are those of sim/common/src/workload.rs.
 * SIM_LIBRARY names the vendor's library, and SIM_PREFIX is "cuda" or "hip". */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum annotation { MARK, PUSH, POP, START, END, NAME_THREAD };
enum kind { KERNEL, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, HOST_TO_HOST, PEER, MEMSET,
            PAGEABLE_TO_DEVICE, DEVICE_TO_PAGEABLE };
#define UNSEEN UINT32_MAX

struct work {
  enum kind kind;
  uint32_t device, stream, ticket;
  const void *kernel;
  uint64_t start, duration, due, bytes;
  uint32_t grid[3], block[3], dynamic_shared;
};

struct call {
  uint32_t function, result, graph;
  uint64_t start, duration;
  const struct work *work;
  size_t work_count;
  void (*body)(void *);
  void *argument;
};

static const struct {
  uint32_t (*function)(const char *name);
  void (*open)(const void *machine);
  const void *(*load)(const char *name, uint32_t registers, uint32_t static_shared);
  void (*unload)(const void *kernel);
  bool (*call)(const struct call *);
  void (*finish)(const uint64_t (*times)[2], size_t count);
  void (*synchronize)(void);
  uint64_t (*annotate)(enum annotation, const char *text, uint64_t id);
  uint32_t (*enabled)(void);
} *sim;

static uint32_t launch_function;
/* Gives each launch one block more than the last, so that a trace tells them apart. */
static bool numbered;
static _Atomic uint32_t last_number;
static struct work usual = {.stream = 7, .duration = 20, .grid = {1, 1, 1}, .block = {32, 1, 1}};

/* A name such as "Malloc" gets the vendor's prefix. */
static inline uint32_t function(const char *name) {
  char whole[128];
  snprintf(whole, sizeof whole, "%s%s", name[0] < '_' && name[1] > '_' ? getenv("SIM_PREFIX") : "", name);
  return sim->function(whole);
}

static inline void map_vendor(void) {
  void *library = dlopen(getenv("SIM_LIBRARY"), RTLD_NOW);
  if (!library) fprintf(stderr, "%s\n", dlerror()), exit(99);
  sim = dlsym(library, "gputrail_sim");
  launch_function = function("LaunchKernel");
}

static inline void open_vendor(void) {
  if (!sim) map_vendor();
  sim->open(NULL);
  usual.kernel = sim->load("_Z6kerneli", 32, 0);
}

static inline void submit(uint32_t through, const struct work *work) {
  sim->call(&(struct call){.function = through, .work = work, .work_count = 1});
}

static inline void launch(long count) {
  while (count--) {
    struct work own;
    if (numbered) own = usual, own.grid[0] = ++last_number;
    submit(launch_function, numbered ? &own : &usual);
  }
}

static inline void *launch_for_ever(void *unused) {
  for (;;) launch(20), usleep(1000);
  return unused;
}

/* A number from /proc/self/status. Sizes are in KiB. */
static inline long own_status(const char *key) {
  char line[256];
  long value = -1;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, key, strlen(key))) value = atol(line + strlen(key) + 1);
  fclose(status);
  return value;
}
