"""Runs and trains ONNX models and language models.

outputs = doppio.load("resnet50.onnx").run({"pixels": pixels})
"""

from . import _native
from .errors import (
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidFileError,
    LimitError,
    UnsupportedError,
)
from .language import Generation, LanguageModel, load_language_model
from .machine import devices, info
from .model import Model, build, load
from .network import Network, Value
from .tensor import Port, Tensor
from .training import Epoch, TrainReport, train

__version__ = _native.version

__all__ = [
    "CancelledError",
    "DeviceError",
    "Epoch",
    "Error",
    "FileError",
    "Generation",
    "InvalidArgumentError",
    "InvalidFileError",
    "LanguageModel",
    "LimitError",
    "Model",
    "Network",
    "Port",
    "Tensor",
    "TrainReport",
    "UnsupportedError",
    "Value",
    "build",
    "devices",
    "info",
    "load",
    "load_language_model",
    "train",
]
