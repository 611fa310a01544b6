/* The simulated vendor for hosts that are not written in C. */
#include "sim.h"

void open_gpu(void) { open_vendor(); }
void wait_for_gpu(void) { sim->synchronize(); }

void mark(void) {
  if (!sim) map_vendor();
  sim->annotate(MARK, "mark", 0);
}

void step(void) { sim->annotate(PUSH, "step", 0), launch(1), sim->annotate(POP, NULL, 0); }
