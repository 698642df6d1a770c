"""Language models: GGUF files and Hugging Face folders."""

import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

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
from .errors import InvalidArgumentError, UnsupportedError
from .media import to_image
from .tensor import to_numpy

Finish = Literal["end", "stop", "max_tokens", "context"]
Messages = str | Iterable[Mapping[str, Any]]

_FINISHES: tuple[Finish | None, ...] = (None, "end", "stop", "max_tokens", "context")
_CACHE_DTYPES = {None: 0, "fp32": 1, "int8": 3, "fp16": 10}


class Sampling(TypedDict, total=False):
    """How tokens are chosen. By default, always the likeliest, until the model ends its text."""

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    penalty_window: int
    seed: int
    stops: str | Iterable[str]
    ignore_end: bool
    spares_prompt: bool
    group: int
    cache_key: str


@dataclass(frozen=True)
class LanguageInfo:
    """As doppio_language_info in <doppio/language.h> has it."""

    architecture: str
    parameter_count: int
    weight_bytes: int
    vocabulary_size: int
    trained_context: int
    context: int
    cache_bytes: int
    has_chat_template: bool
    threads: int
    takes_images: bool = False


@dataclass(frozen=True)
class Perplexity:
    """The perplexity over `chunks` of the `total_chunks`."""

    perplexity: float
    chunks: int
    total_chunks: int
    scored_tokens: int


class Generation(Iterator[str]):
    """A text that is generated as it is read. After a KeyboardInterrupt, reading can go on."""

    def __init__(self, native: _native.Generation) -> None:
        self._native: _native.Generation | None = native
        self._reading = threading.Lock()
        self._readers: list[int] = []  # The process of each thread that holds the lock or waits for it.
        self._pieces: list[tuple[int, str, int]] = []
        self._read_count = 0

    @property
    def tokens(self) -> list[int]:
        """Those generated so far."""
        return [token for token, _, _ in self._pieces]

    @property
    def text(self) -> str:
        """What has been generated so far."""
        return "".join(text for _, text, _ in self._pieces)

    @property
    def finish(self) -> Finish | None:
        """Why it has ended, if it has."""
        return _FINISHES[self._pieces[-1][2]] if self._pieces else None

    def __next__(self) -> str:
        """The next piece: whole characters, and never empty."""
        process = os.getpid()
        if set(self._readers) - {process}:
            raise UnsupportedError("another thread was reading this generation during fork()")
        self._readers.append(process)
        try:
            return self._read_piece()
        finally:
            self._readers.pop()

    def _read_piece(self) -> str:
        with self._reading:
            while self._read_count < len(self._pieces) or self._advance():
                self._read_count += 1
                if text := self._pieces[self._read_count - 1][1]:
                    return text
        raise StopIteration

    def _advance(self) -> bool:
        native = self._native
        if native is None:
            return False
        native.advance(self._pieces)
        log_notices()
        if self.finish is not None:
            self.close()
        return True

    def read(self) -> str:
        """Generates the rest, and gives the whole text."""
        for _ in self:
            pass
        return self.text

    def close(self) -> None:
        """Stops it, and gives its pages of the cache back. Dropping it does the same."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Prompt:
    """A conversation as one model reads it: its tokens, and its images' embeddings."""

    def __init__(self, native: _native.Prompt) -> None:
        self._native = native

    @property
    def tokens(self) -> list[int]:
        """An image's tokens only hold its place."""
        return _to_list(self._native.tokens())

    def logits(self, *, first: int = 0) -> NDArray[np.float32]:
        """Row i scores the token after tokens[first + i]."""
        return to_numpy(self._native.logits(first))

    def generate(self, **sampling: Unpack[Sampling]) -> Generation:
        """The assistant's next message."""
        return Generation(self._native.start(*_read_sampling(sampling)))


