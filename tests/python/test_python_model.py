"""doppio.load and Model.run, as a user meets them."""

import ast
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

doppio = pytest.importorskip("doppio")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 4), np.float32)
ENDLESS = """(int64 count, float[4] x) => (float[4] y) {
    y = Loop<body = step (int64 index, bool go, float[4] before) => (bool more, float[4] after) {
        more = Identity(go)
        after = Sin(before)
    }>(count, "", x)
}"""
FOR_EVER = {"count": 2**62, "x": X[0]}


@pytest.fixture
def path(write_model):
    graph = """(float[batch,4] x) => (float[batch,5] y, int64[?,1] best) {
        y = MatMul(x, w) best = ArgMax<axis=1>(y)
    }"""
    return write_model(graph, weights={"w": RANDOM.standard_normal((4, 5), np.float32)})


@pytest.fixture
def model(path):
    return doppio.load(path)


@pytest.fixture
def expected(path):
    return onnxruntime.InferenceSession(path).run(["y"], {"x": X})[0]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(doppio.__file__).parents[1])}
    command = [sys.executable, *code, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_agrees_with_onnx_runtime_from_a_path_or_from_bytes(path, expected):
    for source in (path, str(path), path.read_bytes()):
        outputs = doppio.load(source, threads=2).run({"x": X})
        assert list(outputs) == ["y", "best"]
        np.testing.assert_allclose(outputs["y"], expected, atol=1e-5)
        assert outputs["best"].tolist() == expected.argmax(1, keepdims=True).tolist()


def test_describes_itself(path):
    model = doppio.load(path, threads=2)
    assert [(port.name, port.dtype, port.shape) for port in model.inputs + model.outputs] == [
        ("x", np.float32, ("batch", 4)),
        ("y", np.float32, ("batch", 5)),
        ("best", np.int64, (None, 1)),
    ]
    assert (model.device, model.threads, model.engine) == ("cpu", 2, None)


def test_knows_what_the_command_knows(build_dir):
    text = subprocess.check_output([build_dir / "bin/doppio", "info"], text=True)
    assert doppio.__version__ == doppio.info().version
    assert doppio.info().use["numpy"]
    assert all(word in text for word in (doppio.__version__, *(device.name for device in doppio.devices())))


def test_a_tensor_shares_an_arrays_memory_and_keeps_it_alive():
    array = X.copy()
    tensor, alive = doppio.Tensor(array), weakref.ref(array)
    assert np.shares_memory(tensor.numpy(), array)
    assert np.shares_memory(np.from_dlpack(tensor), array)
    assert not np.shares_memory(np.array(tensor), array)
    unused_capsule = tensor.__dlpack__()
    del array, tensor
    assert alive() is not None
    del unused_capsule
    assert alive() is None


def test_outputs_are_writable_views_that_outlive_the_model_and_later_runs(path, expected):
    model = doppio.load(path)
    y = model.run({"x": X})["y"]
    model.run({"x": -X})
    del model
    gc.collect()
    assert y.flags.writeable and not y.flags.owndata
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_a_run_copies_neither_its_input_nor_its_output(write_model):
    path = write_model("(float[n] x) => (float[n] y) { y = Neg(x) }")
    code = """import sys, resource, numpy as np, doppio
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
model, x = doppio.load(sys.argv[1]), np.ones(2**24, np.float32)
before = peak()
assert model.run({"x": x})["y"][-1] == -1
print((peak() - before) / x.nbytes)"""
    assert 0.9 < float(python(["-c", code], path).communicate()[0]) < 1.3


def test_writes_into_the_callers_array(model, expected):
    target = np.zeros((3, 5), np.float32)
    assert model.run({"x": X}, into={"y": target})["y"] is target
    np.testing.assert_allclose(target, expected, atol=1e-5)


def test_refuses_a_target_that_it_could_only_copy(model):
    frozen = np.zeros((3, 5), np.float32)
    frozen.flags.writeable = False
    for target in (frozen, np.zeros((5, 3), np.float32).T, np.zeros((3, 5), ">f4"), [[0.0] * 5] * 3):
        with pytest.raises(doppio.InvalidArgumentError, match=r'output "y".*writable, contiguous'):
            model.run({"x": X}, into={"y": target})


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: x.astype(">f4"),
        unaligned,
        np.ndarray.tolist,
    ],
)
def test_reads_any_layout(model, expected, disguise):
    np.testing.assert_allclose(model.run({"x": disguise(X)})["y"], expected, atol=1e-5)


def test_empty_arrays_and_scalars_cross(model, write_model):
    assert model.run({"x": X[:0]})["y"].shape == (0, 5)
    negate = doppio.load(write_model("(int32 x) => (int32 y) { y = Neg(x) }", "scalar.onnx"))
    for value in (3, 3.0, np.int32(3), np.array(3, np.int32)):
        y = negate.run({"x": value})["y"]
        assert (y.shape, y.dtype, y) == ((), np.int32, -3)
    for value in (3.5, 2**40):
        with pytest.raises(doppio.InvalidArgumentError, match='input "x": int32 cannot hold'):
            negate.run({"x": value})


