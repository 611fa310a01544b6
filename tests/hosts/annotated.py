"""Uses the nvtx package as TensorRT-LLM and most Python programs do."""

import nvtx


@nvtx.annotate()
def decorated():
    nvtx.mark("inside")


for _ in range(3):
    with nvtx.annotate("step", domain="engine"):
        decorated()
nvtx.end_range(nvtx.start_range("request"))
