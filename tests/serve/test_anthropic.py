"""/v1/messages, through the anthropic package."""

import itertools

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent
from scripted_model import (
    ANSWER,
    CALLS,
    PLAN,
    PREAMBLE,
    QUESTION,
    SHOW,
    THOUGHT,
    WEATHER,
    assert_history_of_one_round,
    seen_by_template,
)
from test_chat_tools import Verdict

PATH = "/v1/messages"
TOOLS = [{"name": "weather", "description": WEATHER["description"], "input_schema": WEATHER["parameters"]}]
ASKING = {"model": "agent", "messages": [QUESTION], "max_tokens": 200}
THINKING = {"type": "enabled", "budget_tokens": 1024}
EPHEMERAL = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def client(agent_server):
    with agent_server.anthropic() as connected:
        yield connected


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def whole(**options):
        return Message.model_validate(client.messages.create(**ASKING | options).to_dict())

    def streamed(**options):
        with client.messages.stream(**ASKING | options) as stream:
            return stream.get_final_message()

    return whole if request.param == "whole" else streamed


def calls_of(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


@pytest.mark.parametrize(("display", "shown"), [("summarized", PLAN), ("omitted", "")])
def test_a_round_of_calls_goes_back_into_the_history(agent_server, ask, display, shown):
    settings = {"tools": TOOLS, "system": "Be brief.", "thinking": THINKING | {"display": display}}
    message = ask(**settings)
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text, calls_of(message), message.stop_reason) == (
        shown,
        PREAMBLE,
        CALLS,
        "tool_use",
    )

    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": result}
        for call, result in zip(calls, ["sun", [{"type": "text", "text": "rain"}]], strict=True)
    ]
    reply = {"role": "assistant", "content": [block.to_dict() for block in message.content]}
    showing = [QUESTION, reply, {"role": "user", "content": [*results, {"type": "text", "text": "show"}]}]
    assert_history_of_one_round(
        seen_by_template(agent_server, PATH, ASKING | settings | {"messages": showing})
    )
    message = ask(messages=[QUESTION, reply, {"role": "user", "content": results}], **settings)
    assert (message.content[-1].text, message.stop_reason) == (ANSWER, "end_turn")


def test_events_come_in_order(agent_server):
    events = agent_server.events(PATH, ASKING | {"tools": TOOLS, "thinking": THINKING})
    events = [
        pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(e) for e in events if e["type"] != "ping"
    ]
    steps = [
        (getattr(e, "index", None), e.delta.type if e.type == "content_block_delta" else e.type)
        for e in events
    ]

    def block(index, *deltas):
        return [(index, name) for name in ("content_block_start", *deltas, "content_block_stop")]

    assert [step for step, _ in itertools.groupby(steps)] == [
        (None, "message_start"),
        *block(0, "thinking_delta", "signature_delta"),
        *block(1, "text_delta"),
        *block(2, "input_json_delta"),
        *block(3, "input_json_delta"),
        (None, "message_delta"),
        (None, "message_stop"),
    ]
    assert (events[0].message.content, events[0].message.stop_reason) == ([], None)


def test_thinking_is_off_unless_it_is_asked_for(ask):
    assert [block.text for block in ask().content] == [ANSWER]
    assert ask(thinking={"type": "adaptive"}).content[0].thinking == THOUGHT
    assert ask(thinking=THINKING | {"budget_tokens": 1}).content[0].thinking == "Let"


def test_each_tool_choice_is_obeyed(ask):
    def names(**choice):
        tools = [*TOOLS, {"name": "clock", "input_schema": {"type": "object", "properties": {}}}]
        return [name for name, _ in calls_of(ask(tools=tools, tool_choice=choice))]

    assert names(type="none") == []
    assert names(type="auto", disable_parallel_tool_use=True) == ["weather"]
    assert names(type="tool", name="clock") == ["clock"]
    answering = [QUESTION, {"role": "system", "content": "Answer."}]
    assert calls_of(ask(messages=answering, tools=TOOLS, tool_choice={"type": "any"})) != []


