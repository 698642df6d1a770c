"""Runs ONNX models and language models.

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
from .model import Model, Port, build, load
from .tensor import Tensor

__version__ = _native.version

__all__ = [
    "CancelledError",
    "DeviceError",
    "Error",
    "FileError",
    "Generation",
    "InvalidArgumentError",
    "InvalidFileError",
    "LanguageModel",
    "LimitError",
    "Model",
    "Port",
    "Tensor",
    "UnsupportedError",
    "build",
    "devices",
    "info",
    "load",
    "load_language_model",
]
