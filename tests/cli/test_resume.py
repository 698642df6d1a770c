"""A run resumes only from a sound checkpoint, and on the data that it had."""

import shutil

import numpy as np
import pytest
from PIL import Image

TRAIN = ["train", "classifier.onnx", "--checkpoint=saved", "--output=o.onnx"]
ARRAYS = [*TRAIN, "x.npy", "--targets=y.npy"]
RESUME = ["--resume", "--epochs=2"]


@pytest.fixture(autouse=True)
def files(source_dir, tmp_path):
    shutil.copytree(source_dir / "tests/release/0.1.0", tmp_path, dirs_exist_ok=True)


def test_any_flipped_bit_is_refused(doppio, tmp_path):
    doppio(*ARRAYS)
    data = (tmp_path / "saved").read_bytes()
    header = len(data[: 8 + int.from_bytes(data[:8], "little")].rstrip())
    for position in [*range(0, header, 7), *range(len(data) - 1, header + 8, -211)]:
        flipped = bytearray(data)
        flipped[position] ^= 1 << position % 8
        (tmp_path / "saved").write_bytes(flipped)
        assert "saved: " in doppio.error(*ARRAYS, *RESUME)
    (tmp_path / "saved").write_bytes(data)
    doppio(*ARRAYS, *RESUME)


@pytest.mark.parametrize("name", ["x.npy", "y.npy"])
def test_one_changed_number_is_refused(doppio, tmp_path, name):
    doppio(*ARRAYS)
    array = np.load(tmp_path / name)
    array.flat[-1] = array.flat[-1] == 0
    np.save(tmp_path / name, array)
    assert "it is of another run" in doppio.error(*ARRAYS, *RESUME)


def test_a_changed_first_word_is_refused(doppio, tmp_path):
    command = ["train", "llama", "story.txt", "--checkpoint=saved", "--output=o"]
    doppio(*command)
    (tmp_path / "story.txt").write_text("a" + (tmp_path / "story.txt").read_text()[1:])
    assert "it is of another run" in doppio.error(*command, *RESUME)


def test_a_changed_photo_or_preparation_is_refused(doppio, tmp_path):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("it needs USE_OPENCV")
    for colour in ("blue", "red"):
        (tmp_path / "photos" / colour).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(tmp_path / "photos" / colour / "a.png")
    doppio(*TRAIN, "photos")
    assert "its data has changed" in doppio.error(*TRAIN, "photos", *RESUME, "--bgr")
    doppio(*TRAIN, "photos", *RESUME)
    Image.new("RGB", (8, 8), "pink").save(tmp_path / "photos/red/a.png")
    assert "its data has changed" in doppio.error(*TRAIN, "photos", *RESUME)


def test_a_loader_is_held_to_its_samples_unless_it_is_random(tmp_path):
    doppio = pytest.importorskip("doppio")
    x, random = np.load(tmp_path / "x.npy"), np.random.default_rng(0)

    def train(loader, name, epochs):
        options = {"checkpoint": tmp_path / name, "resume": True, "epochs": epochs}
        return doppio.train(
            tmp_path / "classifier.onnx", tmp_path / "o", {"pixels": loader}, tmp_path / "y.npy", **options
        )

    train(lambda row: x[row], "plain", 1)
    with pytest.raises(doppio.InvalidArgumentError, match="its data has changed"):
        train(lambda row: x[row] * (row != 7), "plain", 2)
    for epochs in (1, 2):
        assert train(lambda row: x[row] + random.random(dtype="f"), "noisy", epochs).steps == epochs
