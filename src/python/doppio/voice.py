"""Text to speech, with Piper's voices. Sound is float32[1,samples], as `save_audio` takes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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
from .tensor import to_numpy


class SpeakOptions(TypedDict, total=False):
    """As the command's flags. `cancelled` is asked now and then whether to stop."""

    speaker: str | int | None
    speed: float | None
    noise: float | None
    sample_rate: int | None
    cancelled: Callable[[], object] | None


@dataclass(frozen=True, eq=False)
class Sentence:
    """`progress` is the share of the text that has been spoken, and 1 for the last sentence alone."""

    sound: NDArray[np.float32] = field(repr=False)
    text: str
    phonemes: str
    phoneme_ids: list[int] = field(repr=False)
    progress: float


def _settings_of(options: SpeakOptions) -> dict[str, Any]:
    refuse_unknown(options, SpeakOptions.__optional_keys__)
    refuse_zeros(options, ("speed", "sample_rate"))
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    settings["speaker"] = encode_name(str(settings.get("speaker", "")))
    return settings


class Voice:
    """Any number of threads may use one at once. It has no `speakers` if there is only one."""

    def __init__(self, native: _native.Voice) -> None:
        self.sample_rate, speakers = native.describe()
        self.speakers = tuple(speakers)
        self._native = native

    def speak(self, text: str, **options: Unpack[SpeakOptions]) -> NDArray[np.float32]:
        """The whole text's sound."""
        try:
            return to_numpy(
                self._native.speak(encode_text(text), _settings_of(options), options.get("cancelled"))
            )
        finally:
            log_notices()

    def sentences(self, text: str, **options: Unpack[SpeakOptions]) -> Iterator[Sentence]:
        """Checks the options at once, and makes each sentence's sound when it is asked for."""
        speech = _native.Speech(self._native, encode_text(text), _settings_of(options))

        def speak() -> Iterator[Sentence]:
            while fields := speech.next(options.get("cancelled")):
                log_notices()
                yield Sentence(to_numpy(fields[0]), *fields[1:])

        return speak()


def load_voice(path: FilePath, **options: Unpack[DeviceOptions]) -> Voice:
    """Loads NAME.onnx, which has NAME.onnx.json beside it."""
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    voice = Voice(_native.Voice(encode_path(path), native_options(options)))
    log_notices()
    return voice
