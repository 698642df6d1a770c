"""Where a model comes from, what it says of itself, and which of its inputs and outputs a run uses."""

import numpy as np
import onnx
import pytest

doppio = pytest.importorskip("doppio")

X = np.arange(600, dtype=np.float32)
TWO_PATHS = """(float[600] x, int64[1] i, float[600] w) => (float[600] y, float[1] z)
    { y = Add(x, w) z = Gather(x, i) }"""


@pytest.fixture
def path(write_model):
    path = write_model(TWO_PATHS, weights={"w": X})
    model = onnx.load(path)
    model.producer_name, model.producer_version, model.domain, model.doc_string = "maker", "2", "org", "a\0b"
    model.graph.doc_string, model.model_version = "sums", -3
    onnx.helper.set_model_props(model, {"b": "é", "a": ""})
    onnx.save(model, path, save_as_external_data=True, location="w.bin")
    return path


@pytest.mark.parametrize("has_engine", [False, True])
def test_metadata_and_defaults_are_there_with_an_engine_too(path, tmp_path, has_engine):
    if has_engine:
        engine = doppio.build(path, [{"x": X, "i": np.int64([0])}], engine_dir=tmp_path / "engines")
        for file in (path, tmp_path / "w.bin"):
            file.unlink()
    model = doppio.load(engine if has_engine else path)
    assert (model.engine is not None) == has_engine
    assert model.metadata == doppio.Metadata(
        "maker", "2", "org", "a\0b", "test", "sums", -3, {"a": "", "b": "é"}
    )
    assert [port.name for port in model.inputs + model.defaults] == ["x", "i", "w"]
    for given, factor in [({}, 2), ({"w": 2 * X}, 3), ({"w": -X}, 0), ({}, 2)]:
        np.testing.assert_array_equal(model.run({"x": X, "i": [0]} | given)["y"], factor * X)
    with pytest.raises(doppio.InvalidArgumentError, match=r'"w" must be float32\[600\]'):
        model.run({"x": X, "i": [0], "w": X[:2]})


def test_what_only_other_outputs_need_is_neither_computed_nor_required(path):
    model = doppio.load(path)
    with pytest.raises(doppio.InvalidArgumentError, match="Gather"):
        model.run({"x": X, "i": [999]})
    for inputs in ({"x": X, "i": [999]}, {"x": X}):
        results = model.run(inputs, outputs=["y"])
        assert list(results) == ["y"]
        np.testing.assert_array_equal(results["y"], 2 * X)
    assert list(model.run({"x": X, "i": [1]}, outputs=["z", "y"])) == ["z", "y"]
    with pytest.raises(doppio.InvalidArgumentError, match=r'"i" .* is missing'):
        model.run({"x": X}, outputs=["z"])
    with pytest.raises(doppio.InvalidArgumentError, match='"z", which is not among'):
        model.run({"x": X}, outputs=["y"], into={"z": X[:1].copy()})


def test_bytes_open_external_data_only_where_they_are_told_to(path, tmp_path, monkeypatch):
    def run(**parts):
        return doppio.load(path.read_bytes(), **parts).run({"x": X}, outputs=["y"])["y"]

    data = bytearray((tmp_path / "w.bin").read_bytes())
    model = doppio.load(path.read_bytes(), files={"w.bin": data})
    data[:] = bytes(len(data))
    np.testing.assert_array_equal(model.run({"x": X, "i": [0]})["y"], 2 * X)
    np.testing.assert_array_equal(run(folder=tmp_path), 2 * X)
    np.testing.assert_array_equal(run(weights={"w": 4 * X}), 5 * X)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/w.bin").symlink_to(tmp_path / "w.bin")
    failures = [
        ({}, r'external data "w\.bin": it is missing'),
        ({"folder": tmp_path / "inner"}, "must lie inside"),
        ({"files": {"w.bin": data[:8]}}, "truncated"),
        ({"weights": {"w": X[:2]}}, r'weight "w" must be float32\[600\]'),
        ({"weights": {"w": X, "x": X}}, 'no weight "x"'),
    ]
    for parts, message in failures:
        with pytest.raises(doppio.Error, match=message):
            run(**parts)


def test_outputs_that_replace_inputs_get_what_the_old_values_give(write_model):
    graph = """(float[3] a, float[3] b) => (float[3] c, float[3] d, float[3] e)
        { c = Identity(b) d = CumSum(a, axis) e = Mul(a, b) }"""
    model = doppio.load(write_model(graph, weights={"axis": np.array(0)}))
    a, b = np.float32([1, 2, 3]), np.float32([10, 20, 30])
    results = model.run({"a": a, "b": b}, into={"c": a, "d": b})
    assert [each.tolist() for each in (a, b, results["e"])] == [[10, 20, 30], [1, 3, 6], [10, 40, 90]]

    both = np.zeros(4, np.float32)
    with pytest.raises(doppio.InvalidArgumentError, match="overlaps part of an input"):
        model.run({"a": both[:3], "b": b}, into={"d": both[1:]})


def test_a_past_that_another_node_reads_is_not_updated_before_it_is_read():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[1,1,8] q, float[1,1,4,8] pk, float[1,1,4,8] pv)
        => (float[1,1,4,8] k, float[1,1,4,8] v, float[1,1,4,8] old)
        <int32[1] last = {1}, int32 total = {2}> {
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                q, q, q, pk, pv, last, total)
            zeros = Sub(y, y)
            old = Add(pk, zeros) }""")
    keys, values = np.ones((2, 1, 1, 4, 8), np.float32)
    inputs = {"q": np.full((1, 1, 8), 5, np.float32), "pk": keys, "pv": values}
    old = doppio.load(model.SerializeToString()).run(inputs, into={"k": keys, "v": values})["old"]
    assert [each[0, 0, :, 0].tolist() for each in (old, keys, values)] == [
        [1] * 4,
        [1, 5, 1, 1],
        [1, 5, 1, 1],
    ]
