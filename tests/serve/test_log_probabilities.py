"""Log probabilities, biases, suggested sampling and filling in the middle, against transformers."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from openai.types.chat import ChatCompletion
from served_models import END, write_language_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PROMPT = "Café time"
MESSAGES = [{"role": "user", "content": "Hi"}]


class Reference:
    def __init__(self, folder):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def scores(self, tokens):
        with torch.no_grad():
            return self.model(torch.tensor([tokens])).logits[0].log_softmax(-1).numpy()

    def generate(self, text, count, **options):
        """The prompt's tokens and those that follow."""
        prompt = torch.tensor([self.encode(text)])
        return self.model.generate(prompt, max_new_tokens=count, do_sample=False, **options)[0].tolist()


@pytest.fixture(scope="module")
def reference(served):
    return Reference(served["llama"])


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as connected:
        yield connected


def complete(client, **options):
    return client.completions.create(**{"model": "llama", "prompt": PROMPT, "temperature": 0} | options)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_an_echo_scores_the_prompt_and_what_follows(client, reference, count, stream):
    tokens = reference.generate(PROMPT, count) if count else reference.encode(PROMPT)
    scores = reference.scores(tokens)[:-1]
    result = complete(client, echo=True, logprobs=3, max_tokens=count, stream=stream)
    choices = [chunk.choices[0] for chunk in result] if stream else result.choices
    columns = {
        name: [x for choice in choices for x in getattr(choice.logprobs, name)]
        for name in dict(choices[0].logprobs)
    }

    assert (columns["token_logprobs"][0], columns["top_logprobs"][0]) == (None, None)
    np.testing.assert_allclose(
        columns["token_logprobs"][1:], scores[range(len(scores)), tokens[1:]], atol=1e-4
    )
    best = [sorted(top.values(), reverse=True)[:3] for top in columns["top_logprobs"][1:]]
    np.testing.assert_allclose(best, -np.sort(-scores)[:, :3], atol=1e-4)
    assert columns["tokens"][:6] == ["C", "a", "f", r"bytes:\xc3", r"bytes:\xa9", " "]
    assert [columns["text_offset"][index] for index in (0, 3, 5, 9)] == [0, 3, 4, 8]
    assert "".join(choice.text for choice in choices) == reference.tokenizer.decode(tokens)
    assert choices[-1].finish_reason == "length"


def test_no_token_is_counted_when_none_is_asked_for(client):
    result = complete(client, max_tokens=0, logprobs=0)
    assert (result.choices[0].text, result.choices[0].logprobs.tokens) == ("", [])
    assert result.usage.completion_tokens == 0


def test_each_protocol_gives_a_replys_scores(server, client, reference):
    tokens = reference.generate("<user>Hi</s><assistant>", 6)
    scores = reference.scores(tokens)[-7:-1]
    settings = {"model": "llama", "top_logprobs": 2}
    chat = settings | {"messages": MESSAGES, "logprobs": True}
    whole = client.chat.completions.create(**chat, temperature=0, max_tokens=6)
    streamed = [
        entry
        for chunk in client.chat.completions.create(**chat, temperature=0, max_tokens=6, stream=True)
        if chunk.choices[0].logprobs
        for entry in chunk.choices[0].logprobs.content
    ]
    response = client.responses.create(**settings, input="Hi", temperature=0, max_output_tokens=6)
    ollamas = server.ollama().chat(**chat, options={"temperature": 0, "num_predict": 6})

    content = ChatCompletion.model_validate(whole.to_dict()).choices[0].logprobs.content
    for entries in content, streamed, response.output[0].content[0].logprobs, ollamas.logprobs:
        found = [[entry.logprob, *(other.logprob for other in entry.top_logprobs)] for entry in entries]
        np.testing.assert_allclose(found, -np.sort(-scores)[:, [0, 0, 1]], atol=1e-4)
    text = bytes(byte for entry in content for byte in entry.bytes).decode(errors="replace")
    assert text == whole.choices[0].message.content


def test_a_bias_is_added_to_a_logit_and_the_lowest_bans(client, reference):
    first = reference.generate(PROMPT, 1)[-1]
    for biases in {first: -100}, {70: 3, 71: 2.5}, {END: 100}:
        tokens = reference.generate(
            PROMPT, 8, sequence_bias=[[[token], float(bias)] for token, bias in biases.items()]
        )
        text = complete(client, logit_bias=biases, max_tokens=8, echo=True).choices[0].text
        assert (
            text
            == reference.tokenizer.decode(tokens)
            != complete(client, max_tokens=8, echo=True).choices[0].text
        )


def test_a_caller_who_sets_nothing_gets_the_models_own_sampling(start, served, reference, tmp_path):
    folder = shutil.copytree(served["llama"], tmp_path / "llama")
    settings = {"do_sample": True, "temperature": 1.5, "top_k": 1, "repetition_penalty": 3.0}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    text = "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789"
    prompt = f"<user>{text}</s><assistant>"

    def expected(**options):
        return reference.tokenizer.decode(
            reference.generate(prompt, 30, **options)[len(reference.encode(prompt)) :]
        )

    chat = {"model": "llama", "messages": [{"role": "user", "content": text}]}
    with start(folder) as server, server.openai() as client:
        texts = {
            client.chat.completions.create(**chat, max_tokens=30).choices[0].message.content,
            client.responses.create(model="llama", input=text, max_output_tokens=30).output_text,
            server.anthropic().messages.create(**chat, max_tokens=30).content[0].text,
            server.ollama().chat(**chat, options={"num_predict": 30}).message.content,
        }
        own = client.chat.completions.create(**chat, max_tokens=30, extra_body={"repetition_penalty": 1})
    assert texts == {expected(repetition_penalty=3.0)}
    assert own.choices[0].message.content == expected() not in texts


def test_a_suffix_asks_for_the_middle(start, tmp_path):
    folder = write_language_model(
        tmp_path / "llama", controls=["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    )
    reference = Reference(folder)
    expected = reference.tokenizer.decode(
        reference.generate("<|fim_prefix|>def <|fim_suffix|>():<|fim_middle|>", 6)[-6:]
    )
    with start(folder) as server, server.openai() as client:
        assert complete(client, prompt="def ", suffix="():", max_tokens=6).choices[0].text == expected
        options = {"temperature": 0, "num_predict": 6}
        assert server.ollama().generate("llama", "def ", "():", options=options).response == expected
        assert "insert" in server.ollama().show("llama").capabilities
