"""Pretrained models on a photograph and on speech, with the files that are published beside them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

MODELS = Path(os.environ.get("DOPPIO_MODELS", Path(__file__).parents[2] / "models"))


@pytest.fixture
def publish(doppio, tmp_path):
    """Links an exported model and its repository's files into one folder."""

    def link(name, repository, *files):
        if not (MODELS / name).exists() or not doppio.json("info")["use"]["ffmpeg"]:
            pytest.skip(f"it needs USE_FFMPEG, and {name} from bench/export_models.py")
        (tmp_path / name).mkdir()
        for path in (MODELS / name).glob("model.onnx*"):
            (tmp_path / name / path.name).symlink_to(path.resolve())
        for file in files:
            target = "model.onnx.json" if file.endswith(".onnx.json") else file
            (tmp_path / name / target).symlink_to(hf_hub_download(repository, file))
        return tmp_path / name / "model.onnx"

    return link


@pytest.fixture
def coffee(tmp_path):
    Image.fromarray(pytest.importorskip("skimage.data").coffee()).save(tmp_path / "coffee.jpg")
    return Image.open(tmp_path / "coffee.jpg")


@pytest.mark.parametrize(
    ("name", "repository", "family"),
    [("resnet50", "microsoft/resnet-50", "ConvNext"), ("vit_b16", "google/vit-base-patch16-224", "ViT")],
)
def test_a_classifier_agrees_with_transformers_and_onnx_runtime(
    doppio, publish, coffee, name, repository, family
):
    model = publish(name, repository, "config.json", "preprocessor_config.json")
    processor = getattr(pytest.importorskip("transformers"), f"{family}ImageProcessorPil").from_pretrained(
        model.parent
    )
    pixels = processor(coffee, return_tensors="np")["pixel_values"]
    logits = onnxruntime.InferenceSession(MODELS / name / "model.onnx").run(None, {"pixels": pixels})[0][0]

    (top,) = doppio.json("run", model, "coffee.jpg", "--top", "5")["top"]
    assert top[0]["label"] == "espresso"
    assert [entry["index"] for entry in top] == list(np.argsort(-logits)[:5])
    assert [entry["score"] for entry in top] == pytest.approx(np.sort(logits)[:-6:-1], abs=1e-3)


def test_detr_agrees_with_transformers_boxes(doppio, publish, coffee):
    model = publish("detr", "facebook/detr-resnet-50", "config.json", "preprocessor_config.json")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessorPil.from_pretrained(
        model.parent, size={"height": 480, "width": 640}
    )
    pixels = processor(coffee, return_tensors="np")["pixel_values"]
    logits, boxes = map(
        torch.from_numpy,
        onnxruntime.InferenceSession(MODELS / "detr/model.onnx").run(None, {"pixels": pixels}),
    )
    outputs = transformers.utils.ModelOutput(logits=logits, pred_boxes=boxes)
    (wanted,) = processor.post_process_object_detection(outputs, 0.5, [coffee.size[::-1]])
    order = wanted["scores"].argsort(descending=True)

    found = doppio.json("run", model, "coffee.jpg", "--draw", "boxes.jpg")["detections"]
    assert {"cup", "spoon"} <= {entry["label"] for entry in found}
    assert [entry["index"] for entry in found] == wanted["labels"][order].tolist()
    assert [entry["score"] for entry in found] == pytest.approx(wanted["scores"][order].tolist(), abs=1e-3)
    inside = wanted["boxes"][order].numpy().clip(0, coffee.size * 2)
    np.testing.assert_allclose([entry["box"] for entry in found], inside, atol=0.1)


def test_wav2vec2_transcribes_what_piper_says(doppio, publish, source_dir, tmp_path):
    voice = publish(
        "piper", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    )
    listener = publish("wav2vec2", "facebook/wav2vec2-base-960h", "preprocessor_config.json", "vocab.json")
    table = json.loads(Path(f"{voice}.json").read_bytes())["phoneme_id_map"]
    phonemes = "^ðɪs ɪz vˈɛɹi stɹˈɔŋ.$"  # noqa: RUF001
    ids = np.array([[table[symbol][0] for symbol in "_".join(phonemes)]])
    for name, array in {"ids": ids, "length": [ids.size], "scales": [0.0, 1, 0]}.items():
        np.save(tmp_path / name, array)
    doppio("run", voice, "ids.npy", "length.npy", "scales.npy", "--wav", "speech.wav")

    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "speech.wav", "-ar", "44100", "-ac", "2", "speech.mp3"],
        cwd=tmp_path,
        check=True,
    )
    example = [sys.executable, source_dir / "examples/transcribe.py", "--doppio", doppio.path]
    text = subprocess.check_output([*example, listener, tmp_path / "speech.mp3"], text=True)
    assert text == "THIS IS VERY STRONG\n"