def test_strings_sequences_and_optionals_cross(write_model):
    graph = """(string[n] text, seq(float[m]) items, optional(float[1]) maybe)
        => (string[n] twice, seq(float[m]) same, bool has) {
        twice = StringConcat(text, text) same = Identity(items) has = OptionalHasElement(maybe)
    }"""
    model = doppio.load(write_model(graph))
    for text in (["é", ""], np.array(["é", ""]), np.array(["é".encode(), b""])):
        outputs = model.run({"text": text, "items": [X[0], X[1, :2]], "maybe": None})
        assert outputs["twice"].tolist() == ["éé", ""]
        assert [item.tolist() for item in outputs["same"]] == [X[0].tolist(), X[1, :2].tolist()]
        assert not outputs["has"]


@pytest.mark.parametrize("name", ["bfloat16", "int4"])
def test_the_types_of_ml_dtypes_cross(write_model, name):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))
    graph = f"""({name}[3] a, float[3] b) => (float[3] c, {name}[3] d) {{
        c = Cast<to=1>(a) d = Cast<to={number}>(b)
    }}"""
    values = np.array([-3, 0, 7], np.float32)
    outputs = doppio.load(write_model(graph)).run({"a": values.astype(getattr(ml_dtypes, name)), "b": values})
    assert outputs["d"].dtype.name == name
    assert outputs["c"].tolist() == outputs["d"].astype(np.float32).tolist() == values.tolist()


def test_pytorchs_tensors_cross_through_dlpack(model, expected, torch):
    x = torch.from_numpy(X)
    assert torch.from_dlpack(doppio.Tensor(x)).data_ptr() == x.data_ptr()
    assert torch.from_dlpack(doppio.Tensor(x.bfloat16())).equal(x.bfloat16())
    for given in (x, x.T.contiguous().T, torch.cat([x, x])[3:]):
        y = model.run({"x": given}, on_device=True)["y"]
        np.testing.assert_allclose(torch.from_dlpack(y), expected, atol=1e-5)
    target = torch.zeros(3, 5)
    model.run({"x": x}, into={"y": target})
    np.testing.assert_allclose(target, expected, atol=1e-5)
    with pytest.raises(doppio.InvalidArgumentError, match=r'input "x".*detach'):
        model.run({"x": x.clone().requires_grad_()})


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, 'input "x" .* is missing'),
        ({"z": X}, 'no input "z"'),
        ({"x": X.astype(np.float64)}, r"must be float32\[batch,4\], but the tensor is float64\[3,4\]"),
        ({"x": X.astype("datetime64[s]")}, 'input "x": no ONNX type'),
        ({"x": {"a": 1}}, 'input "x": it holds a dict'),
        ({"x": [[1, 2], [3]]}, 'input "x"'),
    ],
)
def test_a_bad_input_is_named(model, inputs, words):
    with pytest.raises(doppio.InvalidArgumentError, match=words):
        model.run(inputs)


def test_each_failure_has_its_class_and_pythons_own(path, tmp_path, write_model):
    (tmp_path / "junk.onnx").write_bytes(b"\xff" * 64)
    unknown = write_model("(float[1] x) => (float[1] y) { y = example.org.Mystery(x) }", "unknown.onnx")
    for source, options, ours, pythons, words in [
        (tmp_path / "absent.onnx", {}, doppio.FileError, OSError, "absent.onnx"),
        (tmp_path / "junk.onnx", {}, doppio.InvalidFileError, ValueError, "junk.onnx"),
        (b"\xff" * 64, {}, doppio.InvalidFileError, ValueError, "^expected an ONNX model"),
        (unknown, {}, doppio.UnsupportedError, NotImplementedError, "Mystery"),
        (path, {"device": "cuda:99"}, doppio.DeviceError, RuntimeError, "(?i)cuda"),
        (path, {"threads": "two"}, doppio.InvalidArgumentError, ValueError, "threads cannot be 'two'"),
        (path, {"precision": "fp4"}, doppio.InvalidArgumentError, ValueError, "fp32, fp16"),
        (path, {"thread": 2}, TypeError, TypeError, "no option 'thread'"),
        (f"{path}\0.txt", {}, doppio.InvalidArgumentError, ValueError, "null"),
    ]:
        with pytest.raises(ours, match=words) as caught:
            doppio.load(source, **options)
        assert isinstance(caught.value, pythons)
    with pytest.raises(doppio.LimitError):
        doppio.load(path, memory_limit=1 << 20).run({"x": np.zeros((1 << 20, 4), np.float32)})


