"""NumPy's .npz files, as inputs."""

import importlib
import io
import subprocess
import zipfile

import numpy as np
import pytest

A, B = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def subtraction(write_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("(float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Sub(a, b) }")


def result_of(doppio, *operands, model="model.onnx"):
    doppio("run", model, *operands, "--output-dir", "out")
    return np.load("out/y.npy")


def npy_of(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_go_to_the_inputs_of_their_names_or_in_order(doppio, save):
    save("named.npz", b=B, a=A)
    save("x=1.npz", A, B)
    save("mixed.npz", B, a=A)
    for file in ("named.npz", "x=1.npz", "mixed.npz"):
        np.testing.assert_array_equal(result_of(doppio, file), A - B)


def test_an_array_can_be_chosen_and_mixed_with_other_files(doppio):
    np.savez("data.npz", first=A, b=B, other=A[0])
    np.savez("one.npz", anything=A)
    np.save("a.npy", A)
    for operands in (
        ["data.npz:first", "b=data.npz"],
        ["b=data.npz:b", "a.npy"],
        ["a=one.npz", "data.npz:b"],
    ):
        np.testing.assert_array_equal(result_of(doppio, *operands), A - B)


def test_more_than_ten_unnamed_arrays_keep_their_order(doppio, write_model):
    names = [f"x{number}" for number in range(12)]
    ports = ", ".join(f"float[1] {name}" for name in names)
    write_model(f"({ports}) => (float[12] y) {{ y = Concat<axis=0>({', '.join(names)}) }}", "many.onnx")
    np.savez("in.npz", **{f"arr_{number}": [float(number)] for number in reversed(range(12))})
    assert result_of(doppio, "in.npz", model="many.onnx").tolist() == list(range(12))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("float", np.arange(90_000, dtype=np.float32).reshape(300, 300)),
        ("float", np.asfortranarray(np.arange(90_000, dtype=">f4").reshape(300, 300))),
        ("float", np.zeros((0, 2), np.float32)),
        ("bool", np.eye(2, dtype=bool)),
        ("string", np.array([["caffè", ""]])),
    ],
    ids=["plain", "fortran", "empty", "bool", "text"],
)
def test_each_layout_gives_the_array(doppio, write_model, save, kind, array):
    write_model(f"({kind}[n,m] x) => ({kind}[n,m] y) {{ y = Identity(x) }}", "echo.onnx")
    save("in.npz", data=array)
    np.testing.assert_array_equal(result_of(doppio, "in.npz", model="echo.onnx"), array)


def test_zip64_is_read(doppio, monkeypatch, tmp_path):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    np.savez_compressed("in.npz", a=A, b=B)
    assert b"PK\x06\x06" in (tmp_path / "in.npz").read_bytes()
    np.testing.assert_array_equal(result_of(doppio, "in.npz"), A - B)


@pytest.mark.parametrize(
    ("arrays", "operand", "message"),
    [
        ({"a": A, "c": B}, "in.npz", 'in.npz: the model has no input for the array "c"; it takes "a"'),
        ({"a": A}, "in.npz", 'input "b" (float32[n,3]) is missing'),
        ({"x": A, "z": B}, "a=in.npz", "it has the arrays x, z; choose one, as in in.npz:x"),
        ({"a": A}, "in.npz:x", 'it has no array "x", only a'),
        ({"a": A, "b": B[0]}, "in.npz", "but in.npz:b is float32[3]"),
        ({"a": np.array([{}])}, "in.npz", "pickled objects"),
        ({}, "in.npz", "holds no NumPy array"),
    ],
)
def test_arrays_that_do_not_suit_are_named(doppio, arrays, operand, message):
    np.savez("in.npz", **arrays)
    assert message in doppio.error("run", "model.onnx", operand)


def test_a_damaged_archive_is_refused(doppio, tmp_path):
    np.savez("in.npz", a=A, b=B)
    whole = (tmp_path / "in.npz").read_bytes()
    for damaged, message in [(whole[:-30], "truncated"), (whole.replace(B.tobytes(), A.tobytes()), "CRC")]:
        (tmp_path / "in.npz").write_bytes(damaged)
        assert message in doppio.error("run", "model.onnx", "in.npz")

    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("a.npy", npy_of(A)[:-1])
    assert 'array "a": the file is truncated' in doppio.error("run", "model.onnx", "in.npz")


@pytest.mark.parametrize(
    "array", [np.zeros((2**18, 3), np.float32), np.zeros(2**19, "S1")], ids=["numbers", "text"]
)
def test_the_memory_limit_holds_before_anything_is_inflated(doppio, array):
    np.savez_compressed("in.npz", a=array, b=array)
    for command in (["run"], ["bench"], ["train", "--targets", "in.npz:b", "--output", "out.onnx"]):
        assert "memory limit of 1048576" in doppio.error(
            *command, "model.onnx", "in.npz", "--memory-limit", 1
        )


def test_every_command_takes_one(doppio, write_model, tmp_path):
    graph = "(float[n,3] a, float[n,3] b) => (float[n,3] y) { c = Sub(a, b) y = MatMul(c, w) }"
    write_model(graph, weights={"w": A[:3]})
    np.savez("in.npz", a=A, b=B)
    np.savez("other.npz", B, A)
    assert doppio.json("bench", "model.onnx", "in.npz", "--runs", 1)["shapes"] == {"a": [4, 3], "b": [4, 3]}
    assert (
        b"a[4,3]"
        in (tmp_path / doppio.json("build", "model.onnx", "in.npz", "--engine-dir", "e")["path"]).read_bytes()
    )
    assert doppio.json("quantize", "model.onnx", "int8.onnx", "in.npz", "other.npz")["samples"] == 2
    assert "is an input" in doppio.error("quantize", "model.onnx", "in.npz", "other.npz")

    np.savez_compressed("data.npz", a=A, b=B, wanted=A + B)
    for name, array in np.load("data.npz").items():
        np.save(name, array)
    train = ("train", "model.onnx", "--output", "out.onnx", "--targets")
    expected = doppio.json(*train, "wanted.npy", "a.npy", "b.npy")["losses"]
    assert doppio.json(*train, "data.npz:wanted", "data.npz")["losses"] == expected
    assert "an input" in doppio.error(
        "train", "model.onnx", "data.npz", "--targets", "data.npz:wanted", "--output", "data.npz"
    )


def test_a_program_loads_one(compile_program):
    np.savez_compressed("in.npz", B, A)
    subprocess.run([compile_program("tests/formats/npz_host.cc"), "model.onnx", "in.npz"], check=True)
    np.testing.assert_array_equal(np.load("y.npy"), B - A)


def test_python_loads_one(doppio, write_model):
    if not doppio.json("info")["use"]["numpy"]:
        pytest.skip("this build has no Python module")
    module = importlib.import_module("doppio")
    model = module.load("model.onnx")
    np.savez("in.npz", B, a=A)
    np.testing.assert_array_equal(model.run(model.load_inputs("in.npz"))["y"], A - B)
    with pytest.raises(module.LimitError):
        model.load_inputs("in.npz", memory_limit=A.nbytes - 1)
    np.savez("in.npz", a=A, y=B)
    with pytest.raises(module.InvalidArgumentError, match='for the array "y"'):
        model.load_inputs("in.npz")

    write_model("(float[n,3] a) => (float[n,3] y) { y = MatMul(a, w) }", weights={"w": A[:3]})
    from_file = module.train("model.onnx", "out.onnx", {"a": "in.npz"}, "in.npz:y")
    assert from_file.epochs[0].loss == module.train("model.onnx", "out.onnx", {"a": A}, B).epochs[0].loss
