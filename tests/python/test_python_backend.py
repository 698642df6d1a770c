"""doppio.backend under ONNX's own test runner."""

import unittest
import warnings

import numpy as np
import onnx
import onnx.backend.test
import pytest

backend = pytest.importorskip("doppio.backend")


def test_onnxs_runner_passes_all_but_the_known_failures(source_dir):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = onnx.backend.test.BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    known = (source_dir / "tests/conformance/known_failures.txt").read_text().replace("?", "").split("\n")
    # The runner cannot compare a sequence that holds a scalar.
    known.append("test_loop16_seq_none")
    names = [name for name in dir(tests) if name.endswith("_cpu") and name.removesuffix("_cpu") not in known]

    result = unittest.TestSuite(map(tests, names)).run(unittest.TestResult())
    assert {test.id().split(".")[-1]: text[-300:] for test, text in result.errors + result.failures} == {}
    assert result.testsRun - len(result.skipped) > 1000


def test_runs_one_node_and_names_its_outputs():
    x = np.array([[1, 5, 2]], np.float32)
    outputs = backend.run_node(
        onnx.helper.make_node("TopK", ["x", "k"], ["top", "where"]), [x, np.array([2])]
    )
    assert (outputs[0].tolist(), outputs["where"].tolist()) == ([[5, 2]], [[1, 2]])
    old = onnx.helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, [x], opset_version=11)["y"].shape == (3,)


def test_supports_the_devices_that_are_there():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:99")
