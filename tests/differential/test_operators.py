"""What ONNX's own tests leave out (old opsets, rare attributes, sizes) gives ONNX Runtime's results."""

import itertools

import numpy as np
import onnx
import pytest

pytest.importorskip("onnxruntime")

from draft import Draft, make_model
from onnx.reference import ReferenceEvaluator

from folders import write_case

OLD_FORMS = [
    (7, "Upsample", {"scales": [1.0, 1.0, 2.0, 3.0], "mode": "linear"}),
    (7, "Pad", {"pads": [0, 0, 1, 2, 0, 1, 0, 1], "value": 1.5}),
    (7, "Slice", {"starts": [1, -3], "ends": [9, -1], "axes": [1, 3]}),
    (7, "Clip", {"min": -0.5}),
    (7, "TopK", {"k": 2, "axis": 2}),
    (11, "Softmax", {}),
    (11, "LogSoftmax", {"axis": 2}),
    (11, "Hardmax", {"axis": -3}),
    (11, "Split", {"split": [1, 3], "axis": 2}),
    (11, "Unsqueeze", {"axes": [-1, 1]}),
    (11, "ReduceSum", {"axes": [0, 2], "keepdims": 0}),
    (17, "ReduceLogSumExp", {"axes": [1]}),
]


@pytest.mark.parametrize(("opset", "op", "attributes"), OLD_FORMS)
def test_old_opsets_keep_their_meaning(agree, opset, op, attributes):
    g = Draft(0, opset)
    agree(g, *g.ops(op, 2 if op in ("TopK", "Split") else 1, g.input(g.normal((2, 3, 4, 5))), **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_first_resize_keeps_its_meaning(agree, mode):
    g = Draft(0, 10)
    x = g.input(g.normal((1, 2, 10, 7)))
    agree(g, *(g.op("Resize", x, [1.0, 1.0, *scales], mode=mode) for scales in ([2.0, 1.5], [0.6, 0.7])))


@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
def test_resize_to_many_sizes(agree, mapping):
    g = Draft(0)
    x = g.input(g.normal((1, 2, 12, 10)))
    styles = [
        {"mode": "nearest", "nearest_mode": "floor"},
        {"mode": "linear"},
        {"mode": "cubic", "exclude_outside": 1},
    ]
    results = [
        g.op("Resize", x, None, None, [1, 2, *size], coordinate_transformation_mode=mapping, **style)
        for size, style in itertools.product([(24, 25), (5, 3), (17, 1)], styles)
    ]
    agree(g, *results)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,jb->bi", [(3, 3, 2), (2, 4)]),
        ("ab,cd->", [(2, 3), (4, 5)]),
        ("bA,Ac", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(agree, equation, shapes):
    g = Draft(0)
    agree(g, g.op("Einsum", *(g.input(g.normal(shape)) for shape in shapes), equation=equation))


@pytest.mark.parametrize(
    "attributes",
    [
        {"clip": 0.7},
        {"input_forget": 1},
        {
            "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
            "activation_alpha": [0.3, 0.8],
            "activation_beta": [0.4, 1.2],
        },
    ],
)
def test_lstm_options(agree, attributes):
    g = Draft(0)
    x, *weights = (g.input(g.normal(shape)) for shape in ((6, 3, 4), (1, 20, 4), (1, 20, 5), (1, 40)))
    states = [g.input(g.normal(shape)) for shape in ((1, 3, 5), (1, 3, 5), (1, 15))]
    lengths = np.array([6, 0, 2], np.int32)
    agree(
        g, *g.ops("LSTM", 3, x, *weights, lengths, *states, hidden_size=5, direction="reverse", **attributes)
    )


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_far_outside_the_image(agree, mode):
    g = Draft(0)
    x, grid = g.input(g.normal((2, 3, 5, 7))), g.input(g.normal((2, 9, 8, 2), 2))
    settings = itertools.product(["zeros", "border", "reflection"], [0, 1])
    agree(g, *(g.op("GridSample", x, grid, mode=mode, padding_mode=p, align_corners=a) for p, a in settings))


def test_detection_operators(agree):
    g = Draft(0, opset=21)
    x = g.input(g.normal((2, 3, 20, 24)))
    corners = g.random.uniform(-3, 30, (60, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + g.random.uniform(1, 20, (60, 2)).astype(np.float32)], 1)
    images = g.random.integers(0, 2, 60)
    agree(
        g,
        g.op("RoiAlign", x, boxes, images, output_height=3, output_width=4, spatial_scale=0.5),
        g.op(
            "MaxRoiPool",
            x,
            np.column_stack([images, boxes]).astype(np.float32),
            pooled_shape=[2, 4],
            spatial_scale=0.5,
        ),
        g.op("NonMaxSuppression", boxes.reshape(2, 30, 4), g.input(g.normal((2, 3, 30))), [9], [0.2], [-0.5]),
    )


@pytest.mark.parametrize("length", [1, 2, 20, 97, 256])
def test_fourier_transforms_of_any_length(agree, length):
    g = Draft(0)
    x = g.input(g.normal((2, 600, 1)))
    agree(g, g.op("STFT", x, np.int64(7), g.normal(length)), g.op("DFT", x, np.int64(length), np.int64(1)))


def test_a_smooth_signals_faintest_bins_do_not_cancel_to_zero(load):
    """Kokoro takes their phases by division."""
    signal = (0.14 + 0.01 * np.sin(np.arange(20000) / 300)).astype(np.float32)
    window = np.hanning(21)[:-1].astype(np.float32)
    g = Draft(0)
    model, _ = g.finish([g.op("STFT", g.input(signal.reshape(1, -1, 1)), np.int64(5), window)])
    loaded = load(model)
    (bins,) = loaded.run({loaded.inputs[0].name: signal.reshape(1, -1, 1)}).values()
    expected = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal.astype("d"), 20)[::5] * window)
    np.testing.assert_allclose(bins[0] @ [1, 1j], expected, rtol=1e-3, atol=1e-14)


def test_strings_move_like_numbers_and_cast_to_them(agree):
    g = Draft(0)
    words = g.input(np.array([["1.5", "-2e3", "7"], ["INF", "0", "7"]], object))
    moved = g.op("Concat", g.op("Transpose", words), g.op("Gather", words, [2, 0], axis=1), axis=0)
    numbers = g.input(np.array([-3, 2**60]))
    agree(g, moved, g.op("Cast", words, to=1), g.op("Cast", numbers, to=8), *g.ops("Unique", 4, words))


def test_string_normalizer_changes_the_case_of_any_alphabet(agree):
    g = Draft(0)
    words = g.input(np.array(["École", "the", "Дом"], object))
    agree(g, g.op("StringNormalizer", words, case_change_action="UPPER", stopwords=["THE"], locale="C.UTF-8"))


@pytest.mark.parametrize("directions", [[0, 0], [1, 0]])
def test_the_first_scan_stops_at_each_sequences_length(agree, directions):
    body = onnx.parser.parse_graph(
        """step (float[2] sum, float[2] a, float[2] b) => (float[2] next, float[2] product) {
            next = Add(sum, a)
            product = Mul(next, b)
        }"""
    )
    g = Draft(0, 8)
    inputs = [g.input(data) for data in (np.array([4, 1, 3]), g.normal((3, 2)), *g.normal((2, 3, 4, 2)))]
    agree(g, *g.ops("Scan", 2, *inputs, body=body, num_scan_inputs=2, directions=directions))


@pytest.mark.parametrize(
    "pattern", ["", "a|ab", "a+?", r"\w+", r"\d*$", "(?i)É.", "(a*)*b", r"\pL{2}", "[^x]*", r"a\b.*"]
)
def test_a_pattern_must_match_the_whole_string(agree, pattern):
    subjects = ["", "a", "ab", "aaa", "a" * 200, "é1", "éé", "12", "12\n", "١٢", "a b", "xab"]
    g = Draft(0)
    agree(g, g.op("RegexFullMatch", g.input(np.array(subjects, object).reshape(3, 4)), pattern=pattern))


BLOCK_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "iq4_nl": 18, "mxfp4": 17}
SUPER_BLOCK_BYTES = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "iq4_xs": 136}
SUPER_BLOCK_BYTES |= {"tq1_0": 54, "tq2_0": 66}


