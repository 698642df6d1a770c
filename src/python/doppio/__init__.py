"""Runs and trains ONNX models and language models.

outputs = doppio.load("resnet50.onnx").run({"pixels": pixels})
"""

from . import _native
from .composition import Composer, load_composer
from .detection import Detection, Detector, load_detector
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
from .generation import Generation, Piece, TokenScore, ToolCall
from .hub import Download, pull
from .language import LanguageInfo, LanguageModel, MemoryUse, Perplexity, Prompt, load_language_model
from .machine import Device, Info, devices, info
from .media import (
    Frame,
    Preprocessor,
    load_audio,
    load_image,
    load_preprocessor,
    read_video,
    save_audio,
    save_image,
)
from .model import Metadata, Model, build, load
from .network import Network, Value
from .quantization import QuantizeProgress, quantize, write_imatrix
from .state import State
from .tasks import Classifier, Embedder, TruncationWarning, load_classifier, load_embedder
from .tensor import Port, Tensor
from .tokenizer import EncodedText, Tokenizer, load_tokenizer
from .training import Epoch, Ranks, TrainReport, train, train_adapter, train_classifier, train_language_model
from .transcription import Segment, Transcriber, Transcript, load_transcriber
from .voice import Sentence, Voice, load_voice

__version__ = _native.version

__all__ = [
    "CancelledError",
    "Classifier",
    "Composer",
    "Detection",
    "Detector",
    "Device",
    "DeviceError",
    "Download",
    "Embedder",
    "EncodedText",
    "Epoch",
    "Error",
    "FileError",
    "Frame",
    "Generation",
    "Info",
    "InvalidArgumentError",
    "InvalidFileError",
    "LanguageInfo",
    "LanguageModel",
    "LimitError",
    "MemoryUse",
    "Metadata",
    "Model",
    "Network",
    "Perplexity",
    "Piece",
    "Port",
    "Preprocessor",
    "Prompt",
    "QuantizeProgress",
    "Ranks",
    "Segment",
    "Sentence",
    "State",
    "Tensor",
    "TokenScore",
    "Tokenizer",
    "ToolCall",
    "TrainReport",
    "Transcriber",
    "Transcript",
    "TruncationWarning",
    "UnsupportedError",
    "Value",
    "Voice",
    "build",
    "devices",
    "info",
    "load",
    "load_audio",
    "load_classifier",
    "load_composer",
    "load_detector",
    "load_embedder",
    "load_image",
    "load_language_model",
    "load_preprocessor",
    "load_tokenizer",
    "load_transcriber",
    "load_voice",
    "pull",
    "quantize",
    "read_video",
    "save_audio",
    "save_image",
    "train",
    "train_adapter",
    "train_classifier",
    "train_language_model",
    "write_imatrix",
]
