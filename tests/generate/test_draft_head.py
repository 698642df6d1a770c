"""A multi-token head computes what transformers' does.

Only its first matrix is fitted, in transformers, to one sampled text. The rest stays random,
so a head that computed anything else would guess little better than chance.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from transformers.modeling_layers import MtpModel

library = pytest.importorskip("doppio")

CASES = Path(__file__).parents[1] / "expected/cases"
PROMPT = [3, 17, 9, 25, 4, 4, 30, 11]
SAMPLING = {"temperature": 4, "seed": 5, "max_tokens": 50, "ignore_end": True, "top_logprobs": 2}
QWEN_NAMES = {
    "mtp_block": "mtp.layers.0",
    "eh_proj": "mtp.fc",
    "enorm": "mtp.pre_fc_norm_embedding",
    "hnorm": "mtp.pre_fc_norm_hidden",
    "post_norm": "mtp.norm",
}
DEEPSEEK_NAMES = {name: f"model.layers.2.{name}" for name in ("eh_proj", "enorm", "hnorm")} | {
    "mtp_block": "model.layers.2",
    "post_norm": "model.layers.2.shared_head.norm",
}


def reply_of(path, draft):
    """With so many threads, a row has one price on every processor."""
    model = library.load_language_model(path, draft=draft, context=128, precision="fp32", threads=8)
    reply = model.generate(PROMPT, **SAMPLING)
    pieces = list(reply.pieces())
    return list(reply.tokens), reply.scores, pieces[-1]


def fit_head(folder, tokens):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.config.num_mtp_layers = 1
    if hasattr(model.config, "layer_types"):
        model.config.mtp_layer_types = ["full_attention"]
    head = MtpModel(model.requires_grad_(False), 1).requires_grad_(False)
    layer = head.layers[0]
    for name, weight in layer.named_parameters():
        weight.normal_(1 if weight.ndim == 1 else 0, 0.3)
        weight *= 40 if name == "post_norm.weight" else 1

    ids = torch.tensor([tokens])
    hidden = model.model(ids[:, :-2]).last_hidden_state
    positions = torch.arange(1, len(tokens) - 1)[None]
    optimizer = torch.optim.Adam(layer.eh_proj.requires_grad_().parameters(), 0.05)
    for _ in range(600):
        rows = head.forward_layer(0, hidden, positions, None, input_ids=ids[:, 1:-1])
        losses = torch.nn.functional.cross_entropy(model.lm_head(rows)[0] / 4, ids[0, 2:], reduction="none")
        if losses.max() < 0.02:
            break
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
    assert (losses < 0.1).float().mean() > 0.9
    return layer.state_dict()


def with_experts_apart(weights):
    """As they are published."""
    for name, weight in weights.items():
        stack, _, role = name.rpartition(".")
        roles = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}.get(role)
        if roles is None:
            yield name, weight
            continue
        for expert, matrix in enumerate(weight):
            for part, rows in zip(roles, matrix.chunk(len(roles)), strict=True):
                yield f"{stack}.{expert}.{part}.weight", rows


def add_head(folder, weights, names):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name, weight in with_experts_apart(weights):
        module, rest = name.split(".", 1)
        tensors[f"{names[module]}.{rest}"] = weight.clone()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    if names is QWEN_NAMES:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"mtp_num_hidden_layers": 1}))


@pytest.fixture(scope="module", params=["deepseek", "glm4-moe", "qwen3.5-moe", "qwen3-next"])
def with_head(request, tmp_path_factory):
    folder = shutil.copytree(CASES / request.param / "model", tmp_path_factory.mktemp("head") / "model")
    weights = fit_head(folder, PROMPT + reply_of(folder, "none")[0])
    add_head(folder, weights, QWEN_NAMES if "qwen" in request.param else DEEPSEEK_NAMES)
    return folder


def expect_right_guesses(path):
    tokens, scores, _ = reply_of(path, "none")
    drafted_tokens, drafted_scores, last = reply_of(path, "head")
    assert (drafted_tokens, drafted_scores) == (tokens, scores)
    assert last.accepted_tokens >= max(20, last.drafted_tokens - 3)
    assert reply_of(path, "ngram")[2].accepted_tokens < 3


def test_a_folders_head_guesses_as_transformers_does(with_head):
    expect_right_guesses(with_head)


def test_a_saved_state_has_the_head_s_cache_too(with_head, tmp_path):
    def load(draft="head"):
        return library.load_language_model(with_head, draft=draft, context=128, precision="fp32", threads=8)

    def go_on(model):
        reply = model.generate(text, **SAMPLING)
        return list(reply.pieces())[-1].accepted_tokens, reply.scores

    first, second = load(), load()
    reply = first.generate(PROMPT, **SAMPLING)
    reply.read()
    text = PROMPT + list(reply.tokens)[:30]
    first.save_state(tmp_path / "a.state", tokens=text)
    assert second.load_state(tmp_path / "a.state").cached_tokens == 32
    assert go_on(second) == go_on(first)
    assert load("none").load_state(tmp_path / "a.state").cached_tokens == 0


@pytest.mark.skipif("LLAMA_CPP_SOURCE" not in os.environ, reason="LLAMA_CPP_SOURCE is not set")
def test_and_so_does_that_of_llama_cpps_conversion(with_head, source_dir):
    converter = source_dir / "tests/models/llama_cpp_conversion.py"
    subprocess.run([sys.executable, converter, os.environ["LLAMA_CPP_SOURCE"], with_head], check=True)
    expect_right_guesses(with_head.with_suffix(".gguf"))


@pytest.mark.parametrize("case", ["llama", "deepseek", "qwen3.5-moe"])
def test_a_model_without_a_head_is_refused(case):
    with pytest.raises(library.UnsupportedError, match="no multi-token head"):
        library.load_language_model(CASES / case / "model", draft="head")
