/* Says which signals it was started with blocked and ignored, and then each that it gets, until SIGUSR2. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  sigset_t all, blocked;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &blocked);
  setlinebuf(stdout);
  printf("%d", getpid());
  for (int signal = 1; signal < 32; signal++) {
    struct sigaction action;
    sigaction(signal, NULL, &action);
    if (sigismember(&blocked, signal)) printf(" blocked %d", signal);
    if (action.sa_handler == SIG_IGN) printf(" ignored %d", signal);
  }
  puts(fcntl(0, F_GETFD) < 0 ? " no input" : "");
  for (int signal; !sigwait(&all, &signal) && signal != SIGUSR2;) printf("%d\n", signal);
  puts("end");
}
