"""Tools, reasoning and structured output in /v1/chat/completions, through the openai package."""

import json
import re
import subprocess
import sys
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from running_server import response_from
from scripted_model import (
    ANSWER,
    CALLS,
    CLOCK,
    PLAN,
    PREAMBLE,
    QUESTION,
    SHOW,
    THOUGHT,
    WEATHER,
    assert_history_of_one_round,
    seen_by_template,
)

PATH = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": WEATHER}]
BOTH = [*TOOLS, {"type": "function", "function": CLOCK}]
ASKING = {"model": "agent", "messages": [QUESTION]}


class Verdict(pydantic.BaseModel):
    sky: Literal["clear", "cloudy"]
    is_warm: bool


@pytest.fixture(scope="module")
def completions(agent_server):
    with agent_server.openai() as client:
        yield client.chat.completions


@pytest.fixture(params=["whole", "streamed"])
def ask(request, completions):
    def whole(**options):
        return ChatCompletion.model_validate(completions.create(**ASKING | options).to_dict()).choices[0]

    def streamed(**options):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in completions.create(**ASKING | options, stream=True):
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict()))
        return state.current_completion_snapshot.choices[0]

    return whole if request.param == "whole" else streamed


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_a_round_of_calls_goes_back_into_the_history(agent_server, ask):
    messages = [{"role": "developer", "content": "Be brief."}, QUESTION]
    choice = ask(messages=messages, tools=TOOLS)
    assert (choice.message.reasoning_content, choice.message.content) == (PLAN, PREAMBLE)
    assert (calls_of(choice), choice.finish_reason) == (CALLS, "tool_calls")

    messages.append(choice.message.to_dict())
    for call, result in zip(
        choice.message.tool_calls, ["sun", [{"type": "text", "text": "rain"}]], strict=True
    ):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert_history_of_one_round(
        seen_by_template(agent_server, PATH, {"messages": [*messages, SHOW], "tools": TOOLS})
    )
    choice = ask(messages=messages, tools=TOOLS)
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (ANSWER, [], "stop")


def test_each_tool_choice_is_obeyed(ask):
    def names(**options):
        return [name for name, _ in calls_of(ask(tools=BOTH, **options))]

    clock = {"type": "function", "function": {"name": "clock"}}
    assert names(tool_choice="auto") == ["weather", "weather"]
    assert names(tool_choice="none") == []
    assert names(parallel_tool_calls=False) == ["weather"]
    assert names(tool_choice=clock) == ["clock"]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [clock]}}
    assert names(tool_choice=allowed) == ["clock"]

    answering = [QUESTION, {"role": "system", "content": "Answer."}]
    assert names(messages=answering) == []
    assert names(messages=answering, tool_choice="required") != []
    with pytest.raises(openai.BadRequestError, match="not among the tools"):
        ask(tools=TOOLS, tool_choice=clock)


def test_a_call_that_is_cut_short_is_not_given(ask):
    choice = ask(tools=TOOLS, max_tokens=10)
    assert (calls_of(choice), choice.message.content, choice.finish_reason) == (CALLS[:1], PREAMBLE, "length")


def test_reasoning_comes_apart_and_can_be_turned_off_or_bounded(ask, completions):
    def parts(**options):
        message = ask(extra_body=options).message
        return getattr(message, "reasoning_content", None), message.content

    assert parts() == (THOUGHT, ANSWER)
    assert completions.create(**ASKING).usage.completion_tokens_details.reasoning_tokens == 4
    switches = [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
    for switch in [*switches, {"thinking_budget_tokens": 0}]:
        assert parts(**switch) == (None, ANSWER)
    for name in "reasoning_budget_tokens", "thinking_token_budget":
        assert parts(**{name: 1}) == ("Let", ANSWER)


def test_the_template_gets_the_effort_and_its_arguments(agent_server):
    body = {"messages": [SHOW], "reasoning_effort": "minimal", "chat_template_kwargs": {"word": [1]}}
    seen = seen_by_template(agent_server, PATH, body)
    assert (seen["effort"], seen["word"]) == ("low", [1])


def test_a_reply_goes_on_from_the_last_message_only_if_asked(agent_server, completions, generate):
    def text(**options):
        messages = [QUESTION, {"role": "assistant", "content": "It"}]
        reply = completions.create(
            model="llama", messages=messages, temperature=0, max_tokens=8, extra_body=options
        )
        return reply.choices[0].message.content

    expected = generate("<user>Weather?</s><assistant>It", "--raw", "--max-tokens", 8)["text"]
    assert text(continue_final_message=True, add_generation_prompt=False) == expected != text()


def test_null_content_is_empty(completions):
    def length(content):
        messages = [QUESTION, {"role": "assistant", "content": content}, QUESTION]
        return completions.create(model="llama", messages=messages, max_tokens=1).usage.prompt_tokens

    assert length(None) == length("") == length("a") - 1


def test_the_parsing_helpers_give_objects(completions):
    assert isinstance(
        completions.parse(**ASKING | {"model": "llama"}, response_format=Verdict).choices[0].message.parsed,
        Verdict,
    )
    tool = openai.pydantic_function_tool(Verdict)
    with completions.stream(**ASKING, tools=[tool], tool_choice="required") as stream:
        done = [event for event in stream if event.type == "tool_calls.function.arguments.done"]
        message = stream.get_final_completion().choices[0].message
    assert isinstance(done[0].parsed_arguments, Verdict)
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}
    assert (
        completions.create(model="agent", messages=[QUESTION, message, result]).choices[0].message.content
        == ANSWER
    )


