/* A GPU program that does what each line of its standard input says. */
#include "sim.h"
#include <dirent.h>
#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Every thread of the library reads the clock as it works. Taking that call over lets a test hold
 * one of them still, or make it panic, with no help from the library. */
static const char *_Atomic frozen, *_Atomic broken;

static bool is_named(const char *wanted) {
  char name[16];
  return wanted && !prctl(PR_GET_NAME, name) && !strcmp(name, wanted);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  static int (*_Atomic real)(clockid_t, struct timespec *);
  if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
  while (is_named(frozen)) usleep(1000);
  if (is_named(broken)) return errno = EINVAL, -1;
  return real(clock, time);
}

static long steps_each;
static pthread_barrier_t all_alive;

static void *steps(void *wait_for_all) {
  for (long step = 0; step < steps_each; step++) {
    sim->annotate(PUSH, "outer", 0), sim->annotate(PUSH, "inner", 0);
    launch(1);
    sim->annotate(POP, NULL, 0), sim->annotate(POP, NULL, 0);
    if (wait_for_all && step == 0) pthread_barrier_wait(&all_alive);
  }
  return NULL;
}

static void run_threads(long count, bool at_once) {
  pthread_t *threads = calloc(count, sizeof *threads);
  pthread_barrier_init(&all_alive, NULL, count);
  for (long i = 0; i < count; i++) {
    pthread_create(&threads[i], NULL, steps, at_once ? threads : NULL);
    if (!at_once) pthread_join(threads[i], NULL);
  }
  for (long i = 0; at_once && i < count; i++) pthread_join(threads[i], NULL);
  free(threads);
}

static uint64_t started[16];
static void *end_range(void *slot) { return sim->annotate(END, NULL, started[(long)slot]), NULL; }

/* Each launch has a range name and a kernel name that were never used before. */
static void launch_new_names(long count) {
  static long serial;
  const void *kernels[256];
  for (struct work work = usual; count > 0; count -= 256) {
    for (int i = 0; i < 256; i++) {
      char name[80];
      sprintf(name, "request %ld", ++serial), sim->annotate(PUSH, name, 0);
      sprintf(name, "_ZN3jit22generated_%012ldIfEEvPT_", serial);
      work.kernel = kernels[i] = sim->load(name, 32, 0);
      submit(launch_function, &work);
      sim->annotate(POP, NULL, 0);
    }
    sim->synchronize();
    for (int i = 0; i < 256; i++) sim->unload(kernels[i]);
  }
}

/* The library's threads, how often they have gone to sleep, and how many are not asleep. The one that
 * looks for a daemon is counted apart. */
static void print_status(void) {
  long descriptors = 0, sleeps = 0, looks = 0, awake = 0;
  DIR *directory = opendir("/proc/self/fd");
  while (readdir(directory)) descriptors++;
  closedir(directory);
  directory = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(directory));) {
    char line[512];
    sprintf(line, "/proc/self/task/%s/status", task->d_name);
    FILE *status = task->d_name[0] == '.' ? NULL : fopen(line, "r");
    bool ours = status && fgets(line, sizeof line, status) && strstr(line, "gputrail-");
    long *count = ours && strstr(line, "gputrail-daemon") ? &looks : &sleeps;
    while (ours && fgets(line, sizeof line, status))
      if (!strncmp(line, "voluntary_ctxt_switches:", 24)) *count += atol(line + 24);
      else if (!strncmp(line, "State:", 6)) awake += line[7] != 'S';
    if (status) fclose(status);
  }
  closedir(directory);
  printf("{\"resident\":%ld,\"peak\":%ld,\"threads\":%ld,\"descriptors\":%ld,\"sleeps\":%ld,\"looks\":%ld,\"addresses\":%ld,\"awake\":%ld,\"enabled\":%u}\n",
         own_status("VmRSS"), own_status("VmHWM"), own_status("Threads"), descriptors, sleeps, looks, own_status("VmSize"), awake, sim->enabled());
}

/* Takes all the memory that the limits allow, or with a `keep` of false gives it back. */
static void hoard(bool keep) {
  static void **first;
  for (size_t size = 1 << 24; keep && size >= sizeof first; size /= 4)
    for (void **block; (block = malloc(size)); first = block) *block = first;
  for (void **next; !keep && first; first = next) next = *first, free(first);
}

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* Launches `count` kernels, each while the one before still runs, so that the GPU is never idle. */
static void launch_ahead(long count) {
  for (uint64_t began = now(), done = 0; count--; done++) {
    launch(1);
    while (now() < began + done * usual.duration) usleep(200);
  }
}

