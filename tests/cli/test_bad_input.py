import numpy as np
import pytest

ADD = "(float[batch,3] left, float[batch,3] right) => (float[batch,3] sum) { sum = Add(left, right) }"
UNSUPPORTED = """(float[2] x) => (float[2] y) {
    a = example.org.Froth(x)
    b = Relu(a)
    y = example.org.Tamp(b)
}"""
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90405214\n"


@pytest.fixture
def add(write_model, tmp_path):
    np.save(tmp_path / "good.npy", np.ones((2, 3), np.float32))
    return write_model(ADD, "add.onnx").name


def assert_mentions(message, *parts):
    for part in parts:
        assert part in message


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_missing_model_is_named(doppio, command):
    assert_mentions(doppio.error(command, "absent.onnx"), "absent.onnx", "No such file")


def test_folder_is_no_model(doppio, tmp_path):
    (tmp_path / "folder").mkdir()
    assert "folder" in doppio.error("run", "folder")


@pytest.mark.parametrize(
    "contents", [b"", b"Hello, world\n", b"\x89PNG\r\n\x1a\n" + bytes(64), b"PK\3\4" + bytes(64)]
)
def test_other_files_are_not_taken_for_models(doppio, tmp_path, contents):
    (tmp_path / "other.bin").write_bytes(contents)
    assert_mentions(doppio.error("run", "other.bin"), "other.bin", "ONNX")


def test_git_lfs_pointer_is_recognised(doppio, tmp_path):
    (tmp_path / "pointer.onnx").write_text(LFS_POINTER)
    assert_mentions(doppio.error("run", "pointer.onnx"), "pointer.onnx", "Git LFS")


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_truncated_model_is_called_so(doppio, write_model, share):
    model = write_model(
        "(float[999] x) => (float[999] y) { y = Add(x, w) }", weights={"w": np.ones(999, "f")}
    )
    contents = model.read_bytes()
    model.write_bytes(contents[: int(len(contents) * share)])
    assert_mentions(doppio.error("inspect", model), model.name, "truncated")


def test_every_unsupported_operator_is_listed_at_load(doppio, write_model):
    assert_mentions(doppio.error("run", write_model(UNSUPPORTED)), "model.onnx", "Froth", "Tamp")


def test_inspect_shows_a_model_that_cannot_run(doppio, write_model):
    unsupported = doppio.json("inspect", write_model(UNSUPPORTED))["unsupported"]
    assert [name.split(".")[-1] for name in sorted(unsupported)] == ["Froth", "Tamp"]


def test_wrong_input_name_is_told_the_right_ones(doppio, add):
    assert_mentions(doppio.error("run", add, "lift=good.npy"), add, '"lift"', '"left"', '"right"')


def test_missing_input_is_named(doppio, add):
    assert_mentions(doppio.error("run", add, "left=good.npy"), '"right"')


def test_surplus_file_is_named(doppio, add):
    assert_mentions(doppio.error("run", add, "good.npy", "good.npy", "third.npy"), "third.npy", '"right"')


def test_input_cannot_be_given_twice(doppio, add):
    assert "twice" in doppio.error("run", add, "left=good.npy", "left=good.npy", status=2)


@pytest.mark.parametrize(
    ("array", "found"),
    [
        (np.zeros((2, 3), np.uint8), "uint8[2,3]"),
        (np.zeros((2, 3), np.complex64), "complex64[2,3]"),
        (np.zeros((2, 4), np.float32), "float32[2,4]"),
        (np.zeros(3, np.float32), "float32[3]"),
        (np.zeros((), np.float64), "float64[]"),
    ],
)
def test_wrong_type_or_shape_says_what_was_expected_and_found(doppio, add, tmp_path, array, found):
    np.save(tmp_path / "bad.npy", array)
    expected = f'doppio: add.onnx: input "right" must be float32[batch,3], but bad.npy is {found}\n'
    assert doppio.error("run", add, "good.npy", "bad.npy") == expected


def test_inputs_that_disagree_on_a_dimension_are_refused(doppio, add, tmp_path):
    np.save(tmp_path / "five.npy", np.ones((5, 3), np.float32))
    assert_mentions(doppio.error("run", add, "good.npy", "five.npy"), "float32[2,3]", "float32[5,3]")


@pytest.mark.parametrize("length", [0, 4, 9, 40, 130])
def test_truncated_npy_is_named(doppio, add, tmp_path, length):
    (tmp_path / "short.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:length])
    assert "short.npy" in doppio.error("run", add, "good.npy", "short.npy")


def test_missing_pickled_and_zipped_tensors_are_named(doppio, add, tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.savez(tmp_path / "archive.npz", other=np.ones((2, 3), np.float32))
    for file in ("absent.npy", "pickle.npy", "archive.npz"):
        assert file in doppio.error("run", add, "good.npy", file)


@pytest.mark.parametrize("device", ["abacus", "cuda:99"])
def test_absent_device_is_an_error(doppio, add, device):
    assert device.split(":")[0] in doppio.error("bench", add, "--device", device).lower()


def test_unwritable_output_folder_is_named(doppio, add):
    assert "good.npy/out" in doppio.error("run", add, "good.npy", "good.npy", "--output-dir", "good.npy/out")


def test_memory_limit_is_obeyed(doppio, add):
    arguments = ["bench", add, "--shape", "left=1000000x3", "--runs", "1"]
    assert "limit" in doppio.error(*arguments, "--memory-limit", "1")
    doppio(*arguments, "--memory-limit", "100")
