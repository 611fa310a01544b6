/* Walks the simulated CUPTI's buffers with its own cuptiActivityGetNextRecord and with that of the
 * real library in argv[1], whole and cut off, and compares function names where the real one has them. */
#include "sim.h"

static void *simulated, *real;
static atomic_long records;
#define CALL(library, name, ...) ((int (*)())dlsym(library, #name))(__VA_ARGS__)
#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1)

static void on_request(uint8_t **buffer, size_t *size, size_t *max_records) {
  *buffer = malloc(*size = 50000), *max_records = 0;
}

static long walk(uint8_t *buffer, size_t length) {
  void *ours = NULL, *theirs = NULL;
  for (long count = 0;; count++) {
    int status = CALL(simulated, cuptiActivityGetNextRecord, buffer, length, &ours);
    CHECK(status == CALL(real, cuptiActivityGetNextRecord, buffer, length, &theirs));
    size_t last = (uint8_t *)ours - buffer;
    if (status && count) /* As the library asks whether bytes are left over. */
      CHECK(CALL(simulated, cuptiActivityGetNextRecord, buffer + last, length - last - 1, &(void *){NULL}) ==
            CALL(real, cuptiActivityGetNextRecord, buffer + last, length - last - 1, &(void *){NULL}));
    if (status) return count;
    CHECK(ours == theirs);
  }
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  CHECK(walk(buffer, used / 2 & ~7) > 0 && walk(buffer, 0) == 0);
  records += walk(buffer, used);
}

int main(int count, char **arguments) {
  uint32_t version;
  open_vendor();
  simulated = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  CHECK(count == 2 && (real = dlopen(arguments[1], RTLD_NOW)) && real != simulated);
  CALL(real, cuptiGetVersion, &version);
  CALL(simulated, cuptiActivityRegisterCallbacks, on_request, on_complete);
  for (int kinds[] = {10, 1, 22, 2, 4, 5}, i = 0; i < 6; i++) CALL(simulated, cuptiActivityEnable, kinds[i]);
  struct work work = usual;
  for (int i = 0; i < 3500; i++) work.kind = i % 7, submit(function(i % 2 ? "cuLaunchKernel" : "LaunchKernel"), &work);
  CALL(simulated, cuptiActivityFlushAll, 1);
  for (int i = 0; i < 2000 && records < 7000; i++) usleep(5000);

  for (int domain = 1; version > 130000 && domain <= 2; domain++)
    for (int id = 1; id < 900; id++) {
      const char *ours, *theirs;
      if (CALL(simulated, cuptiGetCallbackName, domain, id, &ours) || strstr(ours, "Unlisted")) continue;
      CHECK(!CALL(real, cuptiGetCallbackName, domain, id, &theirs) && !strcmp(ours, theirs));
    }
  printf("version %u: %ld records walk alike\n", version, records);
}
