"""Pieces of random graphs. Each takes a draft and a value, and returns a new value.

The patterns that passes fuse come with near misses: another constant, axis or order.
"""

import math

import numpy as np

CHANNELS = (1, 2, 3, 5, 8, 15, 16, 17, 24, 32, 33, 48, 64, 70)
WIDTHS = (1, 2, 7, 16, 17, 31, 32, 48, 64, 65, 100, 130)


def nearly(g, number):
    return number * 1.25 if g.chance(0.06) else number


def commuted(g, op, left, right):
    return g.op(op, *g.pick((left, right), (right, left)))


def spelled_gelu(g, x):
    root = nearly(g, math.sqrt(2))
    scaled = g.op("Div", x, root) if g.chance(0.6) else commuted(g, "Mul", x, 1 / root)
    return gated_by_half(g, x, g.op("Erf", scaled))


def spelled_tanh_gelu(g, x):
    cube = g.op("Pow", x, 3.0) if g.chance(0.6) else g.op("Mul", g.op("Mul", x, x), x)
    inner = commuted(g, "Add", x, commuted(g, "Mul", cube, nearly(g, 0.044715)))
    return gated_by_half(g, x, g.op("Tanh", commuted(g, "Mul", inner, nearly(g, math.sqrt(2 / math.pi)))))


def gated_by_half(g, x, curve):
    factors = [x, nearly(g, 0.5), commuted(g, "Add", curve, nearly(g, 1.0))]
    first, second, third = (factors[index] for index in g.random.permutation(3))
    return commuted(g, "Mul", g.op("Mul", first, second), third)


def activation(g, x):
    return g.pick(
        lambda: g.op("Relu", x),
        lambda: g.op(
            g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Erf", "Softplus", "Abs", "Neg", "Elu"), x
        ),
        lambda: g.op("Clip", x, g.pick(0.0, -0.5, None, 1.0), g.pick(6.0, 0.5, None)),
        lambda: g.op("LeakyRelu", x, alpha=g.pick(0.1, 1.5, -0.3)),
        lambda: g.op("HardSigmoid", x, alpha=g.pick(0.2, 1 / 6), beta=g.pick(0.5, 0.1)),
        lambda: g.op("Gelu", x, approximate=g.pick("none", "tanh")),
        lambda: commuted(g, "Mul", x, g.op("Sigmoid", g.pick(lambda: x, lambda: g.op("Mul", x, 1.702))())),
        lambda: commuted(g, "Mul", x, g.op("HardSigmoid", x, alpha=nearly(g, 1 / 6))),
        lambda: spelled_gelu(g, x),
        lambda: spelled_tanh_gelu(g, x),
    )()


def broadcastable_shape(g, shape):
    axis = g.pick(1, len(shape) - 1)
    return g.pick(
        (),
        (1,) * g.between(1, max(len(shape), 1)),
        tuple(n if a == axis else 1 for a, n in enumerate(shape))[g.between(0, 1) :],
        tuple(g.pick(1, n) for n in shape)[g.between(0, len(shape)) :],
        shape[-1:],
    )


def arithmetic(g, x):
    shape = broadcastable_shape(g, x.shape)
    op = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "PRelu")
    if op == "Div":
        return g.op(op, x, np.asarray(np.abs(g.normal(shape)) + 0.5, np.float32))
    return g.op(op, x, g.weight(shape)) if op == "PRelu" else commuted(g, op, x, g.weight(shape))


def residual(g, x):
    """Combines the value with an earlier one, which so gets a second reader, or with a new input."""
    earlier = [y for y in g.inputs + g.results if y.shape == x.shape and y.data.dtype == np.float32]
    tame = [y for y in earlier if np.all(np.abs(y.data) < 100)]
    if tame and g.chance(0.6):
        other = g.pick(*tame)
    else:
        other = g.input(
            g.normal(g.pick(x.shape, x.shape, broadcastable_shape(g, x.shape), (2, *x.shape)[-4:]))
        )
    return commuted(g, g.pick("Add", "Add", "Add", "Sum", "Mul", "Sub"), x, other)