static void call_with_copies(uint32_t through, uint32_t graph, enum kind kind, long count) {
  struct work all[count];
  for (int i = 0; i < count; i++) all[i] = usual, all[i].kind = kind, all[i].bytes = 8;
  sim->call(&(struct call){.function = through, .graph = graph, .work = all, .work_count = count});
}

/* The node in the middle never ends. */
static void launch_hanging_graph(long count) {
  struct work all[count];
  for (int i = 0; i < count; i++) all[i] = usual, all[i].ticket = i >= count / 2;
  sim->call(&(struct call){.function = function("GraphLaunch"), .graph = 3, .work = all, .work_count = count});
}

static void launch_one(void *unused) { launch(1); }

static void run(const char *verb, char *text) {
  long n[6] = {0};
  char word[128] = "";
  sscanf(text, "%ld %ld %ld %ld %ld %ld", n, n + 1, n + 2, n + 3, n + 4, n + 5);
  if (text[0] > '9') sscanf(text, "%127s %ld %ld", word, n, n + 1);
  struct work work = usual;
  pthread_t thread;
#define ON(name) else if (!strcmp(verb, name))
  if (!*verb) return;
  ON("open") open_vendor();
  ON("kernel") usual.kernel = sim->load(text, 32, 0);
  ON("resources") usual.kernel = sim->load("_Z6kerneli", n[0], n[1]), usual.dynamic_shared = n[2];
  ON("unload") sim->unload(usual.kernel);
  ON("shape") for (int i = 0; i < 3; i++) usual.grid[i] = n[i], usual.block[i] = n[3 + i];
  ON("numbered") numbered = true;
  ON("device") usual.device = n[0];
  ON("stream") usual.stream = n[0];
  ON("duration") usual.duration = n[0];
  ON("launch") launch(n[0]);
  ON("through") submit(function(word), &usual);
  ON("transfer") work.kind = n[0], work.bytes = n[1], submit(function(word), &work);
  ON("call") sim->call(&(struct call){.function = function(word), .result = n[0]});
  ON("unseen") submit(UNSEEN, &usual);
  ON("hang") work.ticket = 1, submit(launch_function, &work);
  ON("graph") call_with_copies(function("GraphLaunch"), 3, KERNEL, n[0]);
  ON("hanging-graph") launch_hanging_graph(n[0]);
  ON("inside") sim->call(&(struct call){.function = function(word), .body = launch_one});
  ON("batch") call_with_copies(function("MemcpyBatchAsync"), 0, HOST_TO_DEVICE, n[0]);
  ON("ahead") launch_ahead(n[0]);
  ON("behind") work.due = now(), work.start = work.due - n[0] * 1000000, submit(launch_function, &work);
  ON("hoard") hoard(n[0]);
  ON("close") for (int fd = n[0]; fd <= n[1]; fd++) close(fd);
  ON("descriptor-limit") setrlimit(RLIMIT_NOFILE, &(struct rlimit){n[0], n[0]});
  ON("push") sim->annotate(PUSH, text, 0);
  ON("pop") sim->annotate(POP, NULL, 0);
  ON("mark") sim->annotate(MARK, text, 0);
  ON("name") sim->annotate(NAME_THREAD, text, 0);
  ON("start") started[n[0]] = sim->annotate(START, word, 0);
  ON("end") pthread_create(&thread, NULL, end_range, (void *)n[0]), pthread_join(thread, NULL);
  ON("steps") steps_each = n[0], steps(NULL);
  ON("threads") steps_each = n[1], run_threads(n[0], true);
  ON("churn") steps_each = 1, run_threads(n[0], false);
  ON("background") while (n[0]--) pthread_create(&thread, NULL, launch_for_ever, NULL);
  ON("new-names") launch_new_names(n[0]);
  ON("sync") sim->synchronize();
  ON("sleep") usleep(n[0] * 1000);
  ON("freeze") frozen = *text ? strdup(text) : NULL;
  ON("break") broken = strdup(text);
  ON("file-size") setrlimit(RLIMIT_FSIZE, &(struct rlimit){n[0], n[0]});
  ON("reuse-descriptors") for (int fd = 3; fd < 32; fd++) dup2(1, fd);
  ON("say") puts(text);
  ON("status") print_status();
  ON("exit") exit(n[0]);
  ON("_exit") _exit(n[0]);
  ON("raise") raise(n[0]);
  else fprintf(stderr, "no such command: %s\n", verb), exit(99);
}

int main(void) {
  char *line = NULL;
  size_t size;
  setlinebuf(stdout);
  map_vendor();
  while (getline(&line, &size, stdin) > 0) {
    char *text = line;
    text[strcspn(text, "\n")] = 0;
    const char *verb = strsep(&text, " ");
    run(verb, text ? text : "");
  }
  sim->synchronize();
  puts("done");
}
