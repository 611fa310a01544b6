/* The benchmark's program: bursts of launches, or of ranges, at a set overall rate.
 * Arguments: launch|range, how many, how many a second. Prints the launching thread's cost. */
#include "sim.h"

enum { BURST = 500, WARM_UP_SHARE = 5 };
static __thread long allocations;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
int posix_memalign(void **out, size_t alignment, size_t size) {
  return allocations++, !(*out = __libc_memalign(alignment, size));
}

static double seconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
  if (count != 4) return 2;
  bool ranges = !strcmp(arguments[1], "range");
  long bursts = atol(arguments[2]) / BURST, warm_up = bursts / WARM_UP_SHARE;
  double rate = atof(arguments[3]), spent = 0;
  open_vendor();
  /* As long as those of PyTorch's kernels. */
  usual.kernel = sim->load("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_", 32, 0);
  double began = seconds(CLOCK_MONOTONIC);
  for (long burst = 0; burst < bursts; burst++) {
    if (burst == warm_up) spent = allocations = 0;
    double before = seconds(CLOCK_THREAD_CPUTIME_ID);
    if (!ranges) launch(BURST);
    for (int i = 0; ranges && i < BURST; i++) sim->annotate(PUSH, "attention", 0), sim->annotate(POP, NULL, 0);
    spent += seconds(CLOCK_THREAD_CPUTIME_ID) - before;
    double ahead = began + (burst + 1) * BURST / rate - seconds(CLOCK_MONOTONIC);
    if (ahead > 0) usleep(ahead * 1e6);
  }
  long allocated = allocations;
  sim->synchronize();
  printf("{\"thread_ns\":%f,\"allocations\":%ld}\n", spent * 1e9 / ((bursts - warm_up) * BURST), allocated);
}
