"""doppio quantize on language models, read back with the gguf package and set against llama.cpp."""

import contextlib
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from model_files import (
    SMOLLM,
    download,
    llama_cpp,
    probe,
    read_checkpoint,
    read_gguf,
    write_folder,
    write_gguf,
)
from text_samples import SAMPLES

UP = "blk.0.ffn_up.weight"
DOWN = "blk.0.ffn_down.weight"


def noise(*shape, seed=1):
    """Heavy-tailed, as trained weights are."""
    return (0.05 * np.random.default_rng(seed).standard_t(5, shape)).astype(np.float32)


def error(found, original):
    return np.linalg.norm(found.astype(np.float64) - original) / np.linalg.norm(original.astype(np.float64))


def quantize(doppio, tensors, kind, *flags):
    write_gguf(doppio.cwd / "in.gguf", tensors)
    return doppio.json("quantize", "in.gguf", "out.gguf", "--type", kind, *flags)["tensors"]


@pytest.mark.parametrize(
    ("kind", "columns", "used", "peer"),
    [
        ("f16", 512, "f16", "F16"),
        ("q8_0", 512, "q8_0", "Q8_0"),
        ("q4_0", 512, "q4_0", "Q4_0"),
        ("tq2_0", 512, "tq2_0", "TQ2_0"),
        ("q4_k", 576, "q5_0", "Q5_0"),
        ("q6_k", 576, "q8_0", "Q8_0"),
        ("tq2_0", 576, "q4_0", "Q4_0"),
        ("q4_0", 50, "f16", "F16"),
        # The package cannot write these, so they are held to older types of about their size.
        ("q4_k", 512, "q4_k", "Q4_1"),
        ("q6_k", 512, "q6_k", "Q5_1"),
    ],
)
def test_the_error_is_as_reported_and_no_more_than_the_peers(doppio, kind, columns, used, peer):
    weights = noise(64, columns)
    report = quantize(doppio, {UP: weights}, kind)[UP]
    found_type, found = read_gguf(doppio.cwd / "out.gguf")[UP]
    assert report["type"] == found_type == used
    assert report["error"] == pytest.approx(error(found, weights), rel=1e-5)
    peer = gguf.GGMLQuantizationType[peer]
    assert error(found, weights) <= error(gguf.dequantize(gguf.quantize(weights, peer), peer), weights)


@pytest.mark.parametrize("kind", ["q8_0", "q6_k", "q4_k", "q4_0", "tq2_0"])
def test_flat_and_sparse_rows_survive(doppio, kind):
    weights = np.zeros((6, 256), np.float32)
    weights[1], weights[2], weights[3, 7], weights[4, 200], weights[5] = 0.5, -0.5, 3, -3, 1e-30
    quantize(doppio, {UP: weights}, kind)
    np.testing.assert_allclose(read_gguf(doppio.cwd / "out.gguf")[UP][1], weights, rtol=2e-3, atol=1e-20)


@pytest.mark.parametrize(
    "flags", [["tq2_0"], ["adaptive", "--bits", "7"], ["adaptive", "--max-error", "0.01"]]
)
def test_ternary_weights_are_kept_exactly_in_one_plane(doppio, tmp_path, flags):
    weights = np.sign(noise(8, 512)) * (np.abs(noise(8, 512, seed=2)) > 0.05) * np.float32(0.375)
    assert quantize(doppio, {UP: weights}, *flags)[UP]["bytes"] <= weights.size * 2.25 / 8
    np.testing.assert_array_equal(read_checkpoint(tmp_path / "out.gguf", tmp_path)[2][UP], weights)


def test_adaptive_takes_the_fewest_planes_that_meet_an_error_budget(doppio, tmp_path):
    three = np.sign(noise(16, 128)).round()
    nine = np.random.default_rng(1).integers(-4, 5, (16, 128)).astype(np.float32)
    tensors = {"blk.0.a.weight": three, "blk.0.b.weight": nine, "blk.0.c.weight": noise(16, 128)}
    report = quantize(doppio, tensors, "adaptive", "--max-error", "0.1")
    assert [8 * report[name]["bytes"] / three.size for name in tensors] == [2.25, 4.5, 6.75]
    found = read_checkpoint(tmp_path / "out.gguf", tmp_path)[2]
    assert all(error(found[name], tensors[name]) <= 0.1 for name in tensors)
    message = doppio.error("quantize", "in.gguf", "other.gguf", "--type", "adaptive", "--max-error", "0.01")
    assert "even with three planes" in message


def test_adaptive_spends_a_size_budget_where_the_error_is(doppio):
    nearly_ternary = np.sign(noise(32, 128)) + noise(32, 128, seed=2)
    report = quantize(doppio, {UP: nearly_ternary, DOWN: noise(32, 128)}, "adaptive", "--bits", "3.4")
    assert [8 * report[name]["bytes"] / nearly_ternary.size for name in (UP, DOWN)] == [2.25, 4.5]
    assert "2.25 bits" in doppio.error(
        "quantize", "in.gguf", "other.gguf", "--type", "adaptive", "--bits", "2"
    )


def test_each_kind_of_tensor_gets_its_type_and_a_misfit_is_reported(doppio):
    tensors = {
        "token_embd.weight": noise(4, 256),
        "output.weight": noise(4, 256),
        "output_norm.weight": noise(256),
    }
    write_gguf(doppio.cwd / "in.gguf", tensors | {UP: noise(4, 256), DOWN: noise(4, 576)})
    result = doppio("quantize", "in.gguf", "out.gguf", "--type", "q4_k")
    assert "1 matrix has rows of 576, which are not whole q4_k blocks of 256; using q5_0" in result.stderr
    types = {name: kind for name, (kind, _) in read_gguf(doppio.cwd / "out.gguf").items()}
    assert [types[name] for name in [*tensors, UP, DOWN]] == ["q4_k", "q6_k", "f32", "q4_k", "q5_0"]


