// Questions about the range profiler and PM sampling. argv[1] names one.
#include "probe.h"
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <functional>
#include <utility>

#define PARAMS(name, type) type name{type##_STRUCT_SIZE}
// The first call that fails is the answer.
#define ASK(call) ask(int(call), #call)

constexpr unsigned BLOCKS = 37;
constexpr size_t MAX_RANGES = 8;
static const char *metric = "sm__ctas_launched.sum";

static void ask(int status, const char *call) {
  if (status == 0) return;
  printf("%.*s gives error %d\n", int(std::string(call).find('(')), call, status);
  finish();
}

static std::string chip_name() {
  PARAMS(initialize, CUpti_Profiler_Initialize_Params);
  REQUIRE(cuptiProfilerInitialize(&initialize));
  PARAMS(chip, CUpti_Device_GetChipName_Params);
  REQUIRE(cuptiDeviceGetChipName(&chip));
  return chip.pChipName;
}

struct Config {
  CUpti_Profiler_Host_Object *host;
  std::vector<uint8_t> image;

  Config(const std::string &chip, CUpti_ProfilerType type, const char *name) {
    PARAMS(made, CUpti_Profiler_Host_Initialize_Params);
    made.profilerType = type, made.pChipName = chip.c_str();
    REQUIRE(cuptiProfilerHostInitialize(&made));
    PARAMS(add, CUpti_Profiler_Host_ConfigAddMetrics_Params);
    add.pHostObject = host = made.pHostObject, add.ppMetricNames = &name, add.numMetrics = 1;
    REQUIRE(cuptiProfilerHostConfigAddMetrics(&add));
    PARAMS(size, CUpti_Profiler_Host_GetConfigImageSize_Params);
    size.pHostObject = host;
    REQUIRE(cuptiProfilerHostGetConfigImageSize(&size));
    image.resize(size.configImageSize);
    PARAMS(get, CUpti_Profiler_Host_GetConfigImage_Params);
    get.pHostObject = host, get.configImageSize = image.size(), get.pConfigImage = image.data();
    REQUIRE(cuptiProfilerHostGetConfigImage(&get));
  }
};

static CUcontext context;
static std::function<void()> inside_launch;

static void CUPTIAPI on_launch(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *data) {
  context = ((const CUpti_CallbackData *)data)->context;
  if (auto once = std::exchange(inside_launch, nullptr)) once();
}

// The calls that gputrail makes, in its order.
struct Ranges {
  Config config{chip_name(), CUPTI_PROFILER_TYPE_RANGE_PROFILER, metric};
  CUpti_RangeProfiler_Object *object = nullptr;
  std::vector<uint8_t> data;

  void enable() {
    PARAMS(made, CUpti_RangeProfiler_Enable_Params);
    made.ctx = context;
    ASK(cuptiRangeProfilerEnable(&made));
    PARAMS(size, CUpti_RangeProfiler_GetCounterDataSize_Params);
    size.pRangeProfilerObject = object = made.pRangeProfilerObject;
    size.pMetricNames = &metric, size.numMetrics = 1, size.maxNumOfRanges = size.maxNumRangeTreeNodes = MAX_RANGES;
    ASK(cuptiRangeProfilerGetCounterDataSize(&size));
    data.resize(size.counterDataSize);
    PARAMS(empty, CUpti_RangeProfiler_CounterDataImage_Initialize_Params);
    empty.pRangeProfilerObject = object, empty.counterDataSize = data.size(), empty.pCounterData = data.data();
    ASK(cuptiRangeProfilerCounterDataImageInitialize(&empty));
    PARAMS(set, CUpti_RangeProfiler_SetConfig_Params);
    set.pRangeProfilerObject = object, set.configSize = config.image.size(), set.pConfig = config.image.data();
    set.counterDataImageSize = data.size(), set.pCounterDataImage = data.data();
    set.range = CUPTI_AutoRange, set.replayMode = CUPTI_KernelReplay, set.maxRangesPerPass = MAX_RANGES;
    set.numNestingLevels = set.minNestingLevel = set.targetNestingLevel = 1;
    ASK(cuptiRangeProfilerSetConfig(&set));
  }

  void start() {
    PARAMS(start, CUpti_RangeProfiler_Start_Params);
    start.pRangeProfilerObject = object;
    ASK(cuptiRangeProfilerStart(&start));
    PARAMS(push, CUpti_RangeProfiler_PushRange_Params);
    push.pRangeProfilerObject = object, push.pRangeName = "probe";
    cuptiRangeProfilerPushRange(&push);
  }

  void stop() {
    PARAMS(pop, CUpti_RangeProfiler_PopRange_Params);
    pop.pRangeProfilerObject = object;
    cuptiRangeProfilerPopRange(&pop);
    PARAMS(stop, CUpti_RangeProfiler_Stop_Params);
    stop.pRangeProfilerObject = object;
    ASK(cuptiRangeProfilerStop(&stop));
    PARAMS(decode, CUpti_RangeProfiler_DecodeData_Params);
    decode.pRangeProfilerObject = object;
    ASK(cuptiRangeProfilerDecodeData(&decode));
  }

