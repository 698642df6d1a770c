"""What `doppio quantize` writes is valid ONNX, is close to the original, and runs alike in ONNX Runtime."""

import collections
import os

import numpy as np
import onnx
import onnxruntime
import pytest

RANDOM = np.random.default_rng(0)

CNN = """(float[n,3,12,12] x) => (float[n,10] y) {
    zero = Constant<value=float {0}>()
    six = Constant<value=float {6}>()
    a = Conv<pads=[1,1,1,1]>(x, first, first_bias)
    b = Clip(a, zero, six)
    c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
    d = Conv<pads=[1,1,1,1], group=8>(c, depthwise)
    e = Add(c, d)
    f = Relu(e)
    g = Flatten(f)
    shared = Identity(last_bias)
    y = Gemm<transB=1>(g, last, shared)
}"""
CNN_WEIGHTS = {
    "first": (8, 3, 3, 3),
    "first_bias": (8,),
    "depthwise": (8, 1, 3, 3),
    "last": (10, 288),
    "last_bias": (10,),
}

# `q_scale` is a name that the quantiser would like for itself.
MLP = """(float[n,5,64] q, float[n,5,64] skip) => (float[n,5,64] y) {
    q_scale = MatMul(q, up)
    gate = MatMul(q, other)
    hidden = Mul(q_scale, gate)
    projected = MatMul(hidden, down)
    y = Add(projected, skip)
}"""
MLP_WEIGHTS = {"up": (64, 96), "other": (64, 96), "down": (96, 64)}


def noise(*shape):
    return RANDOM.standard_normal(shape, "f")


def run_peer(path, feeds, optimize=True):
    options = onnxruntime.SessionOptions()
    # Without VNNI, its default 8-bit kernels saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def operators(path):
    onnx.checker.check_model(path, full_check=True)
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


def float_weights(path):
    tensors = onnx.load(path).graph.initializer
    return {t.name for t in tensors if t.data_type == onnx.TensorProto.FLOAT and len(t.dims) > 1}


def save_sample(folder, feeds):
    folder.mkdir()
    for name, array in feeds.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture
def cnn(write_model):
    return write_model(CNN, weights={name: noise(*shape) for name, shape in CNN_WEIGHTS.items()})


@pytest.fixture
def mlp(write_model):
    return write_model(MLP, weights={name: noise(*shape) for name, shape in MLP_WEIGHTS.items()})


@pytest.fixture
def images(tmp_path):
    pixels = noise(8, 3, 12, 12)
    np.save(tmp_path / "few.npy", pixels[:2])
    np.save(tmp_path / "more.npy", pixels[2:])
    return {"x": pixels}


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_calibrated_model_is_close_and_its_error_is_reported(doppio, cnn, images, tmp_path, opset):
    model = onnx.load(cnn)
    model.opset_import[0].version = opset
    onnx.save(model, cnn)
    out = tmp_path / "out.onnx"
    report = doppio.json("quantize", cnn, out, "few.npy", "more.npy", "--type", "int8")

    assert (report["method"], report["samples"], report["bytes"]) == ("calibrated", 2, out.stat().st_size)
    counts = operators(out)
    assert (counts["Clip"], counts["Relu"], counts["Identity"], counts["QuantizeLinear"]) == (0, 0, 0, 6)
    assert not float_weights(out)
    for optimize in (False, True):
        error = distance(run_peer(out, images, optimize), run_peer(cnn, images))
        assert error < 0.03
        assert report["errors"]["y"]["relative"] == pytest.approx(error, rel=0.1)


def test_dynamic_model_is_close_and_shares_its_quantised_inputs(doppio, mlp, tmp_path):
    feeds = {"q": noise(2, 5, 64), "skip": noise(2, 5, 64)}
    out = tmp_path / "out.onnx"
    report = doppio.json("quantize", mlp, out, save_sample(tmp_path / "sample", feeds), "--dynamic")

    counts = operators(out)
    assert (counts["MatMul"], counts["MatMulInteger"], counts["DynamicQuantizeLinear"]) == (0, 3, 2)
    assert out.stat().st_size < 0.3 * mlp.stat().st_size
    error = distance(run_peer(out, feeds), run_peer(mlp, feeds))
    assert error < 0.04
    assert report["errors"]["y"]["relative"] == pytest.approx(error, rel=0.1)


