"""Loops that never run, and sequences that grow."""

import numpy as np
import onnxruntime
import pytest


@pytest.fixture
def outputs_of(doppio, tmp_path):
    def run(path, feeds):
        for name, value in feeds.items():
            np.save(tmp_path / name, value)
        report = doppio.json("run", path, *(f"{name}={name}.npy" for name in feeds), "--output-dir=out")
        return [np.load(tmp_path / output["file"]) for output in report["outputs"]]

    return run


@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("float[2,3]", "row = Identity(v)"),
        ("float[?,?]", "row = Transpose(v)"),
        ("float[?,?]", "row = Concat<axis=1>(v, x)"),
        ("int64[?]", "row = Shape(v)"),
        ("float[?]", "flat = Constant<value_ints=[-1]>() row = Reshape(v, flat)"),
        (
            "float[2,3]",
            "row = If(c) <then_branch = t () => (a) { a = Neg(v) },"
            " else_branch = e () => (b) { b = Abs(v) }>",
        ),
    ],
)
@pytest.mark.parametrize(("trips", "condition"), [(0, True), (5, False)])
def test_a_loop_that_never_runs_stacks_no_rows_of_the_usual_shape(
    outputs_of, write_model, declared, nodes, trips, condition
):
    path = write_model(f"""(int64 n, bool go, float[h,w] x) => (last, y) {{
        last, y = Loop(n, go, x) <body = b (int64 i, bool c, float[?,?] v)
            => (bool d, float[?,?] u, {declared} row) {{
            d = Identity(c) u = Add(v, v) {nodes} }}> }}""")
    x = np.ones((2, 3), np.float32)
    once = onnxruntime.InferenceSession(path).run(["y"], {"n": np.array(1), "go": np.array(True), "x": x})[0]
    last, y = outputs_of(path, {"n": np.array(trips), "go": np.array(condition), "x": x})
    np.testing.assert_array_equal(last, x, strict=True)
    np.testing.assert_array_equal(y, once[:0], strict=True)


def test_a_scan_over_nothing_does_too(outputs_of, write_model):
    path = write_model("""(float[w] s, float[h,w] x) => (last, y) {
        last, y = Scan(s, x) <num_scan_inputs = 1, scan_output_axes = [1],
            body = b (float[?] v, float[?] r) => (float[?] u, float[?] row) {
                u = Add(v, r) row = Concat<axis=0>(u, r) }> }""")
    state = np.ones(3, np.float32)
    once = onnxruntime.InferenceSession(path).run(["y"], {"s": state, "x": state[None]})[0]
    np.testing.assert_array_equal(
        outputs_of(path, {"s": state, "x": state[None][:0]})[1], once[:, :0], strict=True
    )


def test_sequences_that_share_a_start_keep_their_own_ends(outputs_of, write_model):
    path = write_model("""(int64 n, float[1] x) => (float[?] left, float[?] right, float[?] start) {
        e = SequenceEmpty()
        q = Loop(n, , e) <body = b (int64 i, bool c, seq(float[1]) s) => (bool d, seq(float[1]) t) {
            d = Identity(c) f = Cast<to=1>(i) v = Add(x, f) t = SequenceInsert(s, v) }>
        negated = Neg(x) a = SequenceInsert(q, x) b = SequenceInsert(q, negated)
        left = ConcatFromSequence<axis=0>(a) right = ConcatFromSequence<axis=0>(b)
        start = ConcatFromSequence<axis=0>(q) }""")
    feeds = {"n": np.array(5), "x": np.float32([7])}
    for found, wanted in zip(
        outputs_of(path, feeds), onnxruntime.InferenceSession(path).run(None, feeds), strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)
