"""The com.microsoft operators give ONNX Runtime's results."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from draft import Draft
from quantized import codes

MS = "com.microsoft."
# Two correct results that are rounded to integers may differ by one.
ONE_STEP = ("--atol", 1, "--rtol", 0)


@pytest.fixture
def g():
    return Draft(0)


def randoms(g, *shapes):
    return [g.input(g.normal(shape, 0.5)) if shape is not None else None for shape in shapes]


def quantized(g, shape, dtype=np.uint8):
    return g.input(codes(g, shape, dtype)), np.float32(0.02), dtype(120 if dtype == np.uint8 else -3)


def small_codes(g, shape):
    """Weights of 7 bits, which ONNX Runtime multiplies without saturating on any CPU."""
    return g.random.integers(-63, 64, shape).astype(np.int8)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        (MS + "Gelu", [(3, 20)], {}),
        (MS + "FastGelu", [(3, 20)], {}),
        (MS + "FastGelu", [(3, 20), (20,)], {}),
        (MS + "BiasGelu", [(3, 20), (20,)], {}),
        (MS + "QuickGelu", [(3, 20)], {}),
        (MS + "ScaledSiLU", [(3, 20)], {"alpha": 0.3}),
        (MS + "ScaledSiLU", [(3, 20), ()], {"alpha": 0.3}),
        (MS + "GatedAdd", [(2, 3, 20), (2, 3, 20), (2, 3, 1)], {}),
        (MS + "GatedRMSNorm", [(2, 3, 20), (5,), (2, 3, 20)], {"epsilon": 0.1}),
        (MS + "GatedRMSNorm", [(3, 20), (20,), (3, 20)], {"activation": "sigmoid"}),
        (MS + "TransposeMatMul", [(2, 5, 3), (5, 4)], {"transA": 1, "alpha": 0.5}),
        ("SimplifiedLayerNormalization", [(2, 3, 20), (20,)], {"epsilon": 0.1}),
        (MS + "FusedMatMul", [(2, 5, 3), (2, 4, 5)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        (MS + "FusedMatMul", [(3, 2, 5), (5, 2, 4)], {"transBatchA": 1, "transBatchB": 1}),
        (
            MS + "FusedGemm",
            [(3, 5), (4, 5), (4,)],
            {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3},
        ),
        (MS + "FusedConv", [(1, 3, 6, 6), (4, 3, 3, 3), (4,), (1, 4, 4, 4)], {"activation": "Relu"}),
        (
            MS + "FusedConv",
            [(1, 3, 6, 6), (4, 3, 3, 3)],
            {"activation": "Clip", "activation_params": [0.1, 0.9]},
        ),
    ],
)
def test_fused_operators(g, agree, op, shapes, attributes):
    agree(g, g.op(op, *randoms(g, *shapes), **attributes))


@pytest.mark.parametrize(
    ("op", "vectors"), [("Skip", 1), ("Skip", 3), ("SkipSimplified", 1), ("SkipSimplified", 2)]
)
def test_skip_norms_give_the_norm_and_the_sum(g, agree, op, vectors):
    inputs = randoms(g, (2, 3, 20), (2, 3, 20), *[(20,)] * vectors)
    y, _, _, total = g.ops(MS + op + "LayerNormalization", 4, *inputs, epsilon=0.01)
    agree(g, y, total)


@pytest.mark.parametrize("has_mask", [False, True])
def test_embed_layer_norm(g, agree, has_mask):
    tokens, segments = (g.input(g.random.integers(0, n, (2, 5)).astype(np.int32)) for n in (30, 2))
    mask = g.input(np.array([[1, 1, 1, 0, 0], [1] * 5], np.int32)) if has_mask else None
    tables = [g.normal(shape) for shape in ((30, 16), (9, 16), (2, 16), (16,), (16,))]
    agree(g, *g.ops(MS + "EmbedLayerNormalization", 3, tokens, segments, *tables, mask))


def padding_mask(g, kind, keys):
    masks = {
        "none": None,
        "lengths": [keys, 3],
        "bounds": [keys, 4, 1, 2],
        "keys": [[1] * keys, [1, 0, 1] + [0] * (keys - 3)],
        "pairs": np.tril(np.ones((2, 5, keys))),
    }
    return None if masks[kind] is None else g.input(np.array(masks[kind], np.int32))


@pytest.mark.parametrize("mask", ["none", "lengths", "bounds", "keys", "pairs"])
@pytest.mark.parametrize("sizes", [[16, 16, 16], [8, 8, 24]])
def test_attention_with_each_kind_of_mask(g, agree, mask, sizes):
    x, weight, bias, scores = randoms(g, (2, 5, 12), (12, sum(sizes)), (sum(sizes),), (1, 2, 5, 5))
    operands = (x, weight, bias, padding_mask(g, mask, 5), None, scores)
    agree(g, g.op(MS + "Attention", *operands, num_heads=2, qkv_hidden_sizes=sizes))


def test_causal_attention_extends_its_past(g, agree):
    x, weight, bias, past = randoms(g, (2, 5, 12), (12, 48), (48,), (2, 2, 2, 3, 8))
    agree(
        g,
        *g.ops(
            MS + "Attention",
            2,
            x,
            weight,
            bias,
            padding_mask(g, "keys", 8),
            past,
            num_heads=2,
            unidirectional=1,
        ),
    )


def test_quantized_attention(g, agree):
    x, scale, zero_point = quantized(g, (2, 5, 16))
    operands = (
        x,
        small_codes(g, (16, 48)),
        g.normal(48),
        scale,
        np.float32(0.004),
        padding_mask(g, "lengths", 5),
    )
    agree(g, g.op(MS + "QAttention", *operands, zero_point, np.int8(0), num_heads=2))


@pytest.mark.parametrize("mask", ["none", "lengths", "keys"])
@pytest.mark.parametrize("past", [0, 3])
def test_multi_head_attention(g, agree, mask, past):
    inputs = randoms(g, (2, 5, 16), (2, 5, 16), (2, 5, 16), (48,))
    history = randoms(g, *[(2, 2, past, 8) if past else None] * 2)
    operands = (*inputs, padding_mask(g, mask, 5 + past), None, *history)
    agree(
        g,
        *g.ops(
            MS + "MultiHeadAttention", 3 if past else 1, *operands, num_heads=2, unidirectional=int(past > 0)
        ),
    )


def test_cross_attention_on_keys_that_are_split_already(g, agree):
    agree(
        g,
        g.op(
            MS + "MultiHeadAttention",
            *randoms(g, (2, 5, 16), (2, 2, 7, 8), (2, 2, 7, 8)),
            num_heads=2,
            scale=0.2,
        ),
    )


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 4, 3, 8)])
@pytest.mark.parametrize("positions", [[2], [[0, 5, 1], [3, 3, 9]]])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(g, agree, shape, positions, interleaved):
    operands = (*randoms(g, shape), g.input(np.array(positions)), g.normal((10, 4)), g.normal((10, 4)))
    agree(g, g.op(MS + "RotaryEmbedding", *operands, interleaved=interleaved))


@pytest.mark.parametrize(
    ("op", "count", "attributes"),
    [
        ("Add", 2, {}),
        ("Mul", 2, {}),
        ("Sigmoid", 1, {}),
        ("LeakyRelu", 1, {"alpha": 0.2}),
        ("GlobalAveragePool", 1, {"channels_last": 0}),
        ("GlobalAveragePool", 1, {"channels_last": 1}),
        ("AveragePool", 1, {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_operators(g, agree, op, count, attributes, dtype):
    operands = [part for _ in range(count) for part in quantized(g, (2, 3, 4, 5), dtype)]
    output = np.float32(0.004 if op in ("Sigmoid", "GlobalAveragePool") else 0.02), dtype(9)
    y = g.op(MS + "QLinear" + op, *operands, *output, **attributes)
    agree(g, g.op("Cast", y, to=1), tolerance=ONE_STEP)


def test_qlinear_softmax_concat_and_where(g, agree):
    first, second = quantized(g, (3, 4)), quantized(g, (3, 4))
    output = np.float32(0.015), np.uint8(100)
    results = [
        g.op(MS + "QLinearSoftmax", *first, np.float32(1 / 256), np.uint8(0), axis=-1, opset=13),
        g.op(MS + "QLinearConcat", *output, *first, *second, axis=1),
        g.op(MS + "QLinearWhere", g.normal((3, 4)) > 0, *first, *second, *output),
    ]
    agree(g, *(g.op("Cast", y, to=1) for y in results), tolerance=ONE_STEP)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("output", [(), (np.float32(0.05), np.uint8(128))])
def test_qgemm(g, agree, transposed, output):
    weight = small_codes(g, (20, 20)), np.abs(g.normal(20, 0.01)), np.zeros(20, np.int8)
    bias = g.random.integers(-999, 999, 20).astype(np.int32)
    y = g.op(MS + "QGemm", *quantized(g, (3, 20)), *weight, bias, *output, transB=transposed, alpha=0.5)
    agree(g, g.op("Cast", y, to=1), **({"tolerance": ONE_STEP} if output else {}))


def test_integer_products_with_float_results(g, agree):
    x, scale, zero_point = quantized(g, (2, 3, 20))
    weight, scales, zero_points = small_codes(g, (20, 7)), g.normal(7, 0.01), np.arange(7, dtype=np.int8)
    agree(
        g,
        g.op(MS + "MatMulIntegerToFloat", x, weight, scale, scales, zero_point, zero_points, g.normal(7)),
        g.op(MS + "DynamicQuantizeMatMul", *randoms(g, (2, 3, 20)), weight, scales, zero_points, g.normal(7)),
    )


@pytest.mark.parametrize("scale_shape", [(2,), (2, 32)])
def test_quantized_lstm_is_within_the_error_of_quantising_its_activations(g, agree, scale_shape):
    weights = small_codes(g, (2, 6, 32)), small_codes(g, (2, 8, 32)), g.normal((2, 64))
    parameters = [np.abs(g.normal(scale_shape, 0.005)), np.zeros(scale_shape, np.int8)] * 2
    operands = (*randoms(g, (5, 2, 6)), *weights, None, None, None, None, *parameters)
    agree(
        g,
        *g.ops(MS + "DynamicQuantizeLSTM", 3, *operands, hidden_size=8, direction="bidirectional"),
        tolerance=("--scaled-tol", 1 / 128),
    )


@pytest.mark.parametrize(("batch", "units"), [(1, 531), (3, 70), (20, 70)])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 128), (np.uint8, 40)])
@pytest.mark.parametrize("per_column", [False, True])
def test_quantized_lstm_equals_one_with_float_weights(g, gives, batch, units, dtype, zero, per_column):
    """Few sequences keep the weights in 8 bits, unless the zero point takes them out of that range."""
    settings = {"hidden_size": units, "direction": "bidirectional"}
    scale_shape = (2, 4 * units if per_column else 1)
    scale = np.abs(g.normal(scale_shape, 0.002))
    stored = [codes(g, (2, width, 4 * units), dtype) for width in (9, units)]
    x = g.normal((6, batch, 9))
    plain = Draft(0)
    floats = [((each - np.float32(zero)) * scale[:, None]).transpose(0, 2, 1) for each in stored]
    expected = plain.op("LSTM", plain.input(x), *floats, **settings).data

    parameters = [scale.squeeze(), np.full(scale_shape, zero, dtype).squeeze()] * 2
    output = g.op(MS + "DynamicQuantizeLSTM", g.input(x), *stored, *[None] * 5, *parameters, **settings)
    gives(g.finish([output])[0], [x], [expected])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(g, agree, bits, has_zero_points):
    zero_points = codes(g, (9, 4 * bits // 8), np.uint8) if has_zero_points else None
    operands = (
        codes(g, (9, 8 * bits), np.uint8),
        g.input(np.array([[8, 0, 3]])),
        g.normal((9, 4)),
        zero_points,
    )
    agree(g, g.op(MS + "GatherBlockQuantized", *operands, bits=bits, block_size=16))


def test_contrib_quantize_and_dequantize(g, agree):
    parameters = np.float32(0.001), np.uint16(30000)
    agree(
        g,
        g.op(
            MS + "DequantizeLinear",
            g.op(MS + "QuantizeLinear", *randoms(g, (3, 9)), *parameters),
            *parameters,
        ),
    )


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_embed_layer_norm(g, same, has_segments, dtype):
    tokens, segments = (g.input(g.random.integers(0, n, (2, 5)).astype(np.int32)) for n in (30, 2))
    mask = g.input(np.array([[1, 1, 1, 0, 0], [1] * 5], np.int32))
    shapes = ((30, 16), (9, 16), (2, 16) if has_segments else None, (16,), (16,))
    tables = [shape and codes(g, shape, dtype) for shape in shapes]
    scales = [shape and np.float32(0.01 * g.between(1, 9)) for shape in shapes]
    zero_points = [shape and dtype(g.between(0, 99)) for shape in shapes]
    operands = (tokens, segments if has_segments else None, *tables, mask, *scales, *zero_points)
    same(g, *g.ops(MS + "QEmbedLayerNormalization", 2, *operands, epsilon=0.01))


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(g, same, kind):
    weights = [g.constant(codes(g, (74,), np.uint8)), g.constant(g.normal(10))]
    attributes = {"K": 21, "N": 7, "block_size": 16, "quant_type": kind}
    matrix = g.op(MS + "MatMulBnb4", g.input(np.eye(21, dtype=np.float32)), *weights, **attributes)
    # ONNX Runtime's CPU kernel transposes the weights whatever transB says, unlike its schema.
    (x,) = randoms(g, (2, 3, 7))
    y = g.op("MatMul", x, matrix.data.T)
    g.replace_last(MS + "MatMulBnb4", [x, *weights], transB=0, **attributes)
    same(g, matrix, y)


def test_product_of_16_bit_integers(g, same):
    a, b = (g.random.integers(-9999, 9999, shape).astype(np.int16) for shape in ((2, 3, 9), (9, 4)))
    same(g, g.op(MS + "MatMulInteger16", g.input(a), b))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_operators_with_channels_last(g, agree, dtype):
    x, output = quantized(g, (2, 7, 6, 4), dtype), (np.float32(0.03), dtype(9))
    weight = small_codes(g, (6, 2, 3, 3)), np.abs(g.normal(6, 0.003)), np.zeros(6, np.int8)
    bias, window = np.arange(0, 600, 100, np.int32), {"strides": [2, 1], "pads": [1, 0, 1, 1]}
    results = [
        g.op(MS + "QLinearConv", *x, *weight, *output, bias, group=2, channels_last=1, **window),
        g.op(MS + "NhwcMaxPool", x[0], kernel_shape=[3, 2], **window),
        g.op(MS + "QLinearAveragePool", *x, *output, kernel_shape=[3, 2], channels_last=1, **window),
    ]
    agree(g, *(g.op("Cast", y, to=1) for y in results), tolerance=ONE_STEP)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.3}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.3}),
        ("Crop", [], {"border": [1, 2, 3, 0]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 4]}),
        ("DynamicSlice", [[1, -3], [9, -1], [2, 3]], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 0, "normalize_variance": 1}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 1}),
        ("MeanVarianceNormalization", [], {"across_channels": 0, "normalize_variance": 0}),
        (MS + "ExpandDims", [np.int32(-2)], {}),
        (MS + "GatherND", [np.array([[1, 2], [0, 1]], np.int32)], {}),
        (MS + "GridSample", [np.linspace(-1.2, 1.2, 24, dtype=np.float32).reshape(2, 2, 3, 2)], {}),
        (
            MS + "GridSample",
            [np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 1, 2, 2)],
            {"mode": "bicubic"},
        ),
        (MS + "Trilu", [1], {"upper": 0}),
    ],
)
def test_retired_operators(same, op, operands, attributes):
    g = Draft(0, opset=8)
    same(g, g.op(op, *randoms(g, (2, 3, 5, 6)), *operands, **attributes))


@pytest.mark.parametrize("bounds", [(2, 7), (1.0, -1.0, -0.5)])
def test_contrib_range(g, same, bounds):
    same(g, g.op(MS + "Range", g.input(g.constant(bounds[0]).data), *bounds[1:]))
