"""The attention, experts and recurrent layers of ONNX Runtime's decoders give its results."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from draft import Draft
from quantized import codes

MS = "com.microsoft."
# Tokens, the past's length, and each sequence's length afterwards.
STEPS = {
    "first_token": (1, 0, [1]),
    "prompt": (5, 0, [5]),
    "padded_prompts": (11, 0, [11, 4, 9]),
    "long_prompt": (67, 0, [67]),
    "prompt_with_room": (9, 30, [9, 6]),
    "short_chunk": (3, 20, [23]),
    "chunk_of_eight": (8, 70, [78]),
    "long_chunk": (53, 41, [94]),
    "chunk_with_room": (10, 64, [31]),
    "token": (1, 300, [301]),
    "padded_tokens": (1, 18, [19, 2, 11]),
    "tokens_with_room": (1, 40, [7, 33]),
}
FEATURES = {
    "plain": {},
    "scale": {"scale": 0.7},
    "window": {"local_window_size": 4},
    "wide_window": {"local_window_size": 50},
    "soft_cap": {"softcap": 1.5},
    "smooth": {"smooth_softmax": 1},
    "sinks": {"sinks": True, "local_window_size": 7},
    "bias": {"bias": True},
    "capped_bias": {"bias": True, "softcap": 1.5},
    "bidirectional": {"causal": 0},
    "rotary": {"pairs": 16},
    "partial_rotary": {"pairs": 8, "rotary_interleaved": 1},
    "positions": {"pairs": 16, "positions": True},
    "all": {"pairs": 8, "sinks": True, "softcap": 2.0, "local_window_size": 20},
}


@pytest.fixture
def g():
    return Draft(0)


def randoms(g, *shapes):
    return [g.input(g.normal(shape)) if shape is not None else None for shape in shapes]


def integers(g, values):
    return g.input(np.array(values, np.int32))


def projections(g, step, heads, shared, depth, is_packed, make_past=None):
    """The first five inputs. What lies after a sequence's end in its past is zero."""
    tokens, past, lengths = step
    counts = (heads + 2 * shared, 0, 0) if is_packed else (heads, shared, shared)
    inputs = randoms(g, *((len(lengths), tokens, count * depth) if count else None for count in counts))
    is_filled = np.arange(past)[:, None] < np.array(lengths)[:, None, None, None] - tokens
    shape = (len(lengths), shared, past, depth)
    return inputs + [g.input((make_past or g.normal)(shape) * is_filled) for _ in range(2)]


def without_padding(g, y, step):
    """The result for a prompt's padding is unspecified."""
    tokens, _, lengths = step
    return g.op("Where", np.arange(tokens)[:, None] < np.array(lengths)[:, None, None], y, 0.0)


def group_query(g, step, depth=32, pairs=0, sinks=False, bias=False, positions=False, **attributes):
    tokens, _, lengths = step
    heads, shared = g.pick((1, 1), (4, 4), (4, 2), (9, 3), (7, 1), (10, 1))
    firsts = np.maximum(np.array(lengths)[:, None] - tokens, 0)
    y, *present = g.ops(
        MS + "GroupQueryAttention",
        3,
        *projections(g, step, heads, shared, depth, g.chance(0.5)),
        integers(g, np.array(lengths) - 1),
        integers(g, max(lengths)),
        *(g.normal((700, pairs), 0.7) if pairs else None for _ in range(2)),
        g.input(2 * firsts + np.arange(tokens)) if positions else None,
        *randoms(g, (len(lengths), g.pick(1, heads), tokens, max(lengths)) if bias else None),
        g.normal(heads, 2) if sinks else None,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=int(pairs > 0),
        **attributes,
    )
    return without_padding(g, y, step), *present


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("feature", FEATURES)
def test_group_query_attention(same, step, feature):
    g = Draft(list((step + feature).encode()))
    same(g, *group_query(g, STEPS[step], **FEATURES[feature]), threads=g.between(1, 3))


# ONNX Runtime takes only multiples of 8.
@pytest.mark.parametrize("depth", [8, 24, 40, 136])
@pytest.mark.parametrize("step", ["padded_prompts", "short_chunk", "long_chunk", "token"])
def test_depths_of_heads(same, step, depth):
    g = Draft(depth)
    same(g, *group_query(g, STEPS[step], depth), threads=2)


