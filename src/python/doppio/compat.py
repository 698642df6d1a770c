"""ONNX Runtime's common calls, so that a script can start with `import doppio.compat as ort`."""

import enum
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes, _native, machine
from ._options import FilePath
from .errors import CancelledError, DeviceError, InvalidArgumentError
from .model import Model, load
from .tensor import Port, Tensor

_CPU = "CPUExecutionProvider"
_BACK_ENDS = {"CUDAExecutionProvider": "cuda", "XnnpackExecutionProvider": "xnnpack", _CPU: "cpu"}

# ONNX's names, where they are not doppio's without the underscore.
_TYPE_NAMES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Of its settings, `intra_op_num_threads` counts. The others tune ONNX Runtime, and change no result."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_profiling = False
        self.log_severity_level = -1
        self.optimized_model_filepath = ""
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    def __init__(self) -> None:
        self.terminate = False
        self.log_severity_level = -1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    present = {"cpu"} | {each.name.partition(":")[0] for each in machine.devices() if each.is_available}
    return [provider for provider, back_end in _BACK_ENDS.items() if back_end in present]


def get_device() -> str:
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """doppio prints nothing at any severity."""


def _device_name(device_type: str, device_id: int | str) -> str:
    return f"cuda:{device_id}" if device_type == "cuda" else device_type


def _describe(port: Port) -> NodeArg:
    """From a description such as "optional sequence of float32[3]"."""
    words = port.description.partition("[")[0].split()
    element = _TYPE_NAMES.get(words[-1], words[-1].replace("_", ""))
    name = f"tensor({element})"
    if "sequence" in words:
        name = f"seq({name})"
    return NodeArg(port.name, f"optional({name})" if port.is_optional else name, list(port.shape or ()))


class OrtValue:
    """An array on a device."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> Self:
        tensor = Tensor(array)
        return cls(tensor if device_type == "cpu" else tensor.copy_to(_device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    def numpy(self) -> NDArray[Any]:
        return self._tensor.numpy()

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_ptr(self) -> int:
        return self._tensor._native.address()

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def is_tensor(self) -> bool:
        return True


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`."""

    def __init__(self) -> None:
        self._inputs: dict[str, object] = {}
        # A tensor to write to, or the device that a new one is wanted on.
        self._outputs: dict[str, Tensor | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: NDArray[Any]) -> None:
        self._inputs[name] = array

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._tensor

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _wrap(_device_name(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue._tensor

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = _device_name(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise InvalidArgumentError("buffer_ptr needs element_type and shape")
        else:
            self._outputs[name] = _wrap(device, element_type, shape, buffer_ptr)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(result.numpy()) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run waits for CUDA's default stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""


def _wrap(device: str, element_type: DTypeLike | int, shape: Sequence[int], address: int) -> Tensor:
    number = element_type if isinstance(element_type, int) else _dtypes.from_numpy(np.dtype(element_type))
    return Tensor(_native.wrap_address(device, number, list(shape), address, None))


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._options = sess_options or SessionOptions()
        for setting in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._options, setting):
                warnings.warn(f"doppio ignores {setting}, and writes no such file", stacklevel=2)
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model on the first of them that is available."""
        entries = [(each, {}) if isinstance(each, str) else each for each in providers or [_CPU]]
        settings = dict(entries) | dict(
            zip((name for name, _ in entries), provider_options or (), strict=False)
        )
        available = [_CPU] if list(settings) == [_CPU] else get_available_providers()
        chosen = next((name for name in settings if name in available), None)
        if chosen is None:
            raise DeviceError(f"none of {list(settings)} is available; these are: {available}")
        if chosen != entries[0][0]:
            warnings.warn(f"{entries[0][0]} is not available, so doppio uses {chosen}", stacklevel=3)

        device = _device_name(_BACK_ENDS[chosen], settings[chosen].get("device_id", 0))
        self._model: Model = load(self._source, device=device, threads=self._options.intra_op_num_threads)
        self._providers = {chosen: dict(settings[chosen]), _CPU: {}}

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return dict(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """To doppio, an input with an initialiser is a weight."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """This needs the package onnx."""
        return self._metadata

    @functools.cached_property
    def _metadata(self) -> ModelMetadata:
        import onnx

        if isinstance(self._source, bytes):
            model = onnx.load_from_string(self._source)
        else:
            model = onnx.load(self._source, format="protobuf", load_external_data=False)
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        names = output_names or [port.name for port in self._model.outputs]
        inputs = {name: x._tensor if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        results = self._run(names, inputs, run_options)
        return [results[name] for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        wanted = iobinding._outputs
        into = {name: target for name, target in wanted.items() if isinstance(target, Tensor)}
        results = self._run(list(wanted), iobinding._inputs, run_options, into=into, on_device=True)
        for name, device in wanted.items():
            if isinstance(device, str) and results[name].device != device:
                results[name] = results[name].copy_to(device)
        iobinding._results = [OrtValue(results[name]) for name in wanted]

    def _run(
        self, names: Sequence[str], inputs: Mapping[str, Any], run_options: RunOptions | None, **options: Any
    ) -> dict[str, Any]:
        self._model._check_output_names(names)
        if run_options is not None:
            if run_options.terminate:
                raise CancelledError("the run was cancelled")
            options["cancelled"] = lambda: run_options.terminate
        return self._model.run(inputs, **options)
