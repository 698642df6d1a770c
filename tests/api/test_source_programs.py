"""A model from memory, with maps, metadata and a default, from C++ and from the command."""

import subprocess

import numpy as np
import onnx
import pytest

GRAPH = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1], metadata_props: ["author": "someone"]>
g (map(int64, float) pairs, float[2] w) => (float[1,2] sums, seq(map(string, float)) named) {
    row = ai.onnx.ml.CastMap(pairs)
    sums = Add(row, w)
    named = ai.onnx.ml.ZipMap<classlabels_strings = ["five", "seven"]>(sums) }"""


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return tmp_path / "m.onnx"


def test_cpp_loads_it_from_memory(compile_program, path):
    printed = subprocess.check_output(
        [compile_program("tests/api/source_host.cc"), path, path.with_name("w.bin")]
    )
    assert printed.decode().splitlines() == [
        "someone w sequence of map from string to float32",
        "1 seven 21",
        "1 seven 3",
        "the key 7 is given twice",
    ]


def test_the_command_reads_and_writes_maps_and_takes_a_value_for_a_default(doppio, path, tmp_path):
    pairs = onnx.numpy_helper.from_dict({7: np.array(1, np.float32), 5: np.array(2, np.float32)})
    (tmp_path / "pairs.pb").write_bytes(pairs.SerializeToString())
    np.save(tmp_path / "w.npy", np.float32([100, 200]))
    assert '{"five": 102, "seven": 201}' in doppio("run", path, "pairs.pb", "w=w.npy").stdout

    doppio("run", path, "pairs.pb", "--output-dir", "out")
    saved = onnx.SequenceProto.FromString((tmp_path / "out/named.pb").read_bytes())
    assert onnx.numpy_helper.to_list(saved) == [{b"five": 12, b"seven": 21}]
