"""Speech to text, with Whisper models."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    encode_name,
    encode_path,
    log_notices,
    native_options,
    refuse_unknown,
)
from .errors import InvalidArgumentError
from .tensor import to_native


@dataclass(frozen=True)
class Segment:
    """Times are in seconds. In most languages the text starts with a space."""

    start: float
    end: float
    text: str
    tokens: list[int] = field(repr=False)


@dataclass(frozen=True)
class Transcript:
    """`text` is the segments' texts, joined. `srt` and `vtt` are the segments as subtitles."""

    text: str
    language: str | None
    duration: float
    segments: list[Segment]
    srt: str = field(repr=False)
    vtt: str = field(repr=False)


def _describe_recording(recording: Any, sample_rate: int | None) -> dict[str, Any]:
    is_file = isinstance(recording, str | os.PathLike | bytes | bytearray)
    if is_file != (sample_rate is None):
        raise InvalidArgumentError(
            "a file has its own sample_rate" if is_file else "an array needs its sample_rate"
        )
    if isinstance(recording, bytes | bytearray):
        return {"contents": bytes(recording)}
    if is_file:
        return {"path": encode_path(recording)}
    sound = np.asarray(recording) if isinstance(recording, list | tuple) else recording
    return {"sound": to_native(sound), "sample_rate": sample_rate}


class Transcriber:
    """Any number of threads may use one at once."""

    def __init__(self, native: _native.Transcriber) -> None:
        self._native = native

    def transcribe(
        self,
        recording: FilePath | bytes | ArrayLike,
        sample_rate: int | None = None,
        *,
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = False,
        prompt: str | None = None,
        on_segment: Callable[[Segment], object] | None = None,
        progress: Callable[[float, float], object] | None = None,
        cancelled: Callable[[], object] | None = None,
    ) -> Transcript:
        """Takes a file's path or contents, or an array of samples with any channels on its shorter axis.

        A recording of under 30 s is one segment, unless `timestamps` is set. `progress` gets the seconds that
        are done, and all of them. `cancelled` is asked now and then whether to stop.
        """
        settings = _describe_recording(recording, sample_rate)
        settings.update(language=encode_name(language or ""), prompt=encode_name(prompt or ""))
        settings.update(translate=bool(translate), timestamps=bool(timestamps))
        try:
            text, code, duration, segments, srt, vtt = self._native.transcribe(
                settings,
                lambda fields: on_segment and on_segment(Segment(*fields)),
                progress or (lambda done, seconds: None),
                cancelled,
            )
        finally:
            log_notices()
        subtitles = srt.strings()[0], vtt.strings()[0]
        return Transcript(text, code or None, duration, [Segment(*fields) for fields in segments], *subtitles)


def load_transcriber(
    path: FilePath, *, weights: Literal["q8_0"] | None = None, **options: Unpack[DeviceOptions]
) -> Transcriber:
    """Loads a Whisper model's folder. `weights` rounds its matrices to 8 bits, which is faster."""
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    settings = native_options(options)
    if weights is not None:
        settings["weights"] = encode_name(weights)
    transcriber = Transcriber(_native.Transcriber(encode_path(path), settings))
    log_notices()
    return transcriber
