"""Records a block of this process's GPU work into a Perfetto trace.

with gputrail.capture("step.pftrace"):
    model(batch)
    torch.cuda.synchronize()
"""

from ._capture import Capture, capture
from ._command import CaptureError

__all__ = ["Capture", "CaptureError", "capture"]
