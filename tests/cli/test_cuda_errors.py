"""A machine whose CUDA installation is lacking gets an error that says how, and can go on with the CPU."""

import os
import re
import shutil
import subprocess

import onnx
import pytest


@pytest.fixture
def module(doppio, build_dir, tmp_path):
    path = build_dir / "lib/doppio/cuda.so"
    if not path.exists():
        pytest.skip("this build has no CUDA module")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (y) { y = Neg(x) }'
    )
    onnx.save(model, tmp_path / "model.onnx")
    return path


def check_refusal(doppio, cause, **options):
    assert cause in doppio.error("bench", "model.onnx", "--device", "cuda", **options)
    # One process that meets the failure, and goes on.
    devices = doppio.json("info", **options)["devices"]
    assert any(cause in device["description"] for device in devices)
    assert any(device["available"] for device in devices)


@pytest.mark.parametrize("lack", ["a function", "a version"])
def test_an_old_driver_is_named(doppio, module, tmp_path, lack):
    names = {name.decode() for name in re.findall(rb"cu[A-Z]\w+", module.read_bytes())}
    names -= {"cuDriverGetVersion", "cuLaunchKernelEx" if lack == "a function" else ""}
    source = "".join(f"int {name}() {{ return 0; }}\n" for name in names)
    source += "int cuDriverGetVersion(int* version) { *version = 11080; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)

    cause = (
        "it has no cuLaunchKernelEx" if lack == "a function" else "it supports CUDA 11, and this build needs"
    )
    folders = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    check_refusal(doppio, f"driver is too old: {cause}", env=os.environ | {"LD_LIBRARY_PATH": folders})


def test_a_missing_cudnn_is_named(doppio, module, build_dir, tmp_path):
    if b"libcudnn.so" not in module.read_bytes():
        pytest.skip("this build does not use cuDNN")
    (tmp_path / "lib/doppio").mkdir(parents=True)
    for library in build_dir.glob("lib/libdoppio*"):
        shutil.copy(library, tmp_path / "lib")
    (tmp_path / "lib/doppio/cuda.so").write_bytes(module.read_bytes().replace(b"libcudnn.so", b"libcudnn.no"))
    folders = f"{tmp_path}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    check_refusal(doppio, "cannot be loaded: libcudnn.", env=os.environ | {"LD_LIBRARY_PATH": folders})
