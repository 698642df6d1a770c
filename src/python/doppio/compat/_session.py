"""InferenceSession."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from doppio import _dtypes, _native, errors
from doppio._options import FilePath
from doppio.model import Model, load

from ._binding import IOBinding
from ._errors import InvalidArgument, InvalidGraph, NoSuchFile, translated
from ._runtime import BACK_ENDS, CPU, get_available_providers
from ._settings import RunOptions, SessionOptions
from ._values import NodeArg, OrtValue, describe, device_name

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _choose_provider(
    providers: Sequence[Provider] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, str]]:
    """The first that is available, or else the CPU."""
    entries = [(each, {}) if isinstance(each, str) else each for each in providers or [CPU]]
    settings = dict(entries) | dict(zip((name for name, _ in entries), provider_options or (), strict=False))
    first = entries[0][0]
    available = [CPU] if first == CPU else get_available_providers()
    chosen = next((name for name in settings if name in available), CPU)
    if chosen != first:
        warnings.warn(f"{first} is not available, so doppio uses {chosen}", stacklevel=4)
    return chosen, {key: str(value) for key, value in (settings.get(chosen) or {}).items()}


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        # Programs read these two.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        for setting in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._sess_options, setting):
                warnings.warn(f"doppio ignores {setting}, and writes no such file", stacklevel=2)
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again, on the first of them that is available."""
        chosen, settings = _choose_provider(providers, provider_options)
        self._model = self._load(device_name(BACK_ENDS[chosen], settings.get("device_id")))
        self._providers = {chosen: settings, CPU: {}}
        # An OrtValue in a feed takes the slow way, so that an array's way need not look for one.
        convert = self._model._convert
        self._model._convert = lambda name, x: convert(name, x._native if isinstance(x, OrtValue) else x)

    def _load(self, device: str) -> Model:
        options = self._sess_options
        if self._model_path is not None and not os.path.isfile(self._source):
            raise NoSuchFile(f"{self._model_path}: there is no such file")
        try:
            return load(
                self._source,
                files=options._files,
                folder=options._entries.get(_DATA_FOLDER) if self._model_path is None else None,
                weights={name: value._native for name, value in options._weights.items()},
                device=device,
                threads=max(options.intra_op_num_threads, 0),
            )
        except errors.InvalidArgumentError as error:
            raise InvalidGraph(*error.args) from None
        except errors.Error as error:
            raise translated(error) from None

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        return [describe(port, self._sess_options._sizes) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [describe(port, self._sess_options._sizes) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [describe(port, self._sess_options._sizes) for port in self._model.defaults]

    def get_modelmeta(self) -> ModelMetadata:
        found = self._model.metadata
        texts = (
            found.producer_name,
            found.graph_name,
            found.graph_description,
            found.domain,
            found.description,
        )
        return ModelMetadata(*texts, found.version, dict(found.properties))

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self._run(output_names, input_dict_ort_values, run_options, as_tensors=True)
        return [_on_device(result, "cpu") for result in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where the error is empty on success."""

        def finish(feed: dict[str, Any]) -> None:
            try:
                outputs, message = self._run(output_names, feed, run_options), ""
            except errors.Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=finish, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        wanted = iobinding._outputs
        if not wanted:
            raise InvalidArgument("no output is bound")
        targets = tuple(None if isinstance(place, str) else place._native for place in wanted.values())
        results = self._run(list(wanted), iobinding._inputs, run_options, targets, as_tensors=True)
        for (name, place), result in zip(wanted.items(), results, strict=True):
            iobinding._results[name] = _on_device(result, place) if isinstance(place, str) else place

    def _run(
        self,
        names: Sequence[str] | None,
        inputs: Mapping[str, Any],
        options: RunOptions | None,
        targets: tuple[_native.Tensor | None, ...] = (),
        as_tensors: bool = False,
    ) -> list[Any]:
        try:
            if options is None:
                return self._model._run(inputs, names, targets, as_tensors, None)
            if options.terminate:
                raise errors.CancelledError("the run was cancelled")
            return self._model._run(inputs, names, targets, as_tensors, lambda: options.terminate)
        except errors.Error as error:
            raise translated(error) from None


def _on_device(native: _native.Tensor, device: str) -> OrtValue:
    is_movable = native.dtype() in _dtypes.NAMES and native.dtype() != _dtypes.STRING
    return OrtValue(native.copy_to(device) if is_movable and native.device() != device else native)
