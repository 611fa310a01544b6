/* The GPU side of engine.py, in real time. */
#include "sim.h"
#include <sched.h>
#include <sys/mman.h>

enum { LAYERS = 4, EXCHANGE_NS = 50000 };

/* The ranks are forked from one process, and meet here. */
static struct {
  pthread_barrier_t barrier;
  _Atomic uint64_t last_arrival[2];
} *job;
static const void *all_reduce;
static uint32_t synchronize_function, malloc_function;

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void sleep_until(void *end) {
  uint64_t time = *(uint64_t *)end;
  clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &(struct timespec){time / 1000000000, time % 1000000000}, NULL);
}

static void call_until(uint32_t through, uint64_t end) {
  sim->call(&(struct call){.function = through, .body = sleep_until, .argument = &end});
}

void open_job(int ranks) {
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrier_init(&job->barrier, &shared, ranks);
}

void open_gpu(void) {
  open_vendor();
  synchronize_function = function("StreamSynchronize");
  malloc_function = function("Malloc");
  all_reduce = sim->load("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 96, 0);
  if (job) pthread_barrier_wait(&job->barrier);
}

/* The all-reduce's end is known only when the last rank has come, so it is told of afterwards. */
static void exchange(uint64_t launched, uint64_t arrival) {
  static int turn;
  _Atomic uint64_t *last = &job->last_arrival[turn++ % 2];
  uint64_t known = *last;
  while (known < arrival && !atomic_compare_exchange_weak(last, &known, arrival)) {}
  pthread_barrier_wait(&job->barrier);
  uint64_t end = *last + EXCHANGE_NS;
  struct work work = usual;
  work.kernel = all_reduce;
  work.start = arrival;
  work.duration = end - arrival;
  work.due = end;
  sim->call(&(struct call){.function = launch_function, .start = launched, .duration = 100, .work = &work, .work_count = 1});
  sleep_until(&end);
  sim->call(&(struct call){.function = synchronize_function, .start = launched + 200, .duration = now() - launched - 200});
}

void step(long nanoseconds) {
  struct work work = usual;
  work.duration = nanoseconds / LAYERS;
  uint64_t end = 0;
  for (int layer = 0; layer < LAYERS; layer++) {
    uint64_t soonest = now() + 20000;
    work.start = end > soonest ? end : soonest;
    work.due = end = work.start + work.duration;
    submit(launch_function, &work);
  }
  if (job) exchange(now(), end);
  else call_until(synchronize_function, end);
}

void allocate(long nanoseconds) { call_until(malloc_function, now() + nanoseconds); }

static void *spin(void *end) {
  while (now() < (uint64_t)end) {}
  return NULL;
}

/* Gives the caller's CPU to another thread for that long. The caller keeps its low priority. */
void lose_cpu(long nanoseconds) {
  cpu_set_t one;
  pthread_t rival;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  uint64_t end = now() + nanoseconds;
  pthread_create(&rival, NULL, spin, (void *)end);
  sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
  while (now() < end) sched_yield();
  pthread_join(rival, NULL);
}