@pytest.mark.parametrize("step", [(1, 9, [9, 4]), (3, 9, [9]), (9, 9, [9]), (12, 30, [20])])
def test_a_cache_that_another_layer_has_extended(g, same, step):
    tokens, past, lengths = step
    batch, total = len(lengths), max(lengths)
    inputs = randoms(g, (batch, tokens, 64), *[(batch, 0, 32)] * 2, *[(batch, 2, past, 16)] * 2)
    inputs += [integers(g, np.array(lengths) - 1), integers(g, total), *g.normal((2, 30, 8), 0.7)]
    y, *present = g.ops(MS + "GroupQueryAttention", 3, *inputs, num_heads=4, kv_num_heads=2, do_rotary=1)
    is_kept = np.arange(past)[:, None] < np.array(lengths)[:, None, None, None]
    same(g, y, *(g.op("Where", is_kept, cache, 0.0) for cache in present))


@pytest.mark.parametrize(("capacity", "window"), [(4, 4), (7, 4), (5, 1), (60, 20)])
@pytest.mark.parametrize(
    ("tokens", "lengths"),
    [(1, [1]), (1, range(1, 110)), (3, [3]), (70, [70, 70]), (2, [8]), (3, [62]), (9, [12]), (55, [200])],
)
def test_a_sliding_cache(same, capacity, window, tokens, lengths):
    g, lengths = Draft(capacity + tokens), np.array(lengths)
    y, *present = g.ops(
        MS + "GroupQueryAttention",
        3,
        *randoms(g, (len(lengths), tokens, 128), None, None, *[(len(lengths), 2, capacity, 16)] * 2),
        *(integers(g, lengths - 1), integers(g, max(lengths)), *g.normal((2, 200, 8), 0.7)),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        local_window_size=window,
        sliding_window_cache=1,
    )
    # The schema's formula for the number of rows that are specified.
    step = capacity - window + 1
    rows = lengths - step * np.ceil(np.maximum(lengths - capacity, 0) / step)
    is_kept = np.arange(capacity)[:, None] < rows[:, None, None, None]
    present = [g.op("Where", is_kept, cache, 0.0) for cache in present]
    same(g, without_padding(g, y, (tokens, capacity, lengths)), *present, threads=g.between(1, 3))


@pytest.mark.parametrize("tokens", [1, 6])
def test_a_sliding_cache_that_is_both_past_and_present(g, load, tokens):
    inputs = randoms(g, (1, tokens, 128), None, None, *[(1, 2, 7, 16)] * 2)
    options = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 4, "sliding_window_cache": 1}
    outputs = g.ops(MS + "GroupQueryAttention", 3, *inputs, integers(g, [11]), integers(g, 12), **options)
    caches = {y.name: x.data for x, y in zip(inputs[3:], outputs[1:], strict=True)}
    results = load(g.finish(outputs)[0]).run({x.name: x.data for x in g.inputs}, into=caches)
    np.testing.assert_allclose(results[outputs[0].name], outputs[0].data, rtol=0, atol=1e-5)
    for y in outputs[1:]:
        np.testing.assert_array_equal(caches[y.name][:, :, :4], y.data[:, :, :4])


@pytest.mark.parametrize("step", ["prompt_with_room", "short_chunk", "padded_tokens"])
@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
def test_a_cache_of_8_bit_integers(g, same, step, kind, shape):
    lengths = np.array(STEPS[step][2])
    y, *present = g.ops(
        MS + "GroupQueryAttention",
        3,
        *projections(g, STEPS[step], 4, 2, 16, False, lambda size: codes(g, size, np.int8)),
        *(integers(g, lengths - 1), integers(g, max(lengths)), *[None] * 5),
        *(0.01 + np.abs(g.normal(shape, 0.01)) for _ in range(2)),
        num_heads=4,
        kv_num_heads=2,
        k_quant_type=kind,
        v_quant_type=kind,
        kv_cache_bit_width=8,
    )
    same(g, without_padding(g, y, STEPS[step]), *present)


@pytest.mark.parametrize("step", ["prompt", "token"])
def test_norms_of_queries_and_keys_equal_separate_nodes(g, same, step):
    """ONNX Runtime has these inputs only on GPUs."""
    query, key, *rest = projections(g, STEPS[step], 4, 2, 16, False)
    total, weights = STEPS[step][2][0], [g.constant(g.normal(16)) for _ in range(2)]
    rest += [integers(g, [total - 1]), integers(g, total), *map(g.constant, g.normal((2, 400, 8)))]
    normalized = [
        g.op("RMSNormalization", g.op("Reshape", x, [-1, 16]), weight, epsilon=0.1).data.reshape(x.shape)
        for x, weight in zip((query, key), weights, strict=True)
    ]
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "qk_norm_epsilon": 0.1}
    outputs = g.ops(MS + "GroupQueryAttention", 3, *normalized, *rest, **options)
    g.replace_last(MS + "GroupQueryAttention", [query, key, *rest, *[None] * 5, *weights])
    same(g, *outputs)


