"""The Vulkan back end through the command: the families, engines, "auto", and drivers that misbehave."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

CASES = Path(__file__).parents[2] / "expected/cases"
FAMILIES = sorted(case.name for case in CASES.iterdir() if case.name != "gradients")
SKIPPED = 77

DENSE = "(float[rows,256] x) => (float[rows,256] y) { h = MatMul(x, w) y = Softmax(h) }"
WEIGHT = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16
X = np.random.default_rng(1).standard_normal((70, 256), np.float32)
EXPECTED = np.exp(X @ WEIGHT) / np.exp(X @ WEIGHT).sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    pytest.importorskip("tiny_models").write_model("llama", folder)
    return folder


@pytest.fixture
def run_dense(doppio, write_model, tmp_path):
    """Checks the result, and returns the notes."""
    write_model(DENSE, "net/model.onnx", {"w": WEIGHT})
    np.save(tmp_path / "x.npy", X)

    def run(*flags, env):
        result = doppio("run", "net/model.onnx", "x.npy", "--output-dir", "out", *flags, env=env)
        np.testing.assert_allclose(np.load(tmp_path / "out/y.npy"), EXPECTED, rtol=1e-4)
        return result.stderr

    return run


@pytest.fixture
def mock(lavapipe, tmp_path):
    """Gives an environment in which mock_driver.c has these settings, and lavapipe is the only GPU."""
    library = tmp_path / "mock_driver.so"
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", source, "-o", library, "-ldl"], check=True)
    if lavapipe.device != "vulkan:0":
        pytest.skip("there is a real GPU")
    common = lavapipe.environment | {"LD_PRELOAD": str(library), "CUDA_VISIBLE_DEVICES": ""}
    return lambda **settings: (
        common | {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_its_librarys_results_with_nothing_left_to_the_cpu(
    doppio, lavapipe, build_dir, family
):
    switches = ",".join(name for name, is_on in doppio.json("info")["use"].items() if is_on)

    def check(environment):
        return subprocess.run(
            [build_dir / "bin/expected_check", doppio.path, switches],
            cwd=CASES / family,
            env=environment | {"DOPPIO_TEST_DEVICE": lavapipe.device},
            capture_output=True,
            text=True,
            check=False,
        )

    for result in lavapipe.at_each_subgroup_size(check):
        if result.returncode == SKIPPED:
            pytest.skip("the build lacks a switch")
        assert result.returncode == 0, result.stderr
        assert "to the CPU" not in result.stderr


def test_drafts_change_no_token(doppio, lavapipe, llama):
    flags = ["--prompt", "a b a b a b a b a", "--max-tokens", 24, "--temperature", 0, "--precision", "fp32"]
    texts = {
        doppio(
            "generate", llama, *flags, "--device", device, "--draft", draft, env=lavapipe.environment
        ).stdout
        for device, draft in [("cpu", "none"), (lavapipe.device, "ngram"), (lavapipe.device, llama)]
    }
    assert len(texts) == 1
    assert texts.pop().strip()


def test_an_engine_needs_no_compiler_and_no_cache(doppio, lavapipe, run_dense, tmp_path):
    flags = ["--device", lavapipe.device, "--engine-dir", "engines"]
    built = doppio.json("build", "net/model.onnx", "x.npy", *flags, env=lavapipe.environment)
    assert "/vulkan/" in built["path"]

    # Whatever is compiled goes to the cache.
    fresh = lavapipe.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    run_dense(*flags, env=fresh)
    assert not (tmp_path / "cache/doppio").exists()
    run_dense(*flags, "--no-engine", env=fresh)
    assert list((tmp_path / "cache/doppio/vulkan").iterdir())


def test_a_damaged_cache_is_made_again(lavapipe, run_dense, tmp_path):
    fresh = lavapipe.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    run_dense("--device", lavapipe.device, env=fresh)
    for path in (tmp_path / "cache/doppio/vulkan").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    run_dense("--device", lavapipe.device, env=fresh)


def test_auto_never_takes_a_software_renderer(doppio, mock, run_dense, llama):
    assert "the device is cpu" in run_dense("--device", "auto", env=mock())
    assert (
        "the device" not in doppio("generate", llama, "--prompt", "a", "--max-tokens", 1, env=mock()).stderr
    )
    assert [device["name"] for device in doppio.json("info", env=mock())["devices"] if device["best"]] == [
        "cpu"
    ]


def test_auto_takes_a_gpu_and_says_which(doppio, mock, run_dense, llama):
    gpu = mock(discrete=1)
    assert "vulkan:0 (auto): llvmpipe" in doppio("info", env=gpu).stdout
    assert run_dense("--device", "auto", env=gpu).count("the device is vulkan:0 (llvmpipe") == 1
    assert run_dense(env=gpu) == ""

    command = ["generate", llama, "--prompt", "a", "--max-tokens", 1]
    assert "the device is vulkan:0" in doppio(*command, env=gpu).stderr
    assert "vulkan" not in doppio(*command, "--device", "cpu", env=gpu).stderr
    assert "the device is vulkan:0" in doppio("chat", llama, input="", env=gpu, status=None).stderr


def test_auto_passes_over_a_gpu_that_lacks_the_precision(doppio, mock, run_dense):
    run_dense(env=mock())
    command = ["run", "net/model.onnx", "x.npy", "--device", "auto", "--precision", "tf32"]
    notes = doppio(*command, env=mock(discrete=1), status=None).stderr
    assert "the device is cpu; not vulkan:0, since Vulkan computes in fp32 or fp16" in notes


def test_a_launch_with_more_blocks_than_a_dispatch_takes_is_cut(mock, run_dense):
    run_dense("--device", "vulkan", env=mock(most_blocks=3))


def test_one_long_kernel_is_spread_over_submissions(doppio, mock, write_model, tmp_path):
    """It has 2^36 multiply-adds, and a submission without matrix units may have 2^33."""
    write_model("(float[4096,4096] x) => (float[4096,4096] y) { y = MatMul(x, x) }")
    environment = mock(log=tmp_path / "log") | {"DOPPIO_VULKAN_DISABLE": "matrices"}
    doppio("bench", "model.onnx", "--device", "vulkan", "--runs", 1, env=environment)
    calls = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    blocks = [int(count) for call, count in calls if call == "dispatch"]
    assert max(blocks) * 16 <= sum(blocks)  # It is recorded twice.
    assert sum(call == "submit" for call, _ in calls) >= len(blocks)


def test_a_lost_device_is_an_error_that_says_so(doppio, mock, run_dense):
    run_dense(env=mock())
    message = doppio.error("run", "net/model.onnx", "x.npy", "--device", "vulkan", env=mock(lost_after=1))
    assert "the GPU was reset or removed" in message


def test_an_unknown_feature_is_named(lavapipe):
    devices = json.dumps(lavapipe.devices(DOPPIO_VULKAN_DISABLE="dots,tensor"))
    assert 'may list dots, float16, matrices and sharing, but not \\"tensor\\"' in devices


def test_without_a_driver_it_says_so(doppio, lavapipe, run_dense):
    run_dense(env=lavapipe.environment)
    none = lavapipe.environment | {"VK_ICD_FILENAMES": "/dev/null", "VK_DRIVER_FILES": "/dev/null"}
    assert "is the GPU's Vulkan driver installed?" in doppio.error(
        "run", "net/model.onnx", "x.npy", "--device", "vulkan", env=none
    )
