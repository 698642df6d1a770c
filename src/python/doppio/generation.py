"""Generated text, and the settings that choose its tokens."""

import json
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict

from . import _native
from ._options import encode_json, encode_name, encode_text, log_notices, refuse_unknown, refuse_zeros
from .errors import InvalidArgumentError, UnsupportedError

Finish = Literal["end", "stop", "max_tokens", "context"]

_FINISHES: tuple[Finish | None, ...] = (None, "end", "stop", "max_tokens", "context")
_CONSTRAINTS = {"json": 1, "json_schema": 2, "grammar": 3, "regex": 4, "choices": 5}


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
    logit_bias: Mapping[int, float]
    logprobs: bool
    top_logprobs: int
    prompt_logprobs: bool
    json: bool
    json_schema: Mapping[str, Any] | str
    grammar: str
    regex: str
    choices: Iterable[str]


@dataclass(frozen=True)
class TokenScore:
    """How likely the model found a token. `top` has the same for the likeliest, highest first."""

    token: int
    logprob: float
    top: dict[int, float]


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is the text of a JSON object that fits the tool's schema."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Piece:
    """One generated token, as doppio_piece in <doppio/language.h> has it."""

    token: int
    text: str
    finish: Finish | None
    reasoning: str
    is_reasoning: bool
    calls: list[ToolCall]
    score: TokenScore | None
    prompt_scores: list[TokenScore]
    stop: str
    drafted_tokens: int
    accepted_tokens: int


def _to_piece(fields: "_native._Piece") -> Piece:
    token, text, finish, reasoning, is_reasoning, calls, scores, prompt_scores, stop, drafted, accepted = (
        fields
    )
    return Piece(
        token,
        text,
        _FINISHES[finish],
        reasoning,
        is_reasoning,
        [ToolCall(*call) for call in calls],
        TokenScore(*scores[0]) if scores else None,
        [TokenScore(*score) for score in prompt_scores],
        stop,
        drafted,
        accepted,
    )


class Generation(Iterator[str]):
    """A text that is generated as it is read. After a KeyboardInterrupt, reading can go on."""

    def __init__(self, native: _native.Generation) -> None:
        self._native: _native.Generation | None = native
        self._reading = threading.Lock()
        self._readers: list[int] = []  # The process of each thread that holds the lock or waits for it.
        self._pieces: list[_native._Piece] = []
        self._read_count = 0

    @property
    def tokens(self) -> list[int]:
        """Those generated so far."""
        return [token for token, *_ in self._pieces]

    @property
    def text(self) -> str:
        """What has been generated so far. Of a reply, only the answer."""
        return "".join(text for _, text, *_ in self._pieces)

    @property
    def reasoning(self) -> str:
        """What came before the answer."""
        return "".join(piece.reasoning for piece in self._so_far())

    @property
    def calls(self) -> list[ToolCall]:
        """Those that are complete."""
        return [call for piece in self._so_far() for call in piece.calls]

    @property
    def scores(self) -> list[TokenScore]:
        """With `logprobs`, one for each token."""
        return [piece.score for piece in self._so_far() if piece.score is not None]

    @property
    def prompt_scores(self) -> list[TokenScore]:
        """With `prompt_logprobs`, one for each of the prompt's tokens but the first, after a read."""
        return [score for piece in self._pieces[:1] for score in _to_piece(piece).prompt_scores]

    @property
    def finish(self) -> Finish | None:
        """Why it has ended, if it has."""
        return _to_piece(self._pieces[-1]).finish if self._pieces else None

    def _so_far(self) -> Iterator[Piece]:
        return map(_to_piece, self._pieces)

    def __next__(self) -> str:
        """More of the text: whole characters, and never empty."""
        for piece in self.pieces():
            if piece.text:
                return piece.text
        raise StopIteration

    def pieces(self) -> Iterator[Piece]:
        """Reads on, a token at a time."""
        return iter(self._next_piece, None)

    def _next_piece(self) -> Piece | None:
        process = os.getpid()
        if set(self._readers) - {process}:
            raise UnsupportedError("another thread was reading this generation during fork()")
        self._readers.append(process)
        try:
            return self._read_piece()
        finally:
            self._readers.pop()

    def _read_piece(self) -> Piece | None:
        with self._reading:
            if self._read_count == len(self._pieces) and not self._advance():
                return None
            piece = _to_piece(self._pieces[self._read_count])
            self._read_count += 1
            return piece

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

    def message(self) -> dict[str, Any]:
        """Generates the rest, and gives the reply as a message for the history, in OpenAI's form."""
        message: dict[str, Any] = {"role": "assistant", "content": self.read()}
        if reasoning := self.reasoning:
            message["reasoning_content"] = reasoning
        if calls := self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
        return message

    def close(self) -> None:
        """Stops it, and gives its pages of the cache back. Dropping it does the same."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _read_constraint(given: Mapping[str, Any]) -> tuple[int, bytes]:
    match [name for name in _CONSTRAINTS if given.get(name, False) is not False]:
        case []:
            return 0, b""
        case ["json"]:
            return _CONSTRAINTS["json"], b""
        case ["json_schema"]:
            return _CONSTRAINTS["json_schema"], encode_json(given["json_schema"])
        case ["choices"]:
            return _CONSTRAINTS["choices"], json.dumps(_to_strings(given["choices"])).encode()
        case [name]:
            return _CONSTRAINTS[name], encode_text(given[name])
        case names:
            raise InvalidArgumentError(f"{' and '.join(names)} cannot be used together")


def _to_strings(strings: str | Iterable[str]) -> list[str]:
    return [strings] if isinstance(strings, str) else list(strings)


def read_sampling(sampling: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, as the extension takes them."""
    refuse_unknown(sampling, Sampling.__optional_keys__)
    refuse_zeros(sampling, ("max_tokens", "top_p", "repeat_penalty", "penalty_window"))

    given = {name: value for name, value in sampling.items() if value is not None}
    given["constraint"], given["constraint_source"] = _read_constraint(given)
    given["stops"] = [encode_text(stop) for stop in _to_strings(given.get("stops") or ())]
    given["cache_key"] = encode_name(given.get("cache_key", ""))
    given["logit_bias"] = [
        {"a token of logit_bias": token, "a value of logit_bias": bias}
        for token, bias in given.get("logit_bias", {}).items()
    ]
    scores = bool(given.get("top_logprobs")) and not given.get("prompt_logprobs")
    return {"seed": secrets.randbits(64), "logprobs": scores} | given
