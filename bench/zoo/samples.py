"""Inputs: photographs and prose, or offline, seeded stand-ins with the same statistics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .recipe import Feeds, Job

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
PHOTOGRAPHS = ("chelsea", "coffee", "rocket", "astronaut")
PROSE = (
    "The ferry left the harbour an hour before dawn, carrying post, two tractors and a schoolteacher who "
    "had never seen the islands. By the time the sun was up, the wind had turned to the north, and the "
    "captain chose the longer way behind the reef. Nobody complained. The cook sold coffee from a hatch, "
    "the farmers argued about the price of wool, and a child counted seals until she lost her place. "
    "At the first pier they unloaded flour, diesel and a piano. At the second there was only a dog, which "
    "met every boat and had never boarded one. The teacher stood at the rail with her list of eleven "
    "pupils, learning their names in order of age, and wondered which roof was the school's. "
)


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def images(job: Job, batch: int, height: int = 224, width: int = 224) -> NDArray[np.float32]:
    if job.offline:
        patch = 8
        coarse = noise(batch, 3, height // patch, width // patch).repeat(patch, 2).repeat(patch, 3)
        return coarse + np.float32(0.2) * noise(batch, 3, height, width)

    import skimage.data
    from PIL import Image, ImageOps

    photographs = [Image.fromarray(getattr(skimage.data, name)()) for name in PHOTOGRAPHS[:batch]]
    pixels = np.stack([np.asarray(ImageOps.fit(photo, (width, height)), np.float32) for photo in photographs])
    return np.ascontiguousarray(((pixels / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(0, 3, 1, 2))


def token_ids(job: Job, repository: str, batch: int, length: int) -> NDArray[np.int64]:
    if job.offline:
        return np.random.default_rng(length).integers(1000, 20000, (batch, length))

    import transformers

    texts = [(PROSE * 4).split(". ", row)[-1] for row in range(batch)]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(repository)
    return np.array(tokenizer(texts, truncation=True, max_length=length)["input_ids"], np.int64)


def sentences(job: Job, repository: str, batch: int, length: int) -> Feeds:
    """Every row after the first is shorter than the one before, so that the mask matters."""
    lengths = length - np.arange(batch) * (length // (batch + 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": token_ids(job, repository, batch, length) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def voice(seconds: float) -> NDArray[np.float32]:
    """A vowel-like tone at 16 kHz: harmonics of a gliding pitch, pulsed four times a second."""
    time = np.arange(int(16000 * seconds)) / 16000
    phase = 2 * np.pi * (140 * time + 6 * np.sin(2 * np.pi * time))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    return np.asarray(0.3 * tone * np.sin(4 * np.pi * time) ** 2 + 0.01 * noise(time.size), np.float32)
