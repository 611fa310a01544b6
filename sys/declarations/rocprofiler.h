/* Our own declarations of the rocprofiler-sdk 1.x ABI, as far as gputrail and its simulator use it.
 * Members named skipped* stand for bytes that we never read. tests/abi checks every other one. */
#include <stddef.h>
#include <stdint.h>

typedef enum {
  ROCPROFILER_STATUS_SUCCESS = 0,
  ROCPROFILER_STATUS_ERROR = 1,
  ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND = 2,
  ROCPROFILER_STATUS_ERROR_BUFFER_NOT_FOUND = 3,
  ROCPROFILER_STATUS_ERROR_KIND_NOT_FOUND = 4,
  ROCPROFILER_STATUS_ERROR_OPERATION_NOT_FOUND = 5,
  ROCPROFILER_STATUS_ERROR_AGENT_NOT_FOUND = 7,
  ROCPROFILER_STATUS_ERROR_COUNTER_NOT_FOUND = 8,
  ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_STARTED = 11,
  ROCPROFILER_STATUS_ERROR_CONTEXT_CONFLICT = 12,
  ROCPROFILER_STATUS_ERROR_CONTEXT_ID_NOT_ZERO = 13,
  ROCPROFILER_STATUS_ERROR_SERVICE_ALREADY_CONFIGURED = 15,
  ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED = 16,
  ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI = 18,
  ROCPROFILER_STATUS_ERROR_INVALID_ARGUMENT = 19,
  ROCPROFILER_STATUS_ERROR_METRIC_NOT_VALID_FOR_AGENT = 20,
  ROCPROFILER_STATUS_ERROR_FINALIZED = 21,
  ROCPROFILER_STATUS_ERROR_HSA_NOT_LOADED = 22,
  ROCPROFILER_STATUS_ERROR_OUT_OF_RESOURCES = 29,
  ROCPROFILER_STATUS_ERROR_AGENT_DISPATCH_CONFLICT = 31,
  ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT = 38,
  ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED = 40,
} rocprofiler_status_t;

/* Loading */

typedef struct { size_t size; const char *name; uint32_t handle; } rocprofiler_client_id_t;
typedef void (*rocprofiler_client_finalize_t)(rocprofiler_client_id_t);
typedef struct {
  size_t size;
  int (*initialize)(rocprofiler_client_finalize_t, void *);
  void (*finalize)(void *);
  void *tool_data;
} rocprofiler_tool_configure_result_t;

const char *rocprofiler_get_status_name(rocprofiler_status_t);
rocprofiler_status_t rocprofiler_get_timestamp(uint64_t *);
rocprofiler_status_t rocprofiler_is_finalized(int *);
rocprofiler_status_t rocprofiler_get_version(uint32_t *, uint32_t *, uint32_t *);

/* Agents */

typedef enum { ROCPROFILER_AGENT_TYPE_CPU = 1, ROCPROFILER_AGENT_TYPE_GPU = 2 } rocprofiler_agent_type_t;
typedef enum { ROCPROFILER_AGENT_INFO_VERSION_0 = 1 } rocprofiler_agent_version_t;
typedef struct { uint64_t handle; } rocprofiler_agent_id_t;

/* Ends after 8 bytes of UUID, which is all that the earliest 1.0 builds have. */
typedef struct {
  uint64_t size;
  rocprofiler_agent_id_t id;
  rocprofiler_agent_type_t type;
  uint32_t skipped0[7];
  uint32_t max_waves_per_simd, lds_size_in_kb;
  uint32_t skipped1[2];
  uint32_t wave_front_size;
  uint32_t skipped2;
  uint32_t cu_count;
  uint32_t skipped3[4];
  uint32_t simd_per_cu;
  uint32_t skipped4;
  uint32_t gfx_target_version;
  uint32_t skipped5;
  uint32_t location_id, domain;
  uint32_t skipped6[11];
  uint32_t max_waves_per_cu;
  uint32_t skipped7[21];
  const char *name, *vendor_name, *product_name;
  uint32_t skipped8[4];
  int32_t logical_node_type_id;
  uint32_t runtime_visibility;
  uint64_t uuid;
} rocprofiler_agent_v0_t;

typedef rocprofiler_status_t (*rocprofiler_query_available_agents_cb_t)(
    rocprofiler_agent_version_t, const void **, size_t, void *);
