"""A conversation that was saved, as LanguageModel.load_state() gives it back."""

import json
from dataclasses import dataclass, field
from typing import Any

from . import _native
from .tensor import to_numpy


@dataclass(frozen=True, eq=False)
class State:
    """`messages` and `tools` are in OpenAI's form. A plain text has only `tokens`.

    The next prompt that starts alike need not read its first `cached_tokens`.
    """

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    tokens: list[int] = field(repr=False)
    cached_tokens: int


def _describe_part(part: str | _native.Tensor) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "image": to_numpy(part)}


def _describe_message(
    role: str,
    parts: list[str | _native.Tensor],
    reasoning: str,
    calls: list[tuple[str, str, str]],
    call_id: str,
) -> dict[str, Any]:
    content = parts[0] if len(parts) == 1 else [_describe_part(part) for part in parts if part != ""]
    optional = {
        "reasoning_content": reasoning,
        "tool_calls": [
            {"id": own_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for own_id, name, arguments in calls
        ],
        "tool_call_id": call_id,
    }
    return {"role": role, "content": content} | {key: value for key, value in optional.items() if value}


def _describe_tool(name: str, description: str, parameters: str) -> dict[str, Any]:
    function: dict[str, Any] = {"name": name}
    if description:
        function["description"] = description
    if parameters:
        function["parameters"] = json.loads(parameters)
    return {"type": "function", "function": function}


def describe_state(messages: list[Any], tools: list[Any], tokens: list[int], cached_tokens: int) -> State:
    return State(
        [_describe_message(*fields) for fields in messages],
        [_describe_tool(*fields) for fields in tools],
        tokens,
        cached_tokens,
    )
