"""`doppio run` puts images in one run only where none can affect another."""

import json
import subprocess

import numpy as np
import pytest
from pictures import KEEP, save_noise

pytestmark = pytest.mark.usefixtures("opencv")


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return [save_noise(tmp_path / f"photos/{seed}.png", 4, 5, seed) for seed in range(3)]


@pytest.mark.parametrize("batch", ["n", "4"])
def test_an_image_gets_the_result_that_it_would_alone(doppio, write_model, photos, batch):
    graph = f"""(uint8[{batch},4,5,3] x) => (float[{batch},4,5,3] y) <int64[1] rows = {{0}}> {{
        pixels = Cast<to=1>(x) mean = ReduceMean(pixels, rows) y = Max(pixels, mean) }}"""
    lines = doppio("run", write_model(graph), "photos", *KEEP, "--json").stdout.splitlines()
    for line, photo in zip(lines, photos, strict=True):
        np.testing.assert_array_equal(json.loads(line)["outputs"][0]["values"], np.ravel(photo))


@pytest.mark.parametrize("batch", ["n", "4"])
@pytest.mark.usefixtures("photos")
def test_independent_images_wait_for_one_run(doppio, write_model, tmp_path, batch):
    (tmp_path / "photos/3.png").write_bytes(b"")
    model = write_model(f"(uint8[{batch},4,5,3] x) => (y) {{ y = Cast<to=1>(x) }}")
    command = [doppio.path, "run", model, "photos", *KEEP, "--json"]
    result = subprocess.run(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    # The last file's error comes before the first one's result.
    assert [line.startswith(b"doppio: ") for line in result.stdout.splitlines()] == [
        True,
        False,
        False,
        False,
    ]
