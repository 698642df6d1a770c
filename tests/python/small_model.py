"""y = Relu(x @ w), written without the package onnx. As a script, this checks the module on it."""

import numpy as np

import doppio

FLOAT32, FLOAT16, BFLOAT16 = 1, 10, 16


def field(number, *parts):
    """A protobuf field: a number under 128, or a message of under 16384 bytes."""
    if isinstance(parts[0], int):
        return bytes([number << 3, parts[0]])
    payload = b"".join(parts)
    return bytes([number << 3 | 2, len(payload) & 127 | 128, len(payload) >> 7]) + payload


def small_model(dtype=FLOAT32):
    def node(op, output, *inputs):
        return field(1, *(field(1, name) for name in inputs), field(2, output), field(4, op))

    def port(number, name):
        return field(number, field(1, name), field(2, field(1, field(1, dtype))))

    nodes = node(b"MatMul", b"product", b"x", b"w") + node(b"Relu", b"y", b"product")
    graph = field(7, nodes, port(11, b"x"), port(11, b"w"), port(12, b"y"))
    return field(1, 8) + graph + field(8, field(2, 17))


if __name__ == "__main__":
    x, w = np.random.default_rng(0).standard_normal((2, 9, 9), np.float32)
    y = doppio.load(small_model()).run({"x": x, "w": w})["y"]
    np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-5)
    print(doppio.__file__)
