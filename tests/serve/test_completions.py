"""/v1/chat/completions, /v1/completions and /v1/models, through the openai package."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from running_server import response_from, wait_until
from served_models import CONTEXT, write_language_model

# The openai package has deprecated its call for /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

HELLO = [{"role": "user", "content": "Café?"}]
ENDLESS = {"model": "llama", "prompt": "a", "max_tokens": CONTEXT, "n": 128, "ignore_eos": True}


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as connected:
        yield connected


def chat(client, **options):
    return client.chat.completions.create(**{"model": "llama", "messages": HELLO, "temperature": 0} | options)


def complete(client, **options):
    return client.completions.create(**{"model": "llama", "prompt": "Once", "temperature": 0} | options)


def test_models_are_named_after_their_files(client, served):
    assert [model.id for model in client.models.list()] == list(served)
    assert client.models.retrieve("llama").object == "model"
    with pytest.raises(openai.NotFoundError, match='the models are: "llama"') as caught:
        client.models.retrieve("gpt")
    assert caught.value.code == "model_not_found"


def test_requests_at_once_on_vulkan_get_what_the_command_generates(start, served, generate, lavapipe):
    prompts = ["Once", "Once upon a time there was", "b" * 70]
    running = start(served["llama"], "--device", lavapipe.device, environment=lavapipe.environment)
    with running, running.openai() as client, ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda prompt: complete(client, prompt=prompt, max_tokens=12), prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.choices[0].text == generate(prompt, "--raw", "--max-tokens", 12)["text"]


def test_a_model_that_was_trained_from_nothing_serves_requests_at_once(start, doppio, source_dir, tmp_path):
    (tmp_path / "text.txt").write_text("Once upon a time there was a sea. " * 20)
    config = source_dir / "examples/ternary_ttt.json"
    doppio("train", config, "text.txt", "--ternary", "--context=32", "--epochs=10", "--output=new.gguf")
    prompts = ["Once", "Once upon a time there was a sea. Once upon", "b" * 70]
    with start(tmp_path / "new.gguf") as running, running.openai() as client, ThreadPoolExecutor() as pool:

        def ask(prompt):
            messages = [{"role": "user", "content": prompt}]
            return client.chat.completions.create(
                model="new", messages=messages, max_tokens=20, temperature=0
            )

        replies = [reply.choices[0].message.content for reply in pool.map(ask, prompts)]
    greedy = ["--max-tokens=20", "--temperature=0"]
    assert replies == [
        doppio.json("generate", "new.gguf", "--prompt", one, *greedy)["text"] for one in prompts
    ]


def test_a_chat_is_what_the_command_generates(client, generate):
    expected = generate("Café?", "--system", "Be\nbrief", "--max-tokens", 20)
    parts = [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief"}]
    reply = chat(client, messages=[{"role": "developer", "content": parts}, *HELLO], max_completion_tokens=20)
    ChatCompletion.model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected["text"])
    assert (choice.finish_reason, reply.model) == ("length", "llama")
    prompt = len(expected["prompt_tokens"])
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt, 20)
    assert reply.usage.total_tokens == prompt + 20


def test_a_streamed_chat_has_its_role_its_text_its_end_and_its_usage(client, generate):
    chunks = list(chat(client, max_tokens=30, stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    *deltas, end = (chunk.choices[0] for chunk in chunks[:-1])
    assert deltas[0].delta.role == "assistant"
    assert len(deltas) > 10
    assert "".join(choice.delta.content for choice in deltas) == generate("Café?", "--max-tokens", 30)["text"]
    assert ({choice.finish_reason for choice in deltas}, end.finish_reason) == ({None}, "length")
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 30)
    assert len({chunk.id for chunk in chunks}) == 1


def test_a_completion_has_16_tokens_by_default(client, generate):
    expected = generate("Once", "--raw", "--max-tokens", 16)
    result = complete(client)
    Completion.model_validate(result.to_dict())
    assert result.choices[0].text == expected["text"]
    assert (
        complete(client, prompt=expected["prompt_tokens"], echo=True).choices[0].text
        == "Once" + expected["text"]
    )
    assert "".join(chunk.choices[0].text for chunk in complete(client, stream=True)) == expected["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_each_choice_of_each_prompt_has_its_own_seed(client, generate, stream):
    result = complete(client, prompt=["a", "b"], n=2, temperature=0.8, top_p=0.9, seed=7, stream=stream)
    texts = [""] * 4
    for part in result if stream else [result]:
        for choice in part.choices:
            texts[choice.index] += choice.text
    flags = "--raw", "--max-tokens", 16, "--temperature", 0.8, "--top-p", 0.9
    assert texts == [generate(prompt, *flags, "--seed", seed)["text"] for prompt in "ab" for seed in (7, 8)]


def test_sampling_is_random_by_default_and_can_be_narrowed(client):
    def text(**options):
        return client.completions.create(model="llama", prompt="Once", **options).choices[0].text

    assert len({text() for _ in range(3)}) > 1
    assert len({text(seed=-1) for _ in range(3)}) > 1
    narrow = [{"top_p": 0}, {"extra_body": {"top_k": 1}}, {"extra_body": {"min_p": 1}}]
    assert {text(**options) for options in narrow} == {text(temperature=0)}


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty", "repeat_penalty"])
def test_penalties_count_only_what_was_generated(client, name):
    def text(**options):
        return (
            complete(client, prompt=list(range(256)), extra_body={"ignore_eos": True} | options)
            .choices[0]
            .text
        )

    assert text(max_tokens=100, **{name: 2}) != text(max_tokens=100)
    assert text(max_tokens=1, **{name: 2}) == text(max_tokens=1)


def test_a_text_ends_before_a_stop_string(client, generate):
    text = generate("Café?", "--max-tokens", 30)["text"]
    stop = next(character for character in text[5:] if character.isascii())
    (choice,) = chat(client, stop=["never", stop]).choices
    assert (choice.message.content, choice.finish_reason) == (text[: text.index(stop)], "stop")
    assert chat(client, stop=stop).choices[0].message.content == choice.message.content


def test_a_chat_ends_at_an_end_token_or_with_the_context(client):
    reasons = {choice.finish_reason for choice in chat(client, temperature=2, seed=0, n=8).choices}
    assert "stop" in reasons
    reply = chat(client, max_tokens=-1, extra_body={"ignore_eos": True})
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", CONTEXT + 1)


def test_usage_counts_the_cached_pages_of_a_repeated_prompt(client):
    usages = [complete(client, prompt="x" * 100).usage for _ in range(2)]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, 96]


def test_a_client_learns_nothing_from_the_cache_of_what_another_has_sent(server, client):
    def cached(sender, **options):
        return complete(sender, prompt="secret" * 20, **options).usage.prompt_tokens_details.cached_tokens

    assert [cached(client), cached(client), cached(server.openai())] == [0, 96, 0]
    assert [cached(client, extra_headers={"X-Forwarded-For": name}) for name in "aba"] == [0, 0, 96]
    assert [cached(client, user=name) for name in "aba"] == [0, 0, 96]
    keys = [{"prompt_cache_key": "a"}, {"prompt_cache_key": "a\0b"}, {"cache_salt": "a"}]
    assert [cached(server.openai(), extra_body=key) for key in keys] == [0, 0, 96]


def test_clients_that_trust_each_other_can_share_the_cache(start, served):
    with start(served["llama"], "--share-cache") as server:
        usages = [complete(server.openai(), prompt="x" * 100).usage for _ in range(2)]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, 96]


def test_clients_that_share_steps_get_what_each_would_alone(client, generate):
    prompts = [letter * length for letter, length in zip("abcd", (1, 40, 200, 400), strict=True)] * 4
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda prompt: complete(client, prompt=prompt, max_tokens=60), prompts))
    expected = [generate(prompt, "--raw", "--max-tokens", 60)["text"] for prompt in prompts]
    assert [result.choices[0].text for result in results] == expected


@pytest.mark.parametrize(
    ("call", "options", "parameter", "words"),
    [
        (chat, {"messages": []}, "messages", "from 1 to"),
        (chat, {"messages": [{"role": "user"}]}, "messages[0].content", "is missing"),
        (chat, {"messages": [{"role": "function", "content": "1"}]}, "messages[0].role", "must be system"),
        (chat, {"messages": [{"role": "user", "content": "forbidden"}]}, "messages", "not this word"),
        (
            chat,
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
            "text",
        ),
        (chat, {"temperature": 3}, "temperature", "a number from 0 to 2"),
        (chat, {"max_tokens": 0}, "max_tokens", "a whole number from 1"),
        (chat, {"n": 1.5}, "n", "a whole number"),
        (chat, {"stop": [""]}, "stop[0]", "from 1 to"),
        (chat, {"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name", "is missing"),
        (chat, {"tools": [{"type": "custom"}]}, "tools[0].type", 'not "custom"'),
        (chat, {"response_format": {"type": "json_schema"}}, "response_format.schema", "is missing"),
        (chat, {"reasoning_effort": "some"}, "reasoning_effort", "must be none, minimal"),
        (chat, {"tool_choice": "required"}, "tool_choice", "needs tools"),
        (chat, {"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        (chat, {"logit_bias": {"257": 1}}, "logit_bias.257", "from 0 to 256"),
        (chat, {"web_search_options": {}}, "web_search_options", "not supported"),
        (chat, {"extra_body": {"add_generation_prompt": False}}, "add_generation_prompt", "the opposite"),
        (chat, {"extra_body": {"continue_final_message": True}}, "continue_final_message", "an assistant's"),
        (chat, {"extra_body": {"grammar": "a", "guided_regex": "a"}}, "guided_regex", "given with grammar"),
        (chat, {"extra_body": {"echo": True}}, "echo", "not supported"),
        (chat, {"messages": [HELLO[0] | {"images": ["AA=="]}]}, "messages[0].images", "not supported"),
        (chat, {"model": "lookup"}, "model", "not a language model"),
        (complete, {"logprobs": 21}, "logprobs", "from 0 to 20"),
        (complete, {"suffix": "b"}, "suffix", "not supported"),
        (complete, {"prompt": ""}, "prompt", "is empty"),
        (complete, {"prompt": [[1], [257]]}, "prompt[1]", "the vocabulary has 257"),
        (complete, {"prompt": ["a"] * 65, "n": 2}, "prompt", "from 1 to 64"),
    ],
)
def test_a_bad_parameter_is_named(client, served, call, options, parameter, words):
    with pytest.raises(openai.BadRequestError) as caught:
        call(client, **options)
    assert (caught.value.param, caught.value.type) == (parameter, "invalid_request_error")
    assert words in caught.value.body["message"]
    assert str(served["llama"]) not in caught.value.body["message"]


@pytest.mark.parametrize("length", [CONTEXT + 1, 1_000_000])
def test_a_prompt_that_is_too_long_is_refused_before_a_stream_begins(client, length):
    with pytest.raises(openai.BadRequestError) as caught:
        complete(client, prompt="x" * length, stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_parameters_that_ask_for_nothing_are_accepted(server):
    idle = {"tools": [], "logprobs": False, "logit_bias": {}, "stop": None, "user": "me", "best_of": 1}
    idle |= {"tool_choice": "auto", "repetition_penalty": 1.0, "store": True, "grammar": None}
    status, reply = server.request("/v1/chat/completions", {"messages": HELLO, "max_tokens": 1} | idle)
    assert (status, reply["model"]) == (200, "llama")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream):
    left = server.metric("doppio_requests_total", status="499")
    generated = server.metric("doppio_generated_tokens_total")
    with server.begin("/v1/completions", ENDLESS | {"stream": stream}) as connection:
        wait_until(lambda: server.metric("doppio_held_cache_tokens") > 0)
        if stream:
            with response_from(connection) as response:
                assert response.readline().startswith(b"data: {")
    wait_until(lambda: server.metric("doppio_requests_total", status="499") == left + 1)
    wait_until(lambda: server.metric("doppio_held_cache_tokens") == 0)
    assert server.metric("doppio_waiting_sequences") + server.metric("doppio_running_sequences") == 0
    assert server.metric("doppio_generated_tokens_total") - generated < 128 * CONTEXT / 2


def test_a_model_that_fails_gives_a_server_error_in_a_stream_too(start, tmp_path):
    folder = write_language_model(tmp_path / "llama", damaged_token=5)
    with start(folder) as server, server.openai() as client:
        with pytest.raises(openai.InternalServerError, match=r"llama: the logits .* not finite"):
            complete(client, prompt=[5])
        with pytest.raises(openai.APIError, match="not finite"):
            list(complete(client, prompt=[5], stream=True))
        assert complete(client, max_tokens=1).usage.completion_tokens == 1
        assert "/v1/completions failed" in server.errors()


def test_the_example_prints_a_reply_as_it_comes(server, source_dir, generate):
    command = [
        sys.executable,
        source_dir / "examples/ask_server.py",
        "Café?",
        "--url",
        server.url,
        "--max-tokens=30",
    ]
    assert subprocess.check_output(command).decode() == generate("Café?", "--max-tokens", 30)["text"] + "\n"


def test_metrics_count_the_drafts_that_were_right(start, served):
    body = {"prompt": [5] * 40, "max_tokens": 50, "logit_bias": {"5": 100}}
    for flags, fewest, most in ([], 30, 49), (["--draft=none"], 0, 0):
        with start(served["llama"], *flags) as server:
            assert server.request("/v1/completions", body)[0] == 200
            accepted = server.metric("doppio_accepted_tokens_total")
            assert fewest <= accepted == server.metric("doppio_drafted_tokens_total") <= most
