"""Rows are proved independent only where ONNX Runtime gives joined rows what it gives lone ones.

Every size is 3, so a graph that mixes rows has the shapes of one that does not.
"""

import itertools
import re

import numpy as np
import onnx
import pytest

doppio = pytest.importorskip("doppio")
onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 3, 3), np.float32)
CONSTANTS = {
    "w" + "".join(map(str, shape)): RANDOM.standard_normal(shape, np.float32)
    for shape in [(3,), (3, 3), (3, 1, 1), (3, 3, 3), (1, 3, 3), (3, 3, 3, 3), (1, 12, 3), (1, 9, 3)]
} | {
    "half": np.array(0.5, np.float32),
    "three": np.array(3),
    "zero": np.array(0),
    "one": np.array(1),
    "yes": np.array(True),
    "bytes33": RANDOM.integers(0, 7, (3, 3), np.uint8),
}

# Each makes u from t, which has the rows on any of its three axes. @ is each axis in turn, a list is a
# constant, and `pick` has numbers from 0 to 2 in t's shape. These are proved exactly where they are right.
EXACT = [
    *(f"u = {op}(t)" for op in ["Tanh", "Trilu", "Det"]),
    *(f"u = {op}(t, {other})" for op in ["Add", "PRelu"] for other in ["w3", "w33", "w311"]),
    *(f"u = MatMul(t, {other})" for other in ["w3", "w33", "w133", "w333"]),
    *(f"u = {op}<axis=@>(t)" for op in ["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"]),
    *(f"u = Reduce{op}<keepdims={k}>(t, [@])" for op in ["Mean", "Max", "L2", "LogSumExp"] for k in (0, 1)),
    "u = ReduceSum(t)",
    "u = ReduceSum<noop_with_empty_axes=1>(t)",
    "m = ReduceMean(t, [@]) u = Sub(t, m)",
    "u = ArgMax<axis=@, keepdims=0>(t)",
    "u = CumSum(t, axis)",
    "v, u = TopK<axis=@>(t, [1])",
    "u = Clip(t, half)",
    "u = MatMul(w33, t)",
    "u = MatMul(w3, t)",
    "u = MatMul(t, t)",
    "s = Transpose<perm=[1,0,2]>(t) u = Mul(t, s)",
    *(f"m = ReduceSum<keepdims=0>(t, [@]) u = Gemm<{how}>(m, w33, w3)" for how in ["transA=1", "transB=1"]),
    "m = ReduceSum<keepdims=0>(t, [@]) u = Gemm<transB=1>(w33, m)",
    *(f'u = Einsum<equation="{e}">(t, t)' for e in ["abc,abd->acd", "abc,dbc->abd", "...c,...c->..."]),
    'u = Einsum<equation="abc,cd->dba">(t, w33)',
    "u = Conv<pads=[1,1]>(t, w333, w3)",
    "u = ConvTranspose<pads=[1,1]>(t, w333)",
    "v, u = MaxPool<kernel_shape=[3], pads=[1,1]>(t)",
    "s = Unsqueeze(t, [3]) c = Conv<pads=[1,1,1,1]>(s, w3333) a = Add(c, s) u = Relu(a)",
    "s = Unsqueeze(t, [3]) e = Expand(s, [2]) u = GridSample(s, e)",
    "u = InstanceNormalization(t, w3, w3)",
    "u = LayerNormalization<axis=@>(t, w3)",
    "u, m, v = BatchNormalization<training_mode=1>(t, w3, w3, w3, w3)",
    "u = Concat<axis=@>(t, t)",
    "u = Concat<axis=@>(t, w133)",
    "u = Slice(t, [0], [1], [@])",
    "u = Slice(t, [-1], [-9], [@], [-1])",
    "u = Slice(t, [0], [9223372036854775807], [@])",
    'u = Pad<mode="edge">(t, [1,0], , [@])',
    "u = Pad(t, [1,-1], , [@])",
    "u = Tile(t, [1,2,1])",
    "u = Gather<axis=@>(t, [0,0,0])",
    "u = Gather<axis=@>(w333, pick)",
    "u = GatherElements<axis=@>(t, pick)",
    "u = GatherElements<axis=@>(w333, pick)",
    'u = ScatterElements<axis=@, reduction="add">(t, pick, t)',
    "i = Unsqueeze(pick, [3]) u = GatherND<batch_dims=1>(t, i)",
    "i = Unsqueeze(pick, [3]) u = GatherND(w33, i)",
    "i = Unsqueeze([0], [0]) s = Slice(t, [-1], [9], [0]) u = ScatterND(t, i, s)",
    "u = OneHot<axis=@>(pick, three, [0,1])",
    'r = Unsqueeze(t, [0]) u = Resize<mode="linear", axes=[3]>(r, , , [6])',
    "q = QuantizeLinear(t, half) u = DequantizeLinear(q, half)",
    "s = Abs(w3) q = QuantizeLinear<axis=@>(t, s) u = DequantizeLinear<axis=@>(q, s)",
    "q = QuantizeLinear(t, half) u = MatMulInteger(q, bytes33)",
    "q, s, z = DynamicQuantizeLinear(t) u = DequantizeLinear(q, s, z)",
    "u = LSTM<hidden_size=3>(t, w1123, w1123)",
    "v, u = GRU<hidden_size=3>(t, w193, w193)",
    "k = Transpose<perm=[0,2,1]>(t) s = MatMul(t, k) p = Softmax(s) u = MatMul(p, t)",
    "u = com.microsoft.MultiHeadAttention<num_heads=1>(t, t, t)",
    # Through other shapes and back.
    "s = Shape(t) f = Flatten<axis=@>(t) g = Softmax(f) u = Reshape(g, s)",
    "s = Shape(t) f = Reshape(t, [-1]) g = Tanh(f) u = Reshape(g, s)",
    "s = Shape(t) f = Flatten<axis=2>(t) g = Transpose(f) u = Reshape(g, s)",
    "s = Shape(t) r = Gather(s, [1,0,2]) u = Reshape(t, r)",
    # The number of rows, and their places.
    "s = Shape(t) n = Gather(s, axis) f = Cast<to=1>(n) u = Div(t, f)",
    "n = Size(t) f = Cast<to=1>(n) u = Mul(t, f)",
    "s = Shape(t) u = Expand(w3, s)",
    "s = Shape(t) u = ConstantOfShape(s)",
    "s = Shape(t) n = Gather(s, [@]) u = Expand(n, s)",
    "s = Shape(t) n = Gather(s, [@]) r = Concat<axis=0>(n, [1,1]) u = Tile(w133, r)",
    "s = Shape(t) n = Gather(s, [@]) r = Slice(w3, [0], n) u = Add(t, r)",
    "s = Shape(t) n = Gather(s, axis) r = Range(zero, n, one) u = Add(pick, r)",
    "s = Shape(t) n = Gather(s, axis) r = Range(zero, n, one) u = Gather(w33, r)",
    "s = Shape(t) c = Equal(s, [-1]) w = Where(c, [1], s) a = Abs(w) u = Expand(half, a)",
    "s = Shape(t) c = Equal(s, [1]) u = Where(c, t, half)",
    "s = Shape(t) n = Gather(s, axis) c = Equal(n, one) u = If(c) <then_branch = a () => (p) { p = Neg(t) },"
    " else_branch = b () => (q) { q = Tanh(t) }>",
    "u = RandomUniformLike<seed=1.0>(t)",
    "v, u = Dropout<seed=1>(t, half, yes)",
]