rocprofiler_status_t rocprofiler_query_available_agents(
    rocprofiler_agent_version_t, rocprofiler_query_available_agents_cb_t, size_t, void *);

/* Contexts and callbacks */

typedef enum {
  ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API = 1,
  ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API = 2,
  ROCPROFILER_CALLBACK_TRACING_HSA_IMAGE_EXT_API = 3,
  ROCPROFILER_CALLBACK_TRACING_HSA_FINALIZE_EXT_API = 4,
  ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API = 5,
  ROCPROFILER_CALLBACK_TRACING_HIP_COMPILER_API = 6,
  ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API = 7,
  ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API = 9,
  ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT = 10,
  ROCPROFILER_CALLBACK_TRACING_SCRATCH_MEMORY = 11,
  ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH = 12,
  ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY = 13,
  ROCPROFILER_CALLBACK_TRACING_RCCL_API = 14,
  ROCPROFILER_CALLBACK_TRACING_HIP_STREAM = 20,
  ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_RANGE_API = 21,
} rocprofiler_callback_tracing_kind_t;

/* A load is an ENTER and an unload an EXIT. */
typedef enum {
  ROCPROFILER_CALLBACK_PHASE_NONE = 0,
  ROCPROFILER_CALLBACK_PHASE_ENTER = 1,
  ROCPROFILER_CALLBACK_PHASE_EXIT = 2,
} rocprofiler_callback_phase_t;

enum {
  ROCPROFILER_CODE_OBJECT_LOAD = 1,
  ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2,
  ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE = 1,
  ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY = 2,
  ROCPROFILER_KERNEL_DISPATCH_ENQUEUE = 1,
  ROCPROFILER_KERNEL_DISPATCH_COMPLETE = 2,
  ROCPROFILER_MEMORY_COPY_HOST_TO_HOST = 1,
  ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE = 2,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST = 3,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE = 4,
  ROCPROFILER_SCRATCH_MEMORY_ALLOC = 1,
  ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA = 0,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA = 1,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop = 2,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA = 3,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop = 4,
  ROCPROFILER_MARKER_CORE_RANGE_API_ID_roctxProcessRangeA = 2,
  ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread = 0,
};

typedef struct { uint64_t handle; } rocprofiler_context_id_t;
typedef struct { uint64_t value; } rocprofiler_user_data_t;
typedef struct {
  uint64_t internal;
  rocprofiler_user_data_t external;
  uint64_t ancestor;
} rocprofiler_correlation_id_t;

typedef struct {
  rocprofiler_context_id_t context_id;
  uint64_t thread_id;
  rocprofiler_correlation_id_t correlation_id;
  rocprofiler_callback_tracing_kind_t kind;
  int32_t operation;
  rocprofiler_callback_phase_t phase;
  void *payload;
} rocprofiler_callback_tracing_record_t;

typedef void (*rocprofiler_callback_tracing_cb_t)(
    rocprofiler_callback_tracing_record_t, rocprofiler_user_data_t *, void *);
typedef int (*rocprofiler_callback_tracing_kind_operation_cb_t)(
    rocprofiler_callback_tracing_kind_t, int32_t, void *);

rocprofiler_status_t rocprofiler_create_context(rocprofiler_context_id_t *);
rocprofiler_status_t rocprofiler_start_context(rocprofiler_context_id_t);
rocprofiler_status_t rocprofiler_stop_context(rocprofiler_context_id_t);
rocprofiler_status_t rocprofiler_configure_callback_tracing_service(
    rocprofiler_context_id_t, rocprofiler_callback_tracing_kind_t, const int32_t *, size_t,
    rocprofiler_callback_tracing_cb_t, void *);
rocprofiler_status_t rocprofiler_iterate_callback_tracing_kind_operations(
    rocprofiler_callback_tracing_kind_t, rocprofiler_callback_tracing_kind_operation_cb_t, void *);
rocprofiler_status_t rocprofiler_query_callback_tracing_kind_operation_name(
    rocprofiler_callback_tracing_kind_t, int32_t, const char **, uint64_t *);

typedef enum {
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY = 10,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH = 11,
} rocprofiler_external_correlation_id_request_kind_t;

typedef int (*rocprofiler_external_correlation_id_request_cb_t)(
    uint64_t, rocprofiler_context_id_t, rocprofiler_external_correlation_id_request_kind_t, int32_t,
    uint64_t, rocprofiler_user_data_t *, void *);
