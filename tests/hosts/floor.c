/* A tool that enables what gputrail does by default, and does nothing with it: the benchmark's floor.
 * With FORBIDDEN set, it also makes that forbidden call, to show that the simulators notice. */
#include "sim.h"
#include "../../sys/declarations/rocprofiler.h"

static const char *forbidden_call;
__attribute__((constructor)) static void read_settings(void) { forbidden_call = getenv("FORBIDDEN"); }
static bool forbidden(const char *what) { return forbidden_call && !strcmp(forbidden_call, what); }

static void *vendor;
#define CALL(name, ...) ((int (*)())dlsym(vendor, #name))(__VA_ARGS__)

/* CUPTI */

enum { BUFFERS = 256, BUFFER_BYTES = 128 << 10 };
static _Alignas(8) uint8_t buffers[BUFFERS][BUFFER_BYTES];
static atomic_bool lent[BUFFERS];

static void on_request(uint8_t **buffer, size_t *size, size_t *records) {
  *buffer = NULL, *size = BUFFER_BYTES, *records = 0;
  for (int i = 0; i < BUFFERS && !*buffer && !forbidden("decline"); i++)
    if (!lent[i] && !atomic_exchange(&lent[i], true)) *buffer = buffers[i];
  if (forbidden("dirty")) **buffer = 1;
  if (forbidden("flush in callback")) CALL(cuptiActivityFlushAll, 0);
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  memset(buffer, 0, used);
  lent[(buffer - buffers[0]) / BUFFER_BYTES] = false;
}

static uint64_t boot_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int InitializeInjection(void) {
  void *subscriber;
  size_t one_byte = 1;
  uint8_t yes = 1, no = 0;
  /* Those that it will use, so that launches meet no page fault. */
  memset(buffers, 0, 32 * BUFFER_BYTES);
  vendor = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  CALL(cuptiSubscribe, &subscriber, NULL, NULL);
  CALL(cuptiActivityRegisterTimestampCallback, boot_time);
  CALL(cuptiSetThreadIdType, 1);
  CALL(cuptiActivitySetAttribute, 5, &one_byte, &yes);
  CALL(cuptiActivitySetAttribute, 9, &one_byte, &no);
  CALL(cuptiActivityRegisterCallbacks, on_request, on_complete);
  for (int kinds[] = {10, 1, 22, 2, 4, 5}, i = 0; i < 6; i++) CALL(cuptiActivityEnable, kinds[i]);
  if (forbidden("late clock")) CALL(cuptiActivityRegisterTimestampCallback, boot_time);
  if (forbidden("serialise")) CALL(cuptiActivityEnable, 3);
  return 1;
}

/* rocprofiler-sdk */

static rocprofiler_context_id_t context;

static void on_record(rocprofiler_callback_tracing_record_t record, rocprofiler_user_data_t *data, void *argument) {
  (void)data, (void)argument;
  if (!forbidden_call) return;
  if (forbidden("late context")) CALL(rocprofiler_create_context, &(rocprofiler_context_id_t){0});
  if (forbidden("flush in callback") && record.phase == ROCPROFILER_CALLBACK_PHASE_NONE)
    CALL(rocprofiler_flush_buffer, context.handle);
}

static int on_enqueue() { return 1; }

static int initialize(rocprofiler_client_finalize_t finalize, void *data) {
  int kinds[] = {ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
                 ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API,
                 forbidden("streams") ? ROCPROFILER_CALLBACK_TRACING_HIP_STREAM : ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
                 ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API};
  uint32_t requests[] = {ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH, ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY};
  int complete = ROCPROFILER_KERNEL_DISPATCH_COMPLETE;
  uint64_t buffer;
  (void)finalize, (void)data;
  CALL(rocprofiler_create_context, &context);
  for (int i = 0; i < (getenv("FLOOR_TRACES_HSA") ? 6 : 5); i++)
    CALL(rocprofiler_configure_callback_tracing_service, context.handle, kinds[i], &complete,
         (size_t)(kinds[i] == ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH), on_record, NULL);
  CALL(rocprofiler_configure_external_correlation_id_request_service, context.handle, requests, 2L, on_enqueue, NULL);
  if (forbidden("discard")) CALL(rocprofiler_create_buffer, context.handle, 4096L, 2048L, 1, NULL, NULL, &buffer);
  return CALL(rocprofiler_start_context, context.handle);
}

rocprofiler_tool_configure_result_t *rocprofiler_configure(void) {
  static rocprofiler_tool_configure_result_t result = {sizeof result, initialize, NULL, NULL};
  vendor = dlopen("librocprofiler-sdk.so.1", RTLD_NOW | RTLD_NOLOAD);
  return &result;
}
