"""On the CPU, drafts change no token and no bit of a log probability, in any family."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_files import SMOLLM, download

library = pytest.importorskip("doppio")

CASES = Path(__file__).parents[1] / "expected/cases"
DECODERS = sorted(
    path.parent.name
    for path in CASES.glob("*/expected-0-logits.npy")
    if (path.parent / "tokens.npy").exists()
)


def expect_same_texts(path, **options):
    """Biases leave few tokens, so that the text repeats itself and some guesses are right."""
    options["context"] = 80 if path.parent.name == "gpt2" else 320
    plain = library.load_language_model(path, draft="none", threads=2, **options)
    drafting = library.load_language_model(path, threads=2, **options)
    drafted = accepted = 0
    for seed, bias in enumerate([{5: 100}, {5: 100, 6: 97, 7: 96}, {5: 100, 6: 100}, {5: 100, 6: 80}]):
        prompt = np.random.default_rng(seed).integers(3, 30, 37).tolist()
        sampling = {"temperature": 0.7, "seed": seed, "logit_bias": bias, "top_logprobs": 3}
        sampling["frequency_penalty"] = 0.5 if seed == 3 else 0
        expected, result = (
            model.generate(prompt, ignore_end=True, **sampling) for model in (plain, drafting)
        )
        last = list(result.pieces())[-1]
        assert list(expected.pieces())[-1].drafted_tokens == 0
        assert result.scores == expected.scores
        drafted += last.drafted_tokens
        accepted += last.accepted_tokens
    assert drafted > accepted > 20


@pytest.mark.parametrize("case", DECODERS)
def test_every_family_gives_the_same_text(case):
    expect_same_texts(CASES / case / "model")


@pytest.mark.parametrize(
    ("kind", "options"),
    [("q4_k_m", {}), ("q4_k_m", {"precision": "fp32"}), ("q8_0", {"cache_dtype": "int8"}), ("iq2_s", {})],
)
def test_every_kind_of_product_gives_the_same_text(source_dir, tmp_path, kind, options):
    path = tmp_path / "tiny.gguf"
    subprocess.run([sys.executable, source_dir / "bench/zoo/random_gguf.py", "tiny", kind, path], check=True)
    expect_same_texts(path, **options)


def test_a_quotation_takes_several_tokens_a_step(doppio, source_dir):
    passage = " ".join((source_dir / "LICENSE").read_text().split()[:120])
    request = [
        "generate",
        download(SMOLLM),
        "--raw",
        "--prompt",
        f"{passage}\n\n{passage[:60]}",
        "--max-tokens",
        60,
    ]
    plain, drafting = doppio.json(*request, "--draft", "none"), doppio.json(*request)
    assert drafting["tokens"] == plain["tokens"]
    assert plain["drafted_tokens"] == 0
    assert drafting["drafted_tokens"] >= drafting["accepted_tokens"] > 40


def test_an_unknown_source_is_refused(doppio):
    message = doppio.error("generate", CASES / "llama/model", "--prompt", "a", "--draft", "guess")
    assert "must be ngram, head, none or a model" in message


def test_a_draft_model_changes_no_token(doppio, tmp_path):
    small = tmp_path / "small.gguf"
    doppio.json("quantize", download(SMOLLM), small, "--type", "q4_0")
    request = [
        "generate",
        download(SMOLLM),
        "--prompt",
        "Describe a storm.",
        "--max-tokens",
        60,
        "--precision",
        "fp32",
    ]
    request += ["--temperature", 0.5, "--seed", 3, "--ignore-end"]
    plain, drafting = doppio.json(*request, "--draft", "none"), doppio.json(*request, "--draft", small)
    assert drafting["tokens"] == plain["tokens"]
    assert drafting["accepted_tokens"] > doppio.json(*request)["accepted_tokens"]


def test_a_draft_model_with_other_tokens_is_refused(doppio):
    message = doppio.error("generate", download(SMOLLM), "--prompt", "a", "--draft", CASES / "llama/model")
    assert "but the model has 49152" in message
    message = doppio.error(
        "generate", download(SMOLLM), "--prompt", "a", "--draft", download("distilbert/distilgpt2")
    )
    assert "it has another vocabulary" in message
