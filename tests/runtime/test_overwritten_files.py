"""Writing over a file that is in use gives the old answer or an error: never another answer, or a crash."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

doppio = pytest.importorskip("doppio")

SIZE = 100_000
LAST = {"x": np.array([SIZE - 1])}


@pytest.fixture
def table(write_model):
    def write(name, value, size=SIZE):
        weights = {"w": np.full(size, value, np.float32)}
        return write_model("(int64[1] x) => (float[1] y) { y = Gather(w, x) }", name, weights)

    return write


def copy_keeping_times(source, target):
    before = target.stat()
    shutil.copyfile(source, target)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_in_place(source, target):
    with target.open("r+b") as file:
        file.write(source.read_bytes())


@pytest.mark.parametrize("size", [SIZE, 10])
@pytest.mark.parametrize("overwrite", [shutil.copyfile, copy_keeping_times, write_in_place])
@pytest.mark.parametrize("kind", ["model", "moved", "engine", "external data"])
def test_a_model_that_is_overwritten_fails(table, tmp_path, kind, overwrite, size):
    path = target = table("model.onnx", 1)
    if kind == "engine":
        path = target = doppio.build(path, engine_dir=tmp_path)
    if kind == "external data":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="data")
        target = tmp_path / "data"
    os.utime(target, (0, 0))
    model = doppio.load(path)
    assert model.run(LAST)["y"] == 1
    if kind == "moved":
        target = target.rename(tmp_path / "old.onnx")
    overwrite(table("new.onnx", 2, size), target)
    with pytest.raises(doppio.FileError, match="was overwritten"):
        model.run(LAST)


def test_renaming_linking_and_changing_the_mode_are_no_change(table, tmp_path):
    path = table("model.onnx", 1)
    model = doppio.load(path)
    path.chmod(0o600)
    os.link(path, tmp_path / "link")
    table("new.onnx", 2).rename(path)
    assert (model.run(LAST)["y"], doppio.load(path).run(LAST)["y"]) == (1, 2)


def test_a_file_that_is_truncated_during_a_run_fails(write_model):
    path = write_model(
        """(int64 n, float[1] x) => (float[1] y) { y = Loop(n, , x) <body = b (int64 i, bool c, float[1] v)
            => (bool d, float[1] u) { d = Identity(c) row = Gather(w, i) u = Add(v, row) }> }""",
        weights={"w": np.ones(10 * SIZE, np.float32)},
    )
    with pytest.raises(doppio.FileError, match="was overwritten"):
        doppio.load(path).run({"n": 10 * SIZE, "x": [0.0]}, cancelled=lambda: os.truncate(path, 0))


def test_a_language_model_that_is_overwritten_fails(source_dir, tmp_path):
    folder = shutil.copytree(source_dir / "tests/release/0.1.0/llama", tmp_path / "llama")
    model = doppio.load_language_model(folder)
    (folder / "model.safetensors").write_bytes(b"")
    with pytest.raises(doppio.FileError, match=r"model\.safetensors was overwritten"):
        model.generate("a", max_tokens=1).read()


@pytest.mark.parametrize("name", ["x.npy", "model.onnx"])
def test_training_writes_nothing_from_files_that_changed(write_model, tmp_path, name):
    def write(name, value):
        return write_model(
            "(float[n,9000] x) => (float[n,2] y) { y = MatMul(x, w) }",
            name,
            {"w": np.full((9000, 2), value, "f")},
        )

    def change(_):
        np.save(tmp_path / name, np.zeros((4, 9000), "f")) if name == "x.npy" else write("new", 1).rename(
            path
        )

    path = write("model.onnx", 0)
    np.save(tmp_path / "x.npy", np.ones((4, 9000), "f"))
    with pytest.raises(doppio.FileError, match=r"was (overwritten|replaced)"):
        doppio.train(path, tmp_path / "out", {"x": tmp_path / "x.npy"}, np.zeros(4, int), progress=change)
    assert not (tmp_path / "out").exists()


def run_python(code, build_dir, **options):
    environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python")}
    return subprocess.run([sys.executable, "-c", code], env=environment, check=False, timeout=60, **options)


def test_the_hosts_own_bus_error_still_ends_it(table, build_dir, tmp_path):
    code = f"""import doppio, mmap
model = doppio.load("{table("model.onnx", 1)}")
file = open("{table("own", 1)}", "r+b"); own = mmap.mmap(file.fileno(), 0); file.truncate(0); own[-1]"""
    no_core = lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # noqa: E731
    assert run_python(code, build_dir, preexec_fn=no_core).returncode == -signal.SIGBUS


def test_a_model_may_have_more_files_than_the_process_has_descriptors(write_model, build_dir):
    weights = {f"w{index}": np.ones(17_000, np.float32) for index in range(700)}
    path = write_model(
        f"(float[1] x) => (float[17000] y) {{ y = Sum(x, {', '.join(weights)}) }}", weights=weights
    )
    onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)
    code = f"""import doppio, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))
assert doppio.load("{path}").run({{"x": [0.0]}})["y"][0] == 700"""
    assert run_python(code, build_dir).returncode == 0
