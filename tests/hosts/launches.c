/* The benchmark's program. It starts the vendor and prints a line; on a line of input it runs its load
 * and prints another; at the end of input it exits. Both lines are JSON.
 *
 * Its arguments are those of `Load` in benches/overhead/load.rs, in order. An event is a launch, a
 * graph's node, or a push with its pop. The first fifth of each thread's events is a warm-up. */
#include "watch.h"

enum { BURST = 500, WARM_UP_SHARE = 5, MOST_THREADS = 64 };

static enum { BURSTS = 'b', PACED = 'p', GRAPHS = 'g', RANGES = 'r' } shape;
static long rate, threads, names, nodes;
/* A round is what is timed: a burst, one paced launch or one graph. These are for each thread. */
static long events_in_round, rounds, warm_up;
static const void **kernels;
static uint32_t graph_function;
static int64_t began;

struct thread {
  pthread_t id;
  struct work *work;
  int64_t *samples, cpu_ns, busy_ns;
  struct tally tally;
};

static int64_t read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static int64_t due(long round) { return began + 1e9 * round * events_in_round * threads / rate; }

static inline void launch_one(struct work *work, long *name) {
  work->kernel = kernels[*name];
  if (++*name == names) *name = 0;
  begin_event(), submit(launch_function, work), end_event();
}

static void run_round(struct work *work, long *name) {
  if (shape == GRAPHS) {
    begin_event();
    sim->call(&(struct call){.function = graph_function, .graph = 1, .work = work, .work_count = nodes});
    end_event();
  }
  for (int i = 0; shape == BURSTS && i < BURST; i++) launch_one(work, name);
  for (int i = 0; shape == RANGES && i < BURST; i++)
    begin_event(), sim->annotate(PUSH, "attention", 0), sim->annotate(POP, NULL, 0), end_event();
}

/* Samples are CPU time, and the thread sleeps between them. */
static void run_bursts(struct thread *thread) {
  for (long round = 0, name = 0; round < rounds; round++) {
    if (round == warm_up) watch_system_calls();
    if (round >= warm_up) add_tally(&thread->tally, -1);
    int64_t before = read_clock(CLOCK_THREAD_CPUTIME_ID);
    run_round(thread->work, &name);
    int64_t spent = read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
    thread->busy_ns += spent;
    if (round >= warm_up) add_tally(&thread->tally, 1), thread->samples[round - warm_up] = spent;
    int64_t ahead = due(round + 1) - read_clock(CLOCK_MONOTONIC);
    if (ahead > 0) usleep(ahead / 1000);
  }
}

/* Samples are real time, and the thread spins between them, since no sleep is short enough. */
static void run_paced(struct thread *thread) {
  for (long round = 0, name = 0; round < rounds; round++) {
    if (round == warm_up) watch_system_calls(), add_tally(&thread->tally, -1);
    int64_t before, start = due(round);
    while ((before = read_clock(CLOCK_MONOTONIC)) < start) continue;
    launch_one(thread->work, &name);
    if (round >= warm_up) thread->samples[round - warm_up] = read_clock(CLOCK_MONOTONIC) - before;
  }
  add_tally(&thread->tally, 1);
}

static void *run(void *argument) {
  struct thread *thread = argument;
  int64_t before = read_clock(CLOCK_THREAD_CPUTIME_ID);
  (shape == PACED ? run_paced : run_bursts)(thread);
  thread->cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
  return NULL;
}

static int compare(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void print_results(const struct thread *all, int64_t *samples, double seconds) {
  struct tally sum = {0};
  long count = threads * (rounds - warm_up), events = threads * rounds * events_in_round, pacing_ns = 0;
  for (const struct thread *thread = all; thread < all + threads; thread++) {
    sum.allocations += thread->tally.allocations, sum.faults += thread->tally.faults, sum.sleeps += thread->tally.sleeps;
    sum.watched += thread->tally.watched, sum.calling += thread->tally.calling;
    pacing_ns += thread->cpu_ns - thread->busy_ns;
  }
  qsort(samples, count, sizeof *samples, compare);
  long launched = shape == RANGES ? 0 : events;
  printf("{\"kernels\":%ld,\"api_calls\":%ld,\"ranges\":%ld,\"seconds\":%f,\"pacing_ns\":%ld,", launched,
         shape == GRAPHS ? threads * rounds : launched, events - launched, seconds, pacing_ns);
  printf("\"p50_ns\":%f,\"p999_ns\":%f,\"max_ns\":%f,", (double)samples[count / 2] / events_in_round,
         (double)samples[count * 999 / 1000] / events_in_round, (double)samples[count - 1] / events_in_round);
  printf("\"tallied\":%ld,\"allocations\":%ld,\"faults\":%ld,\"sleeps\":%ld,\"watched\":%ld,\"calling\":%ld}\n",
         count * events_in_round, sum.allocations, sum.faults, sum.sleeps, sum.watched * nodes, sum.calling);
}

int main(int count, char **arguments) {
  if (count != 7) return 2;
  shape = arguments[1][0];
  rate = atol(arguments[3]), threads = atol(arguments[4]), names = atol(arguments[5]), nodes = atol(arguments[6]);
  events_in_round = shape == PACED ? 1 : shape == GRAPHS ? nodes : BURST;
  rounds = atol(arguments[2]) / events_in_round / threads, warm_up = rounds / WARM_UP_SHARE;
  if (rounds < 1 || threads > MOST_THREADS) return 2;
  setvbuf(stdout, NULL, _IOLBF, 0);

  map_vendor();
  graph_function = function("GraphLaunch");
  int64_t before = read_clock(CLOCK_MONOTONIC);
  open_vendor();
  int64_t open_ns = read_clock(CLOCK_MONOTONIC) - before;

  kernels = malloc(names * sizeof *kernels);
  for (long name = 0; name < names; name++) {
    char text[256];
    /* As long as those of PyTorch's kernels. */
    snprintf(text, sizeof text, "_ZN2at6native29vectorized_elementwise_kernelILi%ldENS0_15CUDAFunctor_addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_", name + 4);
    kernels[name] = sim->load(text, 32, 0);
  }
  static struct thread all[MOST_THREADS];
  size_t sample_bytes = threads * (rounds - warm_up) * sizeof(int64_t);
  /* Touched now, so that its page faults are not counted. */
  int64_t *samples = memset(malloc(sample_bytes), 1, sample_bytes);
  for (long i = 0; i < threads; i++) {
    all[i].samples = samples + i * (rounds - warm_up);
    all[i].work = malloc(nodes * sizeof usual);
    for (long node = 0; node < nodes; node++)
      all[i].work[node] = usual, all[i].work[node].stream += i, all[i].work[node].kernel = kernels[node % names];
  }
  printf("{\"open_ns\":%ld}\n", open_ns);

  if (getchar() == EOF) return 0;
  began = read_clock(CLOCK_MONOTONIC);
  for (long i = 0; i < threads; i++) pthread_create(&all[i].id, NULL, run, &all[i]);
  for (long i = 0; i < threads; i++) pthread_join(all[i].id, NULL);
  double seconds = (read_clock(CLOCK_MONOTONIC) - began) / 1e9;
  sim->synchronize();
  print_results(all, samples, seconds);
  while (getchar() != EOF) continue;
}
