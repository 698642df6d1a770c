"""Language models: GGUF files and Hugging Face folders."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._conversation import Messages, PromptOptions, read_messages, read_prompt_options
from ._options import (
    DeviceOptions,
    FilePath,
    choose,
    encode_name,
    encode_path,
    encode_text,
    log_notices,
    native_options,
    refuse_unknown,
    refuse_zeros,
)
from .errors import InvalidArgumentError
from .generation import Generation, Sampling, read_sampling
from .state import State, describe_state
from .tensor import to_numpy

_CACHE_DTYPES = {None: 0, "fp32": 1, "int8": 3, "fp16": 10}
_RECOMMENDED = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "penalty_window",
)


class ChatOptions(PromptOptions, Sampling, total=False):
    """Those of prepare(), and those of generate()."""


@dataclass(frozen=True)
class MemoryUse:
    """What a model takes of one device's memory, at most."""

    device: str
    weight_bytes: int
    cache_bytes: int
    working_bytes: int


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
    calls_tools: bool = False
    reasons: bool = False
    memory_bytes: int = 0
    placement: str = ""
    memories: tuple[MemoryUse, ...] = ()


@dataclass(frozen=True)
class Perplexity:
    """The perplexity over `chunks` of the `total_chunks`."""

    perplexity: float
    chunks: int
    total_chunks: int
    scored_tokens: int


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
        return Generation(self._native.start(read_sampling(sampling)))


class LanguageModel:
    """Any number of threads may use one at once, and their generations run as one batch."""

    def __init__(self, native: _native.LanguageModel) -> None:
        self._native = native
        fields, memories = native.describe()
        self.info = LanguageInfo(*fields, tuple(MemoryUse(*memory) for memory in memories))

    @property
    def recommended(self) -> Sampling:
        """The sampling settings that the model's files give: model.chat(text, **model.recommended)."""
        settings = zip(_RECOMMENDED, self._native.recommend(), strict=True)
        return cast(Sampling, {name: value for name, value in settings if value})

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with those that the model wants around it."""
        return self.tokenize(text, add_special=True, parse_special=True)

    def tokenize(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """The tokens of a text alone. With `parse_special`, it may spell out special tokens."""
        return _to_list(self._native.tokenize(encode_text(text), add_special, parse_special))

    def token_bytes(self, token: int) -> bytes:
        """They need not be whole characters. A control token gives its spelling."""
        return self._native.token_bytes(token)

    def encode_infill(self, prefix: str, suffix: str) -> list[int]:
        """A prompt for the text between the two."""
        return _to_list(self._native.encode_infill(encode_text(prefix), encode_text(suffix)))

    def encode_chat(self, messages: Messages, **options: Unpack[PromptOptions]) -> list[int]:
        """The tokens of the chat template, up to the start of the assistant's reply.

        A control token that a message spells out stays text.
        """
        turns = read_messages(messages)
        if not all(isinstance(part, bytes) for turn in turns for part in turn.parts):
            raise InvalidArgumentError("tokens cannot hold an image; use chat() or prepare()")
        return _to_list(_native.Prompt(self._native, turns, read_prompt_options(options)).tokens())

    def prepare(self, messages: Messages, *, cache_key: str = "", **options: Unpack[PromptOptions]) -> Prompt:
        """Applies the chat template, and encodes the images. The messages are as for chat()."""
        settings = read_prompt_options(options) | {"cache_key": encode_name(cache_key)}
        prompt = Prompt(_native.Prompt(self._native, read_messages(messages), settings))
        log_notices()
        return prompt

    def save_state(
        self,
        path: FilePath,
        messages: Messages | None = None,
        *,
        tokens: Iterable[int] | None = None,
        cache_key: str = "",
        **options: Unpack[PromptOptions],
    ) -> None:
        """Saves a conversation, or a plain text's `tokens`, with what the cache holds of it.

        The options are those that its prompts have.
        """
        if messages is not None and tokens is None:
            settings = read_prompt_options(options) | {"cache_key": encode_name(cache_key)}
            self._native.save_state(encode_path(path), read_messages(messages), settings)
        elif tokens is not None and messages is None and not options:
            self._native.save_tokens(encode_path(path), list(tokens), encode_name(cache_key))
        else:
            raise InvalidArgumentError("a state has either messages, with their options, or tokens")

    def load_state(self, path: FilePath, *, cache_key: str = "") -> State:
        """Gives what save_state() saved, and puts its part of the cache back."""
        try:
            return describe_state(*self._native.load_state(encode_path(path), encode_name(cache_key)))
        finally:
            log_notices()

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

    def generate(
        self, prompt: str | Iterable[int], *, suffix: str | None = None, **sampling: Unpack[Sampling]
    ) -> Generation:
        """Continues a text, or a list of tokens, as it stands. With a `suffix`, it fills the gap."""
        if isinstance(prompt, str):
            prompt = self.encode(prompt) if suffix is None else self.encode_infill(prompt, suffix)
        elif suffix is not None:
            raise InvalidArgumentError("with a suffix, the prompt must be a text")
        return Generation(self._native.start(list(prompt), read_sampling(sampling)))

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Generation:
        """Replies to a user's message, or to a list of messages in OpenAI's form.

        A content is a string, or a list of {"type": "text", "text": ...} and {"type": "image", "image": ...}.
        An image is a path, an array or one of Pillow's.
        """
        refuse_unknown(options, ChatOptions.__optional_keys__)
        sampling: dict[str, Any] = dict(options)
        prompting = {name: sampling.pop(name) for name in PromptOptions.__optional_keys__ & options.keys()}
        return self.prepare(messages, cache_key=options.get("cache_key") or "", **prompting).generate(
            **sampling
        )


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
    draft: FilePath = "ngram",
    gpu_memory: int | Sequence[int] = (),
    cpu_layers: int = 0,
    ttt: bool = True,
    **options: Unpack[DeviceOptions],
) -> LanguageModel:
    """Loads a GGUF file or a Hugging Face folder. The cache has room for `batch` whole contexts.

    `adapter` is a folder with a LoRA adapter in PEFT's format. For one of several models, the cache grows
    only until the model has `memory_share` of the free memory. `projector` is a GGUF model's image encoder;
    by default, the mmproj file beside it. `draft` is "ngram", "head", "none" or a smaller model. `gpu_memory`
    is the most bytes to take of each GPU. The host has at least `cpu_layers` layers' feed-forward weights.
    Without `ttt`, layers that learn as they read keep their first weights.
    """
    refuse_unknown(options, DeviceOptions.__optional_keys__)
    settings = native_options(options)
    settings.update(context=context or 0, batch=batch, memory_share=memory_share, draft=encode_path(draft))
    sizes = [
        operator.index(size) for size in (gpu_memory if isinstance(gpu_memory, Sequence) else [gpu_memory])
    ]
    if not all(0 < size < 2**64 for size in sizes):
        raise InvalidArgumentError(f"gpu_memory must be a positive number of bytes, not {gpu_memory}")
    settings.update(gpu_memory=sizes, cpu_layers=cpu_layers, no_ttt=not ttt)
    refuse_zeros(settings, ("memory_share",))
    settings["cache_dtype"] = choose("cache_dtype", cache_dtype, _CACHE_DTYPES)
    if adapter is not None:
        settings["adapter"] = encode_path(adapter)
    if projector is not None:
        settings["projector"] = encode_path(projector)
    model = LanguageModel(_native.LanguageModel(encode_path(path), settings))
    log_notices()
    return model
