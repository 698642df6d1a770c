"""Random graphs give ONNX Runtime's results on every path.

DOPPIO_DIFFERENTIAL_SEEDS=FIRST:END chooses the graphs, and DOPPIO_DIFFERENTIAL_DEVICE adds a device.
"""

import os

import pytest

pytest.importorskip("onnxruntime")

import cases

SEEDS = range(*map(int, os.environ.get("DOPPIO_DIFFERENTIAL_SEEDS", "0:1000").split(":")))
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