def test_each_ending_has_its_reason(ask):
    message = ask(stop_sequences=["never", "unny"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
        "It is s",
        "stop_sequence",
        "unny",
    )
    message = ask(tools=TOOLS, max_tokens=3)
    assert (calls_of(message), message.stop_reason, message.stop_sequence) == ([], "max_tokens", None)
    filling = [{"role": "user", "content": "x" * (2048 - len("[user][assistant]") - 5)}]
    assert ask(messages=filling).stop_reason == "model_context_window_exceeded"


def test_the_counts_of_input_add_up_to_the_prompt(ask, client, request):
    prompt = {"model": "agent", "messages": [QUESTION], "system": "x" * 100}
    count = client.messages.count_tokens(**prompt).input_tokens
    assert count == len("[system][user]Weather?[assistant]") + 100 + 5
    usages = [ask(**prompt, metadata={"user_id": request.node.name}).usage for _ in range(2)]
    assert [(usage.input_tokens, usage.cache_read_input_tokens) for usage in usages] == [
        (count, 0),
        (count - 128, 128),
    ]
    assert usages[0].output_tokens == 4
    assert client.messages.count_tokens(**prompt | {"system": "x" * 10_100}).input_tokens == count + 10_000


def test_a_reply_goes_on_from_the_last_message(ask, generate):
    messages = [QUESTION, {"role": "assistant", "content": "It"}]
    message = ask(model="llama", messages=messages, max_tokens=8, extra_body={"temperature": 0})
    assert (
        message.content[0].text
        == generate("<user>Weather?</s><assistant>It", "--raw", "--max-tokens", 8)["text"]
    )


def test_the_parsing_helper_gives_an_object(client):
    assert isinstance(client.messages.parse(**ASKING, output_format=Verdict).parsed_output, Verdict)


def test_what_a_coding_agent_sends_is_harmless(agent_server, client):
    system = [
        {"type": "text", "text": "x-anthropic-billing-header: cch=1;"},
        {"type": "text", "text": "Be brief."} | EPHEMERAL,
    ]
    schema = WEATHER["parameters"] | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "additionalProperties": False,
    }
    message = client.beta.messages.create(
        **ASKING
        | {"messages": [{"role": "user", "content": [{"type": "text", "text": "Weather?"} | EPHEMERAL]}]},
        system=system,
        tools=[TOOLS[0] | EPHEMERAL | {"input_schema": schema}],
        betas=["interleaved-thinking-2025-05-14"],
        metadata={"user_id": "me"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )
    assert calls_of(message) == CALLS
    seen = seen_by_template(agent_server, PATH, ASKING | {"system": system, "messages": [SHOW]})
    assert seen["messages"] == [{"role": "system", "content": "Be brief."}]


def test_the_tool_runner_goes_on_without_a_thread_on_the_server(client):
    cities = []

    @anthropic.beta_tool
    def weather(city: str):
        """Tells the weather."""
        cities.append(city)
        return "sun"

    assert client.beta.messages.tool_runner(**ASKING, tools=[weather]).until_done().content[0].text == ANSWER
    assert sorted(cities) == ["Paris", "Rome"]


def test_a_failed_call_reads_as_one(agent_server):
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "no city", "is_error": True}
    messages = [
        QUESTION,
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
        SHOW,
    ]
    seen = seen_by_template(agent_server, PATH, ASKING | {"messages": messages})
    assert seen["messages"][-1]["content"] == "Error:\nno city"


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"model": "claude"}, "not_found_error", "the models are"),
        ({"max_tokens": -1}, "invalid_request_error", "max_tokens must be"),
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "invalid_request_error",
            "web_search_20250305",
        ),
        (
            {"messages": [{"role": "user", "content": [{"type": "document"}]}]},
            "invalid_request_error",
            '"document"',
        ),
        ({"system": "x" * 3000}, "invalid_request_error", "prompt is too long"),
    ],
)
def test_an_error_has_anthropics_shape(ask, options, kind, words):
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask(**options)
    error = ErrorResponse.model_validate(caught.value.body).error
    assert error.type == kind
    assert words in error.message


def test_models_are_listed_in_anthropics_shape(client):
    models = [ModelInfo.model_validate(model.to_dict()) for model in client.models.list()]
    assert [model.id for model in models] == ["agent", "llama", "encoder"]
    assert client.models.retrieve("llama").display_name == "llama"
