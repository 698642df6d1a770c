"""I/O binding."""

import copy
from collections.abc import Sequence
from typing import Any

from doppio import _native

from ._errors import InvalidArgument
from ._values import ElementType, OrtValue, device_name, element_number


def _wrap(device: str, element_type: ElementType, shape: Sequence[int], address: int) -> OrtValue:
    return OrtValue(_native.wrap_address(device, element_number(element_type), list(shape), address, None))


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. One value may be both a past and a present."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        # A value to write to, or the device that a new one is wanted on.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _wrap(device_name(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, _wrap(device, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        return [self._results[name] for name in self._outputs if name in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(result.numpy()) for result in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run waits for CUDA's default stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""
