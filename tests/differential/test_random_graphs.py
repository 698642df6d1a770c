"""Random graphs give ONNX Runtime's results on every path.

DOPPIO_DIFFERENTIAL_SEEDS=FIRST:END chooses the graphs, and DOPPIO_DIFFERENTIAL_DEVICE adds a device.
"""

import os

import pytest

pytest.importorskip("onnxruntime")

import cases

SEEDS = range(*map(int, os.environ.get("DOPPIO_DIFFERENTIAL_SEEDS", "0:1000").split(":")))
# By the switch that they need.
TUNED_KERNELS = {
    "": "activation attention average_pool batched_gemm binary conv_1x1 conv_direct conv_sliding depthwise"
    " depthwise_sliding gemm layer_norm max_pool narrow_product rms_norm softmax square sum transpose unary",
    "nnpack": "conv_winograd",
    "qnnpack": "dequantize dynamic_quantize int8_depthwise int8_gemm quantize quantized_add",
}
PATHS = {
    "reference": (["--reference"], None),
    "best": (["--threads", "1"], None),
    "threads": (["--threads", "3"], None),
    "baseline": ([], "baseline"),
    "avx2": ([], "avx2"),
    "avx512": ([], "avx512"),
}
if device := os.environ.get("DOPPIO_DIFFERENTIAL_DEVICE"):
    PATHS[device] = (["--device", device], None)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("graphs")
    return [cases.write(root, seed) for seed in SEEDS]


@pytest.mark.parametrize("path", PATHS)
def test_random_graphs_agree_with_onnx_runtime(doppio, folders, path):
    flags, isa = PATHS[path]
    environment = os.environ | ({"DOPPIO_CPU_ISA": isa} if isa else {})
    if isa and not doppio.json("info", env=environment)["cpu"]["isa"].startswith(isa):
        pytest.skip(f"this CPU has no {isa}")
    assert len(doppio.json("verify", *flags, *folders, env=environment)["passed"]) == len(SEEDS) > 0


def test_random_graphs_agree_on_a_software_renderer(lavapipe, folders):
    """Nearly every graph needs kernels of its own, so it takes a share of them."""
    chosen = folders[: len(folders) // 8]
    for result in lavapipe.at_each_subgroup_size(lambda env: lavapipe.verify(chosen, env)):
        assert len(result["passed"]) == len(chosen) > 0


def test_the_graphs_reach_the_tuned_kernels(doppio, folders, tmp_path):
    switches = doppio.json("info")["use"]
    missing = {
        name for use, names in TUNED_KERNELS.items() if switches.get(use, True) for name in names.split()
    }
    for folder in folders:
        inputs = sorted(folder.glob("*/input_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
        doppio("bench", folder / "model.onnx", *inputs, "--runs", 1, "--profile", "trace.json")
        trace = (tmp_path / "trace.json").read_text()
        missing = {name for name in missing if f'"{name}"' not in trace}
        if not missing:
            return
    pytest.fail(f"no graph ran {missing}")