@pytest.mark.parametrize("name", BLOCK_BYTES | SUPER_BLOCK_BYTES)
def test_packed_blocks_decode_as_in_onnxs_reference(doppio, tmp_path, name):
    g = Draft(0)
    data = g.random.integers(0, 256, 6 * SUPER_BLOCK_BYTES.get(name, 8 * BLOCK_BYTES.get(name, 0)), np.uint8)
    data[1::2] &= 0xBF  # Wherever the float16 scales are, they are finite.
    if name == "mxfp4":
        data[::17] = g.random.integers(120, 130, data.size // 17)
    x = g.input(data)
    node = onnx.helper.make_node(
        "DequantizePacked", [x.name], ["y"], format=f"gguf:{name}", shape=[3, 1, 512]
    )
    model = make_model([node], [x.info()], [onnx.ValueInfoProto(name="y")], opset=29)
    write_case(tmp_path / "case", model, [([data], ReferenceEvaluator(model).run(None, {x.name: data}))])
    doppio("verify", "--scaled-tol", 1e-6, "case")


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ([8], {"strides": [4], "pads": [2, 2]}),
        ([3], {"pads": [0, 1]}),
        ([2, 2], {"strides": [2, 2]}),
        ([4, 9], {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 1]}),
    ],
)
def test_a_transposed_convolution_whose_stride_divides_its_kernel_is_an_ordinary_one(
    doppio, agree, tmp_path, kernel, attributes
):
    draft = Draft(0, 17)
    x = draft.input(draft.normal((2, 6, *(5, 7)[: len(kernel)])))
    y = draft.op("ConvTranspose", x, draft.weight((6, 3, *kernel)), draft.weight((3,)), **attributes)
    agree(draft, draft.op("Relu", y))
    plan = doppio(
        "inspect",
        tmp_path / "case_0/model.onnx",
        "--dot",
        "--shape",
        f"{x.name}={'x'.join(map(str, x.shape))}",
    ).stdout
    assert "doppio.Conv" in plan
    assert "Col2Im" not in plan