def window(g, rank, dilates=True):
    if g.chance(0.5):
        size = g.pick(1, 3, 3, 3, 5, 7)
        return [size] * rank, {
            "pads": [g.pick(size // 2, size // 2, 0)] * 2 * rank,
            "strides": [g.pick(1, 1, 2)] * rank,
        }
    kernel = [g.between(1, 4) for _ in range(rank)]
    attributes = {"strides": [g.pick(1, 1, 2, 3) for _ in kernel]}
    if g.chance(0.25):
        return kernel, attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilates and g.chance(0.4):
        attributes["dilations"] = [g.between(1, 3) for _ in kernel]
    return kernel, attributes | {"pads": [g.between(0, size - 1) for size in kernel * 2]}


def conv_arguments(g, x):
    channels = x.shape[1]
    groups = g.pick(
        1, 1, 1, channels, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0))
    )
    filters = g.pick(channels, *CHANNELS) if groups == 1 else groups * g.pick(1, 1, 1, 2, 3)
    kernel, attributes = window(g, x.rank - 2)
    return (filters, channels // groups, *kernel), attributes | {"group": groups}


def conv(g, x):
    shape, attributes = conv_arguments(g, x)
    bias = g.weight(shape[:1]) if g.chance(0.6) else None
    return g.op("Conv", x, g.weight(shape, math.prod(shape[1:]) ** -0.5), bias, **attributes)


def conv_transpose(g, x):
    kernel, attributes = window(g, x.rank - 2)
    groups = g.pick(1, 1, x.shape[1])
    filters = g.pick(1, 3, 16) if groups == 1 else 1
    if "pads" in attributes:
        attributes["output_padding"] = [g.between(0, stride - 1) for stride in attributes["strides"]]
    else:
        # With a stride longer than the kernel, ONNX Runtime's SAME output is shorter than specified.
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], kernel, strict=True)]
    weight = g.weight((x.shape[1], filters, *kernel), (x.shape[1] / groups) ** -0.5)
    return g.op("ConvTranspose", x, weight, g.weight((filters * groups,)), group=groups, **attributes)


def batch_norm(g, x):
    size = x.shape[1:2]
    variance = np.abs(g.normal(size)) + np.float32(0.3)
    return g.op(
        "BatchNormalization", x, *(g.weight(size) for _ in range(3)), variance, epsilon=g.pick(1e-5, 0.1)
    )


def channel_norm(g, x):
    size = x.shape[1:2]
    if math.prod(x.shape[2:]) < 8:
        return g.op("LRN", x, size=g.pick(1, 3, 5), alpha=0.1)
    if g.chance(0.5):
        return g.op("InstanceNormalization", x, g.weight(size), g.weight(size), epsilon=0.01)
    groups = g.pick(*(n for n in range(1, size[0] + 1) if size[0] % n == 0))
    return g.op("GroupNormalization", x, g.weight(size), g.weight(size), num_groups=groups, epsilon=0.01)


def pool(g, x):
    if g.chance(0.2):
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    kernel, attributes = window(g, x.rank - 2, dilates=False)
    if "pads" in attributes:
        attributes["ceil_mode"] = g.between(0, 1)
    else:
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], kernel, strict=True)]
    if any(size > length for size, length in zip(kernel, x.shape[2:], strict=True)):
        return x
    if g.chance(0.5):
        return g.op("MaxPool", x, kernel_shape=kernel, **attributes)
    return g.op("AveragePool", x, kernel_shape=kernel, count_include_pad=g.between(0, 1), **attributes)


def pad(g, x):
    first = g.pick(2, 2, 2, 0)
    mode = g.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    least = -1 if mode == "constant" and g.chance(0.2) else 0
    pads = [g.between(least, min(2, n - 1)) * (a >= first and n > 2) for a, n in [*enumerate(x.shape)] * 2]
    return g.op("Pad", x, np.array(pads, np.int64), g.pick(None, None, 0.0, 1.5), mode=mode)


def squeeze_and_excite(g, x):
    axes = list(range(2, x.rank))
    pooled = g.op("GlobalAveragePool", x) if g.chance(0.5) else g.op("ReduceMean", x, axes)
    weight = g.weight((x.shape[1], x.shape[1], *[1] * len(axes)), x.shape[1] ** -0.5)
    return commuted(g, "Mul", x, g.op("Sigmoid", g.op("Conv", pooled, weight)))


