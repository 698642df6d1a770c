"""Hugging Face's tokenisers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._options import FilePath, encode_path, encode_text, log_notices
from .tensor import to_numpy


class EncodedText(NamedTuple):
    tokens: NDArray[np.int32]
    types: NDArray[np.int32]
    """For each token; BERT's are 1 in the second text of a pair."""


class Tokenizer:
    """Any number of threads may use one at once."""

    def __init__(self, native: _native.Tokenizer) -> None:
        size, pad_token, max_tokens = native.describe()
        self.vocabulary_size = size
        self.pad_token = pad_token if pad_token >= 0 else None
        self.max_tokens = max_tokens or None
        self._native = native

    def encode(self, text: str, second: str | None = None) -> EncodedText:
        """With the tokens that the model wants around a text. It neither cuts nor pads."""
        texts = [text] if second is None else [text, second]
        return EncodedText(*map(to_numpy, self._native.encode([encode_text(one) for one in texts])))

    def decode(self, tokens: Iterable[int]) -> str:
        """Without the special tokens."""
        return str(to_numpy(self._native.decode([int(token) for token in tokens])).item())


def load_tokenizer(path: FilePath) -> Tokenizer:
    """From a tokenizer.json, a model's folder or name, or an ONNX file that has one beside it."""
    tokenizer = Tokenizer(_native.Tokenizer(encode_path(path)))
    log_notices()
    return tokenizer
