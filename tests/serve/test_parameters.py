"""No parameter that a client's package defines is ignored. Each is obeyed, and so changes the result; or is
listed here as harmless, and changes nothing; or is refused by its name."""

import json
import re
from typing import get_args

import ollama
import pytest
from anthropic.types import MessageCreateParams, ToolParam
from anthropic.types.beta import message_create_params as beta
from ollama._types import ChatRequest, EmbedRequest, GenerateRequest
from openai.types import CompletionCreateParams, EmbeddingCreateParams, chat, responses
from openai.types.shared_params import Reasoning
from scripted_model import QUESTION, WEATHER
from typing_extensions import get_type_hints

HI = [{"role": "user", "content": "Hi"}]
SCHEMA = {"const": 1}
FUNCTION = {"type": "function", "function": WEATHER}
CUSTOM = {"name": "weather", "input_schema": WEATHER["parameters"]}


def on(value, **settings):
    """A value that has an effect once the request has these settings."""
    return value, settings


def on_agent(value, **settings):
    return on(value, model="agent", **settings)


SAMPLING = {"temperature": 0, "top_p": 0.01}
PENALTIES = {"frequency_penalty": -2, "presence_penalty": -2, "seed": 2}
COMPLETING = (
    SAMPLING
    | PENALTIES
    | {"logit_bias": {"70": 100}, "max_tokens": 1, "n": 2, "stream": True, "model": "agent"}
)
COMPLETING |= {"stop": on_agent("sunny"), "stream_options": on({"include_usage": True}, stream=True)}
CACHING = {
    "prompt_cache_key": "a",
    "prompt_cache_retention": "24h",
    "prompt_cache_options": {"mode": "implicit"},
}
ACCOUNTING = CACHING | {
    "metadata": {"a": "b"},
    "safety_identifier": "a",
    "service_tier": "flex",
    "store": True,
    "user": "a",
}
OLLAMA = {
    "model": "agent",
    "stream": True,
    "options": {"num_predict": 1},
    "format": SCHEMA,
    "think": on_agent(False),
    "logprobs": True,
    "top_logprobs": on(2, logprobs=True),
}

CHAT = "/v1/chat/completions", {"model": "llama", "messages": HI, "max_tokens": 30, "seed": 1}
TEXT = "/v1/completions", {"model": "llama", "prompt": "<|say|>", "max_tokens": 30, "seed": 1}
RESPONSE = "/v1/responses", {"model": "llama", "input": "Hi", "max_output_tokens": 30, "seed": 1}
# It has no seed.
MESSAGE = "/v1/messages", {"model": "llama", "messages": HI, "max_tokens": 30, "temperature": 0}
LINES = {"model": "llama", "stream": False, "options": {"seed": 1, "num_predict": 30}}
MESSAGE_PARAMETERS = {
    "model": "agent",
    "messages": [QUESTION],
    "max_tokens": 1,
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "stop_sequences": on_agent(["sunny"]),
    "stream": True,
    "system": "Be",
    "thinking": on_agent({"type": "adaptive"}),
    "tools": on_agent([CUSTOM]),
    "tool_choice": on_agent({"type": "none"}, tools=[CUSTOM]),
}
HARMLESS_IN_MESSAGES = {
    "cache_control": {"type": "ephemeral"},
    "diagnostics": {"previous_message_id": "a"},
    "inference_geo": "us",
    "metadata": {"user_id": "a"},
    "service_tier": "auto",
    "speed": "fast",
}

