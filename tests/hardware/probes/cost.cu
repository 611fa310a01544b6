// What CUPTI adds to a launch: the same loop before and after it is put in the state that argv[1] names.
#include "probe.h"

// The median over batches, of the launching thread's time alone.
static double nanoseconds_for_each_launch() {
  constexpr int BATCHES = 600, EACH = 100;
  std::vector<uint64_t> times;
  for (int batch = 0; batch < BATCHES; batch++) {
    uint64_t began = now();
    for (int i = 0; i < EACH; i++) launch_tick();
    times.push_back(now() - began);
    REQUIRE(cudaDeviceSynchronize());
  }
  std::sort(times.begin(), times.end());
  return double(times[BATCHES / 2]) / EACH;
}

int main(int, char **arguments) {
  const std::string state = arguments[1];
  const auto calls = CUPTI_ACTIVITY_KIND_RUNTIME, kernels = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  delivered.is_ignored = true;
  warm_up();
  double before = nanoseconds_for_each_launch();
  auto subscriber = subscribe();
  if (state == "callbacks") REQUIRE(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API));
  else if (state == "api-records") record_kinds({calls});
  else if (state == "kernel-records") record_kinds({kernels});
  else if (state == "disabled") {
    record_kinds({calls, kernels});
    nanoseconds_for_each_launch();
    for (auto kind : {calls, kernels}) REQUIRE(cuptiActivityDisable(kind));
    take_kernels(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    REQUIRE(cuptiUnsubscribe(subscriber));
  } else expect(state == "idle", "no such state");
  printf("%+.0f ns on a launch of %.0f ns\n", nanoseconds_for_each_launch() - before, before);
  return finish();
}
