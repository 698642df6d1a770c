"""Detecting objects with an ONNX export of DETR, RT-DETR or YOLO."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    encode_path,
    encode_text,
    log_notices,
    native_options,
    refuse_unknown,
)
from .media import to_image


class Detection(NamedTuple):
    """`box` is left, top, right and bottom, in the image's pixels."""

    class_index: int
    label: str | None
    score: float
    box: tuple[float, float, float, float]


class Detector:
    """Any number of threads may use one at once."""

    def __init__(self, native: _native.Detector, memory_limit: int | None) -> None:
        self.labels = tuple(native.describe()[-1])
        self._native = native
        self._memory_limit = memory_limit

    def detect(self, image: Any, *, min_score: float = 0.5) -> list[Detection]:
        """The best first. `image` is a path, an array, or one of Pillow's images."""
        found = self._native.detect(to_image(image, self._memory_limit), min_score)
        log_notices()
        return [Detection(index, label or None, score, box) for index, label, score, box in found]


def load_detector(
    path: FilePath, *, labels: Iterable[str] = (), **options: Unpack[DeviceOptions]
) -> Detector:
    """`labels` name the classes, in place of the model's config.json."""
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    if isinstance(labels, str):
        raise TypeError("labels must be a list of names")
    native = _native.Detector(encode_path(path), native_options(options), list(map(encode_text, labels)))
    log_notices()
    return Detector(native, options.get("memory_limit"))
