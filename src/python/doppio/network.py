"""Defining a network, to train it and save it as ONNX."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _dtypes, _native
from ._options import FilePath, encode_name, encode_path
from .errors import InvalidArgumentError
from .tensor import Port, to_array_of, to_native

Operand: TypeAlias = "Value | ArrayLike"
Sizes = int | Sequence[int]


def _to_tensor(value: object) -> _native.Tensor:
    """Python's floats stand for float32, an empty list for one of integers, and a dtype for its number."""
    if isinstance(value, type | np.dtype):
        value = _dtypes.from_numpy(np.dtype(value))
    is_plain = isinstance(value, float | list | tuple)
    if is_plain and (array := np.asarray(value)).dtype == np.float64:
        value = array.astype(np.float32 if array.size else np.int64)
    return to_native(value)


def _to_attributes(given: Mapping[str, object]) -> dict[bytes, _native.Tensor]:
    return {encode_name(name): _to_tensor(value) for name, value in given.items() if value is not None}


class Network:
    """An ONNX model that is being defined. A layer's first weights follow from `seed` and its name."""

    def __init__(self, *, seed: int = 0) -> None:
        self._native = _native.Network({"seed": seed})

    def input(self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike = np.float32) -> "Value":
        """A size that is a name, such as "batch", or None is dynamic."""
        sizes = [-1 if size is None or isinstance(size, str) else operator.index(size) for size in shape]
        names = [encode_name(size) if isinstance(size, str) else b"" for size in shape]
        number = _dtypes.from_numpy(np.dtype(dtype))
        return Value(self, self._native.add_input(encode_name(name), number, sizes, names))

    def constant(self, array: ArrayLike) -> "Value":
        """A copy, which training never changes."""
        return Value(self, self._native.add_constant(_to_tensor(array)))

    def parameter(self, name: str, array: ArrayLike) -> "Value":
        """A float32 copy, which training changes. A layer whose parameter has this name uses it."""
        tensor = to_native(np.asarray(array, np.float32))
        return Value(self, self._native.add_parameter(encode_name(name), tensor))

    @overload
    def op(
        self, name: str, /, *inputs: "Operand | None", outputs: None = None, **attributes: Any
    ) -> "Value": ...

    @overload
    def op(
        self, name: str, /, *inputs: "Operand | None", outputs: int, **attributes: Any
    ) -> list["Value"]: ...

    def op(
        self, name: str, /, *inputs: "Operand | None", outputs: int | None = None, **attributes: Any
    ) -> "Value | list[Value]":
        """Adds any ONNX operator. An array, list or number is a constant, and None an omitted input."""
        if outputs is not None and outputs < 1:
            raise InvalidArgumentError("outputs must be more than 0")
        operands = [None if each is None else self._index_of(each) for each in inputs]
        first = self._native.add_operator(
            encode_name(name), operands, _to_attributes(attributes), outputs or 1
        )
        return Value(self, first) if outputs is None else [Value(self, first + n) for n in range(outputs)]

    def output(self, name: str, value: "Value") -> None:
        """Training's loss is of the first output."""
        self._native.add_output(encode_name(name), self._index_of(value))

    def save(self, path: FilePath) -> None:
        """Writes ONNX, with the first weights. The file is replaced atomically."""
        self._native.save(encode_path(path))

    def _index_of(self, operand: Operand) -> int:
        value = operand if isinstance(operand, Value) else self.constant(operand)
        if value.network is not self:
            raise InvalidArgumentError("a value belongs to another network")
        return value._index


