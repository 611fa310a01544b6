/* Counts what a thread does beside computing: allocations, page faults, sleeps and system calls. */
#pragma once
#include "sim.h"
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>

struct tally {
  long allocations, faults, sleeps;
  /* Of the events that were watched, those that made a system call. */
  long watched, calling;
};

static __thread struct tally own;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { return own.allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return own.allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return own.allocations++, __libc_realloc(old, size); }
void *aligned_alloc(size_t alignment, size_t size) { return own.allocations++, __libc_memalign(alignment, size); }
int posix_memalign(void **out, size_t alignment, size_t size) { return !(*out = aligned_alloc(alignment, size)); }

/* Linux's syscall user dispatch needs no privilege: while the selector is set, a system call raises
 * SIGSYS instead. A signal is slow, so a thread stops watching after this many. */
enum { MOST_SIGNALS = 200, USER_DISPATCH = 59, SYSCALL_BYTES = 2 };
static __thread volatile char selector;
static __thread volatile bool is_watching;

#ifdef __x86_64__
/* Lets the rest of the event's calls through, and makes this one again. */
static void on_system_call(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  selector = 0;
  is_watching = ++own.calling < MOST_SIGNALS;
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] -= SYSCALL_BYTES;
}

static void watch_system_calls(void) {
  sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO}, NULL);
  is_watching = !prctl(USER_DISPATCH, 1L, 0L, 0L, &selector);
}
#else
static void watch_system_calls(void) {}
#endif

static inline void begin_event(void) { own.watched += selector = is_watching; }
static inline void end_event(void) { selector = 0; }

/* Adds the thread's counts so far to `sum`, or with a `sign` of -1 takes them away. */
static void add_tally(struct tally *sum, int sign) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  sum->allocations += sign * own.allocations;
  sum->faults += sign * (usage.ru_minflt + usage.ru_majflt);
  sum->sleeps += sign * usage.ru_nvcsw;
  sum->watched += sign * own.watched;
  sum->calling += sign * own.calling;
}
