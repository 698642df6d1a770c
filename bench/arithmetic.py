"""How many floating-point operations a model's products take, by the textbook algorithms."""

import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnxruntime

from zoo.recipe import read_feeds

Shape = list[int]

# Multiply-adds, from an operator's input shapes and its first output's.
MULTIPLY_ADDS: dict[str, Callable[[list[Shape], Shape], int]] = {
    "Attention": lambda inputs, output: (math.prod(inputs[0]) + math.prod(output)) * inputs[1][-2],
    "Conv": lambda inputs, output: math.prod(output) * math.prod(inputs[1][1:]),
    "ConvTranspose": lambda inputs, _: math.prod(inputs[0]) * math.prod(inputs[1][1:]),
    "Gemm": lambda inputs, output: math.prod(inputs[0]) * output[1],
    "LSTM": lambda inputs, output: math.prod(output) * 4 * (inputs[0][-1] + output[-1]),
    "MatMul": lambda inputs, output: math.prod(output) * inputs[0][-1],
}


def count_flops(folder: Path) -> int:
    """Reads the shapes from a trace of the unoptimised graph on the first data set."""
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.log_severity_level = 3
        options.enable_profiling = True
        options.profile_file_prefix = f"{scratch}/trace"
        session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        session.run(None, read_feeds(folder / "test_data_set_0"))
        events = json.loads(Path(session.end_profiling()).read_text())

    total = 0
    for node in (event.get("args", {}) for event in events):
        if node.get("op_name") in MULTIPLY_ADDS and "input_type_shape" in node:
            inputs = [shape for tensor in node["input_type_shape"] for shape in tensor.values()]
            (output,) = node["output_type_shape"][0].values()
            total += 2 * MULTIPLY_ADDS[node["op_name"]](inputs, output)
    return total
