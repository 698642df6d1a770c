"""Writing a copy of a model with smaller weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    encode_name,
    encode_path,
    log_notices,
    native_options,
    refuse_unknown,
    refuse_zeros,
)
from .model import ModelOptions, to_samples


@dataclass(frozen=True)
class QuantizeProgress:
    """The share of the work that is done. The rest is given once for each tensor, when it is written."""

    fraction: float
    tensor: str | None = None
    type: str | None = None
    weights: int = 0
    bytes: int = 0
    error: float = 0
    """The norm of the change, over the tensor's."""


def quantize(
    path: FilePath,
    output_path: FilePath,
    samples: Iterable[Mapping[str, Any]] = (),
    *,
    type: str = "int8",
    imatrix: FilePath | None = None,
    adapter: FilePath | None = None,
    bits_per_weight: float = 0,
    max_error: float = 0,
    progress: Callable[[QuantizeProgress], object] | None = None,
    **options: Unpack[ModelOptions],
) -> None:
    """Writes ONNX for ONNX, which `samples` calibrate, or GGUF for a language model, with `progress`.

    `adapter` is a LoRA adapter to merge into a language model.
    """
    refuse_unknown(options, ModelOptions.__optional_keys__)
    settings = native_options(options)
    settings.update(type=encode_name(type), bits_per_weight=bits_per_weight, max_error=max_error)
    if imatrix is not None:
        settings["imatrix"] = encode_path(imatrix)
    if adapter is not None:
        settings["adapter"] = encode_path(adapter)

    def report(*figures: Any) -> None:
        if progress is not None:
            progress(QuantizeProgress(*figures))

    _native.quantize(encode_path(path), encode_path(output_path), settings, to_samples(samples), report)
    log_notices()


def write_imatrix(
    path: FilePath,
    text: str,
    output_path: FilePath,
    *,
    chunk_length: int | None = None,
    max_chunks: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Unpack[DeviceOptions],
) -> None:
    """Runs a language model on a text, and writes the importance matrix that `quantize` takes as `imatrix`.

    After each chunk, by default of 512 tokens, `progress` is told how many are done and how many there are.
    """
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    refuse_zeros({"chunk_length": chunk_length, "max_chunks": max_chunks}, ("chunk_length", "max_chunks"))
    settings = native_options(options) | {"chunk_length": chunk_length or 0, "max_chunks": max_chunks or 0}
    _native.write_imatrix(
        encode_path(path), text.encode(), encode_path(output_path), settings, progress or (lambda *_: None)
    )
    log_notices()
