"""Python's values as doppio's tensors, and back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes, _native
from .errors import InvalidArgumentError

# CUDA's legacy default stream, to DLPack and to the driver. A producer makes it wait for the tensor, and a
# run waits for it.
DEFAULT_STREAM = 1

_DLPACK_VERSION = (1, 1)
_DLPACK_CUDA_DEVICES = (2, 13)


@dataclass(frozen=True)
class Port:
    """What a model takes or gives."""

    name: str
    _number: int = field(repr=False)
    shape: tuple[int | str | None, ...] | None = field(repr=False)
    """A dynamic dimension is its name, or None. The whole is None if any rank will do."""
    is_optional: bool = field(repr=False)
    description: str
    _item_number: int = field(default=0, repr=False)
    _key_number: int = field(default=0, repr=False)
    _value_number: int = field(default=0, repr=False)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None for a sequence or a map, or if the file does not say."""
        return _dtypes.to_numpy(self._number) if self._number in _dtypes.NAMES else None


class Tensor:
    """An array in a device's memory or the host's. `torch.from_dlpack` and its like take it with no copy."""

    def __init__(self, value: object) -> None:
        """Shares the memory of a NumPy array, or of anything that has `__dlpack__`."""
        self._native = to_native(value)
        if self._native.dtype() not in _dtypes.NAMES:
            raise InvalidArgumentError(f"{value!r} is not an array")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._native.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.to_numpy(self._native.dtype())

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._native.device()

    def copy_to(self, device: str) -> "Tensor":
        """A copy on that device."""
        return Tensor(self._native.copy_to(device))

    def numpy(self) -> NDArray[Any]:
        """A view of a tensor on the host, and a copy of any other."""
        return to_numpy(self._native if self.device == "cpu" else self._native.copy_to("cpu"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and (self.device != "cpu" or (dtype is not None and self.dtype != dtype)):
            raise InvalidArgumentError(f"NumPy cannot view {self!r} without a copy")
        return self.numpy().astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A run has finished when it returns, so no stream has to wait."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the tensor is on {self.device}; its method `copy_to` copies it")
        native = self._native.copy_to(self.device) if copy else self._native
        return native.to_dlpack(max_version is not None and max_version[0] >= _DLPACK_VERSION[0])

    def __repr__(self) -> str:
        name = _dtypes.NAMES[self._native.dtype()]
        return f"<doppio.Tensor {name}{list(self.shape)} on {self.device}>"


def to_native(value: Any, wanted: int = 0) -> _native.Tensor:
    """Shares the value's memory if it can. `wanted` says what Python's lists and numbers stand for."""
    if isinstance(value, np.ndarray):
        return _from_array(value)
    if isinstance(value, _native.Tensor):
        return value
    if isinstance(value, Tensor):
        return value._native
    if value is None:
        return _native.create_none()
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, is_written=False) or _from_strided(value)
    if wanted == _dtypes.SEQUENCE and isinstance(value, list | tuple):
        return _native.create_sequence(tuple(to_native(item) for item in value))
    if isinstance(value, np.generic) or wanted not in _dtypes.NAMES:
        return _from_array(np.asarray(value))
    return _from_array(to_array_of(value, _dtypes.to_numpy(wanted)))


def to_input(value: Any, port: Port) -> _native.Tensor:
    """As `to_native`, with the types that the port declares for a map or a sequence."""
    if port._number == _dtypes.MAP and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if port._key_number and isinstance(value, Mapping):
        keys, values = list(value), list(value.values())
        return _native.create_map(to_native(keys, port._key_number), to_native(values, port._value_number))
    if port._item_number == _dtypes.MAP and isinstance(value, list | tuple):
        return _native.create_sequence(tuple(to_input(item, port) for item in value))
    return to_native(value, port._number)


def to_target(value: Any) -> _native.Tensor:
    """The value's own memory, for a run to write to."""
    if isinstance(value, np.ndarray):
        number = _dtypes.from_numpy(value.dtype)
        is_plain = number != _dtypes.STRING and number not in _dtypes.PACKED_BITS
        if is_plain and value.flags.carray and value.dtype.isnative:
            return _from_array(value)
    elif isinstance(value, Tensor):
        return value._native
    elif hasattr(value, "__dlpack__") and (shared := _from_dlpack(value, is_written=True)):
        return shared
    raise InvalidArgumentError("it must be a writable, contiguous array of numbers")


def from_native(native: _native.Tensor, as_tensor: bool) -> Any:
    number = native.dtype()
    if number == _dtypes.NONE:
        return None
    if number == _dtypes.SEQUENCE:
        return [from_native(native.item(index), as_tensor=as_tensor) for index in range(native.shape()[0])]
    if number == _dtypes.MAP:
        return dict(zip(to_numpy(native.item(0)).tolist(), to_numpy(native.item(1)).tolist(), strict=True))
    return Tensor(native) if as_tensor else to_numpy(native)


def to_numpy(native: _native.Tensor) -> NDArray[Any]:
    """A view of a tensor on the host."""
    number = native.dtype()
    if number == _dtypes.STRING:
        return np.array(native.strings(), object).reshape(native.shape())
    if number in _dtypes.PACKED_BITS:
        return _unpack(native, _dtypes.PACKED_BITS[number]).view(_dtypes.to_numpy(number))
    return np.ndarray(native.shape(), _dtypes.to_numpy(number), _bytes_of(native))


def _bytes_of(native: Any) -> memoryview:
    return memoryview(native)


def to_array_of(value: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O":
        return np.array(value, object)
    given = np.asarray(value)
    if given.dtype.kind not in "biufc":
        return given
    converted = given.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(converted, given):
        raise InvalidArgumentError(f"{dtype} cannot hold its values")
    return converted


def _from_array(array: NDArray[Any]) -> _native.Tensor:
    number = _dtypes.from_numpy(array.dtype)
    if number == _dtypes.STRING:
        return _native.create_strings([_encode(element) for element in array.flat], array.shape)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if number < _dtypes.FIRST_THAT_NUMPY_LACKS:
        return _native.wrap_buffer(array, number, array.shape)

    # The buffer protocol cannot describe the types of ml_dtypes.
    codes = array.reshape(-1).view(np.uint8)
    if number in _dtypes.PACKED_BITS:
        codes = _pack(codes, _dtypes.PACKED_BITS[number])
    return _native.wrap_buffer(codes, number, array.shape)


def _encode(element: object) -> bytes:
    if isinstance(element, str):
        return element.encode(errors="surrogateescape")
    if not isinstance(element, bytes):
        raise InvalidArgumentError(f"it holds a {type(element).__name__}, but must hold numbers or strings")
    return bytes(element)


def _pack(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    each = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each, bitorder="little")


def _unpack(native: _native.Tensor, bits: int) -> NDArray[np.uint8]:
    count = math.prod(native.shape())
    each = np.unpackbits(np.frombuffer(_bytes_of(native), np.uint8), count=count * bits, bitorder="little")
    return np.packbits(each.reshape(count, bits), axis=1, bitorder="little").reshape(native.shape())


def _from_dlpack(value: Any, *, is_written: bool) -> _native.Tensor | None:
    stream = DEFAULT_STREAM if value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES else None
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:
        # It predates version 1.
        capsule = value.__dlpack__(stream=stream)
    return _native.from_dlpack(capsule, is_written)


def _from_strided(value: Any) -> _native.Tensor:
    if hasattr(value, "contiguous") and (copy := _from_dlpack(value.contiguous(), is_written=False)):
        return copy
    if value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES:
        raise InvalidArgumentError("a tensor on a device must be contiguous")
    return _from_array(np.from_dlpack(value))
