"""Resizing and normalising, against Pillow and transformers' processors."""

import numpy as np
import pytest
import transformers
from pictures import KEEP, PIXELS, assert_within, save_noise
from PIL import Image

pytestmark = pytest.mark.usefixtures("opencv")

ANY = "float[n,c,h,w]"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PLAIN = ("--mean", "0", "--std", "1", "--rescale", "1")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, np.float32), rtol=0, atol=1e-6, strict=True)


def normalized(image, mean=IMAGENET["image_mean"], std=IMAGENET["image_std"]):
    return ((np.asarray(image) / 255 - mean) / std).transpose(2, 0, 1)[None]


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(("height", "width"), [(13, 17), (150, 97), (61, 200), (1, 1)])
def test_each_filter_gives_pillows_pixels(input_of, tmp_path, name, height, width):
    image = save_noise(tmp_path / "a.png", 61, 83)
    actual = input_of(PIXELS, "a.png", "--size", f"{height}x{width}", "--fit", "stretch", "--filter", name)
    assert_within(actual[0], image.resize((width, height), Image.Resampling[name.upper()]), 0)


# Pillow 13 resizes the height first if it shrinks by over twice as many pixels as the width; none does here.
@pytest.mark.parametrize(("height", "width"), [(107, 80), (50, 211), (17, 17)])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": 32, "image_mean": [0.5, 0.5, 0.5], "image_std": 0.5}),
        ("ViT", {"size": {"height": 20, "width": 30}, "do_normalize": False, "resample": 1}),
        ("ViT", {"do_resize": False, "do_rescale": False, "do_normalize": False}),
        ("ConvNext", {"size": 32, "crop_pct": 0.875, "resample": 3, **IMAGENET}),
        ("ConvNext", {"size": {"shortest_edge": 384}, **IMAGENET}),
        ("CLIP", {"size": 32, "do_center_crop": True, "crop_size": 32, **IMAGENET}),
        ("Bit", {"size": {"shortest_edge": 27}, "do_center_crop": True, "crop_size": 36, **IMAGENET}),
        ("Detr", {"size": {"shortest_edge": 40, "longest_edge": 67}, "do_pad": True, **IMAGENET}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 2 / 255}),
        ("EfficientNet", {"size": 32, "include_top": False, "do_center_crop": True, "crop_size": 28}),
        ("EfficientNet", {"size": 32, "do_normalize": False, **IMAGENET}),
        ("Yolos", {"size": {"shortest_edge": 70, "longest_edge": 120}, **IMAGENET}),
        (
            "MobileViT",
            {
                "size": 36,
                "do_center_crop": True,
                "crop_size": 32,
                "do_flip_channel_order": True,
                "resample": 2,
            },
        ),
    ],
)
def test_a_config_gives_transformers_numbers(input_of, write_json, tmp_path, family, settings, height, width):
    image = save_noise(tmp_path / "a.png", height, width)
    write_json("preprocessor_config.json", {"image_processor_type": f"{family}ImageProcessor", **settings})
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**settings)
    assert_close(input_of(ANY, "a.png"), processor(image, return_tensors="np")["pixel_values"])


FOLLOWED = [
    "Beit",
    "Bit",
    "Blip",
    "CLIP",
    "ChineseCLIP",
    "ConditionalDetr",
    "ConvNext",
    "DPT",
    "DeformableDetr",
    "DeiT",
    "Detr",
    "EfficientNet",
    "Gemma3",
    "GroundingDino",
    "Llava",
    "MobileNetV1",
    "MobileNetV2",
    "MobileViT",
    "OwlViT",
    "Pvt",
    "RTDetr",
    "Segformer",
    "Siglip",
    "ViT",
    "Yolos",
]


@pytest.mark.parametrize("family", FOLLOWED)
def test_a_class_has_transformers_defaults(input_of, write_json, tmp_path, family):
    image = save_noise(tmp_path / "a.png", 50, 70)
    processor = getattr(transformers, f"{family}ImageProcessorPil")()
    expected = processor(image, return_tensors="np")["pixel_values"]
    processor.save_pretrained(tmp_path)
    assert_close(input_of(ANY, "a.png"), expected)
    write_json("preprocessor_config.json", {"feature_extractor_type": f"{family}FeatureExtractor"})
    assert_close(input_of(ANY, "a.png"), expected)


@pytest.mark.parametrize(
    "family", ["Levit", "Owlv2", "Perceiver", "PoolFormer", "Qwen2VL", "Siglip2", "SuperPoint"]
)
def test_a_class_with_steps_of_its_own_is_refused(doppio, echo, tmp_path, family):
    save_noise(tmp_path / "a.png", 9, 9)
    getattr(transformers, f"{family}ImageProcessorPil")().save_pretrained(tmp_path)
    assert "is not supported" in doppio.error("run", echo(ANY), "a.png")


def test_without_a_config_imagenets_settings_are_assumed_aloud(doppio, echo, tmp_path):
    image = save_noise(tmp_path / "a.png", 300, 400)
    assert "ImageNet" in doppio("run", echo("float[1,3,224,224]"), "a.png", "--output-dir", ".").stderr
    expected = image.resize((341, 256), Image.BILINEAR).crop((58, 16, 282, 240))
    assert_close(np.load(tmp_path / "y.npy"), normalized(expected))


