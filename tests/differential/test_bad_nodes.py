"""A node that cannot be computed is an error that names the node and the cause."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx
from draft import Draft, make_model

MATRIX = np.ones((2, 3), np.float32)
IMAGE = np.ones((1, 4, 5, 5), np.float32)
BYTES = np.ones(18, np.uint8)
LEAST = np.iinfo(np.int64).min


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Gather", (MATRIX, [2]), {}, "index 2 is out of range"),
        ("GatherND", (MATRIX, [[0, -4]]), {}, "index -4 is out of range"),
        ("ScatterElements", (MATRIX, [[LEAST]], [[1.0]]), {}, "out of range"),
        ("Div", (np.array([1]), [0]), {}, "divided by zero"),
        ("Mod", (np.array([1]), [0]), {}, "divided by zero"),
        ("Add", (MATRIX, [1]), {}, "int64"),
        ("Reshape", (MATRIX, [4, -1]), {}, "6 elements cannot take the shape [4,-1]"),
        ("Slice", (MATRIX, [0], [1], [0], [0]), {}, "a step is zero"),
        ("Split", (MATRIX, [3]), {}, "must be equal"),
        ("Tile", (MATRIX, [2**62, 1]), {}, "overflows"),
        ("Expand", (MATRIX, [2**40, 1, 1]), {}, "limit"),
        ("Pad", (MATRIX, [-2, 0, 1, 0]), {"mode": "edge"}, "no elements to repeat"),
        ("Conv", (IMAGE, np.ones((3, 2, 1, 1), np.float32)), {"group": 2}, "2 groups do not divide 3"),
        ("Col2Im", (IMAGE[0], [LEAST, 5], [1, 1]), {}, "an image cannot have size"),
        ("Col2Im", (IMAGE[0], [-1 - LEAST, 5], [1, 1]), {"pads": [1] * 4}, "an image cannot have size"),
        ("RegexFullMatch", (np.array(["a"], object),), {"pattern": "(a"}, "missing closing parenthesis"),
        ("DequantizePacked", (BYTES,), {"format": "gguf:q4_0", "shape": [2, 32]}, "36"),
        ("DequantizePacked", (BYTES,), {"format": "gguf:f16", "shape": [9]}, '"gguf:f16" is not supported'),
        ("TopK", (MATRIX, [4]), {}, "k is 4, but the axis has 3"),
        ("Einsum", (MATRIX, MATRIX), {"equation": "ij,jk->ik"}, "cannot be broadcast"),
        ("Resize", (IMAGE, np.zeros(0, np.float32), [1.0, 1.0, np.nan, 1.0]), {}, "cannot be resized"),
        ("Gelu", (MATRIX,), {"approximate": "fast"}, "must be one of none, tanh"),
        ("Cast", (np.array(["one"], object),), {"to": 1}, '"one" is not a number'),
    ],
)
def test_the_error_names_the_node_and_the_cause(doppio, tmp_path, op, operands, attributes, cause):
    g = Draft(0)
    x, constants = g.input(operands[0]), [g.constant(data) for data in operands[1:]]
    node = onnx.helper.make_node(op, [v.name for v in (x, *constants)], ["y"], "culprit", **attributes)
    initializers = [onnx.numpy_helper.from_array(c.data, c.name) for c in constants]
    onnx.save(
        make_model([node], [x.info()], [onnx.ValueInfoProto(name="y")], initializers), tmp_path / "m.onnx"
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(x.data), tmp_path / "x.pb")
    message = doppio.error("run", "m.onnx", "x.pb")
    assert 'node "culprit"' in message
    assert cause in message
