"""Training all of a language model's weights, against PyTorch and transformers."""

import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from model_files import read_checkpoint  # noqa: E402
from safetensors.torch import load_file  # noqa: E402
from tiny_models import SIZES, write_model  # noqa: E402
from tiny_ttt import CASES, ttt, write_ttt  # noqa: E402

TEXT = "The sea covers most of the Earth, and yet most of its floor has never been seen. " * 2
CONTEXT = 40
SAMPLES = 4
FP32 = "--precision=fp32"
NEW = {
    "model_type": "ttt",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}

# With one step of SGD at this rate, a weight falls by its gradient.
ONE_STEP = ["--optimizer=sgd", "--learning-rate=1", f"--batch={SAMPLES}", "--no-shuffle", FP32]


@pytest.fixture(autouse=True)
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT[: SAMPLES * CONTEXT + 1])


def train(doppio, model, *flags, output="out.gguf"):
    return doppio.json("train", model, "text.txt", "--output", output, f"--context={CONTEXT}", *flags)


def write_config(tmp_path, **changes):
    (tmp_path / "new.json").write_text(json.dumps(NEW | changes))
    return "new.json"


def loss_of(doppio, model, folder="model"):
    tokens = torch.tensor(doppio.json("tokenize", folder, "text.txt")["tokens"])
    result = model(tokens[:-1].view(SAMPLES, CONTEXT))
    return torch.nn.functional.cross_entropy(getattr(result, "logits", result).flatten(0, 1), tokens[1:])


def read_weights(path):
    return read_checkpoint(path, path.parent / "tensors")[2]


def converted(doppio, model):
    """The model's weights under GGUF's names."""
    model.save_pretrained(doppio.cwd / "model")
    return read_weights(doppio.cwd / "model")


def gradients_of(doppio, model):
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(weight.grad)
    return converted(doppio, model)


def expect_gradients(start, found, expected):
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        if name.startswith("rope_"):  # It is no weight.
            gradient = 0 * gradient
        # The difference of two weights has their rounding.
        slack = 1e-4 * np.abs(gradient).max() + 2e-7 * np.abs(start[name]).max()
        assert np.abs(start[name] - found[name].reshape(gradient.shape) - gradient).max() <= slack, name


def make_ternary(model):
    """Gives a function that computes as the model does with its layers' matrices rounded."""
    names = [
        f"{name}.weight"
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and "layers" in name
    ]
    return lambda tokens: torch.func.functional_call(
        model, {name: ttt.rounded(model.get_parameter(name)) for name in names}, tokens
    )


@pytest.mark.parametrize(
    "case", [*CASES, "llama", "llama-tied", "qwen2", "qwen3", "phi3-short", "gpt2", "bitnet", "lfm2"]
)
def test_a_step_follows_pytorchs_gradients(doppio, tmp_path, device, case):
    model = (write_ttt if case in CASES else write_model)(case, tmp_path / "model")
    result = train(doppio, "model", "--full", *ONE_STEP, "--device", device)
    loss = loss_of(doppio, model)
    assert result["step_losses"] == pytest.approx([loss.item()], rel=1e-5)
    assert result["trained_weights"] == sum(weight.numel() for weight in model.parameters())

    loss.backward()
    start = converted(doppio, model)
    expect_gradients(start, read_weights(tmp_path / "out.gguf"), gradients_of(doppio, model))


@pytest.mark.parametrize("case", ["mixed", "llama"])
def test_ternary_gradients_pass_straight_through(doppio, tmp_path, device, case):
    model = (write_ttt if case in CASES else write_model)(case, tmp_path / "model")
    result = train(doppio, "model", "--ternary", *ONE_STEP, "--checkpoint=run", "--device", device)
    loss = loss_of(doppio, make_ternary(model))
    assert result["step_losses"] == pytest.approx([loss.item()], rel=1e-5)

    loss.backward()
    saved = load_file(tmp_path / "run")
    start = converted(doppio, model)
    expect_gradients(
        start, {name: saved[f"weight.{name}"].numpy() for name in start}, gradients_of(doppio, model)
    )


