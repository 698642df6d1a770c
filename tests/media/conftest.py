"""Fixtures for the tests of images, text, audio and video."""

import json
import subprocess

import numpy as np
import pytest


@pytest.fixture(scope="session")
def switches(build_dir):
    return json.loads(subprocess.check_output([build_dir / "bin/doppio", "info", "--json"]))["use"]


@pytest.fixture
def opencv(switches):
    if not switches["opencv"]:
        pytest.skip("the build has no USE_OPENCV")


@pytest.fixture
def ffmpeg(switches, tmp_path):
    """Runs FFmpeg's own command in the test's folder, and returns what it wrote to standard output."""
    if not switches["ffmpeg"]:
        pytest.skip("the build has no USE_FFMPEG")
    return lambda words: subprocess.check_output(["ffmpeg", "-v", "error", *words.split()], cwd=tmp_path)


@pytest.fixture
def write_json(tmp_path):
    return lambda name, value: (tmp_path / name).write_text(json.dumps(value))


@pytest.fixture
def echo(write_model):
    """Writes a model that gives its input back."""
    return lambda kind, name="model.onnx": write_model(
        f"({kind} x) => ({kind} y) {{ y = Identity(x) }}", name
    )


@pytest.fixture
def input_of(doppio, echo, tmp_path):
    """What a model whose input has this type receives."""

    def run(kind, *arguments):
        doppio("run", echo(kind), *arguments, "--output-dir", "out")
        return np.load(tmp_path / "out/y.npy")

    return run