  void disable() {
    PARAMS(disable, CUpti_RangeProfiler_Disable_Params);
    disable.pRangeProfilerObject = object;
    ASK(cuptiRangeProfilerDisable(&disable));
  }

  void print_values() {
    PARAMS(info, CUpti_RangeProfiler_GetCounterDataInfo_Params);
    info.pCounterDataImage = data.data(), info.counterDataImageSize = data.size();
    ASK(cuptiRangeProfilerGetCounterDataInfo(&info));
    printf("no error; for a launch of %u blocks, the ranges count [", BLOCKS);
    for (size_t index = 0; index < info.numTotalRanges; index++) {
      double value;
      PARAMS(get, CUpti_Profiler_Host_EvaluateToGpuValues_Params);
      get.pHostObject = config.host, get.pCounterDataImage = data.data(), get.counterDataImageSize = data.size();
      get.rangeIndex = index, get.ppMetricNames = &metric, get.numMetrics = 1, get.pMetricValues = &value;
      ASK(cuptiProfilerHostEvaluateToGpuValues(&get));
      printf(index ? ", %.0f" : "%.0f", value);
    }
    puts("]");
  }
};

// With no current context.
static void elsewhere(const std::function<void()> &body) { std::thread(body).join(); }

static void measure(const std::string &question) {
  Ranges ranges;
  cudaStream_t stream = new_stream(), other = new_stream();
  cudaGraph_t graph;
  auto on_its_thread = [&](const char *step, const std::function<void()> &body) {
    question == step ? elsewhere(body) : body();
  };
  trying("the range profiler");
  on_its_thread("enable-elsewhere", [&] { ranges.enable(); });
  if (question == "capture") REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  on_its_thread("start-elsewhere", [&] { ranges.start(); });
  std::thread rival([&] {
    if (question == "concurrent") ASK(launch_tick(other, 5));
  });
  ASK(launch_tick(stream, BLOCKS));
  rival.join();
  on_its_thread("start-elsewhere", [&] { ranges.stop(); });
  if (question == "capture") ASK(cudaStreamEndCapture(stream, &graph));
  on_its_thread("disable-elsewhere", [&] { ranges.disable(); });
  ASK(cudaDeviceSynchronize());
  ranges.print_values();
}

// gputrail's counters thread asks this while the launching thread waits in its callback.
static void availability() {
  trying("the query while a launch waits for it");
  inside_launch = [] {
    elsewhere([] {
      chip_name();
      PARAMS(query, CUpti_Profiler_GetCounterAvailability_Params);
      query.ctx = context;
      ASK(cuptiProfilerGetCounterAvailability(&query));
      std::vector<uint8_t> image(query.counterAvailabilityImageSize);
      query.pCounterAvailabilityImage = image.data();
      ASK(cuptiProfilerGetCounterAvailability(&query));
      printf("no error; the image has %zu bytes\n", image.size());
    });
  };
  ASK(launch_tick());
}

static void enable_and_disable_sampling() {
  Config config(chip_name(), CUPTI_PROFILER_TYPE_PM_SAMPLING, "sm__cycles_active.avg");
  PARAMS(made, CUpti_PmSampling_Enable_Params);
  ASK(cuptiPmSamplingEnable(&made));
  PARAMS(set, CUpti_PmSampling_SetConfig_Params);
  set.pPmSamplingObject = made.pPmSamplingObject, set.configSize = config.image.size(), set.pConfig = config.image.data();
  set.hardwareBufferSize = 64 << 20, set.samplingInterval = 1000000;
  set.triggerMode = CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL;
  ASK(cuptiPmSamplingSetConfig(&set));
  PARAMS(disable, CUpti_PmSampling_Disable_Params);
  disable.pPmSamplingObject = made.pPmSamplingObject;
  ASK(cuptiPmSamplingDisable(&disable));
}

static void tracing_after(const std::function<void()> &body) {
  record_kinds({CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL});
  trying("to enable and disable it while kernels are traced");
  body();
  take_kernels();
  for (int i = 0; i < 10; i++) ASK(launch_tick());
  ASK(cudaDeviceSynchronize());
  printf("%zu of 10 later kernels are traced\n", take_kernels().size());
}

int main(int, char **arguments) {
  const std::string question = arguments[1];
  warm_up();
  auto subscriber = subscribe(on_launch);
  for (auto id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx})
    REQUIRE(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id));
  warm_up();
  expect(context, "a launch through the runtime gives no callback of the driver");
  if (question == "availability") availability();
  else if (question == "after-sampling") tracing_after(enable_and_disable_sampling);
  else if (question == "after-ranges")
    tracing_after([] {
      Ranges ranges;
      ranges.enable(), ranges.disable();
    });
  else measure(question);
  return finish();
}