# The type, the request, where in it the type's members go, the obeyed ones, and the harmless ones.
CASES = {
    "chat": (
        chat.CompletionCreateParams,
        *CHAT,
        [],
        COMPLETING
        | {
            "messages": [QUESTION],
            "max_completion_tokens": 1,
            "logprobs": True,
            "top_logprobs": on(2, logprobs=True),
            "reasoning_effort": on_agent("none"),
            "response_format": {"type": "json_object"},
            "tools": on_agent([FUNCTION]),
            "tool_choice": on_agent("none", tools=[FUNCTION]),
            "parallel_tool_calls": on_agent(False, tools=[FUNCTION]),
        },
        ACCOUNTING | {"prediction": {"type": "content", "content": "a"}},
    ),
    "completion": (
        CompletionCreateParams,
        *TEXT,
        [],
        COMPLETING | {"prompt": "b", "echo": True, "logprobs": 0},
        {"user": "a"},
    ),
    "response": (
        responses.ResponseCreateParams,
        *RESPONSE,
        [],
        SAMPLING
        | {
            "model": "agent",
            "input": "Ho",
            "instructions": "Be",
            "include": ["message.output_text.logprobs"],
            "max_output_tokens": 1,
            "reasoning": on_agent({"effort": "none"}),
            "stream": True,
            "text": {"format": {"type": "json_object"}},
            "top_logprobs": 2,
            "tools": on_agent([FUNCTION]),
            "tool_choice": on_agent("none", tools=[FUNCTION]),
            "parallel_tool_calls": on_agent(False, tools=[FUNCTION]),
        },
        ACCOUNTING
        | {"max_tool_calls": 1, "truncation": "auto", "stream_options": {"include_obfuscation": False}},
    ),
    "response-reasoning": (
        Reasoning,
        RESPONSE[0],
        RESPONSE[1] | {"model": "agent", "reasoning": {}},
        ["reasoning"],
        {"effort": "none"},
        {"summary": "auto", "generate_summary": "auto"},
    ),
    "response-tool": (
        responses.FunctionToolParam,
        RESPONSE[0],
        RESPONSE[1] | {"model": "agent", "tools": [dict(WEATHER)]},
        ["tools", 0],
        {"name": "other", "description": "Long.", "parameters": {"type": "object"}},
        {"type": "function", "strict": True, "output_schema": SCHEMA},
    ),
    "embedding": (
        EmbeddingCreateParams,
        "/v1/embeddings",
        {"input": "cat"},
        [],
        {"input": "dog", "dimensions": 2, "encoding_format": "base64"},
        {"model": "encoder", "user": "a"},
    ),
    "message": (MessageCreateParams, *MESSAGE, [], MESSAGE_PARAMETERS, HARMLESS_IN_MESSAGES),
    "message-beta": (beta.MessageCreateParams, *MESSAGE, [], MESSAGE_PARAMETERS, HARMLESS_IN_MESSAGES),
    "message-tool": (
        ToolParam,
        MESSAGE[0],
        MESSAGE[1] | {"model": "agent", "tools": [CUSTOM]},
        ["tools", 0],
        {"name": "other", "description": "Long.", "input_schema": {"type": "object"}},
        {
            "type": "custom",
            "strict": True,
            "cache_control": {"type": "ephemeral"},
            "eager_input_streaming": True,
        },
    ),
    "ollama-chat": (
        ChatRequest,
        "/api/chat",
        LINES | {"messages": HI},
        [],
        OLLAMA | {"messages": [QUESTION], "tools": on_agent([FUNCTION])},
        {"keep_alive": "5m"},
    ),
    "ollama-generate": (
        GenerateRequest,
        "/api/generate",
        LINES | {"prompt": "Hi"},
        [],
        OLLAMA | {"prompt": "Ho", "system": "Be", "raw": True, "context": [257, 97, 258, 98]},
        {"keep_alive": "5m"},
    ),
    "ollama-embed": (
        EmbedRequest,
        "/api/embed",
        {"input": "cat " * 30},
        [],
        {"input": "dog", "dimensions": 2},
        {"model": "encoder", "keep_alive": "5m", "options": {"num_ctx": 9}, "truncate": True},
    ),
    "ollama-options": (
        ollama.Options,
        "/api/chat",
        LINES | {"messages": HI},
        ["options"],
        SAMPLING
        | PENALTIES
        | {
            "top_k": 1,
            "num_predict": 1,
            "repeat_penalty": 0.1,
            "repeat_last_n": on(0, options=LINES["options"] | {"repeat_penalty": 0.1}),
            "stop": on_agent(["sunny"]),
        },
        dict.fromkeys(
            [
                "num_ctx",
                "num_batch",
                "num_gpu",
                "main_gpu",
                "num_thread",
                "num_keep",
                "mirostat_tau",
                "mirostat_eta",
            ],
            2,
        )
        | dict.fromkeys(["numa", "low_vram", "f16_kv", "use_mmap", "use_mlock"], True),
    ),
}


def members_of(kind):
    if hasattr(kind, "model_fields"):
        return set(kind.model_fields)
    return {name for variant in get_args(kind) or [kind] for name in get_type_hints(variant)}


def with_member(body, place, name, value):
    body = inner = json.loads(json.dumps(body))
    for step in place:
        inner = inner[step]
    inner[name] = value
    return body


def result_of(server, path, body):
    """Without ids and times, and without the settings that a response repeats."""
    status, answer = server.request(path, body)
    assert status == 200, answer
    if isinstance(answer, dict) and "output" in answer:
        answer = [answer["output"], answer["usage"]]
    text = answer.decode() if isinstance(answer, bytes) else json.dumps(answer)
    return re.sub(r'"(id|call_id|created|created_at|\w+_duration|cached_tokens)": ?("[^"]*"|\d+)', "", text)


@pytest.mark.parametrize("case", CASES)
def test_no_parameter_is_ignored(agent_server, case):
    kind, path, body, place, obeyed, harmless = CASES[case]
    for name in sorted(members_of(kind)):
        if name in obeyed or name in harmless:
            given = (obeyed | harmless)[name]
            value, settings = given if isinstance(given, tuple) else (given, {})
            plain = result_of(agent_server, path, body | settings)
            changed = result_of(agent_server, path, with_member(body | settings, place, name, value))
            assert (changed != plain) == (name in obeyed), name
        else:
            status, answer = agent_server.request(path, with_member(body, place, name, "x"))
            assert status == 400, name
            assert name in json.dumps(answer["error"])
