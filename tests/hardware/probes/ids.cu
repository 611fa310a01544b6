// What correlation ids do at 2^32. It gets there by making that many calls, if argv[1] seconds suffice.
#include "probe.h"
#include <set>

static thread_local uint32_t latest;

static void CUPTIAPI note_id(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *data) {
  latest = ((const CUpti_CallbackData *)data)->correlationId;
}

static uint32_t launch_for_id() { return REQUIRE(launch_tick()), latest; }

static void use_ids(uint64_t calls, int threads) {
  std::vector<std::thread> all;
  for (int i = 0; i < threads; i++)
    all.emplace_back([=] {
      for (uint64_t call = 0; call < calls / threads; call++) cudaPeekAtLastError();
    });
  for (auto &thread : all) thread.join();
}

struct Way {
  bool with_callback;
  int threads;
  double ids_for_each_call, ids_a_second;
};

int main(int, char **arguments) {
  constexpr uint64_t TRIAL_CALLS = 1 << 21, LAUNCHES = 1 << 14, END = uint64_t{1} << 32;
  warm_up();
  auto subscriber = subscribe(note_id);
  auto watch = [&](bool on, CUpti_CallbackId id) {
    REQUIRE(cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id));
  };
  watch(true, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
  record_kinds({CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL});

  // A call that nobody watches is the cheapest, but may take no id.
  Way best{};
  for (Way way : {Way{false, 1, 0, 0}, Way{false, 8, 0, 0}, Way{true, 1, 0, 0}, Way{true, 8, 0, 0}}) {
    watch(way.with_callback, CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020);
    uint64_t first = launch_for_id(), began = now();
    use_ids(TRIAL_CALLS, way.threads);
    double ids = launch_for_id() - first;
    way.ids_for_each_call = ids / TRIAL_CALLS, way.ids_a_second = ids * 1e9 / (now() - began);
    if (way.ids_a_second > best.ids_a_second) best = way;
  }
  expect(best.ids_for_each_call > 0.5, "the cheap call takes no id");
  if (double seconds = (END - launch_for_id()) / best.ids_a_second; seconds * 1.2 > atof(arguments[1]))
    return printf("not asked: 2^32 calls take %.0f s here; raise --budget\n", seconds), finish();

  watch(best.with_callback, CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020);
  trying("the calls up to 2^32");
  uint32_t id = launch_for_id();
  for (uint32_t before = 0; END - id > LAUNCHES / 2; id = launch_for_id()) {
    if (id < before) return printf("ids went back from %u to %u, well before 2^32\n", before, id), finish();
    use_ids(uint64_t((END - id) / 2 / best.ids_for_each_call), best.threads);
    before = id;
  }
  REQUIRE(cudaDeviceSynchronize());
  take_kernels();

  trying("launches across 2^32");
  std::vector<uint32_t> ids;
  while (ids.size() < LAUNCHES) ids.push_back(launch_for_id());
  REQUIRE(cudaDeviceSynchronize());
  const std::set<uint32_t> of_calls(ids.begin(), ids.end());
  size_t matched = 0;
  for (const Kernel &kernel : take_kernels()) matched += kernel.id != 0 && of_calls.count(kernel.id);
  auto turn = std::adjacent_find(ids.begin(), ids.end(), [](uint32_t a, uint32_t b) { return b <= a; });
  if (turn == ids.end()) printf("ids still rise at %u", ids.back());
  else printf("after %u comes %u", turn[0], turn[1]);
  printf("; %zu of %zu kernels have their call's id\n", matched, ids.size());
  return finish();
}
