"""Every architecture's logits against transformers'. DOPPIO_TEST_DEVICE chooses the device."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from model_files import download, large, llama_cpp  # noqa: E402
from random_weights import randomize  # noqa: E402
from tiny_models import CASES, VOCABULARY, logits_of, write_model  # noqa: E402

DEVICE = ("--device", os.environ.get("DOPPIO_TEST_DEVICE", "cpu"))
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
FP32 = ("--precision", "fp32")
# A case of each family with experts, recurrent layers or another variation on Llama.
CONVERTIBLE_NAMES = """
granite smollm3 olmo2 olmo3-yarn ministral3 glm4 mixtral granitemoe qwen3-moe glm4-moe qwen3.5
qwen3.5-moe qwen3-next lfm2 lfm2-moe nemotron-h nemotron-h-latent gemma4 gemma4-shared gemma4-moe gpt-oss
deepseek muse-glimmer flash-next
"""
CONVERTIBLE = CONVERTIBLE_NAMES.split()
TEXT = "The sea covers most of the Earth, and yet most of its floor has never been seen. " * 2


def run_logits(doppio, model, tokens, *flags):
    np.save(doppio.cwd / "tokens.npy", tokens)
    doppio("run", model, "tokens.npy", "--output-dir", ".", *DEVICE, *flags)
    return np.load(doppio.cwd / "logits.npy")


def error_of(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def amplifies_rounding(model):
    """Any rounding can tip a router's tie, and a delta net normalises results that are nearly zero.

    A few tokens then differ, so these are held to transformers' own rounding, and to the typical token's.
    """
    return any(".experts." in name or ".linear_attn." in name for name, _ in model.named_parameters())


@pytest.mark.parametrize("case", CASES)
def test_logits_agree_in_prefill_and_decode(doppio, tmp_path, case):
    model = write_model(case, tmp_path / "model")
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=150)
    expected = logits_of(model, tokens)
    assert error_of(run_logits(doppio, "model", tokens, *FP32), expected) < 1e-4
    rounded = run_logits(doppio, "model", tokens)
    if amplifies_rounding(model):
        peer = logits_of(copy.deepcopy(model).bfloat16(), tokens)
        assert np.linalg.norm(rounded - expected) < np.linalg.norm(peer - expected)
        assert np.median(np.abs(rounded - expected).max(axis=1)) < 1e-2 * np.abs(expected).max()
    else:
        assert error_of(rounded, expected) < 1e-2

    # Each greedy token is transformers' best for the text so far, or ties with it.
    result = doppio.json(
        "generate",
        "model",
        "--prompt",
        TEXT[:70],
        "--max-tokens",
        60,
        "--context",
        150,
        "--ignore-end",
        *DEVICE,
        *FP32,
    )
    rows = logits_of(model, result["prompt_tokens"] + result["tokens"])[69:-1]
    assert len(rows) == 60
    assert (rows.max(axis=1) - rows[np.arange(60), result["tokens"]]).max() < 1e-4


@pytest.mark.parametrize("case", ["gemma3", "glm4-moe", "qwen3.5-moe", "nemotron-h-moe"])
def test_the_plain_kernels_and_each_instruction_set_agree_too(doppio, tmp_path, monkeypatch, case):
    tokens = np.arange(50)
    expected = logits_of(write_model(case, tmp_path / "model"), tokens)
    assert error_of(run_logits(doppio, "model", tokens, "--reference", *FP32), expected) < 1e-4
    for isa in ("baseline", "avx2"):
        monkeypatch.setenv("DOPPIO_CPU_ISA", isa)
        assert error_of(run_logits(doppio, "model", tokens, *FP32), expected) < 1e-4


@pytest.mark.parametrize("case", CONVERTIBLE)
def test_doppios_own_gguf_file_agrees(doppio, tmp_path, case):
    """float16 holds each weight, so that nothing is rounded."""
    model = randomize(write_model(case, tmp_path / "model"))
    model.save_pretrained(tmp_path / "model")
    doppio("quantize", "model", "model.gguf", "--type", "f16")
    tokens = np.arange(90)
    assert error_of(run_logits(doppio, "model.gguf", tokens, *FP32), logits_of(model, tokens)) < 1e-4


@pytest.mark.parametrize("case", CONVERTIBLE)
def test_llama_cpp_runs_doppios_file(doppio, tmp_path, case):
    program = llama_cpp("LLAMA_CPP_BIN") / "llama-bench"
    # Its delta nets have square states.
    changes = {"linear_value_head_dim": 24} if "linear_key_head_dim" in CASES[case][1] else {}
    write_model(case, tmp_path / "model", **changes)
    doppio("quantize", "model", "model.gguf", "--type", "f16")
    flags = ["-m", tmp_path / "model.gguf", "-p", "8", "-n", "0", "-r", "1", "-t", "1"]
    assert "pp8" in subprocess.check_output([program, *flags], text=True)


def test_llama_cpps_conversions_agree(doppio, tmp_path):
    source = llama_cpp("LLAMA_CPP_SOURCE")
    tokens = np.arange(90)
    # Where the configuration is silent, the converter and transformers assume different shares.
    partial = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
    changes = {"flash-next": {"rope_parameters": partial}}
    expected = {
        case: logits_of(write_model(case, tmp_path / case, **changes.get(case, {})), tokens)
        for case in CONVERTIBLE
    }
    script = Path(__file__).with_name("llama_cpp_conversion.py")
    subprocess.run([sys.executable, "-B", script, source, *CONVERTIBLE], cwd=tmp_path, check=True)
    for case in CONVERTIBLE:
        found = run_logits(doppio, f"{case}.gguf", tokens, *FP32)
        columns = 256 if case.startswith("gemma") else VOCABULARY  # It drops the rows that no token has.
        assert error_of(found, expected[case][:, :columns]) < 1e-4, case


def test_experts_may_be_saved_as_one_tensor(doppio, tmp_path):
    model = write_model("qwen3.5-moe", tmp_path / "model")
    model.save_pretrained(tmp_path / "model", save_original_format=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model/model.safetensors").read_bytes()
    tokens = np.arange(50)
    assert error_of(run_logits(doppio, "model", tokens, *FP32), logits_of(model, tokens)) < 1e-4


@pytest.mark.parametrize(
    ("model_type", "case", "vision"),
    [
        ("qwen3_5", "qwen3.5", {"depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 32}),
        ("mistral3", "ministral3", {"model_type": "pixtral", "num_hidden_layers": 1, "hidden_size": 32}),
    ],
)
def test_a_model_with_an_image_encoder_runs_on_text(doppio, tmp_path, model_type, case, vision):
    text = write_model(case, tmp_path / "model")
    config = transformers.AutoConfig.for_model(
        model_type, text_config=text.config.to_dict(), vision_config=vision, tie_word_embeddings=False
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    whole.save_pretrained(tmp_path / "model")
    tokens = np.arange(50)
    assert error_of(run_logits(doppio, "model", tokens, *FP32), logits_of(text, tokens)) < 1e-4


def test_a_prompt_in_bf16_is_rounded_but_less_than_transformers_rounds_it(doppio, tmp_path):
    model = write_model("llama", tmp_path / "model")
    tokens = np.arange(60)
    exact = logits_of(model, tokens)
    error = error_of(run_logits(doppio, "model", tokens, "--precision", "bf16"), exact)
    with torch.no_grad():
        rounded = model.bfloat16()(torch.from_numpy(tokens)[None]).logits[0].float().numpy()
    assert 2 * error_of(run_logits(doppio, "model", tokens), exact) < error < error_of(rounded, exact)


@pytest.mark.parametrize(
    ("case", "cause"), [("mixtral", "experts"), ("qwen3.5", "delta nets or Mamba layers")]
)
def test_training_says_which_layers_it_lacks(doppio, tmp_path, case, cause):
    write_model(case, tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT * 4)
    assert f"{cause} cannot be trained" in doppio.error("train", "model", "text.txt", "--output", "adapter")


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", large(GRANITE)]
)
def test_real_weights_agree(doppio, name):
    folder = download(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT)["input_ids"]
    assert error_of(run_logits(doppio, folder, tokens, *FP32), logits_of(model, tokens)) < 1e-4


@pytest.mark.parametrize("name", [large(GRANITE)])
def test_a_real_mixture_gives_transformers_greedy_answer(doppio, name):
    folder = download(name)
    question = "Why is the sky blue?"
    prompt = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=24)[0].tolist()
    del model
    result = doppio.json("generate", folder, "--prompt", question, "--max-tokens", 24, *DEVICE, *FP32)
    assert result["prompt_tokens"] + result["tokens"] == expected


def test_sampling_follows_transformers_filters(doppio, tmp_path):
    model = write_model("llama", tmp_path / "model")
    flags = ["--temperature", 1.3, "--top-k", 30, "--top-p", 0.8, "--min-p", 0.2]
    flags += ["--repeat-penalty", 1.4, "--penalty-window", 256, "--prompt", "Once", *DEVICE, *FP32]
    filters = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.4),
            transformers.TemperatureLogitsWarper(1.3),
            transformers.TopKLogitsWarper(30),
            transformers.TopPLogitsWarper(0.8),
            transformers.MinPLogitsWarper(0.2),
        ]
    )

    # For each draw, the probability of the likelier tokens plus half its own. That has a mean of 1/2.
    ranks = []
    for seed in range(6):
        result = doppio.json("generate", "model", "--seed", seed, *flags)
        text = result["prompt_tokens"] + result["tokens"][:-1]
        logits = torch.tensor(logits_of(model, text))
        for index, token in enumerate(result["tokens"], start=4):
            chances = filters(torch.tensor([text[:index]]), logits[index - 1 : index]).softmax(-1)[0]
            assert chances[token] > 0
            ranks.append(float(chances[chances > chances[token]].sum() + chances[token] / 2))
    assert len(ranks) == 6 * 253
    assert abs(np.mean(ranks) - 0.5) < 4 * (1 / 12 / len(ranks)) ** 0.5


def test_perplexity_scores_the_second_half_of_each_chunk(doppio, tmp_path):
    model = write_model("llama", tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT)
    tokens = doppio.json("tokenize", "model", "text.txt")["tokens"]
    losses = []
    for chunk in np.reshape(tokens[:128], (2, 64)):
        logits = torch.tensor(logits_of(model, chunk))
        losses.append(torch.nn.functional.cross_entropy(logits[32:-1], torch.tensor(chunk[33:])))
    expected = np.exp(np.mean(losses))

    def measure(*flags):
        return doppio.json("perplexity", "model", "text.txt", "--context", 64, *DEVICE, *flags)["perplexity"]

    exact = measure(*FP32)
    assert exact == pytest.approx(expected, rel=1e-4)
    assert exact != measure(*FP32, "--cache", "int8") == pytest.approx(expected, rel=0.02)
