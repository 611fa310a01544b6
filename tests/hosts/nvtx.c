/* Every form of range and mark, through NVIDIA's own headers. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <unistd.h>

static nvtxEventAttributes_t attributes(nvtxMessageType_t type, nvtxMessageValue_t message) {
  return (nvtxEventAttributes_t){
      .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type, .message = message};
}

static nvtxEventAttributes_t narrow(const char *text) {
  return attributes(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = text});
}

int main(void) {
  nvtxDomainHandle_t one = nvtxDomainCreateA("one"), two = nvtxDomainCreateW(L"twö");
  nvtxEventAttributes_t wide = attributes(NVTX_MESSAGE_TYPE_UNICODE, (nvtxMessageValue_t){.unicode = L"ex 宽"});
  nvtxEventAttributes_t kept = attributes(NVTX_MESSAGE_TYPE_REGISTERED,
                                          (nvtxMessageValue_t){.registered = nvtxDomainRegisterStringA(one, "kept")});
  nvtxEventAttributes_t kept_wide = attributes(
      NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = nvtxDomainRegisterStringW(two, L"kept ü")});
  nvtxEventAttributes_t ex = narrow("ex");
  nvtxNameOsThreadA(gettid(), "first name");
  nvtxNameOsThreadW(gettid(), L"wörker");
  puts("registered"), fflush(stdout), getchar();

  printf("%d", nvtxRangePushA("a"));
  printf(" %d", nvtxRangePushW(L"w é"));
  printf(" %d", nvtxRangePushEx(&wide));
  /* Domains have stacks of their own, so these cross the ranges above. */
  printf(" %d", nvtxDomainRangePushEx(one, &kept));
  for (int i = 0; i < 4; i++) printf(" %d", nvtxRangePop());
  printf(" %d", nvtxDomainRangePushEx(two, &kept_wide));
  printf(" %d", nvtxDomainRangePop(one));
  printf(" %d\n", nvtxDomainRangePop(two));

  nvtxMarkA("mark a"), nvtxMarkW(L"mark w"), nvtxMarkEx(&ex), nvtxDomainMarkEx(one, &kept);
  nvtxRangeId_t ids[] = {nvtxRangeStartA("start a"), nvtxRangeStartW(L"start w"), nvtxRangeStartEx(&ex)};
  nvtxRangeId_t in_domain = nvtxDomainRangeStartEx(two, &kept_wide);
  for (int i = 0; i < 3; i++) nvtxRangeEnd(ids[i]);
  nvtxDomainRangeEnd(two, in_domain);
  nvtxRangeEnd(12345), nvtxRangePushA(NULL), nvtxRangePop(), nvtxDomainDestroy(one);
}
