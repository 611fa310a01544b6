"""Prints Holistic Trace Analysis's breakdown of profiles as JSON, a line for each, in microseconds."""

import json
import os
import re
import sys

from hta.analyzers.breakdown_analysis import BreakdownAnalysis
from hta.analyzers.communication_analysis import CommunicationAnalysis
from hta.common.trace import Trace
from hta.utils import utils


def figures(trace: Trace) -> dict[str, float]:
    times = BreakdownAnalysis.get_temporal_breakdown(trace, visualize=False).iloc[0]
    overlap = CommunicationAnalysis.get_comm_comp_overlap(trace, visualize=False).iloc[
        0
    ]
    return {
        "total": float(times["kernel_time(us)"]),
        "idle": float(times["idle_time(us)"]),
        "compute": float(times["compute_time(us)"]),
        "overlap_percent": float(overlap["comp_comm_overlap_pctg"]),
    }


def main() -> None:
    os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
    for path in sys.argv[1:]:
        trace = Trace({0: path}, os.path.dirname(path))
        # Unlike `load_traces`, this keeps the last step and the work whose launch was not recorded.
        trace.parse_traces(use_multiprocessing=False)
        trace._align_all_ranks()
        found = {"whole": figures(trace)}

        # The host's operator for a Triton kernel names a stream, and so passes for GPU work.
        events = trace.traces[0]
        events.loc[
            events["cat"] == trace.symbol_table.get_sym_id_map()["cpu_op"], "stream"
        ] = -1
        only_nccl = utils.NCCL_KERNEL_RE
        utils.NCCL_KERNEL_RE = re.compile(f"{only_nccl.pattern}|.*all_reduce_kernel")
        found["alike"] = figures(trace)
        utils.NCCL_KERNEL_RE = only_nccl

        trace._filter_irrelevant_gpu_kernels()
        found["filtered"] = figures(trace)
        print(json.dumps(found))


if __name__ == "__main__":
    main()