rocprofiler_status_t rocprofiler_configure_external_correlation_id_request_service(
    rocprofiler_context_id_t, const rocprofiler_external_correlation_id_request_kind_t *, size_t,
    rocprofiler_external_correlation_id_request_cb_t, void *);

/* Payloads. Each is the leading part of the sdk's, and starts with the sdk's size for it. */

typedef struct { uint32_t x, y, z; } rocprofiler_dim3_t;
typedef struct {
  uint64_t size;
  rocprofiler_agent_id_t agent_id;
  uint64_t queue_id, kernel_id, dispatch_id;
  uint32_t private_segment_size, group_segment_size;
  rocprofiler_dim3_t workgroup_size, grid_size;
} rocprofiler_kernel_dispatch_info_t;

typedef struct {
  uint64_t size, start_timestamp, end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
} rocprofiler_callback_tracing_kernel_dispatch_data_t;

typedef struct {
  uint64_t size, start_timestamp, end_timestamp;
  rocprofiler_agent_id_t dst_agent_id, src_agent_id;
  uint64_t bytes;
} rocprofiler_callback_tracing_memory_copy_data_t;

/* `args` is a union of every call's arguments; src/hip_arguments.rs says where ours are. */
typedef struct { uint64_t size, args[11], retval[3]; } rocprofiler_callback_tracing_hip_api_data_t;
typedef struct { uint64_t size, args[2], retval; } rocprofiler_callback_tracing_marker_api_data_t;

typedef struct {
  uint64_t size, code_object_id;
  rocprofiler_agent_id_t agent_id;
  uint64_t skipped0;
  const char *uri;
  uint64_t load_base, load_size;
  uint64_t skipped1;
  uint32_t storage_type;
  uint64_t memory_base, memory_size;
} rocprofiler_callback_tracing_code_object_load_data_t;

typedef struct {
  uint64_t size, kernel_id, code_object_id;
  const char *kernel_name;
  uint32_t skipped0[4];
  uint32_t group_segment_size, private_segment_size;
  uint32_t sgpr_count, arch_vgpr_count, accum_vgpr_count;
} rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;

/* Buffers */

enum {
  ROCPROFILER_BUFFER_POLICY_LOSSLESS = 2,
  ROCPROFILER_BUFFER_CATEGORY_COUNTERS = 3,
  ROCPROFILER_COUNTER_RECORD_PROFILE_COUNTING_DISPATCH_HEADER = 1,
  ROCPROFILER_COUNTER_RECORD_VALUE = 2,
  ROCPROFILER_COUNTER_INFO_VERSION_0 = 1,
  ROCPROFILER_COUNTER_FLAG_NONE = 0,
};

typedef struct { uint64_t handle; } rocprofiler_buffer_id_t;
typedef struct { uint32_t category, kind; void *payload; } rocprofiler_record_header_t;
typedef void (*rocprofiler_buffer_tracing_cb_t)(
    rocprofiler_context_id_t, rocprofiler_buffer_id_t, rocprofiler_record_header_t **, size_t, void *, uint64_t);

rocprofiler_status_t rocprofiler_create_buffer(
    rocprofiler_context_id_t, size_t, size_t, uint32_t, rocprofiler_buffer_tracing_cb_t, void *,
    rocprofiler_buffer_id_t *);
rocprofiler_status_t rocprofiler_flush_buffer(rocprofiler_buffer_id_t);

/* Counters */

typedef struct { uint64_t handle; } rocprofiler_counter_id_t;
typedef struct { uint64_t handle; } rocprofiler_counter_config_id_t;

/* `is_constant` is the lowest bit of its byte. */
typedef struct {
  rocprofiler_counter_id_t id;
  const char *name, *description, *block, *expression;
  uint8_t is_constant;
} rocprofiler_counter_info_v0_t;

typedef struct { const char *name; size_t instance_size; uint64_t id; } rocprofiler_counter_record_dimension_info_t;
typedef struct {
  uint64_t id;
  double counter_value;
  uint64_t dispatch_id;
  rocprofiler_user_data_t user_data;
  rocprofiler_agent_id_t agent_id;
} rocprofiler_counter_record_t;

typedef rocprofiler_status_t (*rocprofiler_available_counters_cb_t)(
    rocprofiler_agent_id_t, rocprofiler_counter_id_t *, size_t, void *);