def test_without_samples_it_is_dynamic_and_leaves_convolutions(doppio, cnn, images, tmp_path):
    assert "a generated input" in doppio("quantize", cnn, "out.onnx").stdout
    assert float_weights(tmp_path / "out.onnx") == {"first", "depthwise"}
    assert distance(run_peer(tmp_path / "out.onnx", images), run_peer(cnn, images)) < 0.02


def test_each_channel_has_its_own_scale(doppio, write_model, tmp_path):
    weight = noise(32, 3) * np.float32([1000, 0.001, 0])
    model = write_model("(float[4,32] x) => (float[4,3] y) { y = MatMul(x, w) }", weights={"w": weight})
    x = noise(4, 32)
    np.save(tmp_path / "x.npy", x)
    for flags in ([], ["--dynamic"]):
        doppio("quantize", model, "out.onnx", "x.npy", *flags)
        y = run_peer(tmp_path / "out.onnx", {"x": x})
        assert distance(y[:, 1], x @ weight[:, 1]) < 0.05
        assert not y[:, 2].any()


def test_a_relu_stays_if_a_subgraph_reads_its_input(doppio, write_model, tmp_path):
    graph = """(float[4,16] x) => (float[4,16] y) {
        product = MatMul(x, w)
        positive = Relu(product)
        yes = Constant<value=bool {1}>()
        y = If(yes) <then_branch = a () => (float[4,16] t) { t = Sub(product, positive) },
                     else_branch = b () => (float[4,16] e) { e = MatMul(x, w) }>
    }"""
    weight, x = noise(16, 16), noise(4, 16)
    np.save(tmp_path / "x.npy", x)
    doppio("quantize", write_model(graph, weights={"w": weight}), "out.onnx", "x.npy")
    assert distance(run_peer(tmp_path / "out.onnx", {"x": x}), np.minimum(x @ weight, 0)) < 0.03


def test_a_bias_too_large_for_the_sums_stays_float(doppio, write_model, tmp_path):
    weights = {"w": 1e-6 * noise(8, 2), "b": np.float32([1e4, -1e4])}
    model = write_model("(float[4,8] x) => (float[4,2] y) { y = Gemm(x, w, b) }", weights=weights)
    np.save(tmp_path / "x.npy", noise(4, 8))
    assert doppio.json("quantize", model, "out.onnx", "x.npy")["errors"]["y"]["relative"] < 1e-6


def test_external_data_is_inlined_and_never_overwritten(doppio, cnn, images, tmp_path):
    onnx.save(onnx.load(cnn), cnn, save_as_external_data=True, location="weights", size_threshold=0)
    before = {path: path.read_bytes() for path in (cnn, tmp_path / "weights")}
    os.symlink(cnn, tmp_path / "link.onnx")
    for target in (cnn, "weights", "link.onnx"):
        assert "an input; write elsewhere" in doppio.error("quantize", cnn, target)
    assert before == {path: path.read_bytes() for path in before}

    (tmp_path / "elsewhere").mkdir()
    doppio("quantize", cnn, "elsewhere/out.onnx")
    assert distance(run_peer(tmp_path / "elsewhere/out.onnx", images), run_peer(cnn, images)) < 0.02


def test_a_failure_names_its_cause_and_keeps_the_old_output(doppio, cnn, write_model, tmp_path):
    (tmp_path / "out.onnx").write_text("old")
    (tmp_path / "empty").mkdir()
    np.save(tmp_path / "nan.npy", np.full((1, 3, 12, 12), np.nan, "f"))
    np.save(tmp_path / "small.npy", noise(1, 3, 4, 4))
    plain = write_model("(float[2] x) => (float[2] y) { y = Relu(x) }", "plain.onnx")

    assert "holds nan" in doppio.error("quantize", cnn, "out.onnx", "nan.npy")
    assert "small.npy" in doppio.error("quantize", cnn, "out.onnx", "small.npy", "--dynamic")
    assert "empty/x.npy" in doppio.error("quantize", cnn, "out.onnx", "empty")
    assert "no MatMul or Gemm" in doppio.error("quantize", plain, "out.onnx")
    assert "--type needs one of int8" in doppio.error("quantize", cnn, "out.onnx", "--type", "int3", status=2)
    assert "missing/out.onnx" in doppio.error("quantize", cnn, "missing/out.onnx")
    assert (tmp_path / "out.onnx").read_text() == "old"
