"""One random quantised layer, in each form that quantisers write.

Each returns its result, and the step of the last rounding, by which two correct results may differ.

Without VNNI, ONNX Runtime's products of uint8 and int8 saturate at 16 bits. So the expected result of an
integer operator is that of its definition: ONNX Runtime's float operator, on dequantised operands.
"""

import math

import numpy as np
from blocks import CHANNELS, WIDTHS, activation, broadcastable_shape, conv_arguments, pool


def codes(g, shape, dtype):
    limits = np.iinfo(dtype)
    return g.random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def parameters(g, data, dtype):
    """A scale and a zero point that cover most of `data`."""
    middle = 128 if dtype == np.uint8 else 0
    scale = np.float32(max(np.abs(data).max(), 1e-3) / g.pick(100, 127, 200))
    return np.asarray(scale), np.asarray(middle + g.pick(0, 0, -128, g.between(-40, 40)), dtype)


def quantized_input(g, shape, dtype):
    scale, zero_point = parameters(g, g.normal(8), dtype)
    return g.input(codes(g, shape, dtype)), scale, zero_point


def quantized_weight(g, shape, axis, dtype):
    size = g.pick((), (shape[axis],))
    scale = np.asarray(g.random.uniform(0.005, 0.02, size), np.float32)
    zero_point = np.full(size, g.pick(0, 0, 3) if dtype == np.int8 else g.between(100, 150), dtype)
    return g.constant(codes(g, shape, dtype)), scale, zero_point


def layer(g):
    """An operator, its input's and weight's shapes, its attributes, and the weight's output axis."""
    if g.chance(0.4):
        depth = g.pick(*WIDTHS, 771, 2100)
        rows = g.pick((1,), (g.between(2, 70),), (2, g.between(1, 40)))
        return "MatMul", (*rows, depth), (depth, g.pick(*WIDTHS)), {}, 1
    spatial = [g.between(7, limit) for limit in g.pick((20, 20), (20, 20), (20, 20), (90,), (8, 8, 8))]
    shape = (g.pick(1, 1, 2), g.pick(*CHANNELS, 130), *spatial)
    return "Conv", shape, *conv_arguments(g, g.named(np.empty(shape))), 0


def requantized(g, y, dtype):
    scale, zero_point = parameters(g, y.data, dtype)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", y, scale, zero_point), scale, zero_point), float(
        scale
    )


def qdq(g):
    op, shape, weight_shape, attributes, axis = layer(g)
    dtype = g.pick(np.uint8, np.int8)
    x = quantized_input(g, shape, dtype)
    weight = quantized_weight(g, weight_shape, axis, g.pick(np.int8, np.int8, np.uint8))
    operands = [g.op("DequantizeLinear", *x), g.op("DequantizeLinear", *weight, axis=axis)]
    if op == "Conv" and g.chance(0.7):
        bias = g.random.integers(-9999, 9999, weight_shape[:1]).astype(np.int32)
        scale = np.asarray(x[1] * weight[1] * np.float32(g.pick(1, 1, 1, 2)))
        operands.append(g.op("DequantizeLinear", bias, scale, axis=0))
    y = g.op(op, *operands, **attributes)
    if g.chance(0.3):
        y = g.op("Add", y, g.input(g.normal(g.pick(y.shape, y.shape, broadcastable_shape(g, y.shape)))))
    y = g.pick(
        lambda: y, lambda: g.op("Relu", y), lambda: g.op("Clip", y, 0.0, 6.0), lambda: activation(g, y)
    )()
    return requantized(g, y, dtype) if g.chance(0.8) else (y, 0)


