"""Real models run wholly on a device, and give the CPU's answers there.

An OpenCL driver for the CPU takes minutes over them, so only MiniLM runs unless DOPPIO_ALL_OPENCL is set.
So does a software renderer, and DOPPIO_ALL_VULKAN is for that.
"""

import os

import pytest
from test_agreement import EXPORTED, MODELS, ROUNDED_FORMS

# These only count or list elements; their results decide shapes, which the CPU plans.
BOOKKEEPING = {
    "Copy",
    "If",
    "Loop",
    "NonZero",
    "SequenceEmpty",
    "SequenceInsert",
    "SplitToSequence",
    "SequenceAt",
    "ConcatFromSequence",
}
OPENCL_MODELS = (
    ["resnet50", "mobilenetv2", "bert_base"] if os.environ.get("DOPPIO_ALL_OPENCL") else ["minilm"]
)
VULKAN_MODELS = EXPORTED if os.environ.get("DOPPIO_ALL_VULKAN") else ["minilm"]
MODELS_BY_DEVICE = {"cuda": EXPORTED, "opencl": OPENCL_MODELS, "vulkan": VULKAN_MODELS}
CASES = [(device, name) for device, names in MODELS_BY_DEVICE.items() for name in names if name in EXPORTED]


@pytest.mark.parametrize(("device", "name"), CASES)
def test_a_model_leaves_no_arithmetic_to_the_cpu(doppio, tmp_path, device, name):
    if not doppio.has_device(device):
        pytest.skip(f"there is no {device} device")
    folder = MODELS / name
    if device != "cuda":
        # Each other data set has other shapes, and so more to compile.
        folder = tmp_path / name
        folder.mkdir()
        for path in [*(MODELS / name).glob("model.onnx*"), MODELS / name / "test_data_set_0"]:
            (folder / path.name).symlink_to(path)
    if not name.endswith(ROUNDED_FORMS):
        assert doppio.json("verify", folder, "--device", device, "--scaled-tol", "1e-4")["passed"] == [name]

    inputs = sorted(folder.glob("test_data_set_0/input_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    command = [
        "bench",
        folder / "model.onnx",
        *inputs,
        "--device",
        device,
        "--runs",
        1,
        "--profile",
        "trace.json",
    ]
    steps = doppio.json(*command)["profile"]
    assert any(step["device"].startswith(device) for step in steps)
    assert {step["op"] for step in steps if step["device"] == "cpu"} <= BOOKKEEPING