def test_a_schema_holds_only_the_answer(completions):
    message = completions.parse(**ASKING, response_format=Verdict).choices[0].message
    assert message.reasoning_content == THOUGHT
    assert isinstance(message.parsed, Verdict)


SCHEMA, GRAMMAR = {"enum": ["yes", "no"]}, 'root ::= "\\"" ("yes" | "no") "\\""'
CHOICES, REGEX = ['"yes"', '"no"'], '"(yes|no)"'


@pytest.mark.parametrize("path", [PATH, "/v1/completions"])
@pytest.mark.parametrize(
    "constraint",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"json_schema": SCHEMA},
        {"grammar": GRAMMAR},
        {"guided_json": json.dumps(SCHEMA)},
        {"guided_grammar": GRAMMAR},
        {"guided_regex": REGEX},
        {"guided_choice": CHOICES},
        {"structured_outputs": {"json": SCHEMA}},
        {"structured_outputs": {"grammar": GRAMMAR}},
        {"structured_outputs": {"regex": REGEX}},
        {"structured_outputs": {"choice": CHOICES}},
    ],
)
def test_each_servers_spelling_of_a_constraint_holds(agent_server, path, constraint):
    prompt = {"messages": [QUESTION]} if path == PATH else {"prompt": "a"}
    body = {"model": "llama", "n": 16, "seed": 0, "temperature": 2, "max_tokens": 99} | prompt | constraint
    choices = agent_server.request(path, body)[1]["choices"]
    texts = [choice["message"]["content"] if path == PATH else choice["text"] for choice in choices]
    assert set(map(json.loads, texts)) == {"yes", "no"}


@pytest.mark.parametrize(
    "options", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
def test_json_mode_gives_an_object(ask, options):
    assert isinstance(json.loads(ask(extra_body=options).message.content), dict)


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("grammar", "root ::= missing", "missing"),
        ("guided_regex", "(", ""),
        ("json_schema", {"type": "text"}, "text"),
    ],
)
def test_a_bad_constraint_is_refused_before_a_stream_begins(agent_server, name, source, words):
    status, answer = agent_server.request(PATH, ASKING | {name: source, "stream": True})
    assert (status, answer["error"]["param"]) == (400, name)
    assert re.search(words, answer["error"]["message"])


def test_a_stream_is_kept_alive_during_a_long_call(start, agent_path):
    schema = {
        "type": "object",
        "properties": {"a": {"type": "string", "pattern": "^a+b$"}},
        "required": ["a"],
    }
    tool = {"name": "write", "parameters": schema}
    bodies = {
        PATH: {"tools": [{"type": "function", "function": tool}], "tool_choice": "required"},
        "/v1/messages": {
            "tools": [{"name": "write", "input_schema": schema}],
            "tool_choice": {"type": "any"},
        },
    }
    signs = {PATH: b": keep-alive\n", "/v1/messages": b"event: ping\n"}
    # Of equally likely tokens it takes the first, so the string never ends.
    endless = ASKING | {"stream": True, "temperature": 0, "max_tokens": 1 << 20}
    with start(agent_path, f"--context={1 << 20}", "--cache-contexts=1") as server:
        connections = {path: server.begin(path, endless | body) for path, body in bodies.items()}
        for path, connection in connections.items():
            with connection, response_from(connection) as response:
                assert signs[path] in (response.readline() for _ in range(100))


def test_the_example_answers_from_its_tool(agent_server, source_dir):
    command = [sys.executable, source_dir / "examples/call_tools.py", "Weather?", "--url", agent_server.url]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == ["(Paris: sunny, 21 degrees)", "(Rome: rain, 17 degrees)", ANSWER]
