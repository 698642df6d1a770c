"""Layers that learn as they read, against their equations in PyTorch."""

import json
import os

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from tiny_models import VOCABULARY, write_model  # noqa: E402
from tiny_ttt import CASES, build_ttt, write_ttt  # noqa: E402

TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=75)
FP32 = "--precision=fp32"


@pytest.fixture(params=["cpu", "cuda", "vulkan"])
def device(request, doppio):
    if request.param == "vulkan":
        return request.getfixturevalue("lavapipe").device
    if request.param == "cuda" and not doppio.has_device("cuda"):
        pytest.skip("there is no GPU")
    return request.param


def expected_logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens])))[0].numpy()


def run_logits(doppio, *flags, model="model", tokens=TOKENS, **options):
    np.save(doppio.cwd / "tokens.npy", tokens)
    doppio("run", model, "tokens.npy", "--output-dir=.", *flags, **options)
    return np.load(doppio.cwd / "logits.npy")


def error_of(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_a_prompt_gives_the_equations_logits(doppio, tmp_path, device, case):
    expected = expected_logits(write_ttt(case, tmp_path / "model"))
    assert error_of(run_logits(doppio, FP32, "--device", device), expected) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_every_kernel_of_the_cpu_does(doppio, tmp_path, case):
    expected = expected_logits(write_ttt(case, tmp_path / "model"))
    assert error_of(run_logits(doppio, FP32, "--reference"), expected) < 1e-4
    for isa in ("baseline", "avx2") if os.uname().machine == "x86_64" else ():
        assert error_of(run_logits(doppio, FP32, env=os.environ | {"DOPPIO_CPU_ISA": isa}), expected) < 1e-4


def test_a_prompt_of_several_steps_does(doppio, tmp_path):
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=600)
    expected = expected_logits(write_ttt("odd", tmp_path / "model"), tokens)
    assert error_of(run_logits(doppio, FP32, tokens=tokens), expected) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_decoding_gives_the_equations_probabilities(tmp_path, device, case):
    library = pytest.importorskip("doppio")
    model = write_ttt(case, tmp_path / "model")
    loaded = library.load_language_model(tmp_path / "model", device=device, precision="fp32")
    prompt = TOKENS[:11].tolist()
    reply = loaded.generate(prompt, max_tokens=40, temperature=1, seed=1, logprobs=True)
    reply.read()
    tokens = reply.tokens
    expected = torch.tensor(expected_logits(model, prompt + tokens)).log_softmax(1)[range(10, 50), tokens]
    assert [score.logprob for score in reply.scores] == pytest.approx(expected.tolist(), abs=1e-4)


def test_drafts_change_no_token(doppio, tmp_path):
    write_ttt("odd", tmp_path / "model")
    command = [
        "generate",
        "model",
        "--raw",
        "--prompt",
        "ab ab ab ab",
        "--max-tokens=300",
        "--temperature=0",
        "--device=cpu",
    ]
    drafted, plain = (doppio.json(*command, "--draft", draft) for draft in ("ngram", "none"))
    assert drafted["accepted_tokens"] > 0
    assert drafted["tokens"] == plain["tokens"]


def test_the_updates_can_be_turned_off(doppio, tmp_path):
    learning = expected_logits(write_ttt("mixed", tmp_path / "model"))
    expected = expected_logits(build_ttt("mixed", ttt_base_lr=0, bit_ttt_lr=0))
    assert error_of(learning, expected) > 0.1
    assert error_of(run_logits(doppio, FP32, "--no-ttt"), expected) < 1e-4

    write_model("llama", tmp_path / "llama")
    assert "no layer of it learns" in doppio.error("run", "llama", "tokens.npy", "--no-ttt")


def test_the_cache_does_not_grow_with_the_context(tmp_path):
    library = pytest.importorskip("doppio")
    write_ttt("odd", tmp_path / "model")
    short, long = (
        library.load_language_model(tmp_path / "model", context=context).info.cache_bytes
        for context in (100, 100_000)
    )
    # The budget counts a byte for each page's name.
    assert long - short <= 100_000 // 32


def test_a_folder_converts_to_gguf(doppio, tmp_path):
    expected = expected_logits(write_ttt("mixed", tmp_path / "model"))
    doppio("quantize", "model", "model.gguf", "--type=q8_0")
    assert error_of(run_logits(doppio, model="model.gguf"), expected) < 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ttt_layer_type": "mlp"}, '"ttt_layer_type"'),
        ({"layer_types": ["ttt_linear", "mamba"]}, 'not "mamba"'),
        ({"layer_types": ["ttt_linear"]}, "lists 1 of 2 layers"),
        ({"mini_batch_size": 2000}, "1 to 1024 tokens"),
        ({"bit_ttt_size": 2000}, "1 to 1024 rows"),
        ({"bit_ttt_lr": 2}, "must be under 2"),
        ({"hidden_size": 66, "num_attention_heads": 4}, "4 heads do not divide 66"),
    ],
)
def test_a_bad_config_is_named(doppio, tmp_path, changes, message):
    model = write_ttt("odd", tmp_path / "model")
    (tmp_path / "model/config.json").write_text(json.dumps(model.config | changes))
    assert message in doppio.error("generate", "model", "--raw", "--prompt=a")
