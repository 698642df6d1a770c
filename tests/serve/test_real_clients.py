"""Agent loops and an evaluation harness, with published models. It needs requirements/clients.txt."""

import json
import os

import numpy as np
import pytest
from model_files import download

pytestmark = pytest.mark.skipif(
    "DOPPIO_LARGE_MODELS" not in os.environ, reason="DOPPIO_LARGE_MODELS is not set"
)

QUESTION = {"role": "user", "content": "What is the weather like in Boston right now?"}
DESCRIPTION = "Get the current weather in a city."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "The city's name"}},
    "required": ["city"],
}
FUNCTION = {"name": "get_weather", "description": DESCRIPTION, "parameters": SCHEMA}
MOST_ROUNDS, MOST_TOKENS = 3, 100


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    assert "Boston" in city
    return json.dumps({"temperature": "37 degrees", "sky": "snowing"})


def chat_loop(server):
    client, messages = server.openai(), [QUESTION]
    for _ in range(MOST_ROUNDS):
        tools = [{"type": "function", "function": FUNCTION}]
        with client.chat.completions.stream(
            model="granite", messages=messages, tools=tools, temperature=0, max_tokens=MOST_TOKENS
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        messages.append(message)
        for call in message.tool_calls or []:
            messages.append(
                {
                    "role": "tool",
                    "tool_call_id": call.id,
                    "content": get_weather(**json.loads(call.function.arguments)),
                }
            )
        if not message.tool_calls:
            break
    return message.content


def responses_loop(server):
    client, items = server.openai(), [QUESTION]
    for _ in range(MOST_ROUNDS):
        tools = [{"type": "function", **FUNCTION}]
        response = client.responses.create(
            model="granite", input=items, tools=tools, temperature=0, max_output_tokens=MOST_TOKENS
        )
        items += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        for call in calls:
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": get_weather(**json.loads(call.arguments)),
                }
            )
        if not calls:
            break
    return response.output_text


def anthropic_loop(server):
    from anthropic import beta_tool

    runner = server.anthropic().beta.messages.tool_runner(
        model="granite",
        messages=[QUESTION],
        tools=[beta_tool(get_weather)],
        max_tokens=MOST_TOKENS,
        max_iterations=MOST_ROUNDS,
        extra_body={"temperature": 0},
    )
    return runner.until_done().content[0].text


def ollama_loop(server):
    client, messages = server.ollama(), [QUESTION]
    for _ in range(MOST_ROUNDS):
        message = client.chat(
            "granite", messages, tools=[get_weather], options={"temperature": 0, "num_predict": MOST_TOKENS}
        ).message
        messages.append(message)
        for call in message.tool_calls or []:
            messages.append(
                {
                    "role": "tool",
                    "tool_name": call.function.name,
                    "content": get_weather(**call.function.arguments),
                }
            )
        if not message.tool_calls:
            break
    return message.content


def langchain_loop(server):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        model="granite",
        temperature=0,
        max_tokens=MOST_TOKENS,
        max_retries=0,
    )
    state = create_agent(model, [get_weather]).invoke(
        {"messages": [QUESTION]}, {"recursion_limit": 2 * MOST_ROUNDS}
    )
    return state["messages"][-1].content


@pytest.fixture(scope="module")
def granite(start):
    with start(
        f"granite={download('ibm-granite/granite-3.1-1b-a400m-instruct')}", "--context=1024", "--share-cache"
    ) as server:
        yield server


@pytest.mark.parametrize("loop", [chat_loop, responses_loop, anthropic_loop, ollama_loop, langchain_loop])
def test_granite_answers_from_a_tools_result(granite, loop):
    assert "37" in loop(granite)


def test_the_evaluation_harness_scores_as_with_transformers(start):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    def ask(model, kind, *arguments):
        return getattr(model, kind)([Instance(kind, {}, each, index) for index, each in enumerate(arguments)])

    folder = str(download("HuggingFaceTB/SmolLM2-135M-Instruct"))
    pairs = [("The capital of France is", f" {city}") for city in ("Paris", "Rome", "東京 or Zürich")]
    text = ("It was the best of times, it was the worst of times.",)
    sequel = "One, two, three,", {"until": ["seven"], "max_gen_toks": 20, "do_sample": False}
    with start(f"smol={folder}", "--context=256") as server:
        models = [
            LocalCompletionsAPI(
                base_url=f"{server.url}/v1/completions",
                model="smol",
                tokenizer=folder,
                tokenizer_backend="huggingface",
                batch_size=2,
                max_length=256,
            ),
            HFLM(folder, device="cpu", dtype="float32"),
        ]
        ours, theirs = (np.array(ask(model, "loglikelihood", *pairs)) for model in models)
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        assert ours[:, 1].tolist() == [True, False, False]
        np.testing.assert_allclose(
            *(ask(model, "loglikelihood_rolling", text) for model in models), atol=1e-3
        )
        ours, theirs = (ask(model, "generate_until", sequel) for model in models)
        assert ours == theirs
