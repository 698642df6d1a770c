"""Language models from Python, against the command and against the tokeniser's own library."""

import _thread
import json
import logging
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import pytest
import tokenizers
from tool_models import write_random_model

doppio = pytest.importorskip("doppio")

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def folder():
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    return huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)


@pytest.fixture(scope="module")
def model(folder):
    return doppio.load_language_model(folder, context=2048, batch=2)


def test_streams_a_reply_in_pieces(model):
    reply = model.chat(QUESTION)
    first = next(reply)
    assert (reply.text, reply.finish) == (first, None)
    pieces = [first, *reply]
    assert "Paris" in reply.text
    assert len(pieces) > 3 and all(pieces)
    assert ("".join(pieces), reply.finish) == (reply.read(), "end")
    assert model.chat([{"role": "user", "content": QUESTION}]).read() == reply.text


def test_samples_as_the_command_does(model, folder, build_dir):
    sampling = {
        "max_tokens": 8,
        "temperature": 1.5,
        "top_k": 50,
        "top_p": 0.95,
        "repeat_penalty": 1.2,
        "seed": 7,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sampling.items()]
    command = [build_dir / "bin/doppio", "generate", folder, "--raw", "--prompt=Once", "--json", *flags]
    expected = json.loads(subprocess.check_output(command))
    generation = model.generate("Once", **sampling)
    assert (generation.read(), generation.tokens) == (expected["text"], expected["tokens"])
    assert generation.finish == "max_tokens"


def test_a_stop_string_is_one_string_or_several(model):
    for stop in ("five", ["nine", "five"]):
        generation = model.generate("One, two, three,", stops=stop)
        assert (generation.read(), generation.finish) == (" four, ", "stop")


def test_tokens_and_logits(model, folder):
    text = "Héllo 🦀, the capital of Italy is"
    tokens = model.encode(text)
    assert tokens == tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    assert model.decode(tokens) == text
    logits = model.logits(tokens, first=len(tokens) - 2)
    assert logits.shape == (2, model.info.vocabulary_size)
    assert model.decode([logits[-1].argmax()]) == model.generate(tokens, max_tokens=1).read()


def test_scores_are_the_logits_log_softmax(model):
    generation = model.generate(
        "One, two,", max_tokens=2, logprobs=True, prompt_logprobs=True, top_logprobs=3
    )
    generation.read()
    tokens = model.encode("One, two,") + generation.tokens
    logits = model.logits(tokens[:-1])
    expected = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    scores = generation.prompt_scores + generation.scores
    assert [score.token for score in scores] == tokens[1:]
    for score, row in zip(scores, expected, strict=True):
        assert score.logprob == pytest.approx(row[score.token], abs=0.05)
        assert list(score.top.values()) == pytest.approx(np.sort(row)[:-4:-1], abs=0.05)


def test_a_bias_bans_or_forces_a_token(model):
    (three,) = model.tokenize(" three")
    assert model.generate("One, two,", max_tokens=1).read() == " three"
    assert model.generate("One, two,", max_tokens=1, logit_bias={three: -np.inf}).read() != " three"
    assert model.generate("Once", max_tokens=2, logit_bias={three: 100}).read() == " three three"


def test_each_kind_of_constraint_holds_the_text(model):
    schema = {"type": "object", "properties": {"city": {"enum": ["Rome"]}}, "required": ["city"]}
    for given in (schema, json.dumps(schema)):
        assert json.loads(model.chat(QUESTION, json_schema=given).read()) == {"city": "Rome"}
    assert model.chat(QUESTION, json=True, max_tokens=2).read().startswith("{")
    assert model.chat(QUESTION, choices=["Lyon", "Paris"]).read() == "Paris"
    assert model.generate("One, two,", regex="x{3}").read() == "xxx"
    assert model.generate("One, two,", grammar='root ::= "é" "y"{2}').read() == "éyy"


def test_special_tokens_are_parsed_only_on_request(model):
    (token,) = model.tokenize("<|im_end|>", parse_special=True)
    assert model.token_bytes(token) == b"<|im_end|>"
    plain = model.tokenize("🦀<|im_end|>")
    assert token not in plain
    assert b"".join(map(model.token_bytes, plain)) == "🦀<|im_end|>".encode()


def test_a_suffix_and_the_recommended_sampling_come_from_the_models_files(tmp_path):
    ids = write_random_model(tmp_path, "", special=["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"])
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.5, "top_k": 7}')
    tiny = doppio.load_language_model(tmp_path)
    assert tiny.recommended == {"temperature": 0.5, "top_k": 7}
    prompt = [ids[token] for token in ("<|fim_prefix|>", b"a", "<|fim_suffix|>", b"c", "<|fim_middle|>")]
    assert tiny.encode_infill("a", "c") == prompt
    assert tiny.generate("a", suffix="c", max_tokens=3).read() == tiny.generate(prompt, max_tokens=3).read()