@pytest.mark.parametrize("step", [(64, 64, [64]), (40, 64, [40]), (1, 64, [50, 20])])
@pytest.mark.parametrize("is_rotary", [0, 1])
def test_sparse_attention_equals_attention_with_its_mask(g, same, step, is_rotary):
    """ONNX Runtime's needs one buffer as past and present, so its dense attention is the peer."""
    tokens, _, lengths = step
    layouts = np.array([np.eye(4) + np.eye(4, k=-1), np.eye(4) + np.eye(4, k=-2)], bool)
    starts = np.pad(layouts.sum(2).cumsum(1), ((0, 0), (1, 0)))
    columns = [np.pad(layout.nonzero()[1], (0, 7 - layout.sum()), constant_values=-1) for layout in layouts]
    rows = (np.array(lengths)[:, None] - tokens + np.arange(tokens)) // 16
    is_seen = layouts[[0, 1, 0, 1]][:, rows][..., np.arange(max(lengths)) // 16].swapaxes(0, 1)
    inputs, total = projections(g, step, 4, 2, 16, is_rotary), integers(g, max(lengths))
    tables = [g.constant(g.normal((64, 8))) if is_rotary else None for _ in range(2)]
    outputs = g.ops(
        MS + "GroupQueryAttention",
        3,
        *(*inputs, np.array(lengths, np.int32) - 1, total, *tables, None),
        np.where(is_seen, 0, -1e9).astype(np.float32),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=is_rotary,
    )
    sparse = [*inputs, integers(g, starts), integers(g, columns), total, integers(g, lengths), *tables]
    g.replace_last(MS + "SparseAttention", sparse, sparse_block_size=16)
    same(g, *outputs)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"swiglu_limit": 0.7, "activation_alpha": 1.702, "activation_beta": 1.0}


@pytest.mark.parametrize(
    "activation", [*({"activation_type": f} for f in ("relu", "gelu", "silu", "identity")), SWIGLU, CLAMPED]
)
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(("shape", "k"), [((1, 24), 1), ((2, 9, 24), 3)])
def test_mixture_of_experts(g, same, activation, normalizes, shape, k):
    width = 80 if "swiglu_fusion" in activation else 40
    weights = [g.normal(size, 0.2) for size in ((5, width, 24), (5, width), (5, 24, 40), (5, 24))]
    inputs = randoms(g, shape, (np.prod(shape[:-1]), 5))
    same(g, g.op(MS + "MoE", *inputs, *weights, k=k, normalize_routing_weights=normalizes, **activation))


