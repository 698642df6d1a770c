"""ONNX models, and their engines."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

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
from .errors import Error, InvalidArgumentError
from .network import Network
from .tensor import DEFAULT_STREAM, Port, from_native, to_input, to_native, to_target

Source = FilePath | bytes | Network


class ModelOptions(DeviceOptions, total=False):
    """Where and how an ONNX model computes, and what only it has."""

    nesting_limit: int | None
    engine_dir: FilePath | None
    ignore_engines: bool
    check_weights: bool


@dataclass(frozen=True)
class Metadata:
    """What an ONNX file says about itself."""

    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    properties: dict[str, str]


def _to_input(ports: Mapping[str, Port], name: str, value: Any) -> tuple[bytes, _native.Tensor]:
    try:
        return encode_name(name), to_input(value, ports[name]) if name in ports else to_native(value)
    except (BufferError, ValueError) as error:
        raise InvalidArgumentError(f'input "{name}": {error}') from error


def _as_dict(inputs: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(inputs, "items"):
        raise TypeError(f"the inputs must map names to arrays, but are a {type(inputs).__name__}")
    return inputs if isinstance(inputs, dict) else dict(inputs.items())


def _to_inputs(inputs: Mapping[str, Any], ports: Mapping[str, Port]) -> dict[bytes, _native.Tensor]:
    return dict(_to_input(ports, name, value) for name, value in _as_dict(inputs).items())


def to_samples(samples: Iterable[Mapping[str, Any]]) -> list[dict[bytes, _native.Tensor]]:
    if isinstance(samples, Mapping):
        raise TypeError("samples must be a list of mappings")
    return [_to_inputs(sample, {}) for sample in samples]


class Model:
    """A loaded model. Any number of threads may run one at once."""

    def __init__(self, native: _native.Model) -> None:
        inputs, outputs, defaults, device, threads, engine = native.describe()
        self.inputs = tuple(Port(*fields) for fields in inputs)
        self.outputs = tuple(Port(*fields) for fields in outputs)
        self.defaults = tuple(Port(*fields) for fields in defaults)
        self.metadata = Metadata(*native.metadata())
        self.device = device
        self.threads = threads
        self.engine = Path(os.fsdecode(engine)) if engine else None

        self._native = native
        self._ports = {port.name: port for port in self.inputs + self.defaults}
        self._convert: Callable[[str, Any], tuple[bytes, _native.Tensor]] = functools.partial(
            _to_input, self._ports
        )
        self._output_names = {port.name: encode_name(port.name) for port in self.outputs}
        self._stream = DEFAULT_STREAM if device.startswith("cuda") else 0

    def load_inputs(self, path: FilePath, *, memory_limit: int | None = None) -> dict[str, Any]:
        """The arrays of a .npz file, under the names of their inputs. arr_0, arr_1 and so on go in order."""
        tensors = zip(
            self.inputs, self._native.load_inputs(encode_path(path), memory_limit or 0), strict=True
        )
        return {
            port.name: from_native(tensor, as_tensor=False) for port, tensor in tensors if tensor is not None
        }

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Sequence[str] | None = None,
        into: Mapping[str, Any] | None = None,
        on_device: bool = False,
        cancelled: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """Gives each output by name: a NumPy array or, with `on_device`, a Tensor that stays on a CUDA GPU.

        `outputs` names the only ones to compute. `into` has arrays that outputs are written to. `cancelled`
        is asked now and then whether to stop.
        """
        if isinstance(outputs, str):
            raise TypeError("outputs must be a list of names")
        names = list(self._output_names if outputs is None else outputs)
        if not names:
            return {}
        into = into or {}
        if unwanted := [name for name in into if self._encode_output(name) and name not in names]:
            raise InvalidArgumentError(
                f'there is an array for output "{unwanted[0]}", which is not among `outputs`'
            )
        targets = tuple(_to_target(name, into[name]) if name in into else None for name in names)
        results = self._run(inputs, outputs, targets, on_device, cancelled)
        return {
            name: into[name] if name in into else from_native(result, as_tensor=True) if on_device else result
            for name, result in zip(names, results, strict=True)
        }

    def _run(
        self,
        inputs: Mapping[str, Any],
        names: Sequence[str] | None,
        targets: tuple[_native.Tensor | None, ...],
        as_tensors: bool,
        cancelled: Callable[[], object] | None,
    ) -> list[Any]:
        wanted = tuple(map(self._encode_output, names)) if names else ()
        given = inputs if type(inputs) is dict else _as_dict(inputs)
        results = self._native.run(given, self._convert, wanted, targets, self._stream, as_tensors, cancelled)
        log_notices()
        return results

    def check_rows(self, inputs: Mapping[str, Any]) -> None:
        """Raises UnsupportedError unless the graph proves that the rows of such inputs are independent.

        If they are, inputs that differ only in their first dimension can be joined along it for one run.
        """
        self._native.check_rows(_to_inputs(inputs, self._ports))

    def _encode_output(self, name: str) -> bytes:
        if name not in self._output_names:
            known = ", ".join(f'"{each}"' for each in self._output_names)
            raise InvalidArgumentError(f'there is no output "{name}"; the model\'s outputs are: {known}')
        return self._output_names[name]


def _to_target(name: str, value: Any) -> _native.Tensor:
    try:
        return to_target(value)
    except (BufferError, ValueError) as error:
        raise InvalidArgumentError(f'the array for output "{name}": {error}') from error


@contextmanager
def as_file(source: Source) -> Iterator[bytes]:
    """The path of a file with the model. The library maps it, and a mapping outlives its file's name."""
    if not isinstance(source, bytes | Network):
        yield encode_path(source)
        return
    with tempfile.TemporaryDirectory(prefix="doppio-") as folder:
        file = Path(folder, "model.onnx")
        if isinstance(source, Network):
            source.save(file)
        else:
            file.write_bytes(source)
        try:
            yield encode_path(file)
        except Error as error:
            error.args = (str(error).removeprefix(f"{file}: "),)
            raise


