"""Each family of real models takes a step, along which ONNX Runtime finds the same slope.

They are what bench/export_models.py has made, in DOPPIO_MODELS or else models/.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array, to_array

MODELS = Path(os.environ.get("DOPPIO_MODELS", Path(__file__).parents[2] / "models")).resolve()

# With the set of samples to use. The decoders' first has no past, and a sample cannot be empty.
FAMILIES = {
    "resnet50": 0,
    "mobilenetv2": 0,
    "convnext": 0,
    "densenet": 0,
    "efficientnet": 0,
    "regnet": 0,
    "deeplab": 0,
    "yolo": 0,
    "swin": 0,
    "vit_b16": 0,
    "dinov2": 0,
    "detr": 0,
    "bert_base": 0,
    "minilm": 0,
    "minilm-hub": 0,
    "minilm-dynamo23": 0,
    "gpt2": 1,
    "lstm": 0,
    "t5_small": 0,
    "whisper_encoder": 0,
    "whisper_decoder": 1,
    "wav2vec2": 0,
    "unet": 0,
    "audio_dit": 0,
}

# The share of the loss that a move should change. Some losses curve so sharply that they need less.
USUAL_CHANGE = 1e-4
CHANGES = {"t5_small": 2e-6, "detr": 1e-5, "deeplab": 1e-5}


def first_output(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run([model.graph.output[0].name], inputs)[0].astype(np.float64)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_has_the_slope_that_onnx_runtime_measures(doppio, tmp_path, device, name):
    samples = MODELS / name / f"test_data_set_{FAMILIES[name]}"
    if not samples.exists():
        pytest.skip("the model has not been exported")
    model = onnx.load(MODELS / name / "model.onnx")
    inputs = {
        port.name: to_array(onnx.load_tensor(samples / f"input_{index}.pb"))[:1]
        for index, port in enumerate(model.graph.input)
    }
    for port, array in inputs.items():
        np.save(tmp_path / f"{port}.npy", array)
    output = to_array(onnx.load_tensor(samples / "output_0.pb"))[:1]
    targets = (output + output.std() * np.random.default_rng(0).normal(size=output.shape)).astype(np.float32)
    np.save(tmp_path / "targets.npy", targets)
    loss = np.square(output - targets).mean(dtype=np.float64)

    # A high rate keeps the gradient's digits from being lost in the weight's.
    rate = 1024
    flags = ["--loss=squared-error", "--optimizer=sgd", f"--learning-rate={rate}", f"--device={device}"]
    # A batch norm that is trained uses its batch's moments, where ONNX Runtime uses the stored ones.
    flags += [
        f"--freeze={node.input[1]}" for node in model.graph.node if node.op_type == "BatchNormalization"
    ]
    files = [f"{port}={port}.npy" for port in inputs]
    result = doppio.json(
        "train", MODELS / name / "model.onnx", *files, "--targets=targets.npy", "--output=out.onnx", *flags
    )
    assert result["losses"] == pytest.approx([loss], rel=1e-3)

    trained = {tensor.name: to_array(tensor) for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer}
    (tmp_path / "out.onnx").unlink()
    moved = []
    for tensor in model.graph.initializer:
        weight = to_array(tensor)
        if not np.array_equal(weight, trained.get(tensor.name, weight)):
            moved.append((tensor, weight, (weight - trained.pop(tensor.name)) / rate))
    assert sum(weight.size for _, weight, _ in moved) > result["trained_weights"] / 2
    squares = sum(np.square(gradient).sum(dtype=np.float64) for _, _, gradient in moved)

    def changes_at(distance):
        """The loss, and what the gradient expects of a move that rounding has partly swallowed."""
        expected = 0
        for tensor, weight, gradient in moved:
            shifted = weight + np.float32(distance) * gradient
            expected += ((shifted - weight) * gradient).sum(dtype=np.float64)
            tensor.CopyFrom(from_array(shifted, tensor.name))
        return np.array([np.square(first_output(model, inputs) - targets).mean(), expected])

    step = CHANGES.get(name, USUAL_CHANGE) * loss / squares
    found, expected = changes_at(step) - changes_at(-step)
    assert expected > step * squares
    assert found == pytest.approx(expected, rel=0.02)
