"""Options and names, as the extension takes them."""

import json
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, TypedDict

from . import _native
from .errors import InvalidArgumentError

FilePath = str | os.PathLike[str]

_PRECISIONS = {None: 0, "fp32": 1, "fp16": 2, "bf16": 3, "tf32": 4, "fp8": 5}
_LOGGER = logging.getLogger("doppio")


class DeviceOptions(TypedDict, total=False):
    """Where and how any model computes."""

    device: str | None
    threads: int | None
    precision: Literal["fp32", "fp16", "bf16", "tf32", "fp8"] | None
    reference: bool
    memory_limit: int | None


def refuse_unknown(options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}; these are: {', '.join(sorted(known))}")


def refuse_zeros(options: Mapping[str, object], names: Iterable[str]) -> None:
    """To the library a zero means "off" or "the default", which is not what someone who writes one means."""
    for name in names:
        if options.get(name) == 0:
            raise InvalidArgumentError(f"{name} must be more than 0")


def choose(option: str, value: object, choices: Mapping[Any, int]) -> int:
    if value not in choices:
        raise InvalidArgumentError(
            f"{option} must be one of {', '.join(filter(None, choices))}, not {value!r}"
        )
    return choices[value]


def encode_path(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{path!r} holds a null character")
    return encoded


def encode_name(name: str) -> bytes:
    if "\0" in name:
        raise InvalidArgumentError(f"{name!r} holds a null character")
    return name.encode(errors="surrogateescape")


def encode_text(text: object) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a text must be a str, not {type(text).__name__}")
    return text.encode()


def encode_json(value: object) -> bytes:
    """A string is JSON already, and None is nothing."""
    if value is None:
        return b""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()


def native_options(options: Mapping[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in options.items() if value is not None}
    settings["precision"] = choose("precision", settings.get("precision"), _PRECISIONS)
    if "device" in settings:
        # PyTorch's devices print as doppio names them.
        settings["device"] = str(settings["device"]).encode()
    if "engine_dir" in settings:
        settings["engine_dir"] = encode_path(settings["engine_dir"])
    return settings


def log_notices() -> None:
    for notice in _native.take_notices():
        _LOGGER.info("%s", notice)
