"""Pictures for the tests."""

import numpy as np
from PIL import Image

PIXELS = "uint8[1,h,w,3]"
KEEP = ("--fit", "keep")


def noise(height, width, channels=3, seed=0):
    """Every pixel differs from its neighbours, so any shift or wrong filter shows."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def save_noise(path, height, width, seed=0):
    image = Image.fromarray(noise(height, width, seed=seed))
    image.save(path)
    return image


def on_white(image):
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")))[
        ..., :3
    ]


def assert_within(actual, expected, levels):
    assert actual.shape == np.shape(expected)
    assert np.abs(actual.astype(int) - np.asarray(expected).astype(int)).max() <= levels
