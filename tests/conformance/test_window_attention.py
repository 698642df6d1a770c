"""samel.diff_attn_swa against its definition, on each back end that this machine has."""

import numpy as np
import onnx
import pytest

# Within one reach, one block exactly, one more, and several in a batch.
SHAPES = [(1, 1, 2, 8), (1, 17, 2, 64), (1, 62, 4, 16), (1, 63, 2, 5), (2, 204, 6, 64)]


def attend(query, key, value):
    places = np.arange(query.shape[1])
    scores = np.einsum("bqhd,bkhd->bhqk", query, key, dtype=np.float64) / np.sqrt(query.shape[3])
    weights = np.exp(scores) * (abs(places[:, None] - places) <= 17)
    both = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value)
    return np.subtract(*np.split(both, 2, 2)).astype(query.dtype)


def write_case(folder, shape, dtype="float", heads=None):
    heads = heads or shape[2] // 2
    sizes = f"{dtype}[B,N,{shape[2]},{shape[3]}]"
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17, "samel" : 1]>
        test ({sizes} q, {sizes} k, {sizes} v) => ({dtype}[B,N,H,D] y) {{
            y = samel.diff_attn_swa<num_heads = {heads}, plugin_namespace = "samel">(q, k, v) }}"""
    )
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    inputs = (
        np.random.default_rng(0).normal(size=(3, *shape)).astype("float32" if dtype == "float" else dtype)
    )
    tensors = {f"input_{index}": array for index, array in enumerate(inputs)} | {"output_0": attend(*inputs)}
    for name, array in tensors.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{name}.pb")
    return folder


@pytest.mark.parametrize("device", ["reference", "cpu", "xnnpack", "cuda", "opencl", "vulkan"])
def test_it_attends_within_17_places_and_subtracts_the_second_half_of_the_heads(doppio, tmp_path, device):
    if device != "reference" and not doppio.has_device(device):
        pytest.skip(f"there is no {device} device")
    flags = ["--reference"] if device == "reference" else ["--device", device]
    # Without a GPU, these two take seconds to compile each shape.
    shapes = SHAPES[-1:] if device in ("opencl", "vulkan") else SHAPES
    cases = [write_case(tmp_path / str(shape[1]), shape) for shape in shapes]
    notes = doppio("verify", *cases, *flags, "--rtol", 0, "--atol", 1e-5).stderr
    assert device == "xnnpack" or "to the CPU" not in notes
    doppio(
        "verify", write_case(tmp_path / "half", SHAPES[-1], "float16"), *flags, "--rtol", 0, "--atol", 4e-3
    )


def test_a_wrong_number_of_heads_is_refused(doppio, tmp_path):
    case = write_case(tmp_path / "case", (1, 17, 4, 8), heads=4)
    assert "num_heads is 4" in doppio.error("run", case / "model.onnx", *sorted(case.glob("*/input_*")))
