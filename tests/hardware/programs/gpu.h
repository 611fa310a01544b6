/* What the workload needs of a GPU. gpu.cu has it for CUDA and HIP, and simulated.c for the simulators. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

enum gpu_kernel { GPU_TICK, GPU_NODE, GPU_SPIN };
enum gpu_direction { GPU_TO_DEVICE, GPU_TO_HOST, GPU_ON_DEVICE, GPU_FILL };
enum { GPU_STREAMS = 4, GPU_BLOCK_THREADS = 64, GPU_BUFFER_BYTES = 4 << 20 };

/* Each ends the program if the vendor gives an error. */
void gpu_open(void);
int gpu_wave_threads(void);
/* GPU_SPIN runs for `nanoseconds`, and the others return at once. */
void gpu_launch(enum gpu_kernel kernel, int stream, unsigned blocks, uint64_t nanoseconds);
/* Makes the graph by capturing that many launches of GPU_NODE. */
void gpu_capture(int nodes);
void gpu_replay(void);
void gpu_transfer(enum gpu_direction kind, size_t bytes);
void gpu_synchronize(void);
void gpu_reset(void);

void gpu_push(const char *name);
void gpu_pop(void);
void gpu_mark(const char *name);

#ifdef __cplusplus
}
#endif
