"""Fixtures for the Python tests, which drive a finished build: DOPPIO_BUILD_DIR, or else build/."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import onnx
import pytest

from lavapipe import Lavapipe

SOURCE_DIR = Path(__file__).resolve().parent.parent
BUILD_DIR = Path(os.environ.get("DOPPIO_BUILD_DIR", SOURCE_DIR / "build")).resolve()

# The Python module, if the build has it.
sys.path.insert(0, str(BUILD_DIR / "lib/python"))

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A path that a test mistypes must not reach the hub. huggingface_hub has read the user's setting by now.
os.environ["HF_HUB_OFFLINE"] = "1"


class Doppio:
    """The command, run in a test's own folder."""

    def __init__(self, path, cwd):
        self.path = path
        self.cwd = cwd

    def __call__(self, *arguments, status=0, **options):
        command = [str(part) for part in (self.path, *arguments)]
        result = subprocess.run(command, cwd=self.cwd, capture_output=True, text=True, check=False, **options)
        assert status in (None, result.returncode), f"{command}\n{result.stdout}{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def has_device(self, name):
        return any(device["available"] and name in device["name"] for device in self.json("info")["devices"])

    def error(self, *arguments, status=1, **options):
        """The message of a command that must fail, and print no result."""
        result = self(*arguments, status=status, **options)
        assert result.stdout == ""
        assert result.stderr.startswith("doppio: ")
        return result.stderr


@pytest.fixture(scope="session")
def source_dir():
    return SOURCE_DIR


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_DIR


@pytest.fixture
def doppio(build_dir, tmp_path):
    return Doppio(build_dir / "bin" / "doppio", tmp_path)


@pytest.fixture
def lavapipe(doppio, tmp_path_factory):
    return Lavapipe(doppio, tmp_path_factory.getbasetemp() / "vulkan-cache")


@pytest.fixture
def online(monkeypatch):
    """Lets doppio, and the programs that a test starts, download if the user does."""
    monkeypatch.setenv("HF_HUB_OFFLINE", str(huggingface_hub.constants.HF_HUB_OFFLINE))


@pytest.fixture
def write_model(tmp_path):
    """Writes a graph in ONNX's text syntax as a model in the test's folder."""

    def write(graph, name="model.onnx", weights=None):
        header = '<ir_version: 10, opset_import: ["" : 21, "example.org" : 1]>'
        model = onnx.parser.parse_model(f"{header} test {graph}")
        for weight, array in (weights or {}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, weight))
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        onnx.save(model, path)
        return path

    return write


@pytest.fixture(scope="session")
def compile_program(source_dir, build_dir, tmp_path_factory):
    """Builds a program against the public headers alone."""

    def build(source):
        if not (build_dir / "lib/libdoppio.so").exists():
            pytest.skip("these link the shared library")
        program = tmp_path_factory.mktemp("built") / "program"
        compiler = ["cc", "-std=c99"] if Path(source).suffix == ".c" else ["c++", "-std=c++17"]
        flags = ["-Wall", "-Wextra", "-Werror", f"-I{source_dir}/include"]
        link = [f"-L{build_dir}/lib", f"-Wl,-rpath,{build_dir}/lib", "-ldoppio"]
        subprocess.run([*compiler, *flags, source_dir / source, *link, "-o", program], check=True)
        return program

    return build
