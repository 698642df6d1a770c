"""Values on a device, and how ONNX Runtime names their types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from doppio import _dtypes, _native
from doppio.tensor import Port, Tensor, from_native, to_native

from ._errors import InvalidArgument

# ONNX's names, where they are not NumPy's without the underscore.
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_TYPE_NAMES |= {"float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}

ElementType = DTypeLike | int


def element_name(number: int) -> str:
    name = _dtypes.NAMES.get(number, "undefined")
    return _TYPE_NAMES.get(name, name.replace("_", ""))


def element_number(element_type: ElementType) -> int:
    return element_type if isinstance(element_type, int) else _dtypes.from_numpy(np.dtype(element_type))


def device_name(device_type: str, device_id: int | str | None) -> str:
    return f"cuda:{max(int(device_id or 0), 0)}" if device_type == "cuda" else device_type


def _type_name(number: int, item: int = 0, key: int = 0, value: int = 0) -> str:
    if number == _dtypes.SEQUENCE:
        return f"seq({_type_name(item, 0, key, value)})"
    if number == _dtypes.MAP:
        return f"map({element_name(key)},{_type_name(value)})"
    return f"tensor({element_name(number)})"


def _type_of(native: _native.Tensor) -> str:
    if native.dtype() == _dtypes.SEQUENCE:
        return f"seq({_type_of(native.item(0)) if native.shape()[0] else _type_name(0)})"
    if native.dtype() == _dtypes.MAP:
        return _type_name(_dtypes.MAP, 0, native.item(0).dtype(), native.item(1).dtype())
    return _type_name(native.dtype())


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def describe(port: Port, sizes: dict[str, int]) -> NodeArg:
    name = _type_name(port._number, port._item_number, port._key_number, port._value_number)
    shape = [sizes.get(size, size) if isinstance(size, str) else size for size in port.shape or ()]
    return NodeArg(port.name, f"optional({name})" if port.is_optional else name, shape)


class OrtDevice:
    def __init__(self, name: str, number: int) -> None:
        self._name = name
        self._number = number

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        return cls(ort_device_name, device_id)

    def device_id(self) -> int:
        return self._number

    def device_type(self) -> int:
        return 0 if self._name == "cpu" else 1


class OrtValue:
    """A tensor on a device; or a sequence, a map or an empty optional."""

    def __init__(self, native: _native.Tensor) -> None:
        self._native = native

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """On the CPU it shares the array's memory."""
        native = to_native(numpy_obj)
        return cls(native if device_type == "cpu" else native.copy_to(device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> Self:
        """The array's bytes, as elements of another type of the same size."""
        return cls(_native.wrap_buffer(data.reshape(-1).view(np.uint8), onnx_element_type, data.shape))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        zeros = np.zeros(shape, _dtypes.to_numpy(element_number(element_type)))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(to_native(data))

    def numpy(self) -> Any:
        """A view of a tensor on the CPU, and a copy of any other."""
        is_on_host = self._native.device() == "cpu"
        return from_native(self._native if is_on_host else self._native.copy_to("cpu"), as_tensor=False)

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """On a GPU the value moves to new memory, and a binding follows it there."""
        array = data.numpy() if isinstance(data, OrtValue) else np.asarray(data)
        if element_number(array.dtype) != self.element_type() or array.size != math.prod(self.shape()):
            raise InvalidArgument(
                f"{array.dtype}{list(array.shape)} cannot fill {self.data_type()}{self.shape()}"
            )
        if self._native.device() == "cpu" and self.element_type() not in (
            _dtypes.STRING,
            *_dtypes.PACKED_BITS,
        ):
            self.numpy()[...] = array.reshape(self.shape())
        else:
            self._native = to_native(array.reshape(self.shape())).copy_to(self._native.device())

    def shape(self) -> list[int]:
        return list(self._native.shape())

    def data_type(self) -> str:
        return _type_of(self._native)

    def element_type(self) -> int:
        return self._native.dtype()

    def tensor_size_in_bytes(self) -> int:
        bits = (
            _dtypes.PACKED_BITS.get(self.element_type()) or 8 * _dtypes.to_numpy(self.element_type()).itemsize
        )
        return -(-math.prod(self.shape()) * bits // 8)

    def data_ptr(self) -> int:
        return self._native.address()

    def device_name(self) -> str:
        return self._native.device().partition(":")[0]

    def has_value(self) -> bool:
        return self._native.dtype() != _dtypes.NONE

    def is_tensor(self) -> bool:
        return self._native.dtype() in _dtypes.NAMES

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return Tensor(self._native).__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> object:
        return Tensor(self._native).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device()
