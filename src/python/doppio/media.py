"""Images, sound and video, and making them a model's input.

An image is uint8[height,width,3] of red, green and blue. Sound is float32[channels,samples], from -1 to 1.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._options import FilePath, choose, encode_name, encode_path, log_notices, refuse_unknown, refuse_zeros
from .tensor import Port, to_native, to_numpy

_FITS = {None: 0, "stretch": 1, "crop": 2, "pad": 3, "keep": 4}
_FILTERS = {None: 0, "nearest": 1, "bilinear": 2, "bicubic": 3, "lanczos": 4}


class Frame(NamedTuple):
    image: NDArray[np.uint8]
    seconds: float


def load_image(path: FilePath, *, memory_limit: int | None = None) -> NDArray[np.uint8]:
    """Upright, with what is transparent on white."""
    return to_numpy(_native.load_image(encode_path(path), memory_limit or 0))


def save_image(path: FilePath, image: Any) -> None:
    """The path's extension names the format."""
    _native.save_image(encode_path(path), to_image(image))


def load_audio(
    path: FilePath, sample_rate: int, channels: int = 1, *, memory_limit: int | None = None
) -> NDArray[np.float32]:
    """A file's main sound, resampled and mixed."""
    sound = to_numpy(_native.load_audio(encode_path(path), sample_rate, channels, memory_limit or 0))
    log_notices()
    return sound


def save_audio(path: FilePath, sound: Any, sample_rate: int) -> None:
    """As 16-bit WAV."""
    _native.save_audio(encode_path(path), to_native(np.atleast_2d(sound)), sample_rate)


def read_video(path: FilePath, *, memory_limit: int | None = None) -> Iterator[Frame]:
    """Opens the file at once, and decodes a frame at a time."""
    video = _native.Video(encode_path(path), memory_limit or 0)

    def frames() -> Iterator[Frame]:
        while frame := video.next():
            log_notices()
            yield Frame(to_numpy(frame[0]), frame[1])

    return frames()


def to_image(image: Any, memory_limit: int | None = None) -> _native.Tensor:
    """From a path, an array, or one of Pillow's images."""
    if isinstance(image, str | os.PathLike):
        return _native.load_image(encode_path(image), memory_limit or 0)
    return to_native(np.asarray(image.convert("RGB")) if hasattr(image, "getbands") else image)


class PreprocessorOptions(TypedDict, total=False):
    """What overrides a model's files, as the command's flags do."""

    size: tuple[int, int] | None
    fit: Literal["stretch", "crop", "pad", "keep"] | None
    filter: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None
    crop: float | None
    rescale: float | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    bgr: bool
    sample_rate: int | None
    memory_limit: int | None


def _fields_of(port: Port) -> tuple[bytes, int, list[int] | None, bytes]:
    shape = None if port.shape is None else [size if isinstance(size, int) else -1 for size in port.shape]
    return encode_name(port.name), port._number, shape, encode_name(port.description)


class Preprocessor:
    """What a model's files say about its inputs and classes. Any number of threads may use one at once."""

    def __init__(self, native: _native.Preprocessor, memory_limit: int | None) -> None:
        labels, sample_rate = native.describe()
        self.labels = tuple(labels)
        self.sample_rate = sample_rate or None
        self._native = native
        self._memory_limit = memory_limit

    def image(self, image: Any, port: Port) -> NDArray[Any]:
        """A batch of one for one of the model's inputs, from a path or an array."""
        prepared = self._native.image(to_image(image, self._memory_limit), _fields_of(port))
        log_notices()
        return to_numpy(prepared)

    def audio(self, path: FilePath, port: Port) -> NDArray[Any]:
        """The same from a file's sound."""
        prepared = self._native.audio(encode_path(path), _fields_of(port))
        log_notices()
        return to_numpy(prepared)


def load_preprocessor(path: FilePath, **options: Unpack[PreprocessorOptions]) -> Preprocessor:
    """`path` is the model's."""
    refuse_unknown(options, PreprocessorOptions.__optional_keys__)
    refuse_zeros(options, ("crop", "rescale", "sample_rate"))
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    settings["fit"] = choose("fit", settings.get("fit"), _FITS)
    settings["filter"] = choose("filter", settings.get("filter"), _FILTERS)
    settings["height"], settings["width"] = settings.get("size", (0, 0))
    return Preprocessor(_native.Preprocessor(encode_path(path), settings), settings.get("memory_limit"))
