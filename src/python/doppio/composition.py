"""Music and sounds from a description, with Stable Audio 3."""

import secrets
from collections.abc import Callable
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    encode_path,
    encode_text,
    log_notices,
    native_options,
    refuse_unknown,
    refuse_zeros,
)
from .tensor import to_numpy


class Composer:
    """Any number of threads may use one at once."""

    sample_rate = 44100

    def __init__(self, native: _native.Composer) -> None:
        self._native = native

    def compose(
        self,
        prompt: str,
        *,
        seconds: float = 30,
        steps: int = 8,
        seed: int | None = None,
        progress: Callable[[float], object] | None = None,
        cancelled: Callable[[], object] | None = None,
    ) -> NDArray[np.float32]:
        """Gives float32[2,samples], as `save_audio` takes it. Without a `seed`, each sound is new.

        `progress` gets the share that is done. `cancelled` is asked now and then whether to stop.
        """
        settings = {
            "seconds": seconds,
            "steps": steps,
            "seed": secrets.randbits(64) if seed is None else seed,
        }
        refuse_zeros(settings, ["seconds", "steps"])
        try:
            sound = self._native.compose(
                encode_text(prompt), settings, progress or (lambda done: None), cancelled
            )
        finally:
            log_notices()
        return to_numpy(sound)


def load_composer(
    path: FilePath,
    *,
    engine_dir: FilePath | None = None,
    ignore_engines: bool = False,
    **options: Unpack[DeviceOptions],
) -> Composer:
    """Loads the ONNX pipeline in a folder or on the hub. A :TYPE, such as :sm-sfx, chooses a model."""
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    settings = native_options({**options, "engine_dir": engine_dir, "ignore_engines": ignore_engines})
    composer = Composer(_native.Composer(encode_path(path), settings))
    log_notices()
    return composer
