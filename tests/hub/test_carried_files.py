"""A trained or quantised model, and an engine, keep their own labels and preprocessing wherever they go."""

import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

CLASSIFIER = (
    "(float[b,3,?,?] x) => (float[b,3] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, w, c) }"
)
ECHO = (
    "(float[b,3,?,?] x) => (float[b,3] y, float[b,3,?,?] x2)"
    " { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, w, c) x2 = Identity(x) }"
)
WEIGHTS = {"w": np.eye(3, dtype=np.float32), "c": np.zeros(3, np.float32)}


def write_files(folder, labels, mean):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({"id2label": dict(enumerate(labels)), "api_key": "secret"})
    )
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"size": 4, "image_mean": mean, "image_std": 1})
    )


@pytest.fixture
def photos(doppio, write_model, tmp_path):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("it needs USE_OPENCV")
    write_model(ECHO, "own/model.onnx", WEIGHTS)
    write_files(tmp_path / "own", ["rouge", "vert", "bleu"], 0.25)
    write_files(tmp_path / "other", ["cat", "dog", "eel"], 9)
    for colour in ("blue", "red"):
        (tmp_path / "photos" / colour).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(tmp_path / "photos" / colour / "a.png")


def classify_red(doppio, model):
    """The best label, and the first pixel as the model got it."""
    report = doppio.json("run", model, "photos/red/a.png", "--top=1", "--output-dir=out")
    pixels = np.load(doppio.cwd / "out/x2.npy")
    return report["top"][0][0]["label"], pixels.shape[2], pixels[0, :, 0, 0].tolist()


@pytest.mark.parametrize("how", ["quantize", "build", "train"])
def test_a_copy_has_the_models_files_and_none_of_their_secrets(doppio, photos, tmp_path, how):
    if how == "quantize":
        doppio("quantize", "own/model.onnx", "other/copy")
    elif how == "build":
        shutil.move(
            tmp_path / doppio.json("build", "own/model.onnx", "--engine-dir=.")["path"],
            tmp_path / "other/copy",
        )
    else:
        np.save(tmp_path / "x.npy", np.ones((2, 3, 4, 4), np.float32))
        np.save(tmp_path / "y.npy", [0, 1])
        doppio("train", "own/model.onnx", "x.npy", "--targets=y.npy", "--output=other/copy")
    shutil.rmtree(tmp_path / "own")
    assert classify_red(doppio, "other/copy") == ("rouge", 4, [0.75, -0.25, -0.25])
    assert b"secret" not in (tmp_path / "other/copy").read_bytes()


@pytest.mark.parametrize("head", [[], ["--classes=2"]])
@pytest.mark.parametrize("has_files", [True, False])
def test_a_model_trained_on_photos_has_their_classes_and_their_preparation(
    doppio, photos, tmp_path, head, has_files
):
    if not has_files:
        for path in (tmp_path / "own").glob("*.json"):
            path.unlink()
    flags = ["--size=6", "--bgr", "--mean=0.5", "--std=0.5", "--epochs=40", "--learning-rate=0.1"]
    doppio("train", "own/model.onnx", "photos", *head, *flags, "--output=other/tuned.onnx")
    onnx.checker.check_model(tmp_path / "other/tuned.onnx")
    assert classify_red(doppio, "other/tuned.onnx") == ("red", 6, [-1, -1, 1])

    doppio("train", "other/tuned.onnx", "photos", "--std=0.25", "--output=again.onnx")
    doppio("quantize", "again.onnx", "other/small.onnx")
    assert classify_red(doppio, "other/small.onnx") == ("red", 6, [-2, -2, 2])


def test_a_new_head_has_only_the_labels_that_it_is_given(doppio, write_model, tmp_path):
    library = pytest.importorskip("doppio")
    path = write_model(CLASSIFIER, weights=WEIGHTS)
    write_files(tmp_path, ["cat", "dog", "eel"], 0)
    x = np.ones((1, 3, 4, 4), np.float32)
    np.save(tmp_path / "x.npy", x)
    for labels, wanted in ((None, {None}), (["é", 'a "b"', "c"], {"é", 'a "b"', "c"})):
        library.train(path, tmp_path / "tuned.onnx", {"x": x}, np.array([0]), new_classes=3, labels=labels)
        assert {
            entry["label"] for entry in doppio.json("run", "tuned.onnx", "x.npy", "--top=3")["top"][0]
        } == wanted


def test_a_quantised_model_keeps_its_tokeniser(doppio, write_model, tmp_path):
    write_model(CLASSIFIER, "own/onnx.onnx", WEIGHTS)
    for folder, vocabulary in ((tmp_path / "own", {"a": 0, "b": 1}), (tmp_path, {"a": 1, "b": 0})):
        (folder / "tokenizer.json").write_text(
            json.dumps({"model": {"type": "BPE", "vocab": vocabulary, "merges": []}})
        )
    doppio("quantize", "own/onnx.onnx", "small.onnx")
    assert doppio("tokenize", "small.onnx", input="ab").stdout == "0 1\n"


def test_another_programs_config_is_left_alone(doppio, write_model, tmp_path):
    write_model(CLASSIFIER, weights=WEIGHTS)
    (tmp_path / "config.json").write_text('// not JSON\n{"port": 80}')
    np.save(tmp_path / "x.npy", np.ones((1, 3, 4, 4), np.float32))
    doppio("quantize", "model.onnx", "small.onnx")
    assert doppio("run", "small.onnx", "x.npy", "--top=1").stderr == ""


def test_the_classes_of_a_multi_label_model_do_not_compete(doppio, write_model, tmp_path):
    write_model("(float[1,2] x) => (float[1,2] y) { y = Identity(x) }")
    config = {"id2label": {"0": "a", "1": "b"}, "problem_type": "multi_label_classification"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.save(tmp_path / "x.npy", np.log([[9, 3]]))
    assert doppio("run", "model.onnx", "x.npy", "--top=2").stdout == " 90.0%  a\n 75.0%  b\n"
