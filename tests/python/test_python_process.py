"""The host process exits and forks, whatever its other threads are doing in doppio."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("doppio")

PRELUDE = """
import logging, os, signal, sys, threading, time
import numpy as np
import doppio

logging.basicConfig(level=logging.INFO, filename=os.devnull)
X = np.ones((8, 2**14), np.float32)

def nap(*_):
    time.sleep(0.001)

def nap_and_load(sample):
    nap()
    return X[sample]

class Napping:
    __del__ = nap

class NappingArray(Napping, np.ndarray):
    pass

def train(x, **options):
    doppio.train("dense.onnx", "trained.onnx", {"x": x}, np.arange(8) % 3, epochs=10**6, threads=2, **options)

def fail():
    try:
        dense.run({})
    except doppio.InvalidArgumentError:
        pass

def keep_doing(action, has_begun):
    has_begun.set()
    while True:
        action()

def start(action):
    has_begun = threading.Event()
    threading.Thread(target=keep_doing, args=[action, has_begun], daemon=True).start()
    has_begun.wait()

dense, endless = doppio.load("dense.onnx", threads=2), doppio.load("endless.onnx")
llama = doppio.load_language_model("llama", threads=2, batch=4)
"""

ACTIONS = {
    "cancelled": "endless.run({'count': np.array(2**60)}, cancelled=lambda: time.sleep(0.15))",
    "endless": "endless.run({'count': np.array(2**60)})",
    "planning": "dense.run({'x': np.ones((np.random.randint(1, 64), 2**14), np.float32)})",
    "generating": "llama.generate('a', max_tokens=400, ignore_end=True).read()",
    "loading": "doppio.load('dense.onnx').run({'x': X})",
    "notices": "doppio.load_language_model('llama').chat('a', max_tokens=1).read()",
    "progress": "train(X, progress=nap)",
    "samples": "train(nap_and_load)",
    "building": "doppio.build('dense.onnx', [{'x': X}], force=True, engine_dir='engines', progress=nap)",
    "quantising": "doppio.quantize('dense.onnx', 'int8.onnx', [{'x': X}], progress=nap)",
    "failing": "fail()",
    "deleters": "np.from_dlpack(doppio.Tensor(X.view(NappingArray)))",
}


@pytest.fixture
def python(source_dir, build_dir, write_model, tmp_path, monkeypatch):
    """Runs a program, which must end well and complain of nothing."""
    monkeypatch.syspath_prepend(source_dir / "tests/serve")
    import served_models

    served_models.write_language_model(tmp_path / "llama")
    served_models.write_counter(tmp_path / "endless.onnx")
    graph = "(float[batch, 16384] x) => (float[batch, 32] y) { y = MatMul(x, w) }"
    write_model(graph, "dense.onnx", {"w": np.full((2**14, 32), 2.0**-14, np.float32)})

    def run(code):
        environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python")}
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + code]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300, check=False
        )
        assert (result.stderr, result.returncode) == ("", 0)

    return run


@pytest.mark.parametrize("name", ACTIONS)
def test_python_exits_cleanly_beside_a_daemon_thread(python, name):
    # The last object to go keeps Python finalising until the thread has asked for the GIL.
    python(f"""
class Lingering:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

sys.modules["lingering"] = Lingering()
start(lambda: {ACTIONS[name]})
time.sleep(0.2)
""")


@pytest.mark.parametrize("name", ["planning", "generating", "loading", "notices", "samples"])
def test_the_child_of_a_fork_gets_the_results_that_its_parent_does(python, name):
    python(f"""
def results():
    again = doppio.load("dense.onnx", threads=2)
    sums = [model.run({{"x": X}})["y"].sum().round() for model in (dense, again, shared[0])]
    return sums, llama.generate("b", max_tokens=4).read()

def share_a_new_model():
    shared[0] = doppio.load("dense.onnx")
    shared[0].run({{"x": X}})

shared = [dense]
expected = results()
for action in (share_a_new_model, lambda: {ACTIONS[name]}, lambda: {ACTIONS[name]}):
    start(action)
for _ in range(10):
    time.sleep(0.005)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(results() != expected)
    assert os.waitpid(child, 0)[1] == 0
""")


def test_a_generation_that_another_thread_was_reading_fails_in_the_child(python):
    python("""
class Pausing(logging.Handler):
    def handle(self, record):
        is_reading.set()
        threading.Event().wait()

is_reading = threading.Event()
generation, untouched = (llama.generate("a", max_tokens=4) for _ in range(2))
expected = llama.generate("a", max_tokens=4).read()

# A notice that waits to be logged stops the reader between the library and its result.
doppio._native.LanguageModel(b"llama", {})
logging.getLogger("doppio").addHandler(Pausing())
start(generation.read)
is_reading.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    try:
        generation.read()
    except doppio.UnsupportedError:
        os._exit(untouched.read() != expected)
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0
""")


def test_a_device_gives_the_child_an_error(python, doppio):
    if not doppio.has_device("opencl"):
        pytest.skip("there is no OpenCL device")
    python("""
model = doppio.load("dense.onnx", device="opencl")
model.run({"x": X})
for action in (lambda: model.run({"x": X}), lambda: doppio.load("dense.onnx", device="opencl")):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            action()
        except doppio.UnsupportedError as error:
            os._exit("did not survive fork()" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
""")


def test_the_library_has_no_lock_that_a_fork_does_not_wait_for(source_dir):
    # The programs do not fork, and a device does not survive one.
    devices = ("src/backends/cuda/", "src/backends/opencl/", "src/onnxruntime/device_blocks.cc")
    exempt = ("src/cli/", "src/serve/", "src/core/fork.h", *devices)
    sources = [str(path.relative_to(source_dir)) for path in (source_dir / "src").rglob("*.[ch]*")]
    lock = re.compile(r"std::(\w*mutex|condition_variable)")
    found = [name for name in sources if lock.search((source_dir / name).read_text(errors="replace"))]
    assert [name for name in found if not name.startswith(exempt)] == []
    assert "src/core/fork.h" in found