def quantized_experts(g, tokens, bits, block_size, has_zeros=False, has_weights=False, **attributes):
    operands, zeros = randoms(g, (tokens, 64), (tokens, 5)), []
    for rows, depth in ((256 if "swiglu_fusion" in attributes else 128, 64), (64, 128)):
        blocks = (5, rows, depth // block_size) if block_size else (5, rows)
        scales = (0.5 + np.abs(g.normal(blocks))) * 0.3 / 2**bits
        operands += [codes(g, (5, rows, depth * bits // 8), np.uint8), scales, g.normal((5, rows), 0.2)]
        zeros.append(codes(g, (*blocks[:-1], -(-blocks[-1] * bits // 8)), np.uint8) if has_zeros else None)
    weights = g.input(np.abs(g.normal((tokens, 5)))) if has_weights else None
    sizes = {"expert_weight_bits": bits, "k": 2} | ({"block_size": block_size} if block_size else {})
    return g.op(MS + "QMoE", *operands, None, None, None, *zeros, None, weights, **sizes, **attributes)


@pytest.mark.parametrize("tokens", [1, 19])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("bits", "block_size"), [(2, 0), (2, 16), (2, 32), (4, 0), (4, 16), (4, 32), (4, 64), (8, 0), (8, 32)]
)
def test_quantized_experts(g, same, tokens, has_zeros, bits, block_size):
    y = quantized_experts(g, tokens, bits, block_size, has_zeros, normalize_routing_weights=1, **CLAMPED)
    # ONNX Runtime rounds the activations to 8 bits for these blocks.
    same(g, y, tolerance=1 / 64 if (bits, block_size) in ((2, 32), (8, 32)) else 1e-4)


@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("activation", [SWIGLU, {"activation_type": "silu"}])
def test_routing_of_quantized_experts(g, same, normalizes, has_weights, activation):
    same(
        g,
        quantized_experts(
            g, 6, 4, 32, False, has_weights, normalize_routing_weights=normalizes, **activation
        ),
    )


@pytest.mark.parametrize("tokens", [1, 6])
@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("attributes", [{}, {"activation": "silu", "dilation": 2}, {"channels_last": 1}])
def test_causal_convolution(g, same, tokens, has_past, attributes):
    history = 3 * attributes.get("dilation", 1)
    x, past = ((2, n, 5) if "channels_last" in attributes else (2, 5, n) for n in (tokens, history))
    inputs = randoms(g, x, (5, 1, 4), (5,), past if has_past else None)
    same(g, *g.ops(MS + "CausalConvWithState", 2, *inputs, **attributes))


@pytest.mark.parametrize("tokens", [1, 3, 45])
@pytest.mark.parametrize("has_bias", [False, True])
def test_causal_convolution_of_many_channels(g, same, tokens, has_bias):
    inputs = randoms(g, (2, 700, tokens), (700, 1, 3), (700,) if has_bias else None, (2, 700, 2))
    same(g, *g.ops(MS + "CausalConvWithState", 2, *inputs, activation="silu"), threads=2)


@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("decays", [3, 3 * 20])
def test_linear_attention_with_wide_heads(g, same, tokens, decays):
    inputs = [g.input(g.normal((2, tokens, width), 0.2)) for width in (6 * 20, 3 * 20, 3 * 150)]
    inputs += [*randoms(g, (2, 3, 20, 150)), g.input(-np.abs(g.normal((2, tokens, decays), 0.3)))]
    inputs += randoms(g, (2, tokens, 3))
    same(g, *g.ops(MS + "LinearAttention", 2, *inputs, q_num_heads=6, kv_num_heads=3), threads=2)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    ("queries", "keys", "values"), [(2, 2, 2), (4, 2, 2), (2, 2, 4), (4, 2, 4), (2, 4, 4)]
)
def test_linear_attention(g, same, rule, queries, keys, values):
    inputs = [g.input(g.normal((2, 5, width), 0.3)) for width in (8 * queries, 8 * keys, 6 * values)]
    state, a, b = randoms(g, (2, values, 8, 6), (2, 5, values), (2, 5, values))
    decay, beta = g.ops(MS + "LinearAttentionGate", 2, a, g.normal(values), -np.abs(g.normal(values)), b)
    inputs += [state, decay if "gated" in rule else None, beta if "delta" in rule else None]
    heads = {"q_num_heads": queries, "kv_num_heads": values}
    same(g, *g.ops(MS + "LinearAttention", 2, *inputs, update_rule=rule, **heads))


@pytest.mark.parametrize("tokens", [(6,), (2, 3), (2, 1)])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("decay", "attributes"),
    [
        ((4,), {"scale": 0.5}),
        ((4,), {"gate_activation": "qwen", "beta_activation": "sigmoid", "qk_l2_norm": 1}),
        ((4, 8), {"gate_activation": "sigmoid", "gate_lower_bound": -2.0, "qk_l2_norm": 1}),
        ((4, 8), {"gate_activation": "softplus", "update_rule": "gated"}),
        (None, {"update_rule": "delta"}),
        (None, {"update_rule": "linear"}),
    ],
)
def test_gated_delta_net(g, same, tokens, is_packed, decay, attributes):
    shapes = [(56,), None, None] if is_packed else [(2, 8), (2, 8), (4, 6)]
    shapes += [None, decay, (4,) if "delta" in attributes.get("update_rule", "delta") else None]
    inputs = randoms(g, *(shape and (*tokens, *shape) for shape in shapes), (2, 4, 6, 8))
    gate = [g.normal(4), g.normal(decay)] if "gate_activation" in attributes else []
    same(g, *g.ops(MS + "GatedDeltaNet", 2, *inputs, *gate, **attributes))


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 32), {"num_heads": 2}),
        ((2, 4, 3, 16), {"interleaved": 1, "scale": 0.5}),
        ((2, 3, 48), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_multimodal_rotary_embedding(g, same, layout, shape, attributes):
    inputs = (*randoms(g, shape), g.input(g.random.integers(0, 9, (3, 2, 3))), *g.normal((2, 9, 8)))
    same(
        g, g.op(MS + "MRotaryEmbedding", *inputs, mrope_section=[5, 2, 1], mrope_layout=layout, **attributes)
    )