# These are proved only where they are right, but not everywhere.
CAUTIOUS = [
    "u = GlobalAveragePool(t)",
    "u = GlobalMaxPool(t)",
    "u = AveragePool<kernel_shape=[3], pads=[1,1]>(t)",
    "u = Conv<pads=[1,1]>(w133, t)",
    "s = Unsqueeze(t, [3]) u = LRN<size=3, alpha=1.0>(s)",
    "m = ReduceSum<keepdims=0>(t) c = Less(m, half) u = If(c) <then_branch = a () => (p) { p = Neg(t) },"
    " else_branch = b () => (q) { q = Tanh(t) }>",
    "u = Loop(three, yes, t) <body = b (int64 i, bool c, float[?,?,?] s) => (bool d, float[?,?,?] r) {"
    " d = Identity(c) r = Softmax<axis=@>(s) }>",
]

# These start with t = x, and n and r are the number of rows and each row's own.
OWN_ROWS = [
    "i = ArgMax<axis=1, keepdims=0>(m) b = Mul(r, three) j = Add(b, i)"
    " f = Flatten<axis=2>(t) u = Gather(f, j)",
    "i = ArgMax<axis=1, keepdims=0>(m) j = Add(r, i) f = Flatten<axis=2>(t) u = Gather(f, j)",
    "b = Mul(r, three) j = Add(b, [2]) f = Flatten<axis=2>(t) u = Gather(f, j)",
    "b = Mul(r, three) j = Add(b, [-1]) f = Flatten<axis=2>(t) u = Gather(f, j)",
    "s = Transpose<perm=[1,0,2]>(t) f = Flatten<axis=2>(s) j = Mul(r, three) u = Gather(f, j)",
    "c = Cast<to=7>(m) d = ReduceSum<keepdims=0>(c, [1]) i = Mod(d, three) b = Mul(three, r) j = Add(i, b)"
    " f = Flatten<axis=2>(t) u = Gather(f, j)",
    "i = ArgMax<axis=1>(m) b = Unsqueeze(r, [1]) j = Concat<axis=1>(b, i) u = GatherND(t, j)",
    "i = ArgMax<axis=1>(m) b = Unsqueeze(r, [1]) j = Concat<axis=1>(i, b) u = GatherND(t, j)",
    "i = ArgMax<axis=1>(m) b = Unsqueeze(r, [1]) j = Concat<axis=1>(b, b) u = GatherND(t, j)",
    "i = ArgMax<axis=1>(m) b = Unsqueeze(r, [1]) j = Concat<axis=1>(b, i) u = ScatterND(t, j, m)",
    "b = Unsqueeze(r, [1]) g = Max(b, [0,1,2]) s = Shape(g) u = Expand(w3, s)",
    "u = Gather(t, r)",
    "u = Identity(r)",
]
ROW_NUMBERS = "s0 = Shape(t) n = Gather(s0, zero) r = Range(zero, n, one) m = ReduceSum<keepdims=0>(t, [2]) "


