// Prints NVIDIA's occupancy for launchable kernels on several GPUs. tests/occupancy.rs names the columns.
#include <cuda_occupancy.h>
#include <cstdio>
#include <initializer_list>

int main() {
  const struct { int major, minor, threads, shared_kib; } gpus[] = {
      {6, 0, 2048, 64},  {7, 0, 2048, 96},  {7, 5, 1024, 64},   {8, 0, 2048, 164}, {8, 6, 1536, 100},
      {8, 9, 1536, 100}, {9, 0, 2048, 228}, {10, 0, 2048, 228}, {12, 0, 1536, 100}};
  for (auto gpu : gpus) {
    cudaOccDeviceProp device;
    device.computeMajor = gpu.major, device.computeMinor = gpu.minor;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = gpu.threads;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.warpSize = 32, device.numSms = 1;
    device.reservedSharedMemPerBlock = gpu.major >= 8 ? 1024 : 0;
    device.sharedMemPerBlock = 48 << 10, device.sharedMemPerMultiprocessor = gpu.shared_kib << 10;
    device.sharedMemPerBlockOptin = device.sharedMemPerMultiprocessor - device.reservedSharedMemPerBlock;
    for (int threads : {1, 32, 33, 96, 128, 200, 256, 384, 512, 768, 1024})
      for (int registers : {0, 8, 17, 32, 40, 64, 65, 96, 128, 168, 255})
        for (int shared : {0, 1, 129, 4096, 10000, 49152, 65536, 100000, 200000}) {
          cudaOccFuncAttributes kernel;
          cudaOccDeviceState state;
          cudaOccResult result;
          kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
          kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
          if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared)) return 1;
          if (result.activeBlocksPerMultiprocessor == 0) continue;
          std::printf("%d %d %d %zu %zu %d %d %d %d %d %d %d %d\n", gpu.major, gpu.minor, gpu.threads,
                      device.sharedMemPerMultiprocessor, device.reservedSharedMemPerBlock, threads, registers, shared,
                      result.blockLimitBlocks, result.blockLimitWarps, result.blockLimitRegs,
                      result.blockLimitSharedMem, result.activeBlocksPerMultiprocessor);
        }
  }
}
