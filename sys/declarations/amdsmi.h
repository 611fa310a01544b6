/* The part of AMD's amdsmi that `gputrail watch` calls.
 *
 * Its structs grow with most releases, and no call takes a size. So each is declared as far as its
 * layout has stayed the same, and `room` holds whatever a release writes beyond that.
 * A field that a GPU lacks is filled with ones. */
#include <stdint.h>

typedef uint32_t amdsmi_status_t;
typedef void *amdsmi_socket_handle;
typedef void *amdsmi_processor_handle;

enum {
  AMDSMI_STATUS_SUCCESS = 0,
  AMDSMI_STATUS_INVAL = 1,
  AMDSMI_STATUS_NOT_SUPPORTED = 2,
  AMDSMI_STATUS_NOT_INIT = 32,
  AMDSMI_INIT_AMD_GPUS = 2,
};

typedef struct {
  char market_name[256];
  uint64_t room[1024];
} amdsmi_asic_info_t;

typedef struct {
  uint64_t kfd_id;
  uint32_t node_id;
  uint64_t room[128];
} amdsmi_kfd_info_t;

typedef struct {
  uint64_t correctable_count, uncorrectable_count;
  uint64_t room[128];
} amdsmi_error_count_t;

/* Clocks are in MHz, and power is in watts. */
typedef struct {
  uint8_t skipped_0[22];
  uint16_t average_socket_power;
  uint8_t skipped_1[30];
  uint16_t current_gfxclk;
  uint8_t skipped_2[2];
  uint16_t current_uclk;
  uint8_t skipped_3[8];
  uint32_t throttle_status;
  uint8_t skipped_4[48];
  uint16_t current_socket_power;
  uint64_t room[4096];
} amdsmi_gpu_metrics_t;

/* Each `acc_` field counts the firmware's samples in which that limit held the clocks down. */
typedef struct {
  uint64_t skipped_0[3];
  uint64_t acc_prochot_thrm, acc_ppt_pwr, acc_socket_thrm, acc_vr_thrm, acc_hbm_thrm;
  uint64_t room[4096];
} amdsmi_violation_status_t;

amdsmi_status_t amdsmi_init(uint64_t flags);
amdsmi_status_t amdsmi_get_socket_handles(uint32_t *count, amdsmi_socket_handle *sockets);
amdsmi_status_t amdsmi_get_processor_handles(amdsmi_socket_handle socket, uint32_t *count, amdsmi_processor_handle *gpus);
amdsmi_status_t amdsmi_get_gpu_device_uuid(amdsmi_processor_handle gpu, unsigned int *length, char *uuid);
amdsmi_status_t amdsmi_get_gpu_asic_info(amdsmi_processor_handle gpu, amdsmi_asic_info_t *info);
amdsmi_status_t amdsmi_get_gpu_kfd_info(amdsmi_processor_handle gpu, amdsmi_kfd_info_t *info);
amdsmi_status_t amdsmi_get_gpu_total_ecc_count(amdsmi_processor_handle gpu, amdsmi_error_count_t *counts);
amdsmi_status_t amdsmi_get_gpu_metrics_info(amdsmi_processor_handle gpu, amdsmi_gpu_metrics_t *metrics);
amdsmi_status_t amdsmi_get_violation_status(amdsmi_processor_handle gpu, amdsmi_violation_status_t *status);
