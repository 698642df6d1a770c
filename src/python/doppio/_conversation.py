"""Messages and tools in OpenAI's form, as the extension takes them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from . import _native
from ._options import choose, encode_json, encode_name, encode_text, refuse_unknown, refuse_zeros
from .errors import InvalidArgumentError
from .media import to_image

Messages = str | Iterable[Mapping[str, Any]]

_TOOL_CHOICES = {None: 0, "auto": 0, "none": 1, "required": 2}


class PromptOptions(TypedDict, total=False):
    """What a reply may do. doppio_prompt_options in <doppio/conversation.h> describes each."""

    tools: Iterable[Mapping[str, Any]]
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    allowed_tools: Iterable[str]
    single_call: bool
    reasoning: bool
    reasoning_effort: Literal["low", "medium", "high"]
    reasoning_budget: int
    template_arguments: Mapping[str, Any]
    continues: bool


class Turn(NamedTuple):
    role: bytes
    parts: list[bytes | _native.Tensor]
    reasoning: bytes
    calls: list[list[bytes]]  # Each one's id, name and arguments.
    call_id: bytes


def _read_part(part: object) -> bytes | _native.Tensor:
    match part:
        case {"type": "text", "text": str(text)}:
            return text.encode()
        case {"type": "image", "image": image} | {"type": "image", "path": image}:
            return to_image(image)
    raise InvalidArgumentError(
        'a part must be {"type": "text", "text": ...} or {"type": "image", "image": ...}'
    )


def _read_call(call: Any) -> list[bytes]:
    match call:
        case {"function": {"name": str(name), **rest}}:
            return [encode_text(call.get("id") or ""), name.encode(), encode_json(rest.get("arguments"))]
    raise InvalidArgumentError('a call must be {"id": ..., "function": {"name": ..., "arguments": ...}}')


def _read_content(message: object) -> list[bytes | _native.Tensor]:
    match message:
        case {"role": str(), "content": str(text)}:
            return [text.encode()]
        case {"role": str(), "content": [*parts]}:
            return [_read_part(part) for part in parts]
        case {"role": str(), "content": None}:
            return []
        case {"role": "assistant", **rest} if "content" not in rest and rest.get("tool_calls"):
            return []
    raise InvalidArgumentError(
        'each message must have the strings "role" and "content", or a list as its content'
    )


def _read_message(message: Mapping[str, Any]) -> Turn:
    parts = _read_content(message)
    reasoning = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking") or ""
    return Turn(
        encode_name(message["role"]),
        parts,
        encode_text(reasoning),
        [_read_call(call) for call in message.get("tool_calls") or ()],
        encode_text(message.get("tool_call_id") or ""),
    )


def read_messages(messages: Messages) -> list[Turn]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return [_read_message(message) for message in messages]


def _read_tool(tool: object) -> list[bytes]:
    match tool:
        case {"function": {"name": str(name), **rest}} | {"name": str(name), **rest}:
            # Arguments are always held to the schema, as "strict" asks.
            refuse_unknown(map(str, rest), ("description", "parameters", "strict", "type"))
            return [
                name.encode(),
                encode_text(rest.get("description") or ""),
                encode_json(rest.get("parameters")),
            ]
    raise InvalidArgumentError(
        'a tool must be {"type": "function", "function": {"name": ..., "parameters": ...}}'
    )


def read_prompt_options(options: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown(options, PromptOptions.__optional_keys__)
    refuse_zeros(options, ("reasoning_budget",))

    given = {name: value for name, value in options.items() if value is not None}
    match given.get("tool_choice"):
        case {"function": {"name": str(name)}}:
            given |= {"tool_choice": "required", "allowed_tools": [name], "single_call": True}
        case {}:
            raise InvalidArgumentError('tool_choice must be a string, or {"function": {"name": ...}}')
    given["tool_choice"] = choose("tool_choice", given.get("tool_choice"), _TOOL_CHOICES)
    given["tools"] = [_read_tool(tool) for tool in given.get("tools", ())]
    given["template_arguments"] = encode_json(given.get("template_arguments"))
    if "allowed_tools" in given:
        given["allowed_tools"] = [encode_name(name) for name in given["allowed_tools"]]
        if not given["allowed_tools"]:
            raise InvalidArgumentError('allowed_tools is empty; to allow none, use tool_choice="none"')
    if "reasoning" in given:
        if given["reasoning"] not in (False, True):
            raise InvalidArgumentError(f"reasoning must be True or False, not {given['reasoning']!r}")
        given["reasoning"] = 2 if given["reasoning"] else 1
    if "reasoning_effort" in given:
        given["reasoning_effort"] = encode_name(given["reasoning_effort"])
    return given
