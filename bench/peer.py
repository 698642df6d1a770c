#!/usr/bin/env python3
"""Times one peer on one test-data folder, and prints what `doppio bench --json` would.

It takes a turn for each line of its input, and sleeps in between.

The clock and the memory count start after the interpreter, the imports and the inputs are in place, so a
peer is charged for its session alone. doppio's memory figure is its whole process.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from zoo.recipe import Feeds, read_feeds

FEWEST_RUNS = 3
IDLE_SECONDS = 0.01

Run = Callable[[], Sequence[Any]]


def open_onnxruntime(onnxruntime: Any, feeds: Feeds, arguments: argparse.Namespace) -> Run:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    if arguments.exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(arguments.folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def open_openvino(openvino: Any, feeds: Feeds, arguments: argparse.Namespace) -> Run:
    """It is told the inputs' sizes, which it is faster with, and may use every thread of a core."""
    core = openvino.Core()
    model = core.read_model(arguments.folder / "model.onnx")
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[arguments.precision],
        "INFERENCE_NUM_THREADS": arguments.threads,
        "ENABLE_HYPER_THREADING": arguments.threads > (os.cpu_count() or 1) // 2,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def open_ncnn(ncnn: Any, feeds: Feeds, arguments: argparse.Namespace) -> Run:
    """It reads what cpu.py had pnnx convert, and has no batch axis."""
    net = ncnn.Net()
    net.opt.num_threads = arguments.threads
    for narrow in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{narrow}", False)
    stem = arguments.folder / "ncnn/model.ncnn"
    if net.load_param(f"{stem}.param") != 0 or net.load_model(f"{stem}.bin") != 0:
        raise RuntimeError("ncnn cannot load the converted model")
    arrays = [
        array[0].astype(np.int32 if array.dtype == np.int64 else array.dtype) for array in feeds.values()
    ]

    def run() -> Sequence[Any]:
        extractor = net.create_extractor()
        for index, array in enumerate(arrays):
            extractor.input(f"in{index}", ncnn.Mat(array))
        return [extractor.extract(f"out{index}")[1] for index in range(len(net.output_names()))]

    return run


PEERS = {"onnxruntime": open_onnxruntime, "openvino": open_openvino, "ncnn": open_ncnn}


def memory_mb(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def error_of(output: Any, data_set: Path) -> float:
    """The first output's largest error, over its largest magnitude."""
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(data_set / "output_0.pb"))
    return float(np.abs(np.array(output).reshape(expected.shape) - expected).max() / np.abs(expected).max())


def take_turn(run: Callable[[], object], seconds: float) -> list[float]:
    run()
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    # Its threads must stop spinning before the next runtime's turn.
    while True:
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 4:
            return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="OpenVINO's")
    parser.add_argument("--exact", action="store_true", help="8-bit products that do not saturate on AVX2")
    arguments = parser.parse_args()

    data_set = arguments.folder / "test_data_set_0"
    feeds = read_feeds(data_set)
    os.environ["CI"] = "true"  # Turns off the usage statistics that OpenVINO would send when it is imported.
    module = importlib.import_module(arguments.peer)
    interpreter_mb = memory_mb("VmRSS")

    start = time.perf_counter()
    run = PEERS[arguments.peer](module, feeds, arguments)
    load = time.perf_counter() - start
    output = run()[0]
    first_result = time.perf_counter() - start
    run()
    result = {
        "load_ms": 1000 * load,
        "first_result_ms": 1000 * first_result,
        "peak_rss_mb": memory_mb("VmHWM") - interpreter_mb,
        "error": error_of(output, data_set),
    }
    for _ in sys.stdin:
        times = take_turn(run, arguments.seconds)
        print(
            json.dumps(result | {"runs": len(times), "median_ms": 1000 * statistics.median(times)}),
            flush=True,
        )


if __name__ == "__main__":
    main()
