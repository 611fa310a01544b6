/* A tool that asks the vendor for the records that `gputrail record` does, and does nothing with them.
 * What it costs is the vendor's share. It has no headers, so that any C compiler builds it; the
 * numbers are those of the vendors' stable ABIs.
 *
 * FLOOR_GRAPHS=whole takes one record for each launch of a graph. FLOOR_CUPTI is the libcupti to load
 * if the program has none. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static void *vendor;

static void fail(const char *what, int status) {
  fprintf(stderr, "floor: %s failed with error %d\n", what, status);
  _exit(1);
}

static int missing() { return -1; }

/* An older CUPTI lacks some of the functions that are only tried. */
static void *find(const char *name) {
  void *function = vendor ? dlsym(vendor, name) : NULL;
  return function ? function : missing;
}

static void require(const char *name, int status) {
  if (status) fail(name, status);
}

#define TRY(name, ...) ((int (*)())find(#name))(__VA_ARGS__)
#define CALL(name, ...) require(#name, TRY(name, __VA_ARGS__))

/* The suite looks for this line, since a tool that is off would be cheaper still. */
static void say_that_records_arrive(void) {
  static atomic_bool has_said;
  if (!has_said && !atomic_exchange(&has_said, true)) fputs("floor: records arrive\n", stderr);
}

/* Whether `name` is one of `names`, which spaces separate. Its suffix, such as _v2, does not count. */
static bool is_among(const char *name, const char *names) {
  char word[128];
  int length = strspn(name, "_");
  length += strcspn(name + length, "_");
  snprintf(word, sizeof word, " %.*s ", length, name);
  return strstr(names, word);
}

/* CUPTI */

enum { MEMCPY = 1, MEMSET = 2, DRIVER = 4, RUNTIME = 5, CONCURRENT_KERNEL = 10, MEMCPY2 = 22, GRAPH_TRACE = 51 };
enum { DRIVER_DOMAIN = 1, RUNTIME_DOMAIN = 2, MAX_FUNCTION_ID = 2048, ZEROED_BUFFERS = 5 };
enum { BUFFER_BYTES = 128 << 10, BUFFERS = 176, FLUSH_MICROSECONDS = 250000 };

static _Alignas(8) uint8_t buffers[BUFFERS][BUFFER_BYTES];
static atomic_bool is_lent[BUFFERS];

static void lend_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  *size = BUFFER_BYTES;
  *max_records = 0;
  for (int index = 0; index < BUFFERS; index++) {
    *buffer = buffers[index];
    if (!atomic_exchange(&is_lent[index], true)) return;
  }
  fail("lending a buffer", 0);
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  if (used) say_that_records_arrive();
  memset(buffer, 0, used);
  is_lent[(buffer - buffers[0]) / BUFFER_BYTES] = false;
}

static void ignore_callback(void *data, uint32_t domain, uint32_t id, const void *details) {}

static void *flush_for_ever(void *unused) {
  for (;;) {
    usleep(FLUSH_MICROSECONDS);
    TRY(cuptiActivityFlushAll, 0);
  }
  return unused;
}

