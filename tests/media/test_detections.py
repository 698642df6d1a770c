"""Boxes, from models whose outputs are constants."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.usefixtures("opencv")


@pytest.fixture
def detector(write_model, tmp_path):
    """The photo is 200 wide and 100 high, and the input 40 by 40."""
    Image.new("RGB", (200, 100), "white").save(tmp_path / "a.png")

    def write(inputs="", **outputs):
        arrays = {f"{name}_value": np.array([rows], np.float32) for name, rows in outputs.items()}
        ports = ", ".join(f"float{list(arrays[f'{name}_value'].shape)} {name}" for name in outputs)
        nodes = " ".join(f"{name} = Identity({name}_value)" for name in outputs)
        return write_model(f"(float[1,3,40,40] x{inputs}) => ({ports}) {{ {nodes} }}", weights=arrays)

    return write


@pytest.fixture
def detr(detector, write_json):
    write_json("preprocessor_config.json", {"size": {"shortest_edge": 800, "longest_edge": 1333}})
    write_json("config.json", {"id2label": {"0": "cup", "1": "spoon"}})
    return detector(
        ", int64[1,64,64] pixel_mask",
        logits=np.log([[0.1, 0.6, 0.3], [0.05, 0.05, 0.9], [0.8, 0.1, 0.1]]),
        boxes=[[0.5, 0.5, 0.5, 0.4], [0.5, 0.5, 0.1, 0.1], [0.1, 0.9, 0.4, 0.4]],
    )


def found(result):
    return [
        (d["index"], round(d["score"], 3), [round(edge, 2) for edge in d["box"]])
        for d in result["detections"]
    ]


def test_detr_gives_labelled_boxes_within_the_photo(doppio, detr):
    assert doppio("run", detr, "a.png", "--min-score", "0.5").stdout == (
        " 80.0%  cup from (0, 70) to (60, 100)\n 60.0%  spoon from (50, 30) to (150, 70)\n"
    )
    assert doppio("run", detr, "a.png", "--min-score", "0.85").stdout == "Nothing scores 0.85 or more.\n"


def test_a_label_for_every_logit_means_sigmoids(doppio, detr, write_json):
    write_json("config.json", {"id2label": {"0": "cup", "1": "spoon", "2": "pot"}})
    assert found(doppio.json("run", detr, "a.png", "--min-score", "0.45")) == [(2, 0.474, [90, 45, 110, 55])]


def test_draw_outlines_each_box_and_leaves_the_rest(doppio, detr, tmp_path):
    doppio("run", detr, "a.png", "--draw", "out.png")
    inked = np.asarray(Image.open(tmp_path / "out.png")).min(axis=2) < 255
    assert inked.shape == (100, 200)
    assert inked[30:71, 150].all()
    assert inked[70, 50:151].all()
    assert inked[20:29, 50:90].mean() > 0.9  # The caption.
    assert not inked[33:50, 53:148].any()
    assert not inked[:, 153:].any()


# Padded, the photo fills rows 10 to 30 of the input. The second box repeats the first, and the third,
# whose class differs, does not.
CENTERED = [[20, 20, 10, 10], [21, 20, 10, 10], [20, 20, 10, 10], *[[5, 5, 2, 2]] * 9]
SCORES = [[0.9, 0], [0.8, 0.1], [0, 0.7], *[[0.2, 0.1]] * 9]


@pytest.mark.parametrize(
    "output",
    [
        np.hstack([CENTERED, SCORES]).T,
        np.hstack([CENTERED, np.full((12, 1), 0.95), np.divide(SCORES, 0.95)]),
        [[15, 15, 25, 25, 0.9, 0], [15, 15, 25, 25, 0.7, 1], [0, 0, 1, 1, 0.1, 0]],
    ],
    ids=["v8", "v5", "v10"],
)
def test_yolos_layouts_give_boxes_without_repeats(doppio, detector, output):
    result = doppio("run", detector(output0=output), "a.png", "--min-score", "0.5", "--json")
    assert found(json.loads(result.stdout)) == [(0, 0.9, [75, 25, 125, 75]), (1, 0.7, [75, 25, 125, 75])]
    assert result.stderr == ""


def test_python_finds_the_same_boxes(detr, tmp_path):
    doppio = pytest.importorskip("doppio")
    loaded = doppio.load_detector(tmp_path / detr)
    assert loaded.labels == ("cup", "spoon")
    for image in (tmp_path / "a.png", np.full((100, 200, 3), 255, np.uint8)):
        assert loaded.detect(image) == [
            (0, "cup", pytest.approx(0.8), pytest.approx((0, 70, 60, 100))),
            (1, "spoon", pytest.approx(0.6), pytest.approx((50, 30, 150, 70))),
        ]
    assert loaded.detect(image, min_score=0.85) == []
    with pytest.raises(doppio.InvalidArgumentError, match="0 or more, not nan"):
        loaded.detect(image, min_score=np.nan)
    with pytest.raises(
        doppio.InvalidArgumentError, match='1 labels are given, but output "logits" has 2 classes'
    ):
        doppio.load_detector(tmp_path / detr, labels=["cup"]).detect(image)


def test_cpp_detects_in_one_call_or_step_by_step(compile_program, detector, tmp_path):
    detector(output0=np.hstack([CENTERED, SCORES]).T)
    command = [compile_program("tests/media/detect_host.cc"), "model.onnx"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == [
        "0 cup 0.90 75 25 125 75",
        "1 spoon 0.70 75 25 125 75",
        "0 cup 0.90 75 25 125 75",
        "model.onnx: it has 1 outputs, but 0 are given",
        "model.onnx: the image or its placement is empty",
    ]


def test_a_folder_is_drawn_into_a_folder(doppio, detr, tmp_path):
    Image.new("RGB", (30, 50)).save(tmp_path / "b.bmp")
    doppio("run", detr, ".", "--draw", "drawn")
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "drawn").iterdir()}
    assert sizes == {"a.png": (200, 100), "b.bmp.jpg": (30, 50)}


@pytest.mark.parametrize("place", ["a.png", "."])
def test_drawing_never_replaces_the_original(doppio, detr, tmp_path, place):
    before = (tmp_path / "a.png").read_bytes()
    assert "would replace" in doppio("run", detr, place, "--draw", f"./{place}", status=2).stderr
    assert (tmp_path / "a.png").read_bytes() == before


def test_an_unknown_format_or_layout_is_an_error(doppio, detr, detector):
    assert "such as .jpg" in doppio.error("run", detr, "a.png", "--draw", "out.xyz")
    assert '"logits" float32[1,3]' in doppio.error(
        "run", detector(logits=[1, 2, 3]), "a.png", "--draw", "b.jpg"
    )
