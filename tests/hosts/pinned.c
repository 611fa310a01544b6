/* Starts the vendor on a thread that is pinned to one CPU, and real-time if that is permitted. Then it
 * prints the policy and the number of CPUs of its main thread, and of each of gputrail's. */
#include "sim.h"
#include <glob.h>
#include <sched.h>

static void *start_vendor(void *unused) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  open_vendor();
  return unused;
}

static void describe(pid_t thread) {
  cpu_set_t cpus;
  if (sched_getaffinity(thread, sizeof cpus, &cpus) == 0) printf("%d %d\n", sched_getscheduler(thread), CPU_COUNT(&cpus));
}

int main(void) {
  pthread_t starter;
  glob_t names;
  pthread_create(&starter, NULL, start_vendor, NULL);
  pthread_join(starter, NULL);
  describe(getpid());
  glob("/proc/self/task/*/comm", 0, NULL, &names);
  for (size_t i = 0; i < names.gl_pathc; i++) {
    char name[16] = "";
    FILE *file = fopen(names.gl_pathv[i], "r");
    if (file && fgets(name, sizeof name, file) && strstr(name, "gputrail-")) describe(atoi(names.gl_pathv[i] + strlen("/proc/self/task/")));
  }
}
