"""ONNX models, and their engines."""

import logging
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from . import _dtypes, _native
from .errors import Error, InvalidArgumentError
from .tensor import DEFAULT_STREAM, from_native, to_native, to_target

FilePath = str | os.PathLike[str]
Source = FilePath | bytes

_PRECISIONS = {None: 0, "fp32": 1, "fp16": 2, "bf16": 3, "tf32": 4}
_LOGGER = logging.getLogger("doppio")


class DeviceOptions(TypedDict, total=False):
    """Where and how any model computes."""

    device: str | None
    threads: int | None
    precision: Literal["fp32", "fp16", "bf16", "tf32"] | None
    reference: bool
    memory_limit: int | None


class ModelOptions(DeviceOptions, total=False):
    """Those, and what only an ONNX model has."""

    nesting_limit: int | None
    engine_dir: FilePath | None
    ignore_engines: bool
    check_weights: bool


def refuse_unknown(options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}; these are: {', '.join(sorted(known))}")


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


@dataclass(frozen=True)
class Port:
    """What a model takes or gives."""

    name: str
    _number: int = field(repr=False)
    shape: tuple[int | str | None, ...] | None = field(repr=False)
    """A dynamic dimension is its name, or None. The whole is None if any rank will do."""
    is_optional: bool = field(repr=False)
    description: str

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None for a sequence, or if the file does not say."""
        return _dtypes.to_numpy(self._number) if self._number in _dtypes.NAMES else None


def _to_inputs(inputs: Mapping[str, Any], dtypes: Mapping[str, int]) -> dict[bytes, _native.Tensor]:
    if not hasattr(inputs, "items"):
        raise TypeError(f"the inputs must map names to arrays, but are a {type(inputs).__name__}")
    tensors = {}
    for name, value in inputs.items():
        try:
            tensors[name.encode(errors="surrogateescape")] = to_native(value, dtypes.get(name, 0))
        except (BufferError, ValueError) as error:
            raise InvalidArgumentError(f'input "{name}": {error}') from error
    return tensors


class Model:
    """A loaded model. Any number of threads may run one at once."""

    def __init__(self, native: _native.Model) -> None:
        inputs, outputs, device, threads, engine = native.describe()
        self.inputs = tuple(Port(*fields) for fields in inputs)
        self.outputs = tuple(Port(*fields) for fields in outputs)
        self.device = device
        self.threads = threads
        self.engine = Path(os.fsdecode(engine)) if engine else None

        self._native = native
        self._dtypes = {port.name: port._number for port in self.inputs}
        self._output_names = [port.name for port in self.outputs]
        self._stream = DEFAULT_STREAM if device.startswith("cuda") else 0

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        into: Mapping[str, Any] | None = None,
        on_device: bool = False,
        cancelled: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """Gives each output by name: a NumPy array or, with `on_device`, a Tensor that stays on a CUDA GPU.

        `into` has arrays that outputs are written to. `cancelled` is asked now and then whether to stop.
        """
        outputs: list[Any] = self._to_targets(into) if into else [None] * len(self.outputs)
        stays_on_gpu = on_device and self._stream != 0
        self._native.run(_to_inputs(inputs, self._dtypes), outputs, self._stream, stays_on_gpu, cancelled)
        log_notices()
        return {
            name: into[name] if into and name in into else from_native(output, as_tensor=on_device)
            for name, output in zip(self._output_names, outputs, strict=True)
        }

    def _check_output_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._output_names:
                known = ", ".join(f'"{each}"' for each in self._output_names)
                raise InvalidArgumentError(f'there is no output "{name}"; the model\'s outputs are: {known}')

    def _to_targets(self, into: Mapping[str, Any]) -> list[Any]:
        self._check_output_names(into)
        targets: list[Any] = [None] * len(self.outputs)
        for name, value in into.items():
            try:
                targets[self._output_names.index(name)] = to_target(value)
            except (BufferError, ValueError) as error:
                raise InvalidArgumentError(f'the array for output "{name}": {error}') from error
        return targets


def load(source: Source, **options: Unpack[ModelOptions]) -> Model:
    """Loads an ONNX file, an engine, or the bytes of an ONNX file."""
    refuse_unknown(options, ModelOptions.__optional_keys__)
    if isinstance(source, bytes):
        # The library maps the file, and a mapping outlives its file's name.
        with tempfile.TemporaryDirectory(prefix="doppio-") as folder:
            file = Path(folder, "model.onnx")
            file.write_bytes(source)
            try:
                return load(file, **options)
            except Error as error:
                raise type(error)(str(error).removeprefix(f"{file}: ")) from None

    path = encode_path(source)
    if _native.is_language_model(path):
        raise InvalidArgumentError(f"{os.fspath(source)}: a language model needs doppio.load_language_model")
    model = Model(_native.Model(path, native_options(options)))
    log_notices()
    return model


def build(
    path: FilePath,
    samples: Iterable[Mapping[str, Any]] = (),
    *,
    force: bool = False,
    progress: Callable[[float], object] | None = None,
    **options: Unpack[ModelOptions],
) -> Path:
    """Tunes a model for the shapes of `samples`, and gives the path of its engine, which `load` finds."""
    refuse_unknown(options, ModelOptions.__optional_keys__)
    if isinstance(samples, Mapping):
        raise TypeError("samples must be a list of mappings")
    tensors = [_to_inputs(sample, {}) for sample in samples]
    engine = _native.build(encode_path(path), native_options(options), tensors, force, progress)
    log_notices()
    return Path(os.fsdecode(engine))
