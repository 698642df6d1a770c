"""Embedding, classifying and reranking, from a hub folder, a GGUF file or an ONNX export."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    encode_name,
    encode_path,
    encode_text,
    log_notices,
    native_options,
    refuse_unknown,
    refuse_zeros,
)
from .media import to_image
from .tensor import to_numpy

Rows = NDArray[np.float32]

# So many images are decoded at a time.
_IMAGES_AT_ONCE = 32


class TruncationWarning(UserWarning):
    """Texts were longer than the model takes, and were cut. `lengths` has their tokens, by their indices."""

    def __init__(self, lengths: dict[int, int], limit: int) -> None:
        count = "1 text was" if len(lengths) == 1 else f"{len(lengths)} texts were"
        super().__init__(f"{count} cut to {limit} tokens; the longest had {max(lengths.values())}")
        self.lengths = lengths


class TextOptions(TypedDict, total=False):
    """`progress` is told how many texts are done."""

    prompt: str | None
    prompt_name: str | None
    max_tokens: int | None
    progress: Callable[[int], object] | None


class VectorOptions(TypedDict, total=False):
    """An embedding is cut to `dimensions`, and then scaled to length 1."""

    dimensions: int | None
    normalize: bool


class EmbedOptions(TextOptions, VectorOptions, total=False):
    """Both kinds."""


def _call_settings(options: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any]:
    refuse_unknown(options, known)
    refuse_zeros(options, ("max_tokens", "dimensions"))
    given = {name: value for name, value in options.items() if value is not None}
    return given | {name: encode_name(given[name]) for name in ("prompt", "prompt_name") if name in given}


def _encode_all(texts: str | Iterable[str]) -> list[bytes]:
    return [encode_text(text) for text in ([texts] if isinstance(texts, str) else texts)]


class _Task:
    def __init__(self, native: _native.Embedder | _native.Classifier, options: DeviceOptions) -> None:
        self.takes_text, self.takes_images, self.max_tokens, self._labels = native.describe()
        self._memory_limit = options.get("memory_limit")
        log_notices()

    def _rows_of_texts(
        self, results: tuple[_native.Tensor, _native.Tensor], settings: Mapping[str, Any]
    ) -> Rows:
        log_notices()
        limit = settings.get("max_tokens", self.max_tokens)
        lengths = to_numpy(results[1])
        if cut := {int(index): int(lengths[index]) for index in np.flatnonzero(lengths > limit)}:
            warnings.warn(TruncationWarning(cut, limit), stacklevel=3)
        return to_numpy(results[0])

    def _rows_of_images(self, images: Any, run: Callable[[list[_native.Tensor]], _native.Tensor]) -> Rows:
        is_one = (
            isinstance(images, str | os.PathLike)
            or hasattr(images, "getbands")
            or getattr(images, "ndim", 0) == 3
        )
        rest = (to_image(image, self._memory_limit) for image in ([images] if is_one else images))
        parts = []
        while some := list(itertools.islice(rest, _IMAGES_AT_ONCE)):
            parts.append(to_numpy(run(some)))
        log_notices()
        rows = np.concatenate(parts) if parts else np.zeros((0, 0), np.float32)
        return rows[0] if is_one else rows


class Embedder(_Task):
    """Gives a row for each input, or a vector for one that is not in a list. Threads may share it."""

    def __init__(self, native: _native.Embedder, options: DeviceOptions) -> None:
        super().__init__(native, options)
        self._native = native

    def embed(self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]) -> Rows:
        """As sentence-transformers' `encode`. A text that is cut gives a TruncationWarning."""
        settings = _call_settings(options, EmbedOptions.__optional_keys__)
        results = self._native.embed_texts(_encode_all(texts), settings, settings.get("progress"))
        rows = self._rows_of_texts(results, settings)
        return rows[0] if isinstance(texts, str) else rows

    def embed_images(self, images: Any, **options: Unpack[VectorOptions]) -> Rows:
        """Each is a path, an array, or one of Pillow's images."""
        settings = _call_settings(options, VectorOptions.__optional_keys__)
        return self._rows_of_images(images, lambda some: self._native.embed_images(some, settings))


class Classifier(_Task):
    """Gives a score for each of `labels`: a row for each input, as an Embedder does. Threads may share it."""

    def __init__(self, native: _native.Classifier, options: DeviceOptions) -> None:
        super().__init__(native, options)
        self.labels = tuple(self._labels)
        self._native = native

    def classify(
        self,
        texts: str | Iterable[str],
        seconds: str | Iterable[str] | None = None,
        **options: Unpack[TextOptions],
    ) -> Rows:
        """As transformers' pipeline. `seconds` has the other text of each pair."""
        settings = _call_settings(options, TextOptions.__optional_keys__)
        firsts = _encode_all(texts)
        others = [] if seconds is None else _encode_all(seconds)
        if seconds is not None and len(others) != len(firsts):
            raise ValueError(f"there are {len(firsts)} texts, but {len(others)} second texts")
        results = self._native.classify_texts(firsts, others, settings, settings.get("progress"))
        rows = self._rows_of_texts(results, settings)
        return rows[0] if isinstance(texts, str) else rows

    def classify_images(self, images: Any) -> Rows:
        """Each is a path, an array, or one of Pillow's images."""
        return self._rows_of_images(images, self._native.classify_images)

    def rerank(self, query: str, texts: str | Iterable[str], **options: Unpack[TextOptions]) -> Rows:
        """Each text's score, as sentence-transformers' CrossEncoder gives it."""
        settings = _call_settings(options, TextOptions.__optional_keys__)
        results = self._native.rerank(
            encode_text(query), _encode_all(texts), settings, settings.get("progress")
        )
        return self._rows_of_texts(results, settings)


def load_embedder(path: FilePath, **options: Unpack[DeviceOptions]) -> Embedder:
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    return Embedder(_native.Embedder(encode_path(path), native_options(options), []), options)


def load_classifier(
    path: FilePath,
    *,
    labels: Iterable[str] = (),
    label_template: str | None = None,
    **options: Unpack[DeviceOptions],
) -> Classifier:
    """A model such as CLIP needs `labels`, and compares an image with each in place of the template's {}."""
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    settings = native_options(options)
    if label_template is not None:
        settings["label_template"] = encode_name(label_template)
    return Classifier(_native.Classifier(encode_path(path), settings, _encode_all(labels)), options)