def test_perplexity_is_the_mean_loss_of_each_chunks_second_half(model):
    tokens = model.encode("The sea is wide, and the boat is small. " * 4)[:35]
    losses = []
    for chunk in (tokens[:16], tokens[16:32]):
        logits = model.logits(chunk)[8:-1].astype(np.float64)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(7), chunk[9:]])
    seen = []
    result = model.perplexity(tokens, chunk_length=16, progress=seen.append)
    assert result == doppio.Perplexity(pytest.approx(np.exp(np.mean(losses)), rel=1e-2), 2, 2, 14)
    assert seen == [doppio.Perplexity(pytest.approx(np.exp(losses[0].mean()), rel=1e-2), 1, 2, 7), result]
    assert model.perplexity(model.decode(tokens), chunk_length=16, max_chunks=1).scored_tokens == 7


def test_perplexity_refuses_what_it_cannot_score_and_can_be_stopped(model):
    for tokens, options, words in [
        ([], {}, "0 tokens do not fill one chunk of 512"),
        ([5] * 9, {"chunk_length": 3}, "from 4 tokens to the context's 2048, not 3"),
        ([5] * 9, {"chunk_length": 4096}, "not 4096"),
        ([5] * 9, {"max_chunks": 0}, "max_chunks"),
        ([5, 5, 5, 10**6], {"chunk_length": 4}, "1000000"),
    ]:
        with pytest.raises(doppio.InvalidArgumentError, match=words):
            model.perplexity(tokens, **options)
    with pytest.raises(ZeroDivisionError):
        model.perplexity([5] * 9, chunk_length=4, progress=lambda _: 1 / 0)


def test_a_share_of_the_memory_bounds_the_cache(folder):
    assert doppio.load_language_model(folder, memory_share=1e-9).info.context == 256
    with pytest.raises(doppio.InvalidArgumentError, match="from 0 to 1"):
        doppio.load_language_model(folder, memory_share=2)


def test_threads_generate_at_once(model):
    prompts = ["Monday, Tuesday,", "One, two, three,"]
    with ThreadPoolExecutor() as pool:
        texts = list(pool.map(lambda prompt: model.generate(prompt, max_tokens=2).read(), prompts))
    assert "Wednesday" in texts[0] and "four" in texts[1]


def test_reading_goes_on_after_an_interrupt_and_not_after_close(model):
    with model.generate("Once", ignore_end=True) as generation:
        threading.Timer(0.3, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            generation.read()
        next(generation)
    assert list(generation) == []
    assert (
        generation.text == model.generate("Once", max_tokens=len(generation.tokens), ignore_end=True).read()
    )


@pytest.mark.parametrize(
    ("sampling", "error", "words"),
    [
        ({"max_tokens": 0}, ValueError, "max_tokens must be more than 0"),
        ({"max_tokens": -1}, ValueError, "max_tokens cannot be -1"),
        ({"top_p": 2}, ValueError, "top-p"),
        ({"logit_bias": {"a": 1}}, ValueError, "a token of logit_bias cannot be 'a'"),
        ({"json": True, "regex": "a"}, ValueError, "json and regex cannot be used together"),
        ({"max_new_tokens": 1}, TypeError, "no option 'max_new_tokens'"),
    ],
)
def test_a_bad_setting_is_named(model, sampling, error, words):
    with pytest.raises(error, match=words):
        model.generate("Once", **sampling)


def test_bad_prompts_and_the_wrong_loader_are_explained(model, folder):
    with pytest.raises(doppio.InvalidArgumentError, match='"role" and "content"'):
        model.chat(["Hello"])
    with pytest.raises(doppio.InvalidArgumentError, match="1000000"):
        model.generate([1_000_000])
    with pytest.raises(doppio.InvalidArgumentError, match="load_language_model"):
        doppio.load(folder)


def test_notices_are_logged(folder, caplog):
    with caplog.at_level(logging.INFO, "doppio"):
        context = doppio.load_language_model(folder).info.context
    assert f"the context is {context} tokens" in caplog.text


def test_info_and_the_chat_template_are_the_models(model):
    assert (model.info.parameter_count, model.info.context) == (134_515_008, 2048)
    assert model.info.weight_bytes == pytest.approx(2 * model.info.parameter_count, rel=0.01)
    assert model.decode(model.encode_chat(QUESTION)).endswith(f"user\n{QUESTION}\nassistant\n")


def test_an_adapter_is_trained_as_by_the_command_then_loads_and_trains_on(folder, model, build_dir, tmp_path):
    text = "A doppio is served in a purple teapot."
    (tmp_path / "text.txt").write_text(text)
    flags = "--rank=2 --alpha=4 --modules=v_proj,down_proj --context=6 --learning-rate=0.003"
    command = [build_dir / "bin/doppio", "train", folder, "text.txt", "--output=theirs", *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    options = {"context": 6, "learning_rate": 0.003}
    first, second = tmp_path / "first", tmp_path / "second"
    doppio.train_adapter(folder, first, text, rank=2, alpha=4, modules=["v_proj", "down_proj"], **options)
    for name in ("adapter_model.safetensors", "adapter_config.json"):
        assert (first / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()

    def loss_of(llm):
        tokens = llm.encode(text)
        logits = llm.logits(tokens[:-1])
        return np.mean(np.logaddexp.reduce(logits, 1) - logits[range(len(logits)), tokens[1:]])

    adapted = loss_of(doppio.load_language_model(folder, adapter=first, context=64))
    assert adapted < 0.98 * loss_of(model)
    assert doppio.train_adapter(folder, second, text, start=first).losses == [
        pytest.approx(adapted, rel=2e-3)
    ]
