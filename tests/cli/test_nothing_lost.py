"""No output replaces an input or another output, and a file that is replaced keeps its permissions."""

import json
import os
import shutil
import stat
import subprocess

import numpy as np
import pytest
from PIL import Image

TRAIN = "train classifier.onnx x.npy --targets y.npy"
ADAPT = "train llama story.txt --context 8"
LANGUAGE_BENCH = "bench llama --prompt-tokens 2 --gen-tokens 1 --runs 1"


@pytest.fixture
def files(source_dir, tmp_path, write_model):
    shutil.copytree(source_dir / "tests/release/0.1.0", tmp_path, dirs_exist_ok=True)
    write_model("(float[n] x) => (float[n] x2, float[n] y) { x2 = Neg(x) y = Abs(x) }", "sound.onnx")
    np.save(tmp_path / "wave.npy", np.zeros(4, np.float32))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "a"}, "sampling_rate": 8000}))
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\ne\n")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def spell(way, name, folder):
    if way == "symbolic link":
        (folder / "link").symlink_to(name)
    if way == "hard link":
        os.link(folder / name, folder / "link")
    return {"itself": name, "absolute": f"{folder}/llama/../{name}"}.get(way, "link")


@pytest.mark.parametrize("way", ["itself", "absolute", "symbolic link", "hard link"])
@pytest.mark.parametrize(
    ("command", "inputs"),
    [
        ("bench classifier.onnx x.npy --runs 1 --profile", "classifier.onnx classifier.data x.npy"),
        ("bench classifier.engine --runs 1 --profile", "classifier.engine"),
        (f"{LANGUAGE_BENCH} --adapter adapter --profile", "llama/config.json adapter/adapter_config.json"),
        ("run sound.onnx wave.npy --wav", "sound.onnx wave.npy config.json"),
        ("quantize classifier.onnx {} x.npy", "classifier.onnx classifier.data x.npy config.json"),
        ("quantize llama {} --type q8_0", "llama/model.safetensors llama/tokenizer.json"),
        (f"{TRAIN} --output", "classifier.onnx classifier.data x.npy y.npy config.json"),
        (f"{TRAIN} --output o --checkpoint", "classifier.data y.npy"),
        (f"{TRAIN} --output o --resume --checkpoint", "x.npy"),
        (f"{TRAIN} --output o --curve", "classifier.data x.npy"),
        (f"{TRAIN} --output o --profile", "classifier.onnx y.npy"),
        (f"{ADAPT} --output o --curve", "story.txt llama/model.safetensors"),
    ],
)
def test_no_output_replaces_an_input(doppio, files, tmp_path, command, inputs, way):
    for name in inputs.split():
        path = spell(way, name, tmp_path)
        before = files()
        words = (command.format(path) if "{}" in command else f"{command} {path}").split()
        assert "an input; write elsewhere" in doppio.error(*words)
        assert files() == before
        (tmp_path / "link").unlink(missing_ok=True)


@pytest.mark.parametrize(
    "command",
    [
        f"{TRAIN} --output o --curve ./o",
        f"{TRAIN} --output o --curve dangling",
        f"{TRAIN} --output o --profile o",
        f"{TRAIN} --output o --checkpoint o",
        f"{TRAIN} --output o --curve o.checkpoint",
        f"{TRAIN} --output o --curve c --profile c",
        f"{ADAPT} --output o --curve o/adapter_config.json",
        f"{ADAPT} --output o --checkpoint o/adapter_model.safetensors",
    ],
)
def test_two_outputs_cannot_be_one_file(doppio, files, tmp_path, command):
    (tmp_path / "dangling").symlink_to("o")
    before = files()
    assert "another output too" in doppio.error(*command.split())
    assert files() == before


def test_outputs_in_a_folder_are_checked_before_any_is_written(doppio, files, tmp_path):
    shutil.copy(tmp_path / "wave.npy", tmp_path / "y.npy")
    before = files()
    assert "an input" in doppio.error("run", "sound.onnx", "y.npy", "--output-dir", ".")
    assert "an input" in doppio.error(*ADAPT.split(), "--adapter", "adapter", "--output", "adapter")
    assert files() == before
    assert "another output" in doppio.error("run", "sound.onnx", "wave.npy", "--output-dir=.", "--wav=x2.npy")
    with (tmp_path / "printed").open("w") as printed:
        command = [doppio.path, "bench", "sound.onnx", "--runs=1", "--profile=printed"]
        assert subprocess.run(command, cwd=tmp_path, stdout=printed, check=False).returncode == 1


def test_no_drawing_replaces_a_later_image(doppio, write_model, tmp_path):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("it needs USE_OPENCV")
    boxes = {"boxes": np.float32([[[0, 0, 2, 2, 1, 0]]])}
    write_model("(float[1,3,4,4] x) => (float[1,1,6] y) { y = Identity(boxes) }", weights=boxes)
    for folder in ("photos", "drawn"):
        (tmp_path / folder).mkdir()
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"photos/{name}.png")
    (tmp_path / "drawn/a.png").symlink_to("../photos/b.png")
    before = (tmp_path / "photos/b.png").read_bytes()
    assert "an input" in doppio("run", "model.onnx", "photos", "--draw", "drawn", status=1).stderr
    assert (tmp_path / "photos/b.png").read_bytes() == before


def test_the_library_keeps_the_files_that_its_tensors_came_from(files, tmp_path, monkeypatch):
    doppio = pytest.importorskip("doppio")
    monkeypatch.chdir(tmp_path)
    before = files()
    for output in ("x.npy", "y.npy", "classifier.data"):
        with pytest.raises(doppio.InvalidArgumentError, match="an input"):
            doppio.train("classifier.onnx", output, {"pixels": "x.npy"}, "y.npy")
    with pytest.raises(doppio.InvalidArgumentError, match="another output"):
        doppio.train("classifier.onnx", "o", {"pixels": "x.npy"}, "y.npy", checkpoint="o")
    with pytest.raises(doppio.InvalidArgumentError, match="an input"):
        doppio.quantize("classifier.onnx", "classifier.data")
    assert files() == before


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
@pytest.mark.parametrize(
    "command",
    [
        f"{TRAIN} --output",
        f"{TRAIN} --output o --curve",
        "quantize classifier.onnx",
        "run sound.onnx wave.npy --wav",
        "quantize --type=f16 llama",
    ],
)
def test_a_replaced_file_keeps_its_mode_and_its_link(doppio, files, tmp_path, command, mode):
    kept = tmp_path / "kept"
    kept.touch()
    kept.chmod(mode)
    if os.geteuid() == 0:
        os.chown(kept, 1, 2)
    before = kept.stat()
    (tmp_path / "link").symlink_to("kept")
    doppio(*command.split(), "link", umask=0o022)
    after = kept.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (mode, before.st_uid, before.st_gid)
    assert after.st_size > 0 and (tmp_path / "link").is_symlink()


def test_a_sample_is_not_taken_for_a_forgotten_output(doppio, files):
    before = files()
    assert "OUT comes before the samples" in doppio.error("quantize", "classifier.onnx", "x.npy")
    assert files() == before
