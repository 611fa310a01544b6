/* Calls the tool's entry point from several threads at once, again, and after closing the library. */
#include "sim.h"

static pthread_barrier_t together;

static void *enter(void *entry) {
  pthread_barrier_wait(&together);
  open_vendor();
  return entry ? (void *)(long)((int (*)(void))entry)() : NULL;
}

static void *race(void *entry) {
  pthread_barrier_wait(&together);
  sim->annotate(MARK, "first", 0);
  return entry ? (void *)(long)((int (*)(void))entry)() : NULL;
}

int main(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
  void *entry = tool && !strcmp(getenv("SIM_PREFIX"), "cuda") ? dlsym(tool, "InitializeInjection") : NULL;
  pthread_t threads[8];
  map_vendor();
  /* The driver maps CUPTI before it calls the tool, but our own calls may get there first. */
  if (entry && !dlopen(getenv("SIM_CUPTI_LIBRARY"), RTLD_NOW)) return 99;
  pthread_barrier_init(&together, NULL, 8);
  for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, i ? race : enter, entry);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
  launch(5);
  if (tool) dlclose(tool);
  usleep(100000);
  launch(5), sim->synchronize();
  puts("done");
}
