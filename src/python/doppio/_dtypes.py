"""doppio's element types, which have ONNX's numbers, and NumPy's."""

import functools
from typing import Any

import numpy as np

from .errors import InvalidArgumentError, UnsupportedError

STRING = 8
SEQUENCE = 1000
NONE = 1001
MAP = 1002

# The names are NumPy's, or those of ml_dtypes for the types that NumPy lacks.
NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    STRING: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
FIRST_THAT_NUMPY_LACKS = 16

# doppio packs the elements of these, but ml_dtypes gives each a byte.
PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}

_NUMBERS = {name: number for number, name in NAMES.items()}


@functools.cache
def to_numpy(number: int) -> np.dtype[Any]:
    name = NAMES[number]
    if number < FIRST_THAT_NUMPY_LACKS:
        return np.dtype(name)
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise UnsupportedError(f"NumPy has no {name}: install or upgrade the package ml_dtypes") from None
    return dtype


@functools.lru_cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSUT":
        return STRING
    if dtype.name not in _NUMBERS:
        raise InvalidArgumentError(f"no ONNX type has elements of {dtype}")
    return _NUMBERS[dtype.name]
