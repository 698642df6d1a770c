#!/usr/bin/env python3
"""Times ONNX Runtime on one test-data folder, and prints what `doppio bench --json` would.

The clock and the memory count start after the interpreter, the imports and the inputs are in place, so
ONNX Runtime is charged for its session alone. doppio's memory figure is its whole process.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import onnxruntime

from zoo.recipe import read_feeds

WARM_UP_RUNS = 2
FEWEST_RUNS = 5


def memory_mb(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--exact", action="store_true", help="8-bit products that do not saturate on AVX2")
    arguments = parser.parse_args()

    feeds = read_feeds(arguments.folder / "test_data_set_0")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    if arguments.exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    interpreter_mb = memory_mb("VmRSS")

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(arguments.folder / "model.onnx", options, ["CPUExecutionProvider"])
    load = time.perf_counter() - start
    session.run(None, feeds)
    first_result = time.perf_counter() - start

    for _ in range(WARM_UP_RUNS):
        session.run(None, feeds)
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < arguments.seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)

    result = {
        "runs": len(times),
        "median_ms": 1000 * statistics.median(times),
        "load_ms": 1000 * load,
        "first_result_ms": 1000 * first_result,
        "peak_rss_mb": memory_mb("VmHWM") - interpreter_mb,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
