/* Forks while other threads launch. argv[1] says what the children do: exit, exec or gpu.
 * With "early", the fork comes after the library is loaded but before the GPU is used. */
#include "sim.h"

static atomic_bool stop;
enum { THREADS = 2, LAUNCHES_EACH = 5000, CHILDREN = 20 };

static void *launcher(void *unused) {
  for (int i = 0; i < LAUNCHES_EACH / 10; i++) launch(10), usleep(stop ? 0 : 200);
  return unused;
}

static void child(const char *what) {
  sim->annotate(PUSH, "child", 0);
  if (!strcmp(what, "exec")) execlp("true", "true", NULL);
  if (strcmp(what, "exit")) open_vendor(), launch(7), sim->synchronize();
  sim->annotate(POP, NULL, 0);
  exit(0);
}

int main(int count, char **arguments) {
  bool early = !strcmp(arguments[count - 1], "early");
  pthread_t threads[THREADS];
  map_vendor();
  sim->annotate(PUSH, "parent", 0);
  if (!early) open_vendor();
  for (int i = 0; !early && i < THREADS; i++) pthread_create(&threads[i], NULL, launcher, NULL);
  for (int i = 0, status; i < CHILDREN; i++) {
    if (!fork()) child(arguments[1]);
    if (wait(&status) < 0 || status) return printf("a child ended with %d\n", status), 1;
  }
  stop = true;
  for (int i = 0; !early && i < THREADS; i++) pthread_join(threads[i], NULL);
  sim->annotate(POP, NULL, 0);
  sim->synchronize();
  puts("done");
}
