"""Every architecture's logits against transformers'. DOPPIO_TEST_DEVICE chooses the device."""

import os

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tiny_models import CASES, VOCABULARY, logits_of, write_model  # noqa: E402

DEVICE = ("--device", os.environ.get("DOPPIO_TEST_DEVICE", "cpu"))
FP32 = ("--precision", "fp32")
TEXT = "The sea covers most of the Earth, and yet most of its floor has never been seen. " * 2


def run_logits(doppio, model, tokens, *flags):
    np.save(doppio.cwd / "tokens.npy", tokens)
    doppio("run", model, "tokens.npy", "--output-dir", ".", *DEVICE, *flags)
    return np.load(doppio.cwd / "logits.npy")


def error_of(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_logits_agree_in_prefill_and_decode(doppio, tmp_path, case):
    model = write_model(case, tmp_path / "model")
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=150)
    expected = logits_of(model, tokens)
    assert error_of(run_logits(doppio, "model", tokens, *FP32), expected) < 1e-4
    assert error_of(run_logits(doppio, "model", tokens), expected) < 1e-2

    # Each greedy token is transformers' best for the text so far, or ties with it.
    result = doppio.json(
        "generate", "model", "--prompt", TEXT[:70], "--max-tokens", 60, "--context", 150, *DEVICE, *FP32
    )
    rows = logits_of(model, result["prompt_tokens"] + result["tokens"])[69:-1]
    assert len(rows) == 60
    assert (rows.max(axis=1) - rows[np.arange(60), result["tokens"]]).max() < 1e-4


def test_the_plain_kernels_agree_too(doppio, tmp_path):
    model = write_model("gemma3", tmp_path / "model")
    tokens = np.arange(50)
    assert (
        error_of(run_logits(doppio, "model", tokens, "--reference", *FP32), logits_of(model, tokens)) < 1e-4
    )


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_weights_agree(doppio, name):
    from model_files import download

    folder = download(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT)["input_ids"]
    assert error_of(run_logits(doppio, folder, tokens, *FP32), logits_of(model, tokens)) < 1e-4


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
