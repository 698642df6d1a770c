"""Kokoro's waveform cannot be compared whole.

It feeds the network the phase of a spectrum whose bins are mostly rounding noise, so ONNX Runtime differs
from itself, with its optimiser on and off, by about as much as the signal. The spectrum is therefore taken
from ONNX Runtime; the pitch that it is made from, and the waveform that is made from it, are compared.
"""

import os
from pathlib import Path

import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from folders import write_case

FOLDER = Path(os.environ.get("DOPPIO_MODELS", Path(__file__).parents[2] / "models")) / "kokoro"
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"
PITCH = "/encoder/F0_proj/Conv_output_0"


@pytest.mark.skipif(not FOLDER.exists(), reason="bench/export_models.py has not fetched Kokoro")
def test_kokoro_agrees_on_either_side_of_its_excitation(doppio, tmp_path):
    model = onnx.load(FOLDER / "model.onnx")
    graph = model.graph
    files = sorted(FOLDER.glob("test_data_set_0/input_*.pb"))
    feeds = {
        x.name: numpy_helper.to_array(onnx.load_tensor(f)) for x, f in zip(graph.input, files, strict=True)
    }
    graph.output.extend(
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in (PITCH, SPECTRUM)
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    *expected, spectrum = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)

    graph.node.remove(next(node for node in graph.node if SPECTRUM in node.output))
    graph.input.append(graph.output.pop())
    write_case(tmp_path / "kokoro", model, [([*feeds.values(), spectrum], expected)])
    assert doppio.json("verify", "kokoro", "--scaled-tol", "1e-4")["passed"] == ["kokoro"]