def test_timms_config_is_obeyed(input_of, write_json, tmp_path):
    image = save_noise(tmp_path / "a.png", 60, 90)
    settings = {
        "input_size": [3, 19, 19],
        "crop_pct": 0.95,
        "interpolation": "bicubic",
        "mean": [0.1, 0.2, 0.3],
    }
    write_json("config.json", {"pretrained_cfg": settings})
    expected = image.resize((30, 20), Image.BICUBIC).crop((6, 0, 25, 19))
    assert_close(input_of(ANY, "a.png"), normalized(expected, settings["mean"]))


def test_configs_are_found_above_a_linked_model(doppio, write_model, write_json, tmp_path):
    blob = write_model("(float[n,3,h,w] x) => (float[n,3,1,1] y) { y = GlobalAveragePool(x) }", "blobs/0a1b")
    (tmp_path / "hub/onnx").mkdir(parents=True)
    (tmp_path / "hub/onnx/model.onnx").symlink_to(blob)
    write_json("hub/preprocessor_config.json", {"size": 8, "do_flip_channel_order": True})
    write_json("hub/config.json", {"id2label": {"2": "rouge", "0": "bleu", "1": "vert"}})
    Image.new("RGB", (9, 9), "red").save(tmp_path / "a.png")
    result = doppio("run", "hub/onnx/model.onnx", "a.png", "--top", "1")
    assert (result.stdout, result.stderr) == ("100.0%  rouge\n", "")


def test_flags_override_a_config(input_of, write_json, tmp_path):
    image = save_noise(tmp_path / "a.png", 40, 60)
    write_json("preprocessor_config.json", {"size": 99, **IMAGENET})
    flags = [
        "--size",
        "10",
        "--crop",
        "0.5",
        "--bgr",
        "--rescale",
        "1",
        "--mean",
        "103,116,123",
        "--std",
        "64",
    ]
    expected = np.asarray(image.resize((30, 20), Image.BILINEAR).crop((10, 5, 20, 15)))[..., ::-1]
    assert_close(input_of("float[1,h,w,3]", "a.png", *flags)[0], (expected - np.array([103, 116, 123])) / 64)


def test_a_fixed_input_overrides_a_configs_size(input_of, write_json, tmp_path):
    image = save_noise(tmp_path / "a.png", 40, 60)
    write_json("preprocessor_config.json", {"size": {"shortest_edge": 800}, **IMAGENET})
    assert_close(input_of("float[1,3,12,16]", "a.png"), normalized(image.resize((16, 12), Image.BILINEAR)))


def test_padding_centres_an_image_on_grey(input_of, tmp_path):
    expected = Image.new("RGB", (20, 20), (114, 114, 114))
    expected.paste(save_noise(tmp_path / "a.png", 39, 60).resize((20, 13), Image.BILINEAR), (0, 3))
    assert_within(input_of("uint8[20,20,3]", "a.png", "--fit", "pad"), expected, 0)


def test_a_model_with_one_channel_and_a_free_width_gets_grey_in_proportion(input_of, tmp_path):
    expected = save_noise(tmp_path / "a.png", 20, 100).convert("L").resize((40, 8), Image.BILINEAR)
    actual = input_of("float16[1,1,8,w]", "a.png", *PLAIN)
    np.testing.assert_array_equal(actual, np.asarray(expected, np.float16)[None, None], strict=True)


def test_a_step_that_is_not_supported_is_refused_until_a_fit_is_chosen(doppio, echo, write_json, tmp_path):
    save_noise(tmp_path / "a.png", 9, 9)
    write_json("preprocessor_config.json", {"size": 8, "do_thumbnail": True})
    assert '"do_thumbnail"' in doppio.error("run", echo(ANY), "a.png")
    assert "[1,3,9,9]" in doppio("run", echo(ANY), "a.png", *KEEP).stdout


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"size": 0}, '"size" must be from 1'),
        ({"size": 8, "image_mean": [1, 2]}, '"image_mean" must have 1 or 3'),
        ({"size": 8, "image_mean": 0, "image_std": 0}, "a deviation of 0"),
        ({"size": 8, "resample": 9}, '"resample": 9'),
        ({"size": 8, "crop_pct": 0, "image_processor_type": "ConvNextImageProcessor"}, "a crop must keep"),
        ({"size": 8, "new_step": 2}, '"new_step": 2 is not supported'),
        ({"size": 8, "include_top": True}, '"include_top": true is not supported'),
        ([], "preprocessor_config.json"),
    ],
)
def test_a_wrong_config_is_an_error(doppio, echo, write_json, tmp_path, config, cause):
    save_noise(tmp_path / "a.png", 9, 9)
    write_json("preprocessor_config.json", config)
    assert cause in doppio.error("run", echo(ANY), "a.png")


@pytest.mark.parametrize(
    ("kind", "flags", "cause"),
    [("float[1,10]", [], 'input "x" is float32[1,10]'), ("float[1,3,8,8]", ["--size", "9"], "cannot be 9x9")],
)
def test_an_input_that_cannot_take_the_image_is_named(doppio, echo, tmp_path, kind, flags, cause):
    save_noise(tmp_path / "a.png", 9, 9)
    assert cause in doppio.error("run", echo(kind), "a.png", *flags)
