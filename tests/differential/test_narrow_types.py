"""float16 graphs whose steps would overflow or lose digits if each were rounded, and odd scales."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from folders import write_case

RANDOM = np.random.default_rng(0)
X = (RANDOM.standard_normal((3, 512)) * 200).astype(np.float16)
CONSTANTS = {
    "n": np.float16(512),
    "big": np.float16(300),
    "w": np.ones((512, 4), np.float16),
    "axes": np.array([1]),
    "rows": np.array([1, 0]),
}


def as_float64(write_model, nodes):
    """The same graph in float64, on ONNX Runtime."""
    weights = {name: value.astype("d") if value.dtype == "e" else value for name, value in CONSTANTS.items()}
    path = write_model(
        f"(double[3,512] x) => (y) {{ {nodes.replace('to=1>', 'to=11>')} }}", "wide.onnx", weights
    )
    return onnxruntime.InferenceSession(path).run(None, {"x": X.astype("d")})[0]


@pytest.mark.parametrize("device", ["cpu", "cpu --reference", "cuda", "opencl", "vulkan", "xnnpack"])
@pytest.mark.parametrize(
    "nodes",
    [
        "q = Mul(x, x) s = ReduceSum(q, axes) v = Div(s, n) r = Sqrt(v) y = Div(x, r)",
        "q = Mul(x, x) t = Transpose(q) u = Transpose(t) g = Gather(u, rows)"
        " m = ReduceMax(g, axes) y = Sqrt(m)",
        "a = Abs(x) s = ReduceSum(a, axes) y = Cast<to=1>(s)",
        "a = Abs(x) first = Constant<value_int=1>() s = CumSum(a, first) y = Div(s, n)",
        "c = Mul(big, big) d = Div(c, n) y = Add(x, d)",
        "r = Reciprocal(n) c = Mul(r, r) d = Mul(c, r) e = Div(d, c) f = Div(e, r) y = Mul(x, f)",
        "a = Add(x, big) b = Mul(a, big) c = Div(b, big) y = Sub(c, big)",
        "a = Abs(x) p = MatMul(a, w) y = Div(p, n)",
    ],
)
def test_float16_is_rounded_only_at_the_end(doppio, write_model, tmp_path, nodes, device):
    if not doppio.has_device(device.split()[0]):
        pytest.skip("there is no such device")
    if device in ("cuda", "vulkan") and "MatMul" in nodes:
        device += " --precision=fp32"  # Matrix units' products are stored as the file says.
    wanted = as_float64(write_model, nodes)
    write_model(f"(float16[3,512] x) => (y) {{ {nodes} }}", weights=CONSTANTS)
    np.save(tmp_path / "x.npy", X)
    doppio("run", "model.onnx", "x.npy", "--output-dir=.", "--device", *device.split())
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), wanted, rtol=2**-10, atol=1e-4)


def test_a_models_own_cast_still_rounds(doppio, write_model, tmp_path):
    write_model("(float[2] x) => (y) { h = Cast<to=10>(x) a = Abs(h) y = Cast<to=1>(a) }")
    x = np.float32([1.0001, 2049])
    np.save(tmp_path / "x.npy", x)
    for flags, wanted in (([], x.astype(np.float16)), (["--precision=fp32"], x)):
        doppio("run", "model.onnx", "x.npy", "--output-dir=.", *flags)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), wanted)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = QuantizeLinear(x, s, z)",
        "r = Relu(x) y = QuantizeLinear(r, s, z)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) a = Add(d, d) y = QuantizeLinear(a, s, z)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MaxPool<kernel_shape=[2,2]>(d)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = DequantizeLinear(w, s) c = Conv(d, f)"
        " r = Relu(c) y = QuantizeLinear(r, s, z)",
    ],
)
def test_a_scale_may_be_negative(doppio, write_model, tmp_path, nodes, dtype):
    weights = {"s": np.float32(-0.5), "z": dtype(9), "w": RANDOM.integers(-2, 3, (8, 8, 1, 1), np.int8)}
    model = onnx.load(write_model(f"(float[1,8,6,6] x) => (y) {{ {nodes} }}", weights=weights))
    x = RANDOM.integers(-400, 400, (1, 8, 6, 6)).astype(np.float32) / 4
    write_case(tmp_path / "case", model, [([x], ReferenceEvaluator(model).run(None, {"x": x}))])
    doppio("verify", "case")
