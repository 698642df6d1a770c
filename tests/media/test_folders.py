"""Several images in one run."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
from pictures import KEEP, save_noise

pytestmark = pytest.mark.usefixtures("opencv")

# Each row of `rows` is the size of the batch that it ran in.
COUNTER = """(uint8[{0},h,w,3] x) => (uint8[{0},h,w,3] y, int64[{0}] rows) {{
    y = Identity(x)
    batch = Shape<end=1>(x)
    rows = Expand(batch, batch) }}"""


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    names = [f"photos/{index:02}.png" for index in range(11)]
    return {
        name: save_noise(tmp_path / name, 4, 6 if seed == 10 else 5, seed) for seed, name in enumerate(names)
    }


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("batch", "flags", "sizes"),
    [
        ("n", [], [1] * 11),
        ("n", ["--batch", "3"], [3] * 9 + [1, 1]),
        ("4", [], [4] * 11),
        ("1", [], [1] * 11),
    ],
)
def test_a_folder_is_batched_and_each_file_gets_its_own_row(doppio, write_model, photos, batch, flags, sizes):
    results = records(doppio("run", write_model(COUNTER.format(batch)), "photos", *KEEP, *flags, "--json"))
    assert [result["file"] for result in results] == list(photos)
    assert [result["outputs"][1]["values"][0] for result in results] == sizes
    for result, image in zip(results, photos.values(), strict=True):
        assert result["outputs"][0]["values"] == list(image.tobytes())


def test_images_are_not_batched_if_an_output_mixes_them(doppio, write_model, photos):
    model = write_model("(uint8[n,h,w,3] x) => (int64[1] rows) { rows = Shape<end=1>(x) }")
    assert {
        r["outputs"][0]["values"][0] for r in records(doppio("run", model, "photos", *KEEP, "--json"))
    } == {1}
    assert "cannot be split" in doppio.error("run", model, "photos", *KEEP, "--batch", "2")


def test_listed_images_with_one_name_are_saved_apart(doppio, echo, photos, tmp_path):
    other = save_noise(tmp_path / "00.png", 4, 5, 99)
    doppio("run", echo("uint8[n,h,w,3]"), "photos/00.png", "00.png", *KEEP, "--output-dir", "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/00.png/y.npy")[0], photos["photos/00.png"])
    np.testing.assert_array_equal(np.load(tmp_path / "out/00.png-2/y.npy")[0], other)


def test_two_images_go_to_two_inputs(doppio, write_model, photos, tmp_path):
    model = write_model(
        "(uint8[1,h,w,3] a, uint8[1,h,w,3] b) => (uint8[2,h,w,3] y) { y = Concat<axis=0>(a, b) }"
    )
    doppio("run", model, "photos/01.png", "photos/02.png", *KEEP, "--output-dir", ".")
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), [photos["photos/01.png"], photos["photos/02.png"]]
    )


def test_a_bad_file_fails_the_run_but_not_the_others(doppio, echo, photos, tmp_path):
    (tmp_path / "photos/05.png").write_bytes(b"")
    (tmp_path / "photos/notes.txt").write_text("not a picture")
    (tmp_path / "photos/._00.png").write_bytes(b"a Mac's")
    result = doppio("run", echo("uint8[n,h,w,3]"), "photos", *KEEP, "--json", status=1)
    assert [record["file"] for record in records(result)] == [name for name in photos if "05" not in name]
    assert result.stderr.splitlines() == [
        "doppio: note: photos: skipped 1 that is not an image",
        "doppio: photos/05.png: expected an image, but this is an empty file",
    ]


def test_a_folder_without_images_is_an_error(doppio, echo, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "empty has no images" in doppio.error("run", echo("uint8[n,h,w,3]"), "empty")


def test_a_terminal_shows_progress_and_a_pipe_does_not(doppio, echo, photos, tmp_path):
    arguments = ["run", echo("uint8[n,h,w,3]"), "photos", *KEEP, "--threads", "1"]
    assert doppio(*arguments).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run(
        [doppio.path, *arguments], cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=terminal, check=True
    )
    os.close(terminal)
    assert b"]  72%" in os.read(screen, 4096)
    os.close(screen)
