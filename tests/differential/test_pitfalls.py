"""Kinds of fault that other runtimes have shipped. Results are worked out here, or by ONNX Runtime."""

import itertools

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

import onnx
from draft import Draft

from folders import write_case


@pytest.fixture
def g():
    return Draft(0)


def defined(g, op, expected, *operands, **attributes):
    """A node whose result is given, because ONNX Runtime refuses it or gets it wrong on some CPUs."""
    y = g.named(expected)
    names = [(x if hasattr(x, "name") else g.constant(x)).name for x in operands]
    g.nodes.append(onnx.helper.make_node(op, names, [y.name], **attributes))
    return y


@pytest.mark.parametrize("channels", [1, 19])
def test_a_pad_is_only_fused_where_it_means_the_same(g, agree, channels):
    x = g.input(-np.arange(1, 9 * channels + 1, dtype=np.float32).reshape(1, channels, 3, 3))
    readers = [
        lambda y: g.op("MaxPool", y, kernel_shape=[3, 3]),
        lambda y: g.op("AveragePool", y, kernel_shape=[3, 3], pads=[1] * 4),
        lambda y: g.op(
            "AveragePool", y, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1
        ),
        lambda y: g.op("Conv", y, g.normal((4, y.shape[1], 3, 3))),
        lambda y: g.op("Conv", y, g.normal((4, y.shape[1], 2, 2)), auto_pad="SAME_LOWER", strides=[2, 2]),
    ]
    border = [0, 0, 1, 1, 0, 0, 1, 1]
    pads = [
        (border, 0.0, "constant"),
        (border, 2.0, "constant"),
        (border, None, "reflect"),
        ([0, 1, 1, 1, 0, 0, 1, 1], 0.0, "constant"),
        ([0, 0, -1, 1, 0, 0, 2, 1], 0.0, "constant"),
    ]
    results = [
        read(g.op("Pad", x, amounts, value, mode=mode))
        for (amounts, value, mode), read in itertools.product(pads, readers)
    ]
    assert results[0].data[0, 0].tolist() == [[0, 0, 0], [0, -1, 0], [0, 0, 0]]
    agree(g, *results)


@pytest.mark.parametrize("channels", [1, 19])
def test_pooling_windows_that_reach_past_the_edge(g, agree, channels):
    x = g.input(np.arange(1, 16 * channels + 1, dtype=np.float32).reshape(1, channels, 4, 4))
    results = []
    for size, stride, pad in itertools.product((3, 2, 4), (2, 1, 3), (1, 0)):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "ceil_mode": 1}
        results += [g.op("AveragePool", x, count_include_pad=counts, **window) for counts in (1, 0)]
        results.append(g.op("MaxPool", g.op("Neg", x), **window))
    assert results[0].data[0, 0, -1].tolist() == [4.5, 7.5, 4]
    agree(g, *results)


