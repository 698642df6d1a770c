"""The WebAssembly build in DOPPIO_WASM_DIR, under Node."""

import base64
import json
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

pytestmark = pytest.mark.skipif(
    "DOPPIO_WASM_DIR" not in os.environ, reason="the wasm job sets DOPPIO_WASM_DIR"
)

MODULE = Path(os.environ.get("DOPPIO_WASM_DIR", ""), "doppio.mjs")
ARRAYS = {"bool": "Uint8", "float16": "Uint16", "int64": "BigInt64", "uint64": "BigUint64"}
RANDOM = np.random.default_rng(0)


def text_of(data):
    return base64.b64encode(data).decode()


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def has_typed_arrays(value):
    if isinstance(value, list):
        return all(map(has_typed_arrays, value))
    return value is None or value.dtype.type.__module__ == "numpy"


def encode(value):
    if value is None or isinstance(value, list):
        return value and [encode(item) for item in value]
    if value.dtype.kind in "OU":
        return {"dtype": "string", "shape": value.shape, "data": value.ravel().tolist()}
    array = ARRAYS.get(value.dtype.name, value.dtype.name.title()) + "Array"
    return {"dtype": value.dtype.name, "shape": value.shape, "array": array, "data": text_of(value.tobytes())}


def decode(value):
    if value is None or isinstance(value, list):
        return value and [decode(item) for item in value]
    if value["dtype"] == "string":
        return np.array(value["data"], object).reshape(value["shape"])
    return np.frombuffer(base64.b64decode(value["data"]), value["dtype"]).reshape(value["shape"])


def case(model, inputs, files=()):
    return {
        "model": text_of(model),
        "inputs": {name: x if isinstance(x, dict) else encode(x) for name, x in inputs.items()},
        "files": {file.name: text_of(file.read_bytes()) for file in files},
    }


@pytest.fixture
def run(tmp_path):
    def run_cases(*cases):
        (tmp_path / "cases.json").write_text(json.dumps(cases))
        script = Path(__file__).with_name("run_cases.mjs")
        return json.loads(subprocess.check_output(["node", script, MODULE, tmp_path / "cases.json"]))

    return run_cases


def test_onnxs_node_tests_pass_but_for_the_known_failures(run, source_dir):
    known = (source_dir / "tests/conformance/known_failures.txt").read_text().replace("?", "").split("\n")
    # ONNX's runner cannot compare a sequence that holds a scalar.
    known.append("test_loop16_seq_none")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [(test, *as_arrays(test.data_sets[0])) for test in load_model_tests(kind="node")]
    tests = [(test, x, y) for test, x, y in tests if test.name not in known and has_typed_arrays([x, y])]
    cases = [
        case(
            test.model.SerializeToString(),
            dict(zip((p.name for p in test.model.graph.input), x, strict=False)),
        )
        for test, x, _ in tests
    ]

    failures = {}
    for (test, _, expected), result in zip(tests, run(*cases), strict=True):
        try:
            assert "error" not in result, result["error"]
            Runner.assert_similar_outputs(expected, decode(result["outputs"]), test.rtol, test.atol)
        except AssertionError as error:
            failures[test.name] = str(error)[:200]
    print(f"{len(tests) - len(failures)} of {len(tests)} pass")
    assert failures == {}
    assert len(tests) > 1000


@pytest.fixture
def classifier(write_model):
    graph = """(float[batch,3,224,224] pixels) => (float[batch,100] logits) {
        stem = Conv<strides=[8,8]>(pixels, first)
        active = Relu(stem)
        features = Conv<pads=[1,1,1,1]>(active, second)
        pooled = GlobalAveragePool(features)
        flat = Flatten(pooled)
        logits = MatMul(flat, last)
    }"""
    shapes = {"first": (32, 3, 8, 8), "second": (48, 32, 3, 3), "last": (48, 100)}
    return write_model(graph, weights={k: RANDOM.standard_normal(s, "f") / 8 for k, s in shapes.items()})


def test_a_network_with_external_data_agrees_with_onnx_runtime(run, classifier, tmp_path):
    onnx.save(onnx.load(classifier), classifier, save_as_external_data=True, location="weights.bin")
    inputs = {"pixels": RANDOM.standard_normal((2, 3, 224, 224), "f")}
    (result,) = run(case(classifier.read_bytes(), inputs, [tmp_path / "weights.bin"]))
    assert result["ports"][0]["shape"] == [-1, 3, 224, 224]
    expected = onnxruntime.InferenceSession(classifier).run(None, inputs)
    np.testing.assert_allclose(decode(result["outputs"]), expected, atol=1e-4)


def test_failures_are_exceptions_and_the_module_lives_on(run, write_model):
    graph = "(float[1] x, int64[2] shape) => (float[?,?] y) { y = Expand(x, shape) }"
    model, x = write_model(graph).read_bytes(), np.ones(1, "f")
    *failures, success = run(
        case(b"\xff" * 64, {}),
        case(model, {"x": x.astype("d"), "shape": np.array([1, 1])}),
        case(model, {"x": encode(x) | {"shape": [2]}}),
        case(model, {"x": x, "shape": np.array([2**15, 2**15])}),
        case(model, {"x": x, "shape": np.array([2, 1])}),
    )
    for failure, words in zip(
        failures, ["ONNX", "must be float32[1]", "do not fill [2]", "large"], strict=True
    ):
        assert failure["error"].startswith("DoppioError: ")
        assert words in failure["error"]
    assert decode(success["outputs"][0]).tolist() == [[1], [1]]


def test_the_kernels_use_simd128():
    code = subprocess.check_output(["wasm-dis", MODULE.with_name("doppio-runtime.wasm")])
    assert code.count(b"f32x4.mul") > 100


def test_the_example_classifies_a_grey_image(classifier, source_dir):
    grey = {"pixels": np.full((1, 3, 224, 224), 0.5, "f")}
    (logits,) = onnxruntime.InferenceSession(classifier).run(None, grey)
    output = subprocess.check_output(
        ["node", source_dir / "examples/classify.mjs", MODULE, classifier], text=True
    )
    assert output == f"class {logits.argmax()}\n"
