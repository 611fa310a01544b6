/* Blocks SIGTERM only after the tool's threads exist, and takes it with sigwait. Any of those
 * threads that had it unblocked would take it instead, and the process would die. */
#include "sim.h"

int main(void) {
  sigset_t set;
  int received;
  open_vendor(), launch(10), sim->synchronize();
  sigemptyset(&set), sigaddset(&set, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), SIGTERM);
  usleep(100000);
  sigwait(&set, &received);
  printf("received %d\n", received);
}