@pytest.mark.parametrize(("width", "packing"), [(256, "tq2_0"), (64, "ternary1"), (66, "f16")])
def test_the_packed_file_has_the_rounded_weights(doppio, tmp_path, width, packing):
    model = write_ttt(
        "linear",
        tmp_path / "model",
        hidden_size=width,
        intermediate_size=width,
        num_attention_heads=3 if width == 66 else 2,
    )
    still = ["--optimizer=sgd", "--learning-rate=1e-30", f"--batch={SAMPLES}", FP32]
    train(doppio, "model", "--ternary", *still)
    _, encodings, decoded = read_checkpoint(tmp_path / "out.gguf", tmp_path / "tensors")
    assert encodings["blk.1.ffn_up.weight"] == packing
    expected = ttt.rounded(model.layers[1].mlp["up_proj"].weight).detach().numpy()
    np.testing.assert_allclose(decoded["blk.1.ffn_up.weight"], expected, rtol=5e-4, atol=1e-7)

    # It stays ternary, and goes on from where it was.
    again = train(doppio, "out.gguf", "--full", *still, output="again.gguf")
    assert again["losses"] == pytest.approx([loss_of(doppio, make_ternary(model)).item()], rel=2e-3)
    assert (tmp_path / "again.gguf").read_bytes() == (tmp_path / "out.gguf").read_bytes()


@pytest.mark.parametrize(
    "case", ["llama", "llama-tied", "llama-3", "mistral", "qwen2", "qwen3", "gpt2", "bitnet", "mixed"]
)
def test_a_new_model_has_the_tensors_that_its_config_gives_in_pytorch(doppio, tmp_path, case):
    model = (write_ttt if case in CASES else write_model)(case, tmp_path / "model")
    result = train(doppio, "model/config.json", "--epochs=3")
    assert result["losses"][0] == pytest.approx(math.log(SIZES["vocab_size"]), rel=0.05)
    assert result["losses"][-1] < result["losses"][0]
    shapes = {name: tensor.shape for name, tensor in converted(doppio, model).items()}
    assert {name: tensor.shape for name, tensor in read_weights(tmp_path / "out.gguf").items()} == shapes
    assert doppio.json("tokenize", "out.gguf", "text.txt") == doppio.json("tokenize", "model", "text.txt")


def test_a_new_model_recites_its_text(doppio, tmp_path, device):
    config = write_config(tmp_path, layer_types=["ttt_linear", "bit_ttt"], pre_conv=True)
    train(
        doppio,
        config,
        "--ternary",
        "--epochs=120",
        "--learning-rate=0.005",
        "--schedule=cosine",
        "--device",
        device,
    )
    greedy = ["--max-tokens=25", "--temperature=0", "--device", device]
    assert doppio.json("generate", "out.gguf", "--prompt", TEXT[:10], *greedy)["text"] == TEXT[10:35]
    assert TEXT[10:35].strip() in doppio("chat", "out.gguf", *greedy, input=TEXT[:10] + "\n").stdout
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out.gguf"]