def _describe_parts(
    source: bytes | FilePath, files: Mapping[str, Any], folder: FilePath | None, weights: Mapping[str, Any]
) -> dict[str, Any]:
    parts: dict[str, Any] = {"data": source} if isinstance(source, bytes) else {"path": encode_path(source)}
    if folder is not None:
        parts["folder"] = encode_path(folder)
    contents = {encode_name(name): to_native(np.frombuffer(data, np.uint8)) for name, data in files.items()}
    return parts | {"files": contents, "weights": _to_inputs(weights, {})}


def load(
    source: Source,
    *,
    files: Mapping[str, Any] | None = None,
    folder: FilePath | None = None,
    weights: Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> Model:
    """Loads an ONNX file, an engine, the bytes of an ONNX file, or a network with its first weights.

    `files` has the bytes of external data by location, and `folder` is where a model in bytes has the rest.
    `weights` replace the initialisers of their names.
    """
    refuse_unknown(options, ModelOptions.__optional_keys__)
    with nullcontext(source) if isinstance(source, bytes) else as_file(source) as found:
        if isinstance(source, bytes) or files or weights or folder is not None:
            origin = source if isinstance(source, bytes) else os.fsdecode(found)
            parts = _describe_parts(origin, files or {}, folder, weights or {})
            model = Model(_native.Model(parts, native_options(options)))
        elif _native.is_only_a_language_model(found):
            raise InvalidArgumentError(
                f"{os.fsdecode(found)}: a language model needs doppio.load_language_model"
            )
        else:
            model = Model(_native.Model(found, native_options(options)))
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
    engine = _native.build(encode_path(path), native_options(options), to_samples(samples), force, progress)
    log_notices()
    return Path(os.fsdecode(engine))
