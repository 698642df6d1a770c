"""ONNX models, and their engines."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from . import _native
from ._options import DeviceOptions, FilePath, encode_path, log_notices, native_options, refuse_unknown
from .errors import Error, InvalidArgumentError
from .network import Network
from .tensor import DEFAULT_STREAM, Port, from_native, to_native, to_target

Source = FilePath | bytes | Network


class ModelOptions(DeviceOptions, total=False):
    """Where and how an ONNX model computes, and what only it has."""

    nesting_limit: int | None
    engine_dir: FilePath | None
    ignore_engines: bool
    check_weights: bool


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


def to_samples(samples: Iterable[Mapping[str, Any]]) -> list[dict[bytes, _native.Tensor]]:
    if isinstance(samples, Mapping):
        raise TypeError("samples must be a list of mappings")
    return [_to_inputs(sample, {}) for sample in samples]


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

    def check_rows(self, inputs: Mapping[str, Any]) -> None:
        """Raises UnsupportedError unless the graph proves that the rows of such inputs are independent.

        If they are, inputs that differ only in their first dimension can be joined along it for one run.
        """
        self._native.check_rows(_to_inputs(inputs, self._dtypes))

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


def load(source: Source, **options: Unpack[ModelOptions]) -> Model:
    """Loads an ONNX file, an engine, the bytes of an ONNX file, or a network with its first weights."""
    refuse_unknown(options, ModelOptions.__optional_keys__)
    with as_file(source) as path:
        if _native.is_only_a_language_model(path):
            raise InvalidArgumentError(
                f"{os.fsdecode(path)}: a language model needs doppio.load_language_model"
            )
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
    engine = _native.build(encode_path(path), native_options(options), to_samples(samples), force, progress)
    log_notices()
    return Path(os.fsdecode(engine))
