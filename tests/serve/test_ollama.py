"""Ollama's routes, through the ollama package."""

import json

import numpy as np
import ollama
import pytest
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
from test_embeddings import TEXTS, token_vectors, unit

TOOLS = [{"type": "function", "function": WEATHER}]
GREEDY = {"temperature": 0, "num_predict": 8}


@pytest.fixture(scope="module")
def client(agent_server):
    with agent_server.ollama() as connected:
        yield connected


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def chat(**options):
        options = {"model": "agent:latest", "messages": [QUESTION]} | options
        if request.param == "whole":
            return client.chat(**options)
        *parts, last = client.chat(**options, stream=True)
        assert last.done
        assert not any(part.done for part in parts)
        messages = [part.message for part in [*parts, last]]
        last.message = ollama.Message(
            role="assistant",
            content="".join(message.content for message in messages),
            thinking="".join(message.thinking or "" for message in messages) or None,
            tool_calls=[call for message in messages for call in message.tool_calls or []],
        )
        return last

    return chat


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or []]


def test_a_round_of_calls_goes_back_into_the_history(agent_server, ask):
    messages = [{"role": "system", "content": "Be brief."}, QUESTION]
    reply = ask(messages=messages, tools=TOOLS)
    assert (reply.message.thinking, reply.message.content, calls_of(reply.message)) == (PLAN, PREAMBLE, CALLS)
    assert (reply.model, reply.done_reason) == ("agent:latest", "stop")

    messages.append(reply.message.model_dump(exclude_none=True))
    messages += [{"role": "tool", "tool_name": "weather", "content": result} for result in ("sun", "rain")]
    assert_history_of_one_round(
        seen_by_template(agent_server, "/api/chat", {"messages": [*messages, SHOW], "tools": TOOLS})
    )
    assert ask(messages=messages, tools=TOOLS).message.content == ANSWER


def test_a_result_belongs_to_the_call_that_it_names(agent_server):
    calls = [{"function": {"name": name, "arguments": {}}} for name in "ab"]
    results = [{"role": "tool", "tool_name": name, "content": name} for name in "ba"]
    messages = [QUESTION, {"role": "assistant", "tool_calls": calls}, *results, SHOW]
    _, reply, *results = seen_by_template(agent_server, "/api/chat", {"messages": messages})["messages"]
    assert {call["id"]: call["function"]["name"] for call in reply["tool_calls"]} == {
        result["tool_call_id"]: result["content"] for result in results
    }


def test_a_python_function_is_a_tool(ask):
    def weather(city: str | int):
        """Tells the weather."""

    assert calls_of(ask(tools=[weather]).message) == CALLS


def test_thinking_is_on_unless_it_is_turned_off(agent_server, ask, client):
    assert [ask(think=think).message.thinking for think in (None, True, False)] == [THOUGHT, THOUGHT, None]
    assert (
        seen_by_template(agent_server, "/api/chat", {"messages": [SHOW], "think": "high"})["effort"] == "high"
    )
    reply = client.generate("agent", "Weather?")
    assert (reply.thinking, reply.response) == (THOUGHT, ANSWER)


def test_a_format_holds_the_answer(ask):
    assert isinstance(json.loads(ask(format="json").message.content), dict)
    Verdict.model_validate_json(ask(model="llama", format=Verdict.model_json_schema()).message.content)


def test_the_last_line_has_the_counts_and_times(ask, generate):
    expected = generate("Weather?", "--max-tokens", 8)
    reply = ask(model="llama", options=GREEDY)
    assert (reply.message.content, reply.done_reason) == (expected["text"], "length")
    assert (reply.prompt_eval_count, reply.eval_count) == (len(expected["prompt_tokens"]), 8)
    times = [reply.load_duration, reply.prompt_eval_duration, reply.eval_duration]
    assert 0 < min(times) < sum(times) < reply.total_duration


def test_generate_applies_the_template_unless_it_is_raw(client, generate):
    text = "".join(
        part.response for part in client.generate("llama", "Hi", system="Be", options=GREEDY, stream=True)
    )
    assert text == generate("Hi", "--system", "Be", "--max-tokens", 8)["text"]
    assert (
        client.generate("llama", "Hi", raw=True, options=GREEDY).response
        == generate("Hi", "--raw", "--max-tokens", 8)["text"]
    )


def test_a_context_goes_on_with_the_conversation(agent_server, client):
    first = list(client.generate("agent", "Café?", system="Be", stream=True))[-1]
    second = client.generate("agent", "And?", system="Be", context=first.context)
    seen = seen_by_template(agent_server, "/api/generate", {"prompt": "show", "context": second.context})
    assert [message["content"] for message in seen["messages"]] == ["Be", "Café?", ANSWER, "And?", ANSWER]
    with pytest.raises(ollama.ResponseError, match="one that this server gave"):
        client.generate("agent", "And?", context=[1, 2, 3])


def test_texts_are_embedded_and_cut_to_fit(client, served):
    vectors = [token_vectors(served["encoder"], text).mean(0) for text in TEXTS]
    result = client.embed("encoder", [*TEXTS, TEXTS[-1] * 2])
    np.testing.assert_allclose(result.embeddings, list(map(unit, [*vectors, vectors[-1]])), atol=1e-5)
    np.testing.assert_allclose(
        client.embed("encoder", TEXTS[0], dimensions=4).embeddings, [unit(vectors[0][:4])], atol=1e-5
    )
    np.testing.assert_allclose(
        unit(np.array(client.embeddings("encoder", TEXTS[0]).embedding)), unit(vectors[0]), atol=1e-5
    )
    with pytest.raises(ollama.ResponseError, match="too long"):
        client.embed("encoder", TEXTS[-1] * 2, truncate=False)


def test_models_are_listed_and_described(agent_server, client, served):
    names = ["agent:latest", "llama:latest", "encoder:latest"]
    assert (
        [model.model for model in client.list().models]
        == [model.model for model in client.ps().models]
        == names
    )
    assert client.list().models[1].size == (served["llama"] / "model.safetensors").stat().st_size
    shown = client.show("agent:latest")
    assert (shown.details.family, shown.modelinfo["llama.context_length"]) == ("llama", 2048)
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert client.show("encoder").capabilities == ["embedding"]
    assert all(part.isdigit() for part in agent_server.request("/api/version")[1]["version"].split("."))


def test_an_error_is_a_string(ask):
    with pytest.raises(ollama.ResponseError) as caught:
        ask(model="missing")
    assert caught.value.status_code == 404
    assert caught.value.error.startswith('there is no model "missing"')