def resize(g, x):
    mode = g.pick("nearest", "linear", "cubic")
    mapping = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    scales = [1.0, 1.0] + [g.pick(2.0, 2.0, 1.5, 0.5 if n > 3 else 3.0) for n in x.shape[2:]]
    return g.op("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=mapping)


def concat(g, x):
    axis = g.pick(1 % x.rank, -1, g.between(0, x.rank - 1))
    parts = [x, *(g.pick(activation, lambda _, y: y)(g, x) for _ in range(g.between(0, 2)))]
    return g.op("Concat", *parts, axis=axis)


def split(g, x):
    axis = g.between(-x.rank, x.rank - 1)
    size = g.between(min(x.shape[axis], 1), x.shape[axis])
    return g.ops("Split", 2, x, [size, x.shape[axis] - size], axis=axis)[0]


def slice_axis(g, x):
    axis = g.between(-x.rank, x.rank - 1)
    start = g.between(0, x.shape[axis] // 2)
    step = g.pick(1, 1, 2, -1)
    ends = (g.pick(2**63 - 1, x.shape[axis], -1),) if step > 0 else (-1000,)
    return g.op("Slice", x, [start if step > 0 else -1 - start], list(ends), [axis], [step])


def gather(g, x):
    axis = g.between(-x.rank, x.rank - 1)
    indices = g.random.integers(-x.shape[axis], max(x.shape[axis], 1), g.pick((), (1,), (5,)))
    return g.op("Gather", x, np.asarray(indices), axis=axis)


def transpose(g, x):
    order = g.pick(
        g.random.permutation(x.rank), [0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]
    )
    return g.op("Transpose", x, perm=[int(axis) for axis in order])


def reshape(g, x):
    axis = g.between(0, x.rank)
    return g.pick(
        lambda: g.op("Flatten", x, axis=axis),
        lambda: g.op("Unsqueeze", x, [axis]),
        lambda: g.op("Squeeze", x),
        lambda: g.op(g.pick("Identity", "Dropout"), x),
        lambda: g.op("Reshape", x, [0] * min(axis, x.rank - 1) + [-1]),
        lambda: g.op("Reshape", x, g.op("Concat", [-1], g.op("Shape", x, start=axis), axis=0)),
        lambda: g.op("Reshape", x, list(reversed(x.shape)) or [1]),
        lambda: g.op("Expand", x, [g.pick(1, 3) if n == 1 else g.pick(1, n) for n in x.shape] or [2]),
        lambda: g.op("Cast", g.op("Cast", x, to=11), to=1),
    )()


def reduce(g, x):
    axes = [int(axis) - g.pick(0, x.rank) for axis in g.random.permutation(x.rank)[: g.between(1, 2)]]
    op = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    return g.op(op, x, np.array(axes, np.int64), keepdims=g.between(0, 1))


def softmax(g, x):
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.pick(-1, -1, g.between(0, x.rank - 1)))


def linear(g, x, width=None):
    depth, width = x.shape[-1], width or g.pick(x.shape[-1], *WIDTHS)
    scale = max(depth, 1) ** -0.5
    if x.rank == 2 and g.chance(0.5):
        transposed = g.between(0, 1)
        weight = g.weight((width, depth) if transposed else (depth, width), scale)
        bias = g.weight(g.pick((width,), (1, width), (), (x.shape[0], 1))) if g.chance(0.7) else None
        return g.op(
            "Gemm",
            x,
            weight,
            bias,
            transB=transposed,
            alpha=g.pick(1.0, 1.0, 0.5),
            beta=g.pick(1.0, 1.0, 2.0),
        )
    if g.chance(0.25):
        y = g.op("MatMul", x, g.op("Transpose", g.weight((width, depth), scale)))
    else:
        y = g.op("MatMul", x, g.weight((depth, width), scale))
    return commuted(g, "Add", y, g.weight((width,))) if g.chance(0.6) else y


def matmul(g, x):
    """With a computed or batched operand, on either side."""
    batch = tuple(g.pick(n, n, 1) for n in x.shape[:-2])[g.between(0, 1) :]
    make = g.pick(g.input, g.input, g.constant)
    size = g.pick(*WIDTHS)
    if x.rank > 1 and g.chance(0.3):
        return g.op("MatMul", make(g.normal((*batch, size, x.shape[-2]), 0.2)), x)
    if g.chance(0.3):
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        return g.op(
            "MatMul", x, g.op("Transpose", make(g.normal((*batch, size, x.shape[-1]), 0.2)), perm=order)
        )
    return g.op("MatMul", x, make(g.normal(g.pick((*batch, x.shape[-1], size), x.shape[-1:]), 0.2)))


def layer_norm(g, x):
    axis = g.pick(-1, -1, -1, g.between(0, x.rank - 1))
    epsilon = g.pick(1e-3, 0.1)
    if x.shape[axis] < 4:
        return x
    if g.chance(0.15):
        return g.op("RMSNormalization", x, g.weight(x.shape[axis:]), axis=axis, epsilon=epsilon)
    if g.chance(0.4):
        bias = g.weight(x.shape[axis:]) if g.chance(0.7) else None
        return g.op("LayerNormalization", x, g.weight(x.shape[axis:]), bias, axis=axis, epsilon=epsilon)
    centred = g.op("Sub", x, g.op("ReduceMean", x, [axis])) if g.chance(0.7) else x
    squares = (
        g.op("Pow", centred, g.pick(2.0, 2.0, 2.0, 4.0)) if g.chance(0.7) else g.op("Mul", centred, centred)
    )
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", squares, [g.pick(axis, axis, axis, -1)]), epsilon))
    y = g.op("Div", centred, root) if g.chance(0.7) else g.op("Mul", centred, g.op("Reciprocal", root))
    for op in ("Mul", "Add"):
        if g.chance(0.8):
            y = commuted(
                g, op, y, g.weight(g.pick(x.shape[-1:], x.shape[-1:], broadcastable_shape(g, x.shape)))
            )
    return y


def attention_mask(g, shape):
    shape = g.pick(
        shape, (shape[0], 1, 1, shape[3]), (shape[0], 1, *shape[2:]), shape[2:], (shape[2], 1), shape[3:]
    )
    is_hidden = g.random.random(shape) < 0.3
    is_hidden[..., 0] = False
    hidden = g.pick(-np.inf, np.finfo(np.float32).min, -10000)
    return g.pick(g.input, g.constant)(
        np.where(is_hidden, hidden, g.normal(shape, g.pick(0, 1))).astype(np.float32)
    )


def attention(g, x):
    if x.rank != 3:
        return x
    heads, depth = g.pick(1, 2, 3), g.pick(1, 4, 16, 20, 32, 64)
    memory = x if g.chance(0.6) else g.input(g.normal((x.shape[0], g.pick(1, 5, 33, 140), 8)))

    def project(source, count, size, order):
        return g.op(
            "Transpose", g.op("Reshape", linear(g, source, count * size), [0, 0, -1, size]), perm=order
        )

    shared = g.pick(heads, heads, heads, 1)
    query = project(x, heads, depth, [0, 2, 1, 3])
    value = project(memory, shared, g.pick(depth, depth, 24), [0, 2, 1, 3])
    if g.chance(0.5):
        key = project(memory, shared, depth, [0, 2, 3, 1])
    else:
        key = g.op("Transpose", project(memory, shared, depth, [0, 2, 1, 3]), perm=[0, 1, 3, 2])
    scores = g.pick(
        lambda: g.op("Div", g.op("MatMul", query, key), depth**0.5),
        lambda: commuted(g, "Mul", g.op("MatMul", query, key), g.pick(1, -1) * depth**-0.5),
        lambda: g.op("MatMul", g.op("Mul", query, depth**-0.25), g.op("Mul", key, depth**-0.25)),
        lambda: g.op("MatMul", query, key),
    )()
    if g.chance(0.6):
        scores = commuted(g, "Add", scores, attention_mask(g, scores.shape))
    weights = g.op("Softmax", scores, axis=g.pick(-1, -1, 3, 3, 2))
    if g.chance(0.4):
        weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
    return g.op("Reshape", g.op("Transpose", g.op("MatMul", weights, value), perm=[0, 2, 1, 3]), [0, 0, -1])


def swap_matrices(g, x):
    """As PyTorch's exporter writes it, with sizes that are read from the tensors."""
    rows, columns, batch = (
        g.op("Shape", x, start=-2, end=-1),
        g.op("Shape", x, start=-1),
        g.op("Shape", x, end=-2),
    )
    flat = g.op("Transpose", g.op("Reshape", x, g.op("Concat", [-1], rows, columns, axis=0)), perm=[0, 2, 1])
    return g.op(
        "Reshape",
        flat,
        g.op("Concat", batch, *g.pick((columns, rows), (columns, rows), (rows, columns)), axis=0),
    )


def bare_attention(g, x):
    """The value is the query. Any axis of the scores may come from broadcasting."""
    batch = x.shape[:-2]
    length = g.pick(1, 9, 70)

    def operand(*sizes):
        shape = (*(g.pick(n, n, n, 1) if n > 1 else g.pick(1, 1, 2) for n in batch), *sizes)
        order = [int(axis) for axis in g.random.permutation(len(shape))]
        if g.chance(0.5):
            return g.input(g.normal(shape, 0.3))
        return g.op(
            "Transpose",
            g.input(g.normal([shape[order.index(a)] for a in range(len(shape))], 0.3)),
            perm=order,
        )

    key = operand(g.pick(length, length, length, 1), x.shape[-1])
    scores = g.op("MatMul", x, swap_matrices(g, key))
    for _ in range(g.between(0, 2)):
        rows = x.shape[-2] if x.shape[-2] > 1 else g.pick(1, 3)
        scores = g.pick(
            lambda y=scores: g.op("Mul", y, 0.3),
            lambda y=scores, rows=rows: commuted(
                g, "Add", y, operand(g.pick(rows, 1), g.pick(length, length, 1))
            ),
        )()
    return g.op("MatMul", g.op("Softmax", scores), operand(scores.shape[-1], g.pick(*WIDTHS)))


def attention_operator(g, x):
    if x.rank != 3:
        return x
    shared, depth = g.pick(1, 2), g.pick(8, 20, 64)
    heads = shared * g.pick(1, 1, 3)
    parts = [linear(g, x, count * depth) for count in (heads, shared, shared)]
    is_visible = (g.random.random((x.shape[1],) * 2) < 0.7) | np.eye(x.shape[1], dtype=bool)
    mask = g.pick(lambda: None, lambda: g.input(is_visible), lambda: g.input(g.normal(is_visible.shape)))()
    options = {"is_causal": g.between(0, 1), "softcap": g.pick(0.0, 0.0, 0.0, 2.0)}
    if g.chance(0.5):
        return g.op("Attention", *parts, mask, q_num_heads=heads, kv_num_heads=shared, **options)
    parts = [g.op("Transpose", g.op("Reshape", y, [0, 0, -1, depth]), perm=[0, 2, 1, 3]) for y in parts]
    return g.op(
        "Reshape",
        g.op("Transpose", g.op("Attention", *parts, mask, **options), perm=[0, 2, 1, 3]),
        [0, 0, -1],
    )


def recurrent(g, x):
    op, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.pick("forward", "reverse", "bidirectional")
    count, hidden = 1 + (direction == "bidirectional"), g.pick(1, 5, 16, 37)
    weights = [g.weight((count, gates * hidden, n), 0.5 * n**-0.5) for n in (x.shape[-1], hidden)]
    bias = g.weight((count, 2 * gates * hidden)) if g.chance(0.7) else None
    lengths = g.random.integers(1, x.shape[0] + 1, x.shape[1:2]).astype(np.int32) if g.chance(0.3) else None
    state = g.input(g.normal((count, x.shape[1], hidden))) if g.chance(0.5) else None
    attributes = {"linear_before_reset": g.between(0, 1)} if op == "GRU" else {}
    y = g.op(op, x, *weights, bias, lengths, state, direction=direction, hidden_size=hidden, **attributes)
    return g.op("Reshape", y, [0, -1, hidden])


def pointwise(g, x):
    """Elementwise operators, without regard for their domains."""
    unary = "Exp Log Sqrt Reciprocal Sigmoid Tanh Erf Relu Abs Neg"
    unary += " Floor Ceil Round Sin Cos Softplus HardSwish Gelu"
    other = g.pick(*g.inputs)
    return g.pick(
        lambda: g.op(g.pick(*unary.split()), g.inputs[0]),
        lambda: commuted(g, g.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), g.inputs[0], other),
        lambda: commuted(g, g.pick("Add", "Sub", "Mul", "Div"), g.inputs[0], g.pick(0.0, 1.0, -1.0)),
        lambda: g.op("Pow", g.inputs[0], g.pick(0.0, 0.5, 1.0, 2.0, 3.0, -1.0)),
        lambda: g.op("Clip", g.inputs[0], g.pick(0.0, -1.0), g.pick(6.0, 1.0)),
        lambda: g.op("Where", g.op(g.pick("Less", "Equal", "GreaterOrEqual"), g.inputs[0], other), x, other),
    )()
