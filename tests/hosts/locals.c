/* Has LOCAL_KIB of thread-local variables, which glibc takes out of every thread's stack. */
#include "sim.h"

__thread volatile char scratch[LOCAL_KIB << 10];

int main(void) {
  scratch[0] = 1;
  open_vendor(), launch(10), sim->synchronize();
}