def test_same_padding_combines_with_dilations_and_strides(g, agree):
    ramp = g.input(np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5))
    expected = np.array([[[30, 41, 52, 3, 4]]], np.float32)
    results = [defined(g, "Conv", expected, ramp, [[[1.0, 10.0]]], dilations=[3], auto_pad="SAME_UPPER")]
    x = g.input(g.normal((1, 17, 9, 9)))
    for side, size, dilation, stride in itertools.product(("UPPER", "LOWER"), (2, 3), (2, 3), (1, 2)):
        total = (-(-9 // stride) - 1) * stride + (size - 1) * dilation + 1 - 9
        before = total // 2 if side == "UPPER" else total - total // 2
        window = {"kernel_shape": [size] * 2, "dilations": [dilation] * 2, "strides": [stride] * 2}
        for op, weights in (("Conv", [g.normal((5, 17, size, size))]), ("MaxPool", [])):

            def explicit(op=op, weights=weights, window=window, pads=(before, total - before)):
                padded = g.op("Pad", x, [n for p in pads for n in (0, 0, p, p)], 0.0 if weights else -1e30)
                return g.op(op, padded, *weights, **window)

            results.append(defined(g, op, g.aside(explicit), x, *weights, auto_pad=f"SAME_{side}", **window))
    agree(g, *results)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
def test_extreme_int8_products_do_not_saturate(g, agree, monkeypatch, isa):
    monkeypatch.setenv("DOPPIO_CPU_ISA", isa)
    extremes = [np.uint8(255), np.int8(127), np.int8(-128)]
    results = []
    for left, right in itertools.product(extremes, extremes):
        total = np.int32(64 * int(left) * int(right))
        x, weight = g.input(np.full((4, 64), left)), np.full((64, 16), right)
        results.append(defined(g, "MatMulInteger", np.full((4, 16), total), x, weight))
        for groups in (1, 16):
            image, filters = g.input(np.full((1, 16, 3, 3), left)), np.full((16, 16 // groups, 2, 2), right)
            results.append(
                defined(
                    g, "ConvInteger", np.full((1, 16, 2, 2), total // groups), image, filters, group=groups
                )
            )
    assert results[3].data[0, 0] == 2072640
    agree(g, *results)


def test_sums_of_nothing_are_zero(g, agree):
    empty = g.input(np.zeros((16, 0), np.float32))
    zeros, bias = np.zeros((16, 16), np.float32), g.normal(16)
    weight = np.zeros((0, 16), np.float32)
    image, filters = g.input(np.zeros((1, 0, 4, 4), np.float32)), np.zeros((16, 0, 3, 3), np.float32)
    agree(
        g,
        defined(g, "MatMul", zeros, empty, weight),
        defined(g, "MatMul", zeros, empty, g.input(weight)),
        defined(g, "Gemm", zeros + bias, empty, weight, bias),
        defined(g, "ReduceSum", zeros[:, :1], empty, [1]),
        defined(g, "Conv", np.zeros((1, 16, 2, 2), np.float32) + bias[:, None, None], image, filters, bias),
        defined(
            g,
            "MatMulInteger",
            zeros.astype(np.int32),
            g.input(np.zeros((16, 0), np.uint8)),
            weight.astype(np.int8),
        ),
        g.op("Concat", empty, g.input(g.normal((16, 2))), empty, axis=1),
    )


def test_float16_norms_do_not_overflow_inside(agree):
    g = Draft(0, opset=23)
    signs = np.array([[[1, -1, 1, -1]]], np.float16)
    x = g.input(300 * signs)
    one, zero = np.ones(1, np.float16), np.zeros(1, np.float16)
    agree(
        g,
        defined(g, "LayerNormalization", signs, x, np.ones(4, np.float16)),
        defined(g, "RMSNormalization", signs, x, np.ones(4, np.float16)),
        defined(g, "InstanceNormalization", signs, x, one, zero),
        defined(g, "GroupNormalization", signs, x, one, zero, num_groups=1),
        defined(g, "MeanVarianceNormalization", signs, x, axes=[2]),
        defined(g, "LpNormalization", signs / 2, x),
        defined(g, "ReduceL2", 600 * signs[..., :1], x),
        defined(g, "ReduceMean", np.full((1,), 300, np.float16), g.input(np.full(999, 300, np.float16))),
    )


@pytest.mark.parametrize(("ir_step", "opset_step"), [(5, 0), (0, 5)])
def test_a_newer_version_number_alone_is_no_reason_to_refuse(g, doppio, tmp_path, ir_step, opset_step):
    model, data_set = g.finish([g.op("Sigmoid", g.input(g.normal(5)))])
    model.ir_version = onnx.IR_VERSION + ir_step
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + opset_step
    write_case(tmp_path / "newer", model, [data_set])
    assert doppio.json("verify", "newer")["passed"] == ["newer"]


@pytest.mark.parametrize("shape", [(3, 1, 5), (2, 37, 71), (70, 2, 16)])
@pytest.mark.parametrize("axes", [[0], [1], [2], [1, 2]])
def test_the_largest_value_may_be_nan_or_infinite(g, gives, shape, axes):
    x = g.normal(shape) - 9
    model, _ = g.finish([g.op("ReduceMax", g.input(x), np.array(axes), keepdims=0)])
    x[0, 0], x[1, -1, -1], x[-1, 0, 2] = -np.inf, np.nan, np.inf
    gives(model, [x], [x.max(tuple(axes))], 0)