class LanguageModel:
    """Any number of threads may use one at once, and their generations run as one batch."""

    def __init__(self, native: _native.LanguageModel) -> None:
        self._native = native
        self.info = LanguageInfo(*native.describe())

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with those that the model wants around it."""
        return _to_list(self._native.encode(text.encode()))

    def encode_chat(self, messages: Messages) -> list[int]:
        """The tokens of the chat template, up to the start of the assistant's reply.

        A control token that a message spells out stays text.
        """
        turns = _read_messages(messages)
        if not all(isinstance(part, bytes) for _, parts in turns for part in parts):
            raise InvalidArgumentError("tokens cannot hold an image; use chat() or prepare()")
        return _to_list(_native.Prompt(self._native, turns, b"").tokens())

    def prepare(self, messages: Messages, *, cache_key: str = "") -> Prompt:
        """Applies the chat template, and encodes the images. The messages are as for chat()."""
        prompt = Prompt(_native.Prompt(self._native, _read_messages(messages), encode_name(cache_key)))
        log_notices()
        return prompt

    def decode(self, tokens: Iterable[int]) -> str:
        """The text, without control tokens."""
        return self._native.decode(list(tokens)).strings()[0]

    def logits(self, tokens: Iterable[int], *, first: int = 0) -> NDArray[np.float32]:
        """Row i scores the token after tokens[first + i]."""
        return to_numpy(self._native.logits(list(tokens), first))

    def perplexity(
        self,
        text: str | Iterable[int],
        *,
        chunk_length: int | None = None,
        max_chunks: int | None = None,
        progress: Callable[[Perplexity], object] | None = None,
    ) -> Perplexity:
        """Scores the second half of each whole chunk, by default of 512 tokens, as llama.cpp does.

        `progress` is told the figures after each chunk.
        """
        refuse_zeros({"chunk_length": chunk_length, "max_chunks": max_chunks}, ("chunk_length", "max_chunks"))
        tokens = self.encode(text) if isinstance(text, str) else list(text)
        settings = {"chunk_length": chunk_length or 0, "max_chunks": max_chunks or 0}
        fields = self._native.perplexity(
            tokens, settings, lambda so_far: progress(Perplexity(*so_far)) if progress else None
        )
        log_notices()
        return Perplexity(*fields)

    def generate(self, prompt: str | Iterable[int], **sampling: Unpack[Sampling]) -> Generation:
        """Continues a text, or a list of tokens, as it stands."""
        tokens = self.encode(prompt) if isinstance(prompt, str) else list(prompt)
        return Generation(self._native.start(tokens, *_read_sampling(sampling)))

    def chat(self, messages: Messages, **sampling: Unpack[Sampling]) -> Generation:
        """Replies to a user's message, or to a list of {"role": ..., "content": ...}.

        A content is a string, or a list of {"type": "text", "text": ...} and {"type": "image", "image": ...}.
        An image is a path, an array or one of Pillow's.
        """
        return self.prepare(messages, cache_key=sampling.get("cache_key") or "").generate(**sampling)


def _read_part(part: object) -> bytes | _native.Tensor:
    match part:
        case {"type": "text", "text": str(text)}:
            return text.encode()
        case {"type": "image", "image": image} | {"type": "image", "path": image}:
            return to_image(image)
    raise InvalidArgumentError(
        'a part must be {"type": "text", "text": ...} or {"type": "image", "image": ...}'
    )


def _read_message(message: object) -> tuple[str, list[bytes | _native.Tensor]]:
    match message:
        case {"role": str(role), "content": str(text)}:
            return role, [text.encode()]
        case {"role": str(role), "content": [*parts]}:
            return role, [_read_part(part) for part in parts]
    raise InvalidArgumentError(
        'each message must have the strings "role" and "content", or a list as its content'
    )


def _read_messages(messages: Messages) -> list[tuple[str, list[bytes | _native.Tensor]]]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return [_read_message(message) for message in messages]


def _read_sampling(sampling: Sampling) -> tuple[dict[str, Any], list[bytes]]:
    refuse_unknown(sampling, Sampling.__optional_keys__)
    refuse_zeros(sampling, ("max_tokens", "top_p", "repeat_penalty", "penalty_window"))

    stop = sampling.get("stops") or ()
    stops = [text.encode() for text in ([stop] if isinstance(stop, str) else stop)]
    given = {name: value for name, value in sampling.items() if value is not None}
    given["cache_key"] = encode_name(sampling.get("cache_key") or "")
    return {"seed": secrets.randbits(64)} | given, stops


def _to_list(tokens: _native.Tensor) -> list[int]:
    numbers: list[int] = to_numpy(tokens).tolist()
    return numbers


def load_language_model(
    path: FilePath,
    *,
    context: int | None = None,
    batch: int = 1,
    cache_dtype: Literal["fp16", "int8", "fp32"] | None = None,
    adapter: FilePath | None = None,
    memory_share: float = 1,
    projector: FilePath | None = None,
    **options: Unpack[DeviceOptions],
) -> LanguageModel:
    """Loads a GGUF file or a Hugging Face folder. The cache has room for `batch` whole contexts.

    `adapter` is a folder with a LoRA adapter in PEFT's format. For one of several models, the cache grows
    only until the model has `memory_share` of the free memory. `projector` is a GGUF model's image encoder;
    by default, the mmproj file beside it.
    """
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    settings = native_options(options)
    settings.update(context=context or 0, batch=batch, memory_share=memory_share)
    refuse_zeros(settings, ("memory_share",))
    settings["cache_dtype"] = choose("cache_dtype", cache_dtype, _CACHE_DTYPES)
    if adapter is not None:
        settings["adapter"] = encode_path(adapter)
    if projector is not None:
        settings["projector"] = encode_path(projector)
    model = LanguageModel(_native.LanguageModel(encode_path(path), settings))
    log_notices()
    return model
