"""/v1/responses, through the openai package."""

import itertools
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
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
from served_models import write_language_model
from test_chat_tools import Verdict

PATH = "/v1/responses"
TOOLS = [{"type": "function", **WEATHER}]
ASKING = {"model": "agent", "input": "Weather?"}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def responses(agent_server):
    with agent_server.openai() as client:
        yield client.responses


@pytest.fixture(params=["whole", "streamed"])
def ask(request, responses):
    def whole(**options):
        return Response.model_validate(responses.create(**ASKING | options).to_dict())

    def streamed(**options):
        with responses.stream(**ASKING | options) as stream:
            return list(stream)[-1].response

    return whole if request.param == "whole" else streamed


def calls_of(response):
    return [
        (item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"
    ]


def test_a_round_of_calls_goes_back_into_the_history(agent_server, ask):
    settings = {"tools": TOOLS, "instructions": "Be brief."}
    response = ask(**settings)
    reasoning, _, *calls = response.output
    assert (reasoning.content[0].text, response.output_text, calls_of(response)) == (PLAN, PREAMBLE, CALLS)
    assert (response.status, response.instructions, response.tools[0].name) == (
        "completed",
        "Be brief.",
        "weather",
    )

    items = [QUESTION, *(item.to_dict() for item in response.output)]
    for call, result in zip(calls, ["sun", [{"type": "input_text", "text": "rain"}]], strict=True):
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    assert_history_of_one_round(seen_by_template(agent_server, PATH, settings | {"input": [*items, SHOW]}))
    assert ask(input=items, **settings).output_text == ANSWER


def test_events_come_in_order_and_add_up_to_the_response(agent_server):
    events = agent_server.events(PATH, ASKING | {"tools": TOOLS})
    assert [EVENT.validate_python(event).sequence_number for event in events] == list(range(len(events)))

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def text(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    types = [
        name.removeprefix("response.") for name, _ in itertools.groupby(event["type"] for event in events)
    ]
    assert types == [
        "created",
        "in_progress",
        *text("reasoning_text"),
        *text("output_text"),
        *call,
        *call,
        "completed",
    ]

    output = events[-1]["response"]["output"]
    assert [event["item"] for event in events if event["type"].endswith("item.done")] == output
    assert len({entry["id"] for entry in output}) == len(output)
    for index, entry in enumerate(output):
        own = [event for event in events if event.get("item_id") == entry["id"]]
        assert {event["output_index"] for event in own} == {index}
        assert "".join(event.get("delta", "") for event in own) == (
            entry.get("arguments") or entry["content"][0]["text"]
        )


def test_usage_counts_the_input_and_the_reasoning(ask, responses):
    response = ask()
    assert (response.output[0].content[0].text, response.output_text) == (THOUGHT, ANSWER)
    usage = response.usage
    assert (
        usage.input_tokens
        == responses.input_tokens.count(**ASKING).input_tokens
        == len("[user]Weather?[assistant]") + 2
    )
    assert (usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (8, 4)
    assert [item.type for item in ask(reasoning={"effort": "none"}).output] == ["message"]


def test_a_response_that_is_cut_short_says_so(ask):
    response = ask(tools=TOOLS, max_output_tokens=8)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [(item.type, item.status) for item in response.output] == [
        ("reasoning", "completed"),
        ("message", "incomplete"),
    ]


def test_each_tool_choice_is_obeyed(ask):
    def names(**options):
        return [name for name, _ in calls_of(ask(tools=[*TOOLS, {"type": "function", **CLOCK}], **options))]

    clock = {"type": "function", "name": "clock"}
    assert names(tool_choice="none") == []
    assert names(parallel_tool_calls=False) == ["weather"]
    assert names(tool_choice=clock) == ["clock"]
    assert names(tool_choice={"type": "allowed_tools", "mode": "required", "tools": [clock]}) == ["clock"]


def test_the_parsing_helpers_give_objects(responses):
    response = responses.parse(**ASKING, text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)
    with responses.stream(
        model="llama", input=[QUESTION, *response.output, QUESTION], text_format=Verdict
    ) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Verdict)


@pytest.mark.parametrize(
    ("options", "parameter", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "stores nothing"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", '"web_search"'),
        ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, "tool_choice.type", '"file_search"'),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "input[0].content[0].type",
            '"input_file"',
        ),
    ],
)
def test_what_needs_openais_own_services_is_refused_by_name(responses, options, parameter, words):
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create(**ASKING | options)
    assert caught.value.param == parameter
    assert words in caught.value.body["message"]


def test_a_failure_ends_each_protocols_stream_in_its_own_way(start, tmp_path):
    folder = write_language_model(tmp_path / "llama", damaged_token=ord("?") - ord("!"))
    with start(folder) as server:
        *_, error, failed = map(EVENT.validate_python, server.events(PATH, {"input": "?"}))
        assert (error.type, failed.type, failed.response.status) == ("error", "response.failed", "failed")
        assert "not finite" in error.message == failed.response.error.message

        last = server.events("/v1/messages", {"messages": [QUESTION], "max_tokens": 1})[-1]
        assert (last["type"], last["error"]["type"]) == ("error", "api_error")
        assert "not finite" in json.loads(server.request("/api/chat", {"messages": [QUESTION]})[1])["error"]