def test_other_threads_run_meanwhile_and_one_can_cancel_it(write_model):
    model = doppio.load(write_model(ENDLESS))
    is_running, stop = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(model.run, FOR_EVER, cancelled=lambda: is_running.set() or stop.is_set())
        assert is_running.wait(30)
        np.testing.assert_allclose(model.run({"count": 1, "x": X[0]})["y"], np.sin(X[0]), atol=1e-6)
        stop.set()
        assert isinstance(run.exception(30), doppio.CancelledError)
    with pytest.raises(ZeroDivisionError):
        model.run(FOR_EVER, cancelled=lambda: 1 / 0)


def test_threads_share_a_model(model, expected):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: model.run({"x": X * scale})["y"] / scale, range(1, 200)))
    np.testing.assert_allclose(results, [expected] * len(results), atol=1e-5)


def test_ctrl_c_stops_a_run_and_leaves_the_model_usable(write_model):
    code = """import signal, sys, doppio
signal.signal(signal.SIGINT, signal.default_int_handler)
model = doppio.load(sys.argv[1])
try:
    print("started", flush=True)
    model.run({"count": 2**62, "x": [0] * 4})
except KeyboardInterrupt:
    print(model.run({"count": 1, "x": [0] * 4})["y"].sum())"""
    child = python(["-c", code], write_model(ENDLESS))
    try:
        child.stdout.readline()
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30) == ("0.0\n", "")
    finally:
        child.kill()


def test_python_exits_cleanly_while_daemon_threads_are_running_models(write_model):
    code = """import sys, threading, time, doppio
model = doppio.load(sys.argv[1])
def work(count):
    while True:
        model.run({"count": count, "x": [0] * 4})
for count in (1, 2**62):
    threading.Thread(target=work, args=[count], daemon=True).start()
time.sleep(0.3)"""
    child = python(["-c", code], write_model(ENDLESS))
    assert (child.communicate(timeout=30)[1], child.returncode) == ("", 0)


@pytest.mark.parametrize(
    "order",
    ["doppio onnx onnxruntime torch", "torch onnxruntime onnx doppio"],
)
def test_imports_beside_its_peers_in_any_order(path, order, torch):
    code = f"""import sys, {order.replace(" ", ", ")}
onnx.checker.check_model(sys.argv[1])
inputs = {{"x": (torch.ones(3, 64) @ torch.ones(64, 4)).exp().log().numpy()}}
theirs = onnxruntime.InferenceSession(sys.argv[1]).run(["y"], inputs)[0]
print(abs(doppio.load(sys.argv[1], threads=2).run(inputs)["y"] - theirs).max() < 1e-3)"""
    child = python(["-c", code], path)
    assert (child.communicate(), child.returncode) == (("True\n", ""), 0)


def test_an_engine_is_built_found_and_loaded_by_its_path(path, expected, tmp_path):
    folder, fractions = tmp_path / "engines", []
    engine = doppio.build(path, [{"x": X}], engine_dir=folder, progress=fractions.append)
    assert engine.is_relative_to(folder)
    assert fractions and fractions == sorted(fractions)
    for model in (doppio.load(path, engine_dir=folder), doppio.load(engine, check_weights=True)):
        assert model.engine == engine
        np.testing.assert_allclose(model.run({"x": X})["y"], expected, atol=1e-5)
    assert doppio.load(path, engine_dir=folder, ignore_engines=True).engine is None

    first = engine.stat().st_ino
    assert doppio.build(path, [{"x": X}], engine_dir=folder).stat().st_ino == first
    assert doppio.build(path, [{"x": X}], engine_dir=folder, force=True).stat().st_ino != first


def test_an_exception_in_progress_ends_the_build(path, tmp_path):
    with pytest.raises(ZeroDivisionError):
        doppio.build(path, engine_dir=tmp_path / "engines", progress=lambda fraction: 1 / 0)
    assert not list(tmp_path.rglob("*.engine"))


def test_the_stubs_name_what_the_extension_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stubs = ast.parse(Path(doppio.__file__).with_name("_native.pyi").read_text()).body
    definitions = [node for node in stubs if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    assert {node.name for node in definitions} | {"version"} == public(dir(doppio._native))
    for node in definitions:
        if isinstance(node, ast.ClassDef):
            assert public(each.name for each in node.body) == public(dir(getattr(doppio._native, node.name)))


def test_the_example_classifies_a_grey_image(write_model, source_dir):
    graph = "(float[1,3,224,224] x) => (float[1,9] y) { a = Conv(x, w) b = GlobalMaxPool(a) y = Flatten(b) }"
    path = write_model(graph, weights={"w": RANDOM.standard_normal((9, 3, 1, 1), np.float32)})
    (scores,) = onnxruntime.InferenceSession(path).run(
        None, {"x": np.full((1, 3, 224, 224), 0.5, np.float32)}
    )
    assert python([source_dir / "examples/classify.py"], path).communicate() == (
        f"class {scores.argmax()}\n",
        "",
    )