class Value:
    """A symbolic array. Each method adds to its network, and gives the result.

    Layers compute what PyTorch's do, and those of one `name` share their weights. Arithmetic broadcasts as
    NumPy's does, and makes a number or an array a constant of this value's type.
    """

    # So that NumPy leaves `array * value` to this class.
    __array_ufunc__ = None

    def __init__(self, network: Network, index: int) -> None:
        self.network = network
        self._index = index
        self._port = Port(*network._native.describe(index))

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A dynamic size is its name, or None. The whole is None if the rank is not known."""
        return self._port.shape

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self._port.dtype

    def __repr__(self) -> str:
        return f"<doppio.Value {self._port.description}>"

    def linear(self, features: int, *, bias: bool = True, name: str | None = None) -> "Value":
        """On the last axis."""
        return self._layer("linear", features=features, bias=bias, name=name)

    def conv(
        self,
        channels: int,
        kernel: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        name: str | None = None,
    ) -> "Value":
        """On [batch, channels, ...], as the pools and batch_norm are."""
        window = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        return self._layer("conv", channels=channels, groups=groups, bias=bias, name=name, **window)

    def max_pool(self, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0) -> "Value":
        """The stride is the kernel's size by default."""
        return self._layer("max_pool", kernel=kernel, stride=stride, padding=padding)

    def average_pool(self, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0) -> "Value":
        """The stride is the kernel's size by default, and the padding counts as zeros."""
        return self._layer("average_pool", kernel=kernel, stride=stride, padding=padding)

    def batch_norm(self, *, epsilon: float = 1e-5, momentum: float = 0.1, name: str | None = None) -> "Value":
        return self._layer("batch_norm", epsilon=epsilon, momentum=momentum, name=name)

    def layer_norm(self, *, epsilon: float = 1e-5, bias: bool = True, name: str | None = None) -> "Value":
        """On the last axis."""
        return self._layer("layer_norm", epsilon=epsilon, bias=bias, name=name)

    def embedding(self, count: int, features: int, *, name: str | None = None) -> "Value":
        """Looks each integer up in a table of `count` rows."""
        return self._layer("embedding", count=count, features=features, name=name)

    def attention(
        self, heads: int, *, causal: bool = False, bias: bool = True, name: str | None = None
    ) -> "Value":
        """Self-attention on [batch, length, features], with its projections."""
        return self._layer("attention", heads=heads, causal=causal, bias=bias, name=name)

    def dropout(self, rate: float) -> "Value":
        """It drops only in training."""
        return self._layer("dropout", rate=rate)

    def positions(self) -> "Value":
        """0, 1, ... for each place on axis 1."""
        return self._layer("positions")

    def relu(self) -> "Value":
        return self.network.op("Relu", self)

    def gelu(self) -> "Value":
        return self.network.op("Gelu", self)

    def sigmoid(self) -> "Value":
        return self.network.op("Sigmoid", self)

    def tanh(self) -> "Value":
        return self.network.op("Tanh", self)

    def softmax(self, axis: int = -1) -> "Value":
        return self.network.op("Softmax", self, axis=axis)

    def flatten(self) -> "Value":
        """To [batch, everything else]."""
        return self.network.op("Flatten", self)

    def reshape(self, shape: Sequence[int]) -> "Value":
        """A size of 0 keeps that of the same axis, and one of -1 takes what is left."""
        return self.network.op("Reshape", self, shape)

    def transpose(self, axes: Sequence[int]) -> "Value":
        """Axis i of the result is axes[i] of this."""
        return self.network.op("Transpose", self, perm=axes)

    def mean(self, axes: Sizes) -> "Value":
        """The result lacks those axes."""
        return self.network.op("ReduceMean", self, np.atleast_1d(axes).tolist(), keepdims=0)

    def __add__(self, other: Operand) -> "Value":
        return self.network.op("Add", self, self._like(other))

    def __radd__(self, other: ArrayLike) -> "Value":
        return self._like(other) + self

    def __sub__(self, other: Operand) -> "Value":
        return self.network.op("Sub", self, self._like(other))

    def __rsub__(self, other: ArrayLike) -> "Value":
        return self._like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.network.op("Mul", self, self._like(other))

    def __rmul__(self, other: ArrayLike) -> "Value":
        return self._like(other) * self

    def __truediv__(self, other: Operand) -> "Value":
        return self.network.op("Div", self, self._like(other))

    def __rtruediv__(self, other: ArrayLike) -> "Value":
        return self._like(other) / self

    def __matmul__(self, other: Operand) -> "Value":
        return self.network.op("MatMul", self, self._like(other))

    def __rmatmul__(self, other: ArrayLike) -> "Value":
        return self._like(other) @ self

    def __neg__(self) -> "Value":
        return self.network.op("Neg", self)

    def _like(self, other: Operand) -> "Value":
        if isinstance(other, Value):
            return other
        return self.network.constant(to_array_of(other, _dtypes.to_numpy(self._port._number)))

    def _layer(self, kind: str, **options: object) -> "Value":
        index = self.network._native.add_layer(kind.encode(), self._index, _to_attributes(options))
        return Value(self.network, index)
