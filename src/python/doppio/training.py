"""Training an ONNX model, a network, a classifier of texts, or an adapter for a language model."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from . import _native
from ._options import (
    DeviceOptions,
    FilePath,
    choose,
    encode_name,
    encode_path,
    log_notices,
    native_options,
    refuse_unknown,
    refuse_zeros,
)
from .errors import InvalidArgumentError
from .media import Preprocessor
from .model import Source, as_file
from .tensor import to_native

_CHOICES = {
    "loss": {None: 0, "cross-entropy": 1, "binary-cross-entropy": 2, "squared-error": 3},
    "optimizer": {None: 0, "adamw": 0, "sgd": 1},
    "schedule": {None: 0, "constant": 0, "cosine": 1},
}


class Ranks:
    """The processes that train one model together. Each makes the same call, and rank 0 writes the files."""

    def __init__(self, native: _native.Ranks) -> None:
        self._native = native
        self.count, self.index = native.describe()

    @classmethod
    def join(cls) -> "Ranks":
        """All that a launcher such as mpirun started. If this starts MPI, dropping the result ends it."""
        return cls(_native.Ranks())


class TrainOptions(DeviceOptions, total=False):
    """As doppio_train_options in <doppio/train.h> has them. None is the default of each."""

    epochs: int | None
    batch_size: int | None
    accumulate: int | None
    loss: Literal["cross-entropy", "binary-cross-entropy", "squared-error"] | None
    optimizer: Literal["adamw", "sgd"] | None
    schedule: Literal["constant", "cosine"] | None
    in_order: bool
    learning_rate: float | None
    momentum: float | None
    weight_decay: float | None
    clip_norm: float | None
    warmup_steps: int | None
    validation_share: float | None
    seed: int | None
    frozen: str | Iterable[str] | None
    new_classes: int | None
    head_only: bool
    resume: bool
    checkpoint: FilePath | None
    checkpoint_steps: int | None
    ranks: Ranks | None
    labels: Iterable[str] | None
    preprocessor: Preprocessor | None
    nesting_limit: int | None


@dataclass(frozen=True)
class Epoch:
    """Means over an epoch. A figure that was not measured is NaN."""

    loss: float
    accuracy: float
    validation_loss: float
    validation_accuracy: float


@dataclass(frozen=True)
class TrainReport:
    """How far training has come, with the steps before a checkpoint. The two lists grow as it goes on."""

    losses: list[float] = field(repr=False)
    epochs: list[Epoch] = field(repr=False)
    steps: int
    total_steps: int
    steps_per_epoch: int
    accuracy: float
    """In the last step, as the learning rate is."""
    learning_rate: float
    trained_weights: int


Progress = Callable[[TrainReport], object]


class _Observer:
    """Puts reports together from what is new in each."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._losses: list[float] = []
        self._epochs: list[Epoch] = []

    def __call__(self, is_last: bool, losses: list[float], epochs: list[Any], figures: Any) -> None:
        self._losses += losses
        self._epochs += [Epoch(*epoch) for epoch in epochs]
        self.report = TrainReport(self._losses, self._epochs, *figures)
        if self._progress is not None and not is_last:
            self._progress(self.report)


def _encode_names(names: str | Iterable[str]) -> list[bytes]:
    return [encode_name(name) for name in ([names] if isinstance(names, str) else names)]


@contextmanager
def _settings_for(output_path: FilePath, options: TrainOptions) -> Iterator[dict[str, Any]]:
    """Without a checkpoint's path there is one beside the output, until training has succeeded."""
    refuse_unknown(options, TrainOptions.__optional_keys__)
    refuse_zeros(options, ("epochs", "batch_size", "accumulate", "learning_rate"))
    settings = native_options(options)
    for name, choices in _CHOICES.items():
        settings[name] = choose(name, settings.get(name), choices)
    for name in ("frozen", "labels"):
        settings[name] = _encode_names(settings.get(name, ()))
    usual = Path(f"{Path(output_path)}.checkpoint")
    settings["checkpoint"] = encode_path(settings.get("checkpoint", usual))
    if preprocessor := options.get("preprocessor"):
        settings["preprocessor"] = preprocessor._native
    if ranks := options.get("ranks"):
        settings["ranks"] = ranks._native
    try:
        yield settings
    finally:
        log_notices()
    if options.get("checkpoint") is None and not (ranks and ranks.index):
        usual.unlink(missing_ok=True)


def _to_rows(what: str, name: str, source: Any, memory_limit: int) -> _native.Tensor:
    if isinstance(source, str | os.PathLike):
        return _native.map_tensor(encode_path(source), encode_name(name), memory_limit)
    try:
        return to_native(source)
    except (BufferError, ValueError) as error:
        raise InvalidArgumentError(f"{what}: {error}") from error


