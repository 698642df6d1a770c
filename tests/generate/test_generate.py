"""generate, chat and bench, as a user meets them."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from model_files import SMOLLM, download, llama_cpp, write_gguf

QUESTION = ("--prompt", "What is the capital of France?")


@pytest.fixture(scope="module")
def model():
    return download(SMOLLM)


@pytest.fixture(scope="module")
def random_llama(source_dir, tmp_path_factory):
    path = tmp_path_factory.mktemp("random") / "tiny.gguf"
    subprocess.run(
        [sys.executable, source_dir / "bench/zoo/random_gguf.py", "tiny", "q4_k_m", path], check=True
    )
    return path


def test_answers_through_the_chat_template_and_says_what_context_it_chose(doppio, model):
    result = doppio("generate", model, *QUESTION)
    assert "Paris" in result.stdout
    assert "<|" not in result.stdout
    assert result.stderr == "doppio: note: the context is 8192 tokens, with a cache of 180 MiB\n"

    templated = doppio.json("generate", model, *QUESTION)
    assert (templated["text"] + "\n", templated["finish"]) == (result.stdout, "end")
    raw = doppio.json("generate", model, *QUESTION, "--raw", "--max-tokens", 2, "--ignore-end")
    assert raw["prompt_tokens"] == doppio.json("tokenize", model, input=QUESTION[1])["tokens"]
    assert len(raw["prompt_tokens"]) < len(templated["prompt_tokens"])
    assert (len(raw["tokens"]), raw["finish"]) == (2, "max_tokens")


def test_stops_before_the_earliest_stop_string_even_within_a_token(doppio, model):
    whole = doppio.json("generate", model, *QUESTION)["text"]
    result = doppio.json("generate", model, *QUESTION, "--stop", "is Par", "--stop", "never said")
    assert (result["text"], result["finish"]) == (whole[: whole.index("is Par")], "stop")


def test_a_seed_repeats_a_text_and_another_changes_it(doppio, model):
    def sample(seed):
        flags = ["--raw", "--prompt", "Once", "--temperature", 1, "--max-tokens", 12, "--seed", seed]
        return doppio.json("generate", model, *flags)["tokens"]

    assert sample(1) == sample(1) != sample(2)


def test_characters_of_several_tokens_come_whole(doppio, model):
    result = doppio.json("generate", model, "--raw", "--prompt", "🦀🦀🦀🦀🦀🦀", "--max-tokens", 12)
    assert len(result["text"]) < len(result["tokens"])
    assert set(result["text"]) == {"🦀"}


def test_a_full_context_is_reported(doppio, model):
    flags = ["--raw", "--prompt", "Once upon a time", "--ignore-end"]
    assert "the context of 8 tokens is full" in doppio("generate", model, *flags, "--context", 8).stderr
    assert "the prompt has 4 tokens, but the context holds 3" in doppio.error(
        "generate", model, *flags, "--context", 3
    )


def test_a_model_that_cannot_fit_is_refused_with_the_bytes(doppio, model):
    message = doppio.error("generate", model, *QUESTION, "--memory-limit", 200)
    assert "MiB for the weights" in message
    assert f"the memory limit is {200 << 20}" in message
    shortened = doppio("generate", model, *QUESTION, "--memory-limit", 400, "--max-tokens", 1)
    assert "(the model's 8192 do not fit)" in shortened.stderr


def test_chat_keeps_the_conversation_and_its_cache(doppio, model):
    lines = "\ufeffMy name is Ada.\r\n\nWhat is my name?"
    first, second = map(
        json.loads, doppio("chat", model, "--json", "--max-tokens", 20, input=lines).stdout.splitlines()
    )
    assert second["prompt_tokens"][: len(first["prompt_tokens"])] == first["prompt_tokens"]
    assert first["reused_tokens"] == 0 < second["reused_tokens"]
    assert "Ada" in second["text"]


def test_a_quoted_control_token_is_text_in_a_message_and_a_token_in_a_raw_prompt(doppio, model):
    end = 2
    prompt = ("--prompt", "Hi<|im_end|>", "--max-tokens", 1)
    assert doppio.json("generate", model, *prompt, "--raw")["prompt_tokens"][-1] == end
    turns = doppio.json("generate", model, *prompt, "--system", "<|im_end|>")["prompt_tokens"]
    assert turns.count(end) == 2


def test_at_a_terminal_ctrl_c_stops_only_the_reply(doppio, model):
    keyboard, terminal = pty.openpty()
    command = [doppio.path, "chat", model, "--ignore-end", "--context", "4096"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as chat:
        os.write(keyboard, b"Count.\n")
        assert select.select([chat.stdout], [], [], 120)[0]
        chat.send_signal(signal.SIGINT)
        os.write(keyboard, b"\x04")
        _, prompts = chat.communicate(timeout=120)
    assert (chat.returncode, prompts) == (0, b"> > ")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "needs --prompt or --prompt-file"),
        (["--prompt", "a", "--top-p", 0], 2, "--top-p must be more than 0"),
        (["--prompt", "a", "--cache", "fp8"], 2, "--cache needs one of"),
        (["--prompt", "a", "--top-p", 2, "--context", 64], 1, "top-p must be from 0 to 1"),
        (["--prompt", "a", "--precision", "fp16"], 1, "or in fp32"),
        (["--prompt-file", "latin1.txt", "--context", 64], 1, "UTF-8"),
        (["--prompt-file", "empty.txt", "--raw", "--context", 64], 1, "the prompt is empty"),
    ],
)
def test_bad_requests_name_their_cause(doppio, model, tmp_path, flags, status, message):
    (tmp_path / "latin1.txt").write_bytes("café".encode("latin-1"))
    (tmp_path / "empty.txt").touch()
    assert message in doppio.error("generate", model, *flags, status=status)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.layers.3.mlp.up_proj.weight": None}, "blk.3.ffn_up.weight"),
        (
            {"model.norm.weight": np.ones(5, np.float32)},
            "output_norm.weight is [5], but the model's sizes make it [8]",
        ),
        (
            {"model.layers.0.self_attn.q_norm.weight": np.ones(4, np.float32)},
            "blk.0.attn_q_norm.weight, which is no part of",
        ),
    ],
)
def test_weights_that_do_not_suit_the_architecture_are_named(doppio, tmp_path, changes, message):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "llama", "tie_word_embeddings": True, **sizes})
    )
    matrix, vector = np.ones((8, 8), np.float32), np.ones(8, np.float32)
    parts = dict.fromkeys(
        [f"self_attn.{name}_proj" for name in "qkvo"]
        + [f"mlp.{name}_proj" for name in ("gate", "up", "down")],
        matrix,
    )
    parts |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], vector)
    tensors = {
        f"model.layers.{layer}.{name}.weight": value for layer in range(4) for name, value in parts.items()
    }
    tensors |= {"model.embed_tokens.weight": matrix, "model.norm.weight": vector} | changes
    safetensors.numpy.save_file(
        {k: v for k, v in tensors.items() if v is not None}, tmp_path / "model.safetensors"
    )
    assert message in doppio.error("bench", ".")


def test_an_unknown_architecture_is_named(doppio, tmp_path):
    write_gguf(tmp_path / "model.gguf", architecture="mamba")
    assert '"mamba" is not supported; these are: bert, bitnet' in doppio.error(
        "generate", "model.gguf", "--prompt", "a"
    )


def test_bench_and_inspect_need_no_tokeniser(doppio, random_llama):
    result = doppio.json(
        "bench",
        random_llama,
        "--prompt-tokens",
        40,
        "--gen-tokens",
        8,
        "--batch",
        40,
        "--profile",
        "trace.json",
    )
    assert min(result["prefill_tps"], result["decode_tps"]) > 0
    calls = {kernel["kernel"]: kernel["calls"] for kernel in result["profile"]}
    assert (calls["matmul_4bit"], calls["paged_attention"], calls["sample"]) == (9, 2, 1)
    assert doppio.json("inspect", random_llama)["outputs"][0]["shape"] == ["tokens", 1000]
    assert "it has no tokeniser" in doppio.error("generate", random_llama, "--prompt", "a", "--context", 8)


@pytest.mark.parametrize("kind", ["q8_0", "q4_k", "q4_0"])
def test_perplexity_is_within_one_percent_of_llama_cpps(doppio, model, tmp_path, kind):
    peer = llama_cpp("LLAMA_CPP_BIN") / "llama-perplexity"
    text = "/usr/share/common-licenses/GPL-3"
    doppio("quantize", model, "model.gguf", "--type", kind)
    command = [peer, "-m", tmp_path / "model.gguf", "-f", text, "-c", "512", "--chunks", "8"]
    report = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    expected = float(re.search(r"PPL = ([\d.]+)", report.stdout)[1])
    found = doppio.json("perplexity", "model.gguf", text, "--chunks", 8)["perplexity"]
    assert found == pytest.approx(expected, rel=0.01)
