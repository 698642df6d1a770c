"""The node tests of the installed onnx package, which builds them in memory."""

import json
import subprocess
import warnings
from pathlib import Path

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests

from folders import write_case

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


@pytest.fixture(scope="module")
def suite(cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("node")
    for case in cases:
        write_case(root / case.name, case.model, case.data_sets)
        (root / case.name / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    return root


def test_only_the_known_failures_fail(doppio, suite):
    command = [HERE / "verify_suite.sh", doppio.path, HERE / "known_failures.txt", suite]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_reference_path_has_no_failure_of_its_own(doppio, suite):
    known = (HERE / "known_failures.txt").read_text().replace("?", "").splitlines()
    assert set(doppio.json("verify", "--reference", *suite.iterdir(), status=1)["failed"]) <= set(known)


def test_cuda_has_no_failure_of_its_own(doppio, suite):
    if not doppio.has_device("cuda"):
        pytest.skip("there is no GPU")
    failed = {
        device: set(doppio.json("verify", "--device", device, *suite.iterdir(), status=1)["failed"])
        for device in ("cpu", "cuda")
    }
    by_chance = {
        line[1:] for line in (HERE / "known_failures.txt").read_text().splitlines() if line[:1] == "?"
    }
    # Tensor cores take the softmax's weights in float16, which leaves two values two units off.
    assert failed["cuda"] - failed["cpu"] - by_chance <= {"test_attention_4d_fp16"}


def agrees(actual, expected, case):
    if isinstance(expected, list):
        return all(agrees(a, e, case) for a, e in zip(actual, expected, strict=True))
    if expected is None or actual is None:
        return actual is expected
    if expected.dtype.kind in "OUbiu":
        return np.array_equal(actual, expected)
    return actual.shape == expected.shape and np.allclose(
        actual, expected, case.rtol, case.atol, equal_nan=True
    )


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def peer_passes(case):
    """Types that NumPy lacks cannot cross ONNX Runtime's Python interface, so loading those is a pass."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    inputs, outputs = ([as_array(x) for x in values] for values in case.data_sets[0])
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        if any(x.dtype.type.__module__ == "ml_dtypes" for x in inputs + outputs if hasattr(x, "dtype")):
            return True
        feeds = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=False)}
        return agrees(session.run(None, feeds), outputs, case)
    except Exception:
        return False


def test_at_least_97_percent_pass_and_more_than_in_onnx_runtime(doppio, cases, suite):
    ours = len(doppio.json("verify", *suite.iterdir(), status=1)["passed"])
    theirs = sum(peer_passes(case) for case in cases)
    print(f"of {len(cases)} node tests, doppio passes {ours} and ONNX Runtime {theirs}")
    assert ours >= 0.97 * len(cases)
    assert ours > theirs > len(cases) / 2
