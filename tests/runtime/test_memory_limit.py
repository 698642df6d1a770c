"""Strings and sequences count towards the memory limit."""

import numpy as np
import pytest

BODY = "<body = b (int64 i, bool c, {0} s) => (bool d, {0} t{1}) {{ d = Identity(c) {2} }}>"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Tile(x, r)",
        "y = Expand(x, r)",
        "zero = Sub(r, r) zeros = Expand(zero, r) y = Gather(x, zeros)",
        "last, y = Loop(r, , x) "
        + BODY.format("string[1]", ", string[1] row", "t = Identity(s) row = Identity(s)"),
        "y = Loop(r, , x) " + BODY.format("string[1]", "", "t = StringConcat(s, s)"),
        "y = Loop(r, , x) " + BODY.format("string[n]", "", "t = Concat<axis=0>(s, s)"),
        "e = SequenceEmpty<dtype=8>() q = Loop(r, , e) "
        + BODY.format("seq(string[1])", "", "t = SequenceInsert(s, x)")
        + " y = SequenceAt(q, r)",
    ],
)
def test_long_strings_pass_the_limit(doppio, write_model, tmp_path, nodes):
    write_model(f"(string[1] x, int64[1] r) => (string[m] y) {{ {nodes} }}")
    np.save(tmp_path / "x.npy", ["a" * 10_000])
    np.save(tmp_path / "r.npy", [10_000])
    assert "the memory limit is 16777216" in doppio.error(
        "run", "model.onnx", "x.npy", "r.npy", "--memory-limit=16"
    )
