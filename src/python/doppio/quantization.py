"""Writing a copy of a model with smaller weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from . import _native
from ._options import FilePath, encode_name, encode_path, log_notices, native_options, refuse_unknown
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
    bits_per_weight: float = 0,
    max_error: float = 0,
    progress: Callable[[QuantizeProgress], object] | None = None,
    **options: Unpack[ModelOptions],
) -> None:
    """Writes ONNX for ONNX, which `samples` calibrate, or GGUF for a language model, with `progress`."""
    refuse_unknown(options, ModelOptions.__optional_keys__)
    settings = native_options(options)
    settings.update(type=encode_name(type), bits_per_weight=bits_per_weight, max_error=max_error)

    def report(*figures: Any) -> None:
        if progress is not None:
            progress(QuantizeProgress(*figures))

    _native.quantize(encode_path(path), encode_path(output_path), settings, to_samples(samples), report)
    log_notices()