def test_the_result_depends_on_neither_threads_nor_repetition(doppio, tmp_path):
    quantize(doppio, {UP: noise(300, 256)}, "q4_k", "--threads", "1")
    doppio("quantize", "in.gguf", "threads.gguf", "--type", "q4_k", "--threads", "3")
    doppio("quantize", "out.gguf", "again.gguf", "--type", "q4_k")
    assert len({(tmp_path / f"{name}.gguf").read_bytes() for name in ("out", "threads", "again")}) == 1


def test_a_folder_keeps_its_keys_and_its_tokenizer(doppio, tmp_path):
    folder = download(SMOLLM)
    doppio("quantize", folder, "out.gguf", "--type", "f16")
    before, after = probe(["open"], [{"path": str(folder)}, {"path": str(tmp_path / "out.gguf")}])
    assert after["keys"] == before["keys"] | {"general.file_type": 1, "general.quantization_version": 2}
    assert probe(["tokenize", tmp_path / "out.gguf"], SAMPLES) == probe(["tokenize", folder], SAMPLES)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "holds nan"), (1e9, "too large"), (3e38, "too large")]
)
@pytest.mark.parametrize("kind", ["f16", "q4_0", "q4_k", "q6_k", "tq2_0"])
def test_weights_that_cannot_be_held_leave_the_old_output(doppio, tmp_path, kind, value, message):
    weights = noise(4, 256)
    weights[2, 5] = value
    write_gguf(tmp_path / "in.gguf", {UP: weights})
    (tmp_path / "out.gguf").write_text("old")
    found = doppio.error("quantize", "in.gguf", "out.gguf", "--type", kind, "--threads", "2")
    assert f'tensor "{UP}": row 2' in found
    assert message in found
    assert (tmp_path / "out.gguf").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_no_input_is_ever_replaced(doppio, tmp_path):
    folder = write_folder(tmp_path / "folder")
    write_gguf(tmp_path / "m.gguf", {UP: noise(2, 32), DOWN: noise(2, 32)}, split_max_tensors=1)
    first, second = sorted(tmp_path.glob("*.gguf"))
    (tmp_path / "link.gguf").symlink_to(first)
    cases = [(first, first), (first, second), (first, "link.gguf")]
    for source, target in cases + [(folder, path) for path in folder.iterdir()]:
        assert "an input; write elsewhere" in doppio.error("quantize", source, target, "--type", "q8_0")


def test_a_full_disk_leaves_nothing(doppio, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    write_gguf(tmp_path / "in.gguf", {UP: noise(64, 256)})
    message = doppio.error("quantize", "in.gguf", "out.gguf", "--type", "q8_0", preexec_fn=limit)
    assert "cannot write out.gguf: File too large" in message
    assert [path.name for path in tmp_path.iterdir()] == ["in.gguf"]


def bytes_being_written(process, folder):
    sizes = [0]
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith(str(folder)):
                sizes.append(link.stat().st_size)
    return max(sizes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_nothing(doppio, tmp_path, number):
    command = [doppio.path, "quantize", download(SMOLLM), tmp_path / "out.gguf", "--type", "q4_k"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while bytes_being_written(process, tmp_path) < 3 << 20:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait() == -number
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_progress_bar(doppio, tmp_path):
    write_gguf(tmp_path / "in.gguf", {UP: noise(2, 32), DOWN: noise(2, 32)})
    arguments = ["quantize", "in.gguf", "out.gguf", "--type", "q8_0"]
    reader, writer = pty.openpty()
    subprocess.run([doppio.path, *arguments], cwd=tmp_path, stderr=writer, check=True)
    assert b"]  50%" in os.read(reader, 4096)
    assert "%" not in doppio(*arguments).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "a language model needs a --type"),
        (["--type", "q3"], "--type needs one of"),
        (["--type", "adaptive"], "either --bits or --max-error"),
        (["--type", "adaptive", "--bits", "4", "--max-error", "0.1"], "either --bits or --max-error"),
        (["--type", "q4_0", "--bits", "4"], "need --type adaptive"),
        (["--type", "q4_0", "--dynamic"], "is for ONNX models"),
        (["--type", "q4_0", "sample.npy"], "samples are for ONNX models"),
    ],
)
def test_wrong_usage_is_explained(doppio, flags, message):
    assert message in doppio.error("quantize", "in.gguf", "out.gguf", *flags, status=2)


@pytest.mark.parametrize("kind", ["Q8_0", "Q6_K", "Q4_K_M", "Q4_0", "TQ2_0"])
def test_llama_cpp_loads_the_result_and_its_own_is_no_more_exact(doppio, tmp_path, kind):
    programs = llama_cpp("LLAMA_CPP_BIN")
    doppio("quantize", download(SMOLLM), "f16.gguf", "--type", "f16")
    doppio("quantize", "f16.gguf", "ours.gguf", "--type", kind)
    for command in (
        ["llama-quantize", "f16.gguf", "peer.gguf", kind],
        ["llama-bench", "-m", "ours.gguf", "-p", "4", "-n", "0", "-r", "1", "-t", "1"],
    ):
        subprocess.run([programs / command[0], *command[1:]], cwd=tmp_path, check=True)

    original, ours, theirs = (read_gguf(tmp_path / f"{name}.gguf") for name in ("f16", "ours", "peer"))
    layers = [name for name in original if name.startswith("blk.") and original[name][0] == "f16"]
    assert len(layers) == 210
    for name in layers:
        assert ours[name][0] == theirs[name][0]
        assert error(ours[name][1], original[name][1]) <= error(theirs[name][1], original[name][1]), name
