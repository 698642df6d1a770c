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
from .hub import Download, pull
from .language import Generation, LanguageInfo, LanguageModel, Perplexity, load_language_model
from .machine import Device, Info, devices, info
from .model import Model, build, load
from .network import Network, Value
from .quantization import QuantizeProgress, quantize
from .tensor import Port, Tensor
from .training import Epoch, Ranks, TrainReport, train, train_adapter

__version__ = _native.version

__all__ = [
    "CancelledError",
    "Device",
    "DeviceError",
    "Download",
    "Epoch",
    "Error",
    "FileError",
    "Generation",
    "Info",
    "InvalidArgumentError",
    "InvalidFileError",
    "LanguageInfo",
    "LanguageModel",
    "LimitError",
    "Model",
    "Network",
    "Perplexity",
    "Port",
    "QuantizeProgress",
    "Ranks",
    "Tensor",
    "TrainReport",
    "UnsupportedError",
    "Value",
    "build",
    "devices",
    "info",
    "load",
    "load_language_model",
    "pull",
    "quantize",
    "train",
    "train_adapter",
]
