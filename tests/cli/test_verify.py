"""Each folder's model is Identity, so the stored input is what `verify` computes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper


def type_of(value):
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


@pytest.fixture
def folder(tmp_path):
    def write(actual, expected, name="case", optional=False):
        kind = helper.make_optional_type_proto(type_of(np.float32(0))) if optional else type_of(actual)
        ports = [[helper.make_value_info(port, kind)] for port in "xy"]
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], name, *ports)
        data_set = tmp_path / name / "test_data_set_0"
        data_set.mkdir(parents=True)
        onnx.save(helper.make_model(graph), data_set.parent / "model.onnx")

        encode = numpy_helper.from_list if isinstance(actual, list) else numpy_helper.from_array
        for file, value in (("input_0.pb", actual), ("output_0.pb", expected)):
            message = numpy_helper.from_optional(value) if optional else encode(value)
            (data_set / file).write_bytes(message.SerializeToString())
        return data_set.parent

    return write


def floats(*values):
    return np.array(values, np.float32)


def reason(doppio, *arguments):
    (text,) = doppio.json("verify", *arguments, status=1)["reasons"].values()
    return text


@pytest.mark.parametrize(
    "dtype",
    [
        *("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn),
        *(ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2),
    ],
)
def test_every_dtype_passes_when_equal_and_fails_when_not(doppio, folder, dtype):
    actual, other = (np.array(values).astype(dtype) for values in ([1, 0, 1], [1, 0, 0]))
    report = doppio.json("verify", folder(actual, other, "differs"), folder(actual, actual, "same"), status=1)
    assert (report["passed"], report["failed"]) == (["same"], ["differs"])
    assert "at [2" in report["reasons"]["differs"]


@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        (floats(1, 2), floats(1, 2.5), "1 of 2 values differ; at [1] it is 2, not 2.5"),
        (floats(np.nan), floats(1), "it is nan, not 1"),
        (floats(1), floats(np.nan), "it is 1, not nan"),
        (floats(1e38), floats(np.inf), "not inf"),
        (floats(-np.inf), floats(np.inf), "it is -inf, not inf"),
        (floats(1, 2), floats([1, 2]), "it is float32[2], not float32[1,2]"),
        (floats(1), np.ones(1), "it is float32[1], not float64[1]"),
        (np.array([100001], np.int32), np.array([100000], np.int32), "it is 100001, not 100000"),
        (np.array([2**60 + 1]), np.array([2**60]), f"it is {2**60 + 1}, not {2**60}"),
        (np.array([1 + 2j]), np.array([1 + 3j]), "it is 2, not 3"),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), 'at [1] it is "b", not "c"'),
        ([floats(1), floats(2)], [floats(1), floats(3)], "item 1: "),
        ([floats(1), floats(2)], [floats(1)], "a sequence of 2, not a sequence of 1"),
    ],
)
def test_a_failure_says_where_and_how(doppio, folder, actual, expected, cause):
    text = reason(doppio, folder(actual, expected))
    assert text.startswith('test_data_set_0: output "y": ')
    assert cause in text


@pytest.mark.parametrize(
    "value", [floats(np.nan, np.inf), floats(), np.array(["é"], object), [floats(1), floats()]]
)
def test_unusual_values_match_themselves(doppio, folder, value):
    assert doppio("verify", folder(value, value)).stdout == "ok    case\n1 passed, 0 failed\n"


def test_optionals_are_compared(doppio, folder):
    doppio("verify", folder(None, None, "empty", optional=True), folder(floats(1), floats(1), optional=True))
    assert "an empty optional, not float32[1]" in reason(
        doppio, folder(None, floats(1), "mixed", optional=True)
    )


def test_default_tolerance_is_onnxs(doppio, folder):
    doppio("verify", folder(floats(1.0009, 0.9e-7), floats(1, 0), "within"))
    assert "2 of 2" in reason(doppio, folder(floats(1.0011, 1.1e-7), floats(1, 0), "beyond"))


def test_data_json_sets_the_tolerance_and_flags_override_it(doppio, folder):
    case = folder(floats(1.05), floats(1))
    (case / "data.json").write_text('{"rtol": 0.1, "atol": 0}')
    doppio("verify", case)
    doppio("verify", case, "--rtol", "0.001", status=1)
    doppio("verify", case, "--rtol", "0", "--atol", "0.06")


def test_scaled_tolerance_follows_the_largest_finite_magnitude(doppio, folder):
    case = folder(floats(-1000, 0.09, np.inf), floats(-1000, 0, np.inf))
    doppio("verify", case, "--scaled-tol", "1e-4")
    doppio("verify", case, "--scaled-tol", "8e-5", status=1)


def test_every_data_set_is_checked(doppio, folder):
    case = folder(floats(1), floats(1))
    (folder(floats(1), floats(2), "donor") / "test_data_set_0").rename(case / "test_data_set_7")
    assert reason(doppio, f"{case}/").startswith("test_data_set_7: ")


def test_a_folder_with_nothing_to_compare_fails(doppio, folder):
    case = folder(floats(1), floats(1))
    (case / "test_data_set_0/output_0.pb").unlink()
    assert "has 0 output files, but the model has 1" in reason(doppio, case)
    (case / "test_data_set_0").rename(case / "elsewhere")
    assert "no test_data_set_N" in reason(doppio, case)
    assert "absent/model.onnx" in reason(doppio, "absent")