def test_a_new_model_learns_to_reply(doppio, tmp_path):
    pairs = {"Hi": "Hello!", "Bye": "So long."}
    records = [
        {"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]}
        for a, b in pairs.items()
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    config = write_config(tmp_path, model_type="llama")
    doppio("train", config, "chats.jsonl", "--output=out.gguf", "--epochs=150", "--learning-rate=0.003")
    for prompt, reply in pairs.items():
        assert (
            doppio.json("generate", "out.gguf", "--prompt", prompt, "--temperature=0", "--max-tokens=20")[
                "text"
            ]
            == reply
        )


def test_each_byte_is_a_token(doppio, tmp_path):
    train(doppio, write_config(tmp_path))
    words = " Grüße,\t世界 \u2581\r\n  x\x01"
    (tmp_path / "words.txt").write_bytes(words.encode())
    assert doppio.json("tokenize", "out.gguf", "words.txt")["tokens"] == list(words.encode())


def test_bitnets_config_makes_a_model_ternary(doppio, tmp_path):
    train(doppio, write_config(tmp_path), "--ternary", output="flag.gguf")
    online = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
    train(doppio, write_config(tmp_path, quantization_config=online))
    assert (tmp_path / "flag.gguf").read_bytes() == (tmp_path / "out.gguf").read_bytes()


def test_a_resumed_run_writes_the_same_file(doppio, tmp_path):
    config = write_config(tmp_path)
    train(doppio, config, "--ternary", "--epochs=4", output="whole.gguf")
    train(doppio, config, "--ternary", "--epochs=2", "--checkpoint=run")
    train(doppio, config, "--ternary", "--epochs=4", "--checkpoint=run", "--resume")
    assert (tmp_path / "whole.gguf").read_bytes() == (tmp_path / "out.gguf").read_bytes()
    command = ["train", config, "text.txt", "--output=out.gguf", f"--context={CONTEXT}", "--epochs=5"]
    assert "another run" in doppio.error(*command, "--checkpoint=run", "--resume")


def test_frozen_weights_stay(doppio, tmp_path):
    start = converted(doppio, write_model("llama", tmp_path / "model"))
    train(doppio, "model", "--full", "--freeze=blk.0.*", "--freeze=token_embd.weight")
    kept = {
        name
        for name, weight in read_weights(tmp_path / "out.gguf").items()
        if np.array_equal(weight, start[name])
    }
    assert kept == {name for name in start if name.startswith(("blk.0.", "token_embd"))}


def test_an_adapter_trains_on_these_layers(doppio, tmp_path):
    model = write_ttt("mixed", tmp_path / "model")
    losses = train(
        doppio, "model", f"--batch={SAMPLES}", "--epochs=4", "--learning-rate=0.01", FP32, output="adapter"
    )["losses"]
    assert losses[0] == pytest.approx(loss_of(doppio, model).item(), rel=1e-5)
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"model_type": "mixtral"}, [], "cannot be trained from nothing; these can: bitnet"),
        ({"mini_batch": 8}, [], '"mini_batch"'),
        ({"hidden_size": None}, [], '"hidden_size"'),
        ({"vocab_size": 256}, [], "the tokeniser of bytes has 258 tokens"),
        ({"hidden_size": 2**20, "num_attention_heads": 2**14}, [], "training all of its weights needs over"),
        ({"quantization_config": {"quant_method": "fp8"}}, [], "quant"),
        ({}, ["--freeze=nothing"], 'no weight\'s name matches "nothing"'),
        ({}, ["--freeze=*"], "all of its weights are frozen"),
        ({}, ["--context=4096"], "at most the model's own, 2048"),
        ({}, ["--output=new.json"], "new.json"),
        ({}, ["--output=text.txt"], "text.txt"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(doppio, tmp_path, changes, flags, message):
    config = write_config(tmp_path, **changes)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output = [] if any(flag.startswith("--output") for flag in flags) else ["--output=out.gguf"]
    assert message in doppio.error("train", config, "text.txt", *output, *flags)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_adapters_flags_are_refused(doppio, tmp_path):
    assert "--rank" in doppio.error(
        "train", write_config(tmp_path), "text.txt", "--output=out.gguf", "--rank=4", status=2
    )


def test_the_example_packs_a_model_that_gains_by_its_updates(source_dir, build_dir, tmp_path):
    pytest.importorskip("doppio")
    command = [sys.executable, source_dir / "examples/ternary_ttt.py", "ttt.gguf", "loss.svg", "1"]
    environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python")}
    printed = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    ).stdout
    trained, packed, without = map(float, re.findall(r": (\d+\.\d+)\n", printed)[:3])
    assert packed == pytest.approx(trained, rel=0.01)
    assert packed < without
    assert "<svg" in (tmp_path / "loss.svg").read_text()
