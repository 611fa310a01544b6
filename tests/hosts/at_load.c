/* A library that starts the GPU runtime from its constructor, as PyTorch's do on ROCm. The tool is
 * then set up while this thread holds the dynamic loader's lock. */
#include "sim.h"

__attribute__((constructor)) static void at_load(void) { open_vendor(); }

void work(void) { launch(6), sim->synchronize(); }
