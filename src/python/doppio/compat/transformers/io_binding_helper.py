"""Between the names of ONNX Runtime's types, NumPy's types and PyTorch's."""

from typing import Any

import numpy as np

from doppio import _dtypes
from doppio.compat import InferenceSession, NodeArg
from doppio.compat._values import element_name

_NUMBERS = {f"tensor({element_name(number)})": number for number in _dtypes.NAMES}


def _number_of(ort_type: str) -> int:
    if ort_type not in _NUMBERS:
        raise ValueError(f"{ort_type} is no tensor's type")
    return _NUMBERS[ort_type]


def _type_among(ports: list[NodeArg], name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ValueError(f"the model has nothing named {name}")


def _torch_type(name: str) -> Any:
    import torch

    return getattr(torch, name)


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _number_of(ort_type)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _dtypes.to_numpy(_number_of(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(_dtypes.NAMES[_number_of(ort_type)])

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _torch_type(np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