def _to_column(name: str, source: Any, memory_limit: int) -> _native.Tensor | Callable[[int], _native.Tensor]:
    if callable(source):
        return lambda sample: to_native(np.asarray(source(sample))[np.newaxis])
    return _to_rows(f'input "{name}"', name, source, memory_limit)


def train(
    source: Source,
    output_path: FilePath,
    inputs: Mapping[str, Any],
    targets: Any,
    *,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> TrainReport:
    """Trains a model so that its first output predicts `targets`, and atomically writes the result as ONNX.

    The targets, and each input, are an array with a row for each sample, or the path of a .npy file, which is
    mapped, or of a .npz file: "data.npz:y" names an array, and by default it is that of the input's name. An
    input may also be a function from a sample's number to its row; several threads may call it.
    `progress` is called after each step. What it raises, like Ctrl-C, saves a checkpoint and ends the call.
    """
    if not hasattr(inputs, "items"):
        raise TypeError(f"the inputs must map names to arrays, but are a {type(inputs).__name__}")
    limit = options.get("memory_limit") or 0
    columns = {encode_name(name): _to_column(name, each, limit) for name, each in inputs.items()}
    samples = _to_rows("the targets", "", targets, limit)
    observer = _Observer(progress)
    with _settings_for(output_path, options) as settings, as_file(source) as path:
        _native.train(path, encode_path(output_path), columns, samples, settings, observer, bool(progress))
    return observer.report


def _encode_data(data: str | os.PathLike[str] | Iterable[Mapping[str, Any]]) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, os.PathLike):
        return Path(data).read_bytes()
    return json.dumps([dict(conversation) for conversation in data]).encode()


def train_adapter(
    path: FilePath,
    output_path: FilePath,
    text: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    *,
    context: int | None = None,
    rank: int | None = None,
    alpha: float | None = None,
    modules: str | Iterable[str] = (),
    start: FilePath | None = None,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> TrainReport:
    """Trains a LoRA adapter for a language model to predict `text`, and writes it as a folder for PEFT.

    In place of a string it takes conversations, of which it learns the assistant's replies: dictionaries such
    as {"messages": [...]}, or the pathlib.Path of a file with one on each line.
    Its own options are doppio_adapter_options' in <doppio/adapter.h>, and the others are as for `train`.
    """
    sizes = {"context": context, "rank": rank, "alpha": alpha}
    refuse_zeros(sizes, sizes)
    observer = _Observer(progress)
    with _settings_for(output_path, options) as settings:
        settings.update({name: size or 0 for name, size in sizes.items()}, modules=_encode_names(modules))
        if start is not None:
            settings["start"] = encode_path(start)
        settings["has_conversations"] = not isinstance(text, str)
        paths = encode_path(path), encode_path(output_path)
        _native.train_adapter(*paths, _encode_data(text), settings, observer, bool(progress))
    return observer.report


def train_language_model(
    path: FilePath,
    output_path: FilePath,
    text: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    *,
    context: int | None = None,
    ternary: bool = False,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> TrainReport:
    """Trains all of a language model's weights to predict `text`, and writes it as a GGUF file.

    If `path` is a config that ends in .json, the model starts from nothing. With `ternary`, its layers'
    matrices are trained as ternary ones, and packed. The other arguments are as for `train_adapter`.
    """
    refuse_zeros({"context": context}, ["context"])
    observer = _Observer(progress)
    with _settings_for(output_path, options) as settings:
        settings.update(context=context or 0, ternary=ternary, has_conversations=not isinstance(text, str))
        paths = encode_path(path), encode_path(output_path)
        _native.train_language_model(*paths, _encode_data(text), settings, observer, bool(progress))
    return observer.report


def train_classifier(
    path: FilePath,
    output_path: FilePath,
    data: FilePath | Iterable[tuple[str, str | int]],
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    max_tokens: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> TrainReport:
    """Trains a text encoder to tell labels apart, and writes an ONNX model for `Classifier`.

    `data` is the path of a CSV file, or pairs of a text and its label. The other options are as for `train`.
    """
    refuse_zeros({"max_tokens": max_tokens}, ("max_tokens",))
    pairs = [] if isinstance(data, str | os.PathLike) else list(data)
    for number, (text, label) in enumerate(pairs, 1):
        if not isinstance(text, str) or not isinstance(label, str | Integral):
            raise TypeError(f"pair {number} must be a string and a string or an integer: {text!r}, {label!r}")
    columns = {"text_column": text_column, "label_column": label_column}
    observer = _Observer(progress)
    with _settings_for(output_path, options) as settings:
        settings.update(
            {name: encode_name(column) for name, column in columns.items() if column is not None},
            texts=[text.encode() for text, _ in pairs],
            text_labels=_encode_names([str(label) for _, label in pairs]),
            max_tokens=max_tokens or 0,
        )
        if isinstance(data, str | os.PathLike):
            settings["table"] = encode_path(data)
        _native.train_classifier(
            encode_path(path), encode_path(output_path), settings, observer, bool(progress)
        )
    return observer.report