typedef rocprofiler_status_t (*rocprofiler_available_dimensions_cb_t)(
    rocprofiler_counter_id_t, const rocprofiler_counter_record_dimension_info_t *, size_t, void *);

rocprofiler_status_t rocprofiler_iterate_agent_supported_counters(
    rocprofiler_agent_id_t, rocprofiler_available_counters_cb_t, void *);
rocprofiler_status_t rocprofiler_query_counter_info(rocprofiler_counter_id_t, uint32_t, void *);
rocprofiler_status_t rocprofiler_iterate_counter_dimensions(
    rocprofiler_counter_id_t, rocprofiler_available_dimensions_cb_t, void *);
rocprofiler_status_t rocprofiler_query_record_counter_id(uint64_t, rocprofiler_counter_id_t *);
rocprofiler_status_t rocprofiler_create_counter_config(
    rocprofiler_agent_id_t, rocprofiler_counter_id_t *, size_t, rocprofiler_counter_config_id_t *);
rocprofiler_status_t rocprofiler_destroy_counter_config(rocprofiler_counter_config_id_t);

typedef struct { uint64_t internal; rocprofiler_user_data_t external; } rocprofiler_async_correlation_id_t;

/* This one is passed by value, so it is whole. */
typedef struct {
  uint64_t size;
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t start_timestamp, end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
  uint64_t skipped0[7];
} rocprofiler_dispatch_counting_service_data_t;

typedef struct {
  uint64_t size, num_records;
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t start_timestamp, end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
  uint64_t skipped0[7];
} rocprofiler_dispatch_counting_service_record_t;

typedef void (*rocprofiler_dispatch_counting_service_cb_t)(
    rocprofiler_dispatch_counting_service_data_t, rocprofiler_counter_config_id_t *, rocprofiler_user_data_t *, void *);
typedef void (*rocprofiler_dispatch_counting_record_cb_t)(
    rocprofiler_dispatch_counting_service_data_t, rocprofiler_counter_record_t *, size_t, rocprofiler_user_data_t,
    void *);
rocprofiler_status_t rocprofiler_configure_callback_dispatch_counting_service(
    rocprofiler_context_id_t, rocprofiler_dispatch_counting_service_cb_t, void *,
    rocprofiler_dispatch_counting_record_cb_t, void *);
rocprofiler_status_t rocprofiler_configure_buffer_dispatch_counting_service(
    rocprofiler_context_id_t, rocprofiler_buffer_id_t, rocprofiler_dispatch_counting_service_cb_t, void *);

typedef rocprofiler_status_t (*rocprofiler_device_counting_agent_cb_t)(
    rocprofiler_context_id_t, rocprofiler_counter_config_id_t);
typedef void (*rocprofiler_device_counting_service_cb_t)(
    rocprofiler_context_id_t, rocprofiler_agent_id_t, rocprofiler_device_counting_agent_cb_t, void *);
rocprofiler_status_t rocprofiler_configure_device_counting_service(
    rocprofiler_context_id_t, rocprofiler_buffer_id_t, rocprofiler_agent_id_t,
    rocprofiler_device_counting_service_cb_t, void *);
rocprofiler_status_t rocprofiler_sample_device_counting_service(
    rocprofiler_context_id_t, rocprofiler_user_data_t, uint32_t, rocprofiler_counter_record_t *, size_t *);

/* Thread trace, as sdk 1.0 has it. src/thread_trace.rs has the callbacks of later versions. */

enum {
  ROCPROFILER_THREAD_TRACE_PARAMETER_TARGET_CU = 0,
  ROCPROFILER_THREAD_TRACE_PARAMETER_SHADER_ENGINE_MASK = 1,
  ROCPROFILER_THREAD_TRACE_PARAMETER_BUFFER_SIZE = 2,
  ROCPROFILER_THREAD_TRACE_PARAMETER_SIMD_SELECT = 3,
};

typedef struct { uint32_t type; uint64_t value, simd_mask; } rocprofiler_thread_trace_parameter_t;
typedef void (*rocprofiler_thread_trace_shader_data_callback_t)(
    rocprofiler_agent_id_t, int64_t, void *, size_t, rocprofiler_user_data_t);
rocprofiler_status_t rocprofiler_configure_device_thread_trace_service(
    rocprofiler_context_id_t, rocprofiler_agent_id_t, rocprofiler_thread_trace_parameter_t *, size_t,
    rocprofiler_thread_trace_shader_data_callback_t, rocprofiler_user_data_t);
