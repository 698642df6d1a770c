"""The node tests of the installed onnx package, which builds them in memory."""

import json
import re
import subprocess
import warnings
from pathlib import Path

import pytest

pytest.importorskip("onnxruntime")

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests

from folders import write_case

HERE = Path(__file__).parent


def leave_out_undefined_casts(case):
    """ONNX does not define the cast of a float that is outside an integer type's range, yet 24 tests expect
    whatever ml_dtypes gives for one: zero, as doppio does, or in version 0.5 the low bits."""
    for inputs, outputs in case.data_sets:
        x, y = as_array(inputs[0]), as_array(outputs[0])
        limits = ml_dtypes.iinfo(y.dtype)
        is_defined = (x >= limits.min) & (x <= limits.max)
        inputs[0] = np.where(is_defined, x, 0).astype(x.dtype)
        outputs[0] = np.where(is_defined, y.astype(int), 0).astype(y.dtype)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = load_model_tests(kind="node")
        casts_wrap = np.float32([9]).astype(ml_dtypes.int4)[0] != 0
    for case in loaded:
        if casts_wrap and re.match(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]", case.name):
            leave_out_undefined_casts(case)
    return loaded


@pytest.fixture
def known_failures(doppio, tmp_path):
    """The file of them, with ImageDecoder's only if the build has no codecs."""
    path, listed = tmp_path / "known_failures.txt", (HERE / "known_failures.txt").read_text()
    has_codecs = doppio.json("info")["use"]["opencv"]
    path.write_text(re.sub(r"\?(test_image_decoder.*\n)", "" if has_codecs else r"\1", listed))
    return path


@pytest.fixture(scope="module")
def suite(cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("node")
    for case in cases:
        write_case(root / case.name, case.model, case.data_sets)
        (root / case.name / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    return root


def test_only_the_known_failures_fail(doppio, suite, known_failures):
    command = [HERE / "verify_suite.sh", doppio.path, known_failures, suite]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_reference_path_has_no_failure_of_its_own(doppio, suite, known_failures):
    known = known_failures.read_text().replace("?", "").splitlines()
    failed = set(doppio.json("verify", "--reference", *suite.iterdir(), status=1)["failed"])
    # These graphs round a sum that is just above 1 before taking its logarithm, so they give the expected
    # value only when they are fused.
    unfused = {name for name in failed if re.match(r"test_logsoftmax_small_log_probability.*_expanded", name)}
    assert failed - unfused <= set(known)


def assert_no_failure_of_its_own(doppio, suite, results):
    by_chance = {
        line[1:] for line in (HERE / "known_failures.txt").read_text().splitlines() if line[:1] == "?"
    }
    on_the_cpu = set(doppio.json("verify", *suite.iterdir(), status=1)["failed"])
    for result in results:
        # Matrix units take the softmax's weights in float16, which leaves two values two units off.
        assert set(result["failed"]) - on_the_cpu - by_chance <= {"test_attention_4d_fp16"}


def test_a_gpu_has_no_failure_of_its_own(doppio, suite):
    devices = doppio.json("info")["devices"]
    gpus = [
        device["name"]
        for device in devices
        if device["available"]
        and device["name"] in ("cuda:0", "vulkan:0")
        and "software" not in device["description"]
    ]
    if not gpus:
        pytest.skip("there is no GPU")
    results = [doppio.json("verify", "--device", gpu, *suite.iterdir(), status=1) for gpu in gpus]
    assert_no_failure_of_its_own(doppio, suite, results)


def test_nor_has_vulkan_on_a_software_renderer(doppio, lavapipe, suite):
    results = lavapipe.at_each_subgroup_size(lambda env: lavapipe.verify(suite.iterdir(), env, status=1))
    assert_no_failure_of_its_own(doppio, suite, results)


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


def test_at_least_99_percent_pass_and_more_than_in_onnx_runtime(doppio, cases, suite):
    ours = len(doppio.json("verify", *suite.iterdir(), status=1)["passed"])
    theirs = sum(peer_passes(case) for case in cases)
    print(f"of {len(cases)} node tests, doppio passes {ours} and ONNX Runtime {theirs}")
    assert ours >= 0.99 * len(cases)
    assert ours > theirs > len(cases) / 2
