"""Piper magnifies rounding errors, so its expected waveform is computed in float64.

ONNX Runtime's own float32 one is half of the tolerance away from that, and OpenVINO's is the whole tolerance
away from ONNX Runtime's. The graph is run by ONNX's reference evaluator, with PyTorch's kernels where its own
are slow or not float64.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from folders import write_case

torch = pytest.importorskip("torch")

FOLDER = Path(os.environ.get("DOPPIO_MODELS", Path(__file__).parents[2] / "models")) / "piper"


def convolve(function, arrays, attributes):
    result = function(
        *(torch.from_numpy(array.copy()) for array in arrays),
        stride=attributes["strides"],
        padding=attributes["pads"][0],
        dilation=attributes["dilations"],
        groups=attributes["group"],
    )
    return (result.numpy(),)


class Conv(OpRun):
    def _run(self, *arrays, **attributes):
        return convolve(torch.conv1d, arrays, attributes)


class ConvTranspose(OpRun):
    def _run(self, *arrays, **attributes):
        return convolve(torch.conv_transpose1d, arrays, attributes)


class Erf(OpRun):
    def _run(self, x):
        return (torch.from_numpy(x.copy()).erf().numpy(),)


def widen(array):
    return array.astype(np.float64) if array.dtype == np.float32 else array


def run_in_float64(path, inputs):
    model = onnx.load(path)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]:
        tensor.CopyFrom(numpy_helper.from_array(widen(numpy_helper.to_array(tensor)), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    feeds = {port.name: widen(array) for port, array in zip(model.graph.input, inputs, strict=True)}
    return ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, Erf]).run(None, feeds)


@pytest.mark.skipif(not FOLDER.exists(), reason="bench/export_models.py has not fetched Piper")
def test_piper_agrees_with_its_float64_result(doppio, tmp_path):
    files = sorted(FOLDER.glob("test_data_set_0/input_*.pb"))
    inputs = [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
    (expected,) = run_in_float64(FOLDER / "model.onnx", inputs)
    assert expected.dtype == np.float64

    write_case(tmp_path / "piper", onnx.load(FOLDER / "model.onnx"), [(inputs, [np.float32(expected)])])
    assert doppio.json("verify", "piper", "--scaled-tol", "1e-4")["passed"] == ["piper"]