def qdq_without_weights(g):
    dtype = g.pick(np.uint8, np.int8)
    shape = (g.pick(1, 2), g.pick(*CHANNELS), g.between(3, 14), g.between(3, 14))
    raw = quantized_input(g, shape, dtype)
    x = g.op("DequantizeLinear", *raw)
    other_shape = g.pick(shape, shape, broadcastable_shape(g, shape))
    other = g.op("DequantizeLinear", *quantized_input(g, other_shape, g.pick(dtype, dtype, np.int8)))
    table = quantized_weight(g, (9, 20), 1, dtype)
    y = g.pick(
        lambda: g.op(g.pick("Add", "Add", "Mul"), x, other),
        lambda: g.op("Relu", g.op("Add", x, other)),
        lambda: g.op("Concat", x, other, axis=1),
        lambda: pool(g, x),
        lambda: g.op(
            "DequantizeLinear", g.op("MaxPool", raw[0], kernel_shape=[3, 2], pads=[1] * 4), *raw[1:]
        ),
        lambda: g.op(
            "Gather", g.op("DequantizeLinear", *table), g.input(np.array([[8, -2, 0]])), axis=g.pick(0, 1)
        ),
    )()
    return requantized(g, y, dtype)


def qlinear(g):
    op, shape, weight_shape, attributes, axis = layer(g)
    dtype = g.pick(np.uint8, np.int8)
    x = quantized_input(g, shape, dtype)
    weight = quantized_weight(g, weight_shape, axis, np.int8)
    depth = math.prod(weight_shape) // weight_shape[axis]
    output = parameters(g, np.array(4 * depth**0.5), dtype)
    bias = [g.random.integers(-9999, 9999, weight_shape[:1]).astype(np.int32)] if op == "Conv" else []
    y = g.op("QLinear" + op, *x, *weight, *output, *bias, **attributes)

    def definition():
        operands = g.op("DequantizeLinear", *x), g.op("DequantizeLinear", *weight, axis=axis)
        offsets = [(values * x[1] * weight[1]).astype(np.float32) for values in bias]
        return g.op("QuantizeLinear", g.op(op, *operands, *offsets, **attributes), *output)

    y.data = g.aside(definition)
    return g.op("DequantizeLinear", y, *output), float(output[0])


def dynamic(g):
    op, shape, weight_shape, attributes, axis = layer(g)
    x, scale, zero_point = g.ops(
        "DynamicQuantizeLinear", 3, g.input(g.normal(shape) + np.float32(g.pick(0, 2, -9)))
    )
    weight, weight_scale, weight_zero_point = quantized_weight(
        g, weight_shape, axis, g.pick(np.int8, np.uint8)
    )
    if op == "Conv":
        weight_scale, weight_zero_point = (
            np.asarray(weight_scale.flat[0]),
            np.asarray(weight_zero_point.flat[0]),
        )
    y = g.op(op + "Integer", x, weight, zero_point, weight_zero_point, **attributes)
    centred = (
        x.data - zero_point.data.astype(np.float32),
        weight.data - weight_zero_point.astype(np.float32),
    )
    y.data = np.rint(g.aside(lambda: g.op(op, *centred, **attributes))).astype(np.int32)
    y = g.op("Mul", g.op("Cast", y, to=1), g.op("Mul", scale, weight_scale))
    if g.chance(0.6):
        y = g.op("Add", y, g.weight(y.shape[-1:] if op == "MatMul" else (y.shape[1], *[1] * (y.rank - 2))))
    return (g.op("Relu", y) if g.chance(0.3) else y), 0


def n_bits(g):
    bits, block = g.pick(4, 4, 4, 8, 2), g.pick(16, 32, 32, 64, 128)
    depth, width = g.pick(32, 100, 128, 384), g.pick(*WIDTHS)
    blocks = -(-depth // block)
    x = g.input(g.normal((*g.pick((1,), (2, 3), (37,)), depth)))
    weight = codes(g, (width, blocks, block * bits // 8), np.uint8)
    zero_points = codes(g, (width, -(-blocks * bits // 8)), np.uint8) if g.chance(0.5) else None
    operands = (x, weight, g.normal((width, blocks), 0.1), zero_points, None, g.pick(None, g.normal(width)))
    return g.op("com.microsoft.MatMulNBits", *operands, K=depth, N=width, bits=bits, block_size=block), 0


FORMS = (qdq, qdq, qdq_without_weights, qlinear, dynamic, dynamic, n_bits)
