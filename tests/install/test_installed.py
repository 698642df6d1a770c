"""Programs build and run against an installed copy, outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
GREY = np.full((1, 3, 224, 224), 0.5, np.float32)


def output_of(*command, **environment):
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    result = subprocess.run(
        list(map(str, command)), env=variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def pkg_config(libdir, **environment):
    flags = output_of(
        "pkg-config", "--cflags", "--libs", "doppio", PKG_CONFIG_PATH=libdir / "pkgconfig", **environment
    )
    return shlex.split(flags)


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "any prefix"
    output_of("cmake", "--install", build_dir, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libdir(prefix):
    (pc_file,) = prefix.rglob("doppio.pc")
    return pc_file.parent.parent


@pytest.fixture(scope="module")
def examples(prefix):
    return prefix / "share/doppio/examples"


@pytest.fixture
def classifier(write_model):
    random = np.random.default_rng(0)
    shapes = {"filters": (1000, 3, 8, 8), "bias": (1000,)}
    graph = """(float[1,3,224,224] pixels) => (float[1,1000] logits) {
        features = Conv<strides=[8,8]>(pixels, filters, bias)
        pooled = GlobalAveragePool(features)
        logits = Flatten(pooled)
    }"""
    return write_model(
        graph, weights={name: random.standard_normal(shape, "f") for name, shape in shapes.items()}
    )


def logits_of(classifier, pixels):
    return onnxruntime.InferenceSession(classifier).run(None, {"pixels": pixels})[0]


def test_command_runs_from_any_prefix_and_finds_its_modules(doppio, prefix):
    assert output_of(prefix / "bin/doppio", "info") == doppio("info").stdout


def test_python_module_runs_from_any_prefix(doppio, prefix, source_dir):
    if not doppio.json("info")["use"]["numpy"]:
        pytest.skip("the build has no Python module")
    (marker,) = prefix.rglob("doppio/py.typed")
    script = source_dir / "tests/python/small_model.py"
    assert output_of(sys.executable, script, PYTHONPATH=marker.parents[1]).startswith(str(prefix))


def test_stand_in_for_onnx_runtime_loads_from_any_prefix(doppio, prefix, libdir):
    if not doppio.json("info")["use"]["onnxruntime"]:
        assert not list(prefix.rglob("*onnxruntime.so*"))
        return
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).OrtGetApiBase(); print(open(sys.argv[2]).read())"
    links = list(prefix.rglob("libonnxruntime.so*"))
    assert {link.resolve() for link in links} == {libdir / "libonnxruntime.so.1"}
    for link in links:
        maps = output_of(sys.executable, "-c", script, link, "/proc/self/maps")
        assert f"{libdir}/libdoppio" in maps or not (libdir / "libdoppio.so").exists()


def test_manuals_and_completions_are_installed(prefix):
    for file in ("man/man1/doppio-run.1", "bash-completion/completions/doppio", "zsh/site-functions/_doppio"):
        assert "precision" in (prefix / "share" / file).read_text()


def test_cpp_example_saves_the_right_output(examples, libdir, classifier, tmp_path):
    program = tmp_path / "run_model"
    output_of("g++", "-std=c++17", *STRICT, examples / "run_model.cc", *pkg_config(libdir), "-o", program)
    np.save(tmp_path / "in.npy", GREY)
    output_of(program, classifier, tmp_path / "in.npy", tmp_path / "out.npy", LD_LIBRARY_PATH=libdir)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), logits_of(classifier, GREY), atol=1e-3)


@pytest.mark.parametrize(("compiler", "source"), [("g++", "own_memory.cc"), ("gcc -std=c99", "classify.c")])
def test_examples_run_on_their_own_memory(examples, libdir, classifier, tmp_path, compiler, source):
    program = tmp_path / "example"
    output_of(*compiler.split(), *STRICT, examples / source, *pkg_config(libdir), "-o", program)
    expected = f"class {logits_of(classifier, GREY).argmax()}\n"
    assert output_of(program, classifier, LD_LIBRARY_PATH=libdir) == expected


@pytest.mark.parametrize(
    ("compiler", "source", "texts", "words"),
    [
        ("g++ -std=c++17", "chat.cc", ["What is the capital of France?"], ["Paris"]),
        ("gcc -std=c99", "complete.c", ["The capital of Italy is", "One, two, three,"], ["Rome", "four"]),
    ],
)
def test_language_examples_stream_their_texts(examples, libdir, tmp_path, compiler, source, texts, words):
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    model = huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    program = tmp_path / "example"
    output_of(*compiler.split(), *STRICT, examples / source, *pkg_config(libdir), "-o", program)
    lines = output_of(program, model, *texts, LD_LIBRARY_PATH=libdir).splitlines()
    assert all(word in line for word, line in zip(words, lines, strict=True))


def test_host_with_its_own_glog_gflags_and_onnx_runs_and_forks_in_either_link_order(
    libdir, classifier, tmp_path
):
    ours = pkg_config(libdir)
    theirs = [
        "-lonnx",
        "-lonnx_proto",
        *output_of("pkg-config", "--libs", "protobuf", "libglog", "gflags").split(),
    ]
    source = Path(__file__).with_name("host.cc")
    output_of("g++", "-c", "-DONNX_ML", "-DONNX_NAMESPACE=onnx", source, *ours, "-o", tmp_path / "host.o")

    for libraries in (ours + theirs, theirs + ours):
        output_of("g++", tmp_path / "host.o", *libraries, "-o", tmp_path / "host")
        lines = output_of(tmp_path / "host", "--threads=2", classifier, LD_LIBRARY_PATH=libdir).split()
        assert list(map(float, lines)) == pytest.approx([logits_of(classifier, 0 * GREY)[0, 0]] * 2, abs=1e-4)


def install_with_libdir(source_dir, build_dir, scratch, libdir):
    """Configures afresh with the build's switches, but borrows its binaries, which hold no path."""
    switches = re.findall(
        r"^(USE_\w+|BUILD_SHARED_LIBS|DOPPIO_PYTHONS):\w+=(.*)",
        (build_dir / "CMakeCache.txt").read_text(),
        re.M,
    )
    options = dict(
        switches, CMAKE_INSTALL_PREFIX="/opt/doppio", CMAKE_INSTALL_LIBDIR=libdir, CMAKE_SKIP_RPATH="ON"
    )
    output_of("cmake", "-S", source_dir, "-B", scratch / "build", *(f"-D{k}={v}" for k, v in options.items()))
    for folder in ("bin", "lib", "manuals"):
        shutil.rmtree(scratch / "build" / folder, ignore_errors=True)
        (scratch / "build" / folder).symlink_to(build_dir / folder)
    output_of("cmake", "--install", scratch / "build", DESTDIR=scratch / "stage")


