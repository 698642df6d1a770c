"""Models by their name on Hugging Face's hub."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import _native
from ._options import choose, encode_name, log_notices

_NEEDS = {"any_model": 0, "onnx_file": 1, "checkpoint": 2, "adapter": 3, "settings": 4}


@dataclass(frozen=True)
class Download:
    """The file in hand, and the bytes of all files. The total may grow, since a model can name more files."""

    file: str
    done: int
    total: int


def pull(
    name: str,
    *,
    need: Literal["any_model", "onnx_file", "checkpoint", "adapter", "settings"] = "any_model",
    progress: Callable[[Download], object] | None = None,
    cancelled: Callable[[], object] | None = None,
) -> Path:
    """Downloads the latest files of OWNER/NAME[:TYPE] into Hugging Face's cache, and gives their path.

    `cancelled` is asked now and then whether to stop. The next call goes on from there.
    """

    def report(file: str, done: int, total: int) -> bool:
        log_notices()
        if progress is not None and total > 0:
            progress(Download(file, done, total))
        return cancelled is not None and bool(cancelled())

    try:
        return Path(os.fsdecode(_native.pull(encode_name(name), choose("need", need, _NEEDS), report)))
    finally:
        log_notices()
