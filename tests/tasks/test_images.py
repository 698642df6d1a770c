"""`doppio classify` and `doppio embed` on images, against transformers."""

import numpy as np
import pytest

pytest.importorskip("sentence_transformers")

import transformers
from model_files import download, large
from PIL import Image
from references import image_features_of, image_scores_of, label_scores_of, open_images, text_features_of
from results import assert_close, classify, embed, export
from tiny_encoders import TEXTS, write_image_model, write_images

HEAD = "AutoModelForImageClassification"
LABELS = ["a cat", "the dog on a mat", "Mat!"]
LABEL_FLAGS = [f"--label={label}" for label in LABELS]
VARIANTS = [
    ("vit", {}),
    ("vit", {"qkv_bias": False, "hidden_act": "gelu_new", "pooler_output_size": 5, "pooler_act": "relu"}),
    ("dinov2", {}),
    ("dinov2", {"use_swiglu_ffn": True, "image_size": 12}),
    ("resnet", {}),
    ("resnet", {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "gelu"}),
    ("resnet", {"downsample_in_bottleneck": True}),
]


@pytest.fixture
def names(doppio, tmp_path):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("the build has no OpenCV")
    return write_images(tmp_path)


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_each_family_classifies_and_embeds(doppio, tmp_path, names, family, changes):
    images = open_images(tmp_path, names)
    for head in ("AutoModel", HEAD):
        model, processor, _ = write_image_model(family, tmp_path / head, head, num_labels=4, **changes)
        assert_close(embed(doppio, head, names), image_features_of(model, processor, images))
    assert_close(classify(doppio, HEAD, names), image_scores_of(model, processor, images))
    assert "no classification head" in doppio.error("classify", "AutoModel", names[0])


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_two_towers_embed_both_and_take_labels_as_text(doppio, tmp_path, names, family):
    model, processor, tokenizer = write_image_model(family, tmp_path / "model")
    images = open_images(tmp_path, names)
    wanted = [*text_features_of(model, tokenizer, TEXTS), *image_features_of(model, processor, images)]
    assert_close(embed(doppio, "model", [*TEXTS, *names]), wanted)
    assert_close(
        classify(doppio, "model", names, *LABEL_FLAGS),
        label_scores_of(model, processor, tokenizer, images, LABELS),
    )

    (tmp_path / "labels.txt").write_text("\n".join(LABELS) + "\n")
    found = classify(doppio, "model", names, "--labels=labels.txt", "--label-template=on {}")
    assert_close(
        found, label_scores_of(model, processor, tokenizer, images, LABELS, hypothesis_template="on {}")
    )
    assert "needs some" in doppio.error("classify", "model", names[0])
    assert "label 1 has" in doppio.error("classify", "model", names[0], "--label", TEXTS[-1])


@pytest.mark.parametrize("family", ["vit", "clip", "siglip"])
def test_an_onnx_export_gives_the_same(doppio, tmp_path, names, family):
    model, processor, tokenizer = write_image_model(
        family, tmp_path / "model", HEAD if family == "vit" else "AutoModel"
    )
    images = open_images(tmp_path, names)
    inputs = dict(processor(images, return_tensors="pt"))
    if tokenizer is None:
        path = export(model, inputs, ["logits"], tmp_path / "model/onnx/model.onnx")
        assert_close(classify(doppio, path, names), image_scores_of(model, processor, images))
        return
    inputs |= tokenizer(LABELS, padding="max_length", return_tensors="pt")
    path = export(
        model, inputs, ["logits_per_image", "text_embeds", "image_embeds"], tmp_path / "model/onnx/model.onnx"
    )
    assert_close(
        classify(doppio, path, names, *LABEL_FLAGS),
        label_scores_of(model, processor, tokenizer, images, LABELS),
    )
    assert_close(
        embed(doppio, path, [*LABELS, *names]), embed(doppio, "model", [*LABELS, *names], "--normalize")
    )


def test_a_folder_of_images_keeps_its_paths(doppio, tmp_path, names):
    write_image_model("vit", tmp_path / "model", HEAD)
    (tmp_path / "photos").mkdir()
    write_images(tmp_path / "photos")
    results = doppio.json("classify", "model", "photos")["results"]
    assert [result["input"] for result in results] == ["photos/a.png", "photos/b.png"]
    assert '"path":"photos/b.png"' in doppio("embed", "model", "photos").stdout.splitlines()[1]
    best = doppio.json("run", "model", names[0], "--top=1")["top"][0][0]
    assert best["probability"] == pytest.approx(results[0]["classes"][0]["score"], abs=1e-6)
    assert "missing.png" in doppio.error("embed", "model", "missing.png")


@pytest.mark.parametrize(
    "name",
    [
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
        large("google/siglip-base-patch16-224"),
    ],
)
def test_real_weights_agree(doppio, tmp_path, names, name):
    skimage = pytest.importorskip("skimage")
    path = download(name)
    images = [Image.fromarray(np.asarray(skimage.data.chelsea()))]
    images[0].save(tmp_path / "cat.png")
    processor = transformers.AutoImageProcessor.from_pretrained(path, backend="pil")
    has_head = name.startswith(("microsoft", "google/vit"))
    model = getattr(transformers, HEAD if has_head else "AutoModel").from_pretrained(path)
    assert_close(embed(doppio, path, ["cat.png"]), image_features_of(model, processor, images))
    if has_head:
        top = doppio.json("classify", path, "cat.png")["results"][0]["classes"][0]
        wanted = transformers.pipeline("image-classification", model, image_processor=processor)(images[0])[0]
        assert (top["label"], top["score"]) == (wanted["label"], pytest.approx(wanted["score"], abs=1e-4))
    if "siglip" in name:
        wanted = label_scores_of(
            model, processor, transformers.AutoTokenizer.from_pretrained(path), images, LABELS
        )
        assert_close(classify(doppio, path, ["cat.png"], *LABEL_FLAGS), wanted, 1e-3)
