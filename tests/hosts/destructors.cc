// Makes events from the destructors of thread-local objects and of keys, and from a static one's.
#include <dlfcn.h>
#include <pthread.h>
#include <cstdio>
#include <thread>

extern "C" void open_gpu(), step(), wait_for_gpu();

struct Last {
  ~Last() { step(); }
};
thread_local Last per_thread;
Last at_exit;

int main() {
  pthread_key_t key;
  open_gpu();
  step();
  pthread_key_create(&key, [](void *) { step(); });
  for (int i = 0; i < 50; i++) {
    std::thread([&] {
      (void)&per_thread;
      pthread_setspecific(key, &key);
      if (i % 2) step();
    }).join();
  }
  wait_for_gpu();
  std::puts("done");
}
