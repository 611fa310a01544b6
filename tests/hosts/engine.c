/* The GPU side of engine.py, in real time. */
#include "sim.h"
#include <sched.h>
#include <sys/mman.h>

enum { LAYERS = 4, EXCHANGE_NS = 50000, MAX_STEPS = 1 << 16, RIVALS = 16 };

/* The ranks are forked from one process, and meet here. */
static struct {
  pthread_barrier_t barrier;
  _Atomic uint64_t last_arrival[2];
} *job;
static const void *all_reduce;
static uint32_t synchronize_function, malloc_function, exchanges;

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

/* The all-reduce ends once the last rank has come to it. */
static void await_exchange(void *arrival) {
  static uint64_t times[MAX_STEPS][2];
  uint64_t start = *(uint64_t *)arrival;
  _Atomic uint64_t *last = &job->last_arrival[exchanges % 2];
  uint64_t known = *last;
  while (known < start && !atomic_compare_exchange_weak(last, &known, start)) {}
  pthread_barrier_wait(&job->barrier);
  uint64_t end = *last + EXCHANGE_NS;
  sleep_until(&end);
  times[exchanges - 1][0] = start;
  times[exchanges - 1][1] = end;
  sim->finish(times, exchanges);
}

static void exchange(uint64_t arrival) {
  struct work work = usual;
  work.kernel = all_reduce;
  work.ticket = ++exchanges;
  if (exchanges > MAX_STEPS) abort();
  submit(launch_function, &work);
  uint64_t launched = now();
  if (arrival < launched) arrival = launched;
  sim->call(&(struct call){.function = synchronize_function, .body = await_exchange, .argument = &arrival});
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
  if (job) exchange(end);
  else call_until(synchronize_function, end);
}

void allocate(long nanoseconds) { call_until(malloc_function, now() + nanoseconds); }

static void *spin(void *end) {
  while (now() < (uint64_t)end) {}
  return NULL;
}

/* Has the caller share one CPU with many other threads for that long. */
void lose_cpu(long nanoseconds) {
  cpu_set_t all, one;
  pthread_t rivals[RIVALS];
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  uint64_t end = now() + nanoseconds;
  for (int i = 0; i < RIVALS; i++) pthread_create(&rivals[i], NULL, spin, (void *)end);
  spin((void *)end);
  sched_setaffinity(0, sizeof all, &all);
  for (int i = 0; i < RIVALS; i++) pthread_join(rivals[i], NULL);
}
