/* Each thread's ranges are its own: among more threads than there are seats, in threads that get the
 * stack of one that has ended, and in a forked child. It prints how many depths were wrong. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 300, STACK_BYTES = 256 << 10 };
static pthread_t threads[THREADS];
static pthread_barrier_t all_here;
static pthread_key_t key;
static atomic_int wrong;

static void end_middle(void *unused) { (void)unused, wrong += nvtxRangePop() != 1; }

/* It leaves one range open, and another to a destructor that runs after gputrail's. */
static void *run(void *unused) {
  wrong += nvtxRangePushA("outer") != 0;
  wrong += nvtxRangePushA("middle") != 1;
  pthread_setspecific(key, &key);
  pthread_barrier_wait(&all_here);
  pthread_barrier_wait(&all_here);
  wrong += nvtxRangePushA("inner") != 2;
  wrong += nvtxRangePop() != 2;
  return unused;
}

static void begin_threads(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_barrier_init(&all_here, NULL, THREADS + 1);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], &attributes, run, NULL);
  pthread_barrier_wait(&all_here);
}

static void end_threads(void) {
  pthread_barrier_wait(&all_here);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

int main(void) {
  int status;
  nvtxRangePushA("main");
  pthread_key_create(&key, end_middle);
  begin_threads();
  if (!fork()) {
    begin_threads();
    end_threads();
    _exit(wrong || nvtxRangePop() != 0);
  }
  wait(&status);
  end_threads();
  begin_threads();
  end_threads();
  printf("%d wrong, and the child gave %d\n", wrong + nvtxRangePop(), status);
}
