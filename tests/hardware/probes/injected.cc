// A tool for CUDA_INJECTION64_PATH. PROBE names a driver call to make while it is being loaded, or
// else its result. As a program, this file starts the driver and says what became of the tool.
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

template <class... Arguments> static int driver(const char *name, Arguments... arguments) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  auto function = (int (*)(Arguments...))(library ? dlsym(library, name) : nullptr);
  if (!function) fprintf(stderr, "the driver has no %s\n", name), exit(1);
  return function(arguments...);
}

extern "C" int InitializeInjection() {
  const std::string probe = getenv("PROBE");
  const char *name = probe.c_str();
  int number = 0;
  void *context = nullptr;
  printf("trying %s\n", name), fflush(stdout);
  if (probe == "0" || probe == "1") return puts("called;"), probe == "1";
  int status = probe == "cuInit"                     ? driver(name, 0)
               : probe == "cuDevicePrimaryCtxRetain" ? driver(name, &context, 0)
                                                     : driver(name, &number);
  printf("gives %d;\n", status);
  return 1;
}

int main() {
  int first = driver("cuInit", 0), second = driver("cuInit", 0);
  bool is_mapped = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW | RTLD_NOLOAD);
  printf("the program's cuInit gives %d, then %d; the tool is %s\n", first, second, is_mapped ? "mapped" : "not mapped");
}