def make_model(nodes, rows="rows", axis=0):
    constants = CONSTANTS | {"axis": np.array(axis)}

    def name_list(match):
        name = f"list{len(constants)}"
        constants[name] = np.array([int(number) for number in match[1].split(",")])
        return name

    nodes = re.sub(r"(?<!=)\[([-\d,]+)\]", name_list, nodes.replace("@", str(axis)))
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[{rows},3,3] x) => (y) {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return model.SerializeToString()


def peer_results(model, batches):
    """ONNX Runtime's, or None where it refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options)
        return [session.run(None, {"x": x})[0] for x in batches]
    except Exception:  # It has a class for each status.
        return None


def is_close(left, right):
    return left.shape == right.shape and np.allclose(left, right, 1e-4, 1e-4, equal_nan=True)


def are_independent(model):
    results = peer_results(model, [X, X[:2], X[::-1], *np.split(X, 3)])
    if results is None or any(y.shape[:1] != (1,) for y in results[3:]):
        return False
    lone = np.concatenate(results[3:])
    return is_close(results[0], lone) and is_close(results[1], lone[:2]) and is_close(results[2], lone[::-1])


def are_independent_in_threes(model):
    joined, *repeated = peer_results(model, [X, *(X[[row] * 3] for row in range(3))])
    return len(joined) == 3 and all(is_close(y, joined[[row] * 3]) for row, y in enumerate(repeated))


def is_proved(model, **options):
    try:
        doppio.load(model, threads=1, ignore_engines=True, **options).check_rows({"x": X})
    except (doppio.UnsupportedError, doppio.InvalidArgumentError):
        return False
    return True


def move(source, target, old, new, rank=3):
    order = [axis for axis in range(rank) if axis != old]
    order.insert(new, old)
    return f"{target} = Transpose<perm={str(order).replace(' ', '')}>({source}) "


def variants(nodes):
    """Each place for the rows in t and u, and each axis, for which ONNX Runtime runs three rows."""
    pick = "p0 = Abs(t) p1 = Ceil(p0) p2 = Cast<to=7>(p1) pick = Mod(p2, three) " if "pick" in nodes else ""
    for place, axis in itertools.product(range(3), range(3 if re.search(r"@|axis\)", nodes) else 1)):
        body = move("x", "t", 0, place) + pick + nodes + " "
        if results := peer_results(make_model(body + "y = Identity(u)", axis=axis), [X]):
            for last in range(results[0].ndim):
                yield body + move("u", "y", last, 0, results[0].ndim), axis


@pytest.mark.parametrize("nodes", EXACT + CAUTIOUS)
def test_an_operator_is_proved_only_where_its_rows_are_independent(nodes):
    cases = list(variants(nodes))
    assert cases
    for graph, axis in cases:
        model = make_model(graph, axis=axis)
        truth = are_independent(model)
        for verdict in (is_proved(model), is_proved(model, reference=True)):
            assert verdict == truth or (truth and nodes in CAUTIOUS), (graph, axis)
        fixed = make_model(graph, 3, axis)
        assert not is_proved(fixed) or are_independent_in_threes(fixed), (graph, axis)


@pytest.mark.parametrize("nodes", OWN_ROWS)
def test_indices_may_hold_the_rows_numbers_if_none_leaves_its_row(nodes):
    model = make_model("t = Identity(x) " + ROW_NUMBERS + nodes + " y = Identity(u)")
    assert peer_results(model, [X])
    assert is_proved(model) == are_independent(model)


def test_random_chains_are_never_proved_wrongly():
    steps = [nodes for nodes in EXACT if "pick" not in nodes and "If" not in nodes]
    random, verdicts = np.random.default_rng(1), []
    while len(verdicts) < 400:
        graph = "t0 = Identity(x) "
        for step, nodes in enumerate(random.choice(steps, 3)):
            there, axis = random.integers(3, size=2).tolist()
            nodes = (
                move("t", "moved", 0, there)
                + re.sub(r"\bt\b", "moved", nodes)
                + " "
                + move("u", "next", there, 0)
            )
            nodes = re.sub(r"\b([a-z]|moved)\b(?![^<]*>[( ])", rf"\g<1>{step}", nodes.replace("@", str(axis)))
            graph += nodes.replace("next", f"t{step + 1}")
        model = make_model(graph + "y = Identity(t3)")
        if peer_results(model, [X]):
            verdicts.append(is_proved(model))
            assert not verdicts[-1] or are_independent(model), graph
    assert 10 < sum(verdicts) < 390


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[n,3,3] x) => (y) { [centre] y = ReduceMean(x) }", r'at node "centre" \(ReduceMean\)'),
        ("(float[n,3,3] x) => (y) { y = Shape<start=1>(x) }", "output 0 does not have an entry for each row"),
    ],
)
def test_the_error_says_where_the_proof_stops(write_model, graph, words):
    with pytest.raises(doppio.UnsupportedError, match=words):
        doppio.load(write_model(graph)).check_rows({"x": X})


def test_the_proof_is_for_the_sizes_that_are_given(write_model):
    graph = """(float[n,width] x) => (y) <int64[2] pairs = {-1, 2}> {
        s = Shape(x) f = Reshape(x, pairs) g = Softmax(f) y = Reshape(g, s) }"""
    model = doppio.load(write_model(graph))
    model.check_rows({"x": np.zeros((2, 4), np.float32)})
    with pytest.raises(doppio.UnsupportedError):
        model.check_rows({"x": np.zeros((2, 3), np.float32)})
