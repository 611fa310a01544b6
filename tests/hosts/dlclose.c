/* Loads the tool as the driver would, and closes it while its threads run. */
#include "sim.h"

int main(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
  if (tool) ((int (*)(void))dlsym(tool, "InitializeInjection"))(), dlclose(tool);
  usleep(300000);
  puts("done");
}
