/* A client of NVTX's payload extension: as NCCL uses it, and then with names that only payloads hold. */
#include "sim.h"
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

static uint64_t schema(nvtxDomainHandle_t domain, uint64_t type, uint64_t flags, uint64_t length) {
  nvtxPayloadSchemaEntry_t entries[] = {
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64},
      {.flags = flags, .type = type, .arrayOrUnionDetail = length, .offset = 8},
  };
  return nvtxPayloadSchemaRegister(domain, &(nvtxPayloadSchemaAttr_t){
      .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES,
      .name = "schema", .entries = entries, .numEntries = 2});
}

int main(void) {
  open_vendor();
  nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
  nvtxEventAttributes_t name = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = "ncclCommSplit"};
  struct { uint64_t number; union { const void *pointer; char text[8]; }; } value = {0};
  nvtxPayloadData_t data = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, sizeof value, &value};
  for (int i = 0; i < 100; i++) nvtxDomainRangePushEx(domain, &name), nvtxRangePopPayload(domain, &data, 1);
  nvtxRangeEndPayload(domain, nvtxDomainRangeStartEx(domain, &name), &data, 1);

  const uint64_t message = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE;
  data.schemaId = schema(domain, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, message, 0), value.pointer = "pointed";
  nvtxRangePushPayload(domain, &data, 1), launch(1), nvtxDomainRangePop(domain);
  data.schemaId = schema(domain, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, message, 8), memcpy(value.text, "embedded", 8);
  nvtxDomainRangeEnd(domain, nvtxRangeStartPayload(domain, &data, 1));
  data.schemaId = schema(domain, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE, message, 0);
  value.pointer = nvtxDomainRegisterStringA(domain, "registered");
  nvtxMarkPayload(domain, &data, 1);
  data.schemaId = schema(domain, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, 0, 0);
  nvtxMarkPayload(domain, &data, 1);
  nvtxMarkPayload(domain, NULL, 0);
  nvtxRangePushA("step"), launch(1), nvtxRangePop();
  sim->synchronize();
}
