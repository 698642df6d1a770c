import numpy as np
import onnx
import pytest

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7.5


@pytest.fixture
def negate(doppio, write_model, tmp_path):
    """Saves an array as NumPy would, runs Neg on it, and returns the result."""

    def run(array, element="float", version=None, status=0):
        shape = f"[{','.join('abc'[: array.ndim])}]" if array.ndim else ""
        model = write_model(f"({element}{shape} x) => ({element}{shape} y) {{ y = Neg(x) }}")
        with open(tmp_path / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        result = doppio("run", model, "x.npy", "--output-dir", "out", status=status)
        return result.stderr if status else np.load(tmp_path / "out/y.npy")

    return run


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8"])
def test_every_npy_layout_gives_the_same_result(negate, version, order, dtype):
    result = negate(np.array(VALUES, dtype, order=order), version=version)
    np.testing.assert_array_equal(result, -VALUES, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,)])
def test_scalars_and_empty_arrays_keep_their_shape(negate, shape):
    array = np.full(shape, 2.5, np.float32)
    np.testing.assert_array_equal(negate(array), -array, strict=True)


@pytest.mark.parametrize(
    ("array", "element", "dtype"),
    [
        (np.array([0.1, np.nan, np.inf, 1e-60]), "float", np.float32),
        (np.array([7, -(2**31) + 1], np.int32), "int64", np.int64),
        (np.array([7, -3], ">i4"), "float", np.float32),
        (np.array([7.0, -3.0]), "int64", np.int64),
        (np.array([7, -3], np.int64), "int32", np.int32),
    ],
)
def test_files_are_converted_where_only_rounding_is_lost(negate, array, element, dtype):
    np.testing.assert_array_equal(negate(array, element), -array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("array", "element", "value"),
    [
        (np.array([1.0, 1e300]), "float", "1e+300"),
        (np.array([1.0, 2.5]), "int64", "2.5"),
        (np.array([1.0, np.nan]), "int64", "nan"),
        (np.array([1, 300], np.int32), "int8", "300"),
        (np.array([1, 2**40]), "int32", "1099511627776"),
    ],
)
def test_a_conversion_that_would_lose_a_value_names_it(negate, array, element, value):
    message = negate(array, element, status=1)
    assert "x.npy" in message
    assert value in message


def test_named_and_unnamed_files_of_both_formats_mix(doppio, write_model, tmp_path):
    model = write_model("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    np.save(tmp_path / "lr=0.1.npy", np.array([1, 2], np.float32))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array([10, 30.5], np.float32)), tmp_path / "a.pb")
    assert doppio("run", model, "lr=0.1.npy", "a=a.pb").stdout == "y: float32[2] 9 28.5\n"


def test_output_names_neither_leave_the_folder_nor_collide(doppio, write_model, tmp_path):
    model = write_model(
        '() => (float "../up", float "a/b", float a_b) {'
        '"../up" = Constant<value_float=1.0>() "a/b" = Constant<value_float=2.0>()'
        "a_b = Constant<value_float=3.0>() }"
    )
    files = [
        tmp_path / output["file"] for output in doppio.json("run", model, "--output-dir", "out")["outputs"]
    ]
    assert {file.resolve().parent for file in files} == {tmp_path / "out"}
    assert [np.load(file) for file in files] == [1, 2, 3]


def test_a_type_that_numpy_lacks_is_saved_in_onnx_format(doppio, write_model, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.5], np.float32))
    doppio(
        "run",
        write_model("(float[1] x) => (bfloat16[1] y) { y = Cast<to=16>(x) }"),
        "x.npy",
        "--output-dir=.",
    )
    saved = onnx.load_tensor(tmp_path / "y.pb")
    assert saved.data_type == onnx.TensorProto.BFLOAT16
    assert onnx.numpy_helper.to_array(saved)[0] == 1.5


@pytest.fixture
def classifier(write_model, tmp_path):
    (tmp_path / "labels.txt").write_bytes("\ufefftea\r\ncafé\r\nmilk\r\n\r\n".encode())
    return write_model("(float[n,c] x) => (float[n,c] scores) { scores = Identity(x) }")


@pytest.mark.parametrize("scores", [np.log([[0.1, 0.6, 0.3]]) + 5, np.array([[0.1, 0.6, 0.3]])])
def test_top_prints_probabilities_from_logits_or_probabilities(doppio, classifier, tmp_path, scores):
    np.save(tmp_path / "x.npy", scores)
    result = doppio("run", classifier, "x.npy", "--top", "2", "--labels", "labels.txt")
    assert result.stdout == " 60.0%  café\n 30.0%  milk\n"


def test_top_ranks_each_row(doppio, classifier, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1.0, 3, 2], [9, np.nan, 10]]))
    rows = doppio.json("run", classifier, "x.npy", "--top", "99")["top"]
    assert [[entry["index"] for entry in row] for row in rows] == [[1, 2, 0], [2, 0, 1]]


def test_labels_must_be_as_many_as_the_classes(doppio, classifier, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 4)))
    message = doppio.error("run", classifier, "x.npy", "--labels", "labels.txt")
    assert 'labels.txt has 3 labels, but output "scores" has 4 classes' in message
