"""Weights past protobuf's 2 GB, and past what 32 bits can address, load through external data."""

import numpy as np
import onnx

WIDTH = 1024
ROWS = 2**20 + 8  # The table alone is over 4 GiB.


def external(name, shape, offset):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights", "offset": offset, "length": 4 * np.prod(shape)}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def test_a_model_of_over_4_gib_gives_the_right_values(doppio, tmp_path, write_model):
    random = np.random.default_rng(0)
    picks = np.array([0, 2**19 - 1, 2**19, 2**20 - 1, 2**20, ROWS - 1])
    rows = random.standard_normal((len(picks), WIDTH), np.float32)
    matrix = random.standard_normal((WIDTH, 16), np.float32)
    # The file is sparse: only these parts of it are ever written.
    with (tmp_path / "weights").open("wb") as file:
        for row, values in (*zip(picks, rows, strict=True), (ROWS, matrix)):
            file.seek(4 * WIDTH * int(row))
            file.write(values.tobytes())

    path = write_model("(int64[n] ids) => (float[n,16] y) { x = Gather(table, ids)  y = MatMul(x, matrix) }")
    model = onnx.load(path)
    model.graph.initializer.append(external("table", (ROWS, WIDTH), 0))
    model.graph.initializer.append(external("matrix", matrix.shape, 4 * WIDTH * ROWS))
    path.write_bytes(model.SerializeToString())
    np.save(tmp_path / "ids.npy", picks)

    doppio("run", path, "ids.npy", "--output-dir", ".")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), rows @ matrix, rtol=0, atol=1e-3)
    assert doppio.json("bench", path, "ids.npy", "--runs", 1)["peak_rss_mb"] < 500