@pytest.mark.parametrize("name", ["lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}"])
def test_both_package_files_link_from_a_destdir_with_any_libdir(
    source_dir, build_dir, classifier, tmp_path, name
):
    install_with_libdir(source_dir, build_dir, tmp_path, name)
    staged = tmp_path / "stage/opt/doppio"
    examples = staged / "share/doppio/examples"
    assert "prefix=/opt/doppio\n" in (staged / name / "pkgconfig/doppio.pc").read_text()

    flags = pkg_config(staged / name, PKG_CONFIG_SYSROOT_DIR=tmp_path / "stage")
    output_of(
        "gcc", examples / "classify.c", *flags, "-o", tmp_path / "classify", LD_LIBRARY_PATH=staged / name
    )
    # Debian's CMake does not search lib64, so the package's folder is named.
    output_of("cmake", "-S", examples, "-B", tmp_path / "user", f"-Ddoppio_DIR={staged / name}/cmake/doppio")
    output_of("cmake", "--build", tmp_path / "user", "--target", "classify")

    for program in (tmp_path / "classify", tmp_path / "user/classify"):
        result = output_of(program, classifier, LD_LIBRARY_PATH=staged / name)
        assert result == f"class {logits_of(classifier, GREY).argmax()}\n"


def test_find_package_needs_only_the_prefix(examples, prefix, classifier, tmp_path):
    output_of("cmake", "-S", examples, "-B", tmp_path / "user", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "user", "--target", "own_memory")
    assert (
        output_of(tmp_path / "user/own_memory", classifier)
        == f"class {logits_of(classifier, GREY).argmax()}\n"
    )