static bool is_wanted_driver_call(const char *name) {
  const char *submitting[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
  for (size_t index = 0; index < LENGTH(submitting); index++)
    if (!strncmp(name, submitting[index], strlen(submitting[index]))) return true;
  return is_among(name, " cuMemCreate cuMemRelease cuMemMap cuMemUnmap cuMemSetAccess cuMemAddressReserve"
                        " cuMemAddressFree cuMemExportToShareableHandle cuMemImportFromShareableHandle ");
}

static void mute_noisy_calls(void) {
  const char *noisy = " cudaGetDevice cudaSetDevice cudaGetLastError cudaEventCreate cudaEventCreateWithFlags"
                      " cudaEventDestroy ";
  for (uint32_t id = 1; id < MAX_FUNCTION_ID; id++) {
    const char *name = NULL;
    if (!TRY(cuptiGetCallbackName, RUNTIME_DOMAIN, id, &name) && name && is_among(name, noisy))
      TRY(cuptiActivityEnableRuntimeApi, id, 0);
    if (!TRY(cuptiGetCallbackName, DRIVER_DOMAIN, id, &name) && name && !is_wanted_driver_call(name))
      TRY(cuptiActivityEnableDriverApi, id, 0);
  }
}

int InitializeInjection(void) {
  static atomic_bool has_run;
  if (atomic_exchange(&has_run, true)) return 1;
  vendor = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  if (!vendor) vendor = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
  if (!vendor) vendor = dlopen(getenv("FLOOR_CUPTI"), RTLD_NOW);

  void *subscriber;
  uint8_t yes = 1;
  size_t size = sizeof yes;
  CALL(cuptiSubscribe, &subscriber, ignore_callback, NULL);
  CALL(cuptiActivitySetAttribute, ZEROED_BUFFERS, &size, &yes);
  CALL(cuptiActivityRegisterCallbacks, lend_buffer, take_buffer);
  const int kinds[] = {RUNTIME, DRIVER, CONCURRENT_KERNEL, MEMCPY, MEMCPY2, MEMSET};
  for (size_t index = 0; index < LENGTH(kinds); index++) CALL(cuptiActivityEnable, kinds[index]);
  const char *graphs = getenv("FLOOR_GRAPHS");
  if (graphs && !strcmp(graphs, "whole")) CALL(cuptiActivityEnable, GRAPH_TRACE);
  mute_noisy_calls();

  pthread_t flusher;
  require("pthread_create", pthread_create(&flusher, NULL, flush_for_ever, NULL));
  return 1;
}

/* rocprofiler-sdk */

enum { HIP_RUNTIME_API = 5, CODE_OBJECT = 10, KERNEL_DISPATCH = 12, MEMORY_COPY = 13 };
enum { DISPATCH_COMPLETE = 2, REQUEST_FOR_COPY = 10, REQUEST_FOR_KERNEL = 11, MAX_OPERATIONS = 2048 };

/* The callbacks name none of their arguments, which the caller cleans up. */
static void ignore_record() {}
static void on_dispatch() { say_that_records_arrive(); }
static int decline_request() { return 1; }

static void trace(uint64_t context, int kind, const int *operations, size_t count, void (*callback)()) {
  CALL(rocprofiler_configure_callback_tracing_service, context, kind, operations, count, callback, NULL);
}

static int initialize(void *finalize, void *data) {
  const char *noisy = " hipGetDevice hipSetDevice hipGetLastError hipPeekAtLastError __hipPushCallConfiguration"
                      " __hipPopCallConfiguration hipCtxSetCurrent hipEventRecord hipEventQuery"
                      " hipEventCreateWithFlags hipGetDeviceProperties hipGetDevicePropertiesR0600"
                      " hipModuleGetFunction ";
  int calls[MAX_OPERATIONS];
  size_t count = 0;
  for (int operation = 0; operation < MAX_OPERATIONS; operation++) {
    const char *name = NULL;
    uint64_t length;
    int status = TRY(rocprofiler_query_callback_tracing_kind_operation_name, HIP_RUNTIME_API, operation, &name, &length);
    if (!status && name && !is_among(name, noisy)) calls[count++] = operation;
  }
  uint64_t context = 0;
  const int completions[] = {DISPATCH_COMPLETE}, requests[] = {REQUEST_FOR_KERNEL, REQUEST_FOR_COPY};
  CALL(rocprofiler_create_context, &context);
  trace(context, HIP_RUNTIME_API, calls, count, ignore_record);
  trace(context, CODE_OBJECT, NULL, 0, ignore_record);
  trace(context, MEMORY_COPY, NULL, 0, ignore_record);
  trace(context, KERNEL_DISPATCH, completions, LENGTH(completions), on_dispatch);
  CALL(rocprofiler_configure_external_correlation_id_request_service, context, requests, LENGTH(requests),
       decline_request, NULL);
  CALL(rocprofiler_start_context, context);
  return 0;
}

void *rocprofiler_configure(void) {
  static struct {
    size_t size;
    int (*initialize)(void *, void *);
    void *finalize, *data;
  } result = {sizeof result, initialize};
  vendor = dlopen("librocprofiler-sdk.so.1", RTLD_NOW | RTLD_NOLOAD);
  return &result;
}
