"""A random model's replies under each kind of constraint, through the scheduler and the Python module."""

import json
import re

import pytest

pytest.importorskip("torch")
doppio = pytest.importorskip("doppio")

from grammar_schemas import MODELS, WRITTEN  # noqa: E402
from jsonschema import Draft202012Validator  # noqa: E402
from test_tokenizer import train  # noqa: E402
from tiny_models import write_model  # noqa: E402


@pytest.fixture(scope="module", params=["gpt-2", "llama2"])
def model(request, tmp_path_factory):
    """Its tokens split characters: they are byte pairs, or SentencePiece's with bytes to fall back on."""
    folder = tmp_path_factory.mktemp("random")
    tokenizer = train(request.param)
    write_model(
        "llama", folder, vocab_size=tokenizer.get_vocab_size(), eos_token_id=2, max_position_embeddings=1024
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return doppio.load_language_model(folder, threads=1)


def replies(model, count, **constraint):
    """Those that ended by themselves. A bias keeps their strings and lists short."""
    closing = {
        token: 4.0
        for token in range(model.info.vocabulary_size)
        if model.token_bytes(token) in (b'"', b"]", b"}")
    }
    options = {"temperature": 3, "max_tokens": 600, "logit_bias": closing}
    generations = [model.generate("a", seed=seed, **options, **constraint) for seed in range(count)]
    texts = [text for text, one in ((one.read(), one) for one in generations) if one.finish == "end"]
    assert len(texts) >= count / 3
    return texts


@pytest.mark.parametrize(
    "schema", [*(one.model_json_schema() for one in MODELS), *(one for one, _ in WRITTEN)]
)
def test_a_reply_that_ends_is_valid(model, schema):
    peer = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    for text in replies(model, 6, json_schema=schema):
        peer.validate(json.loads(text))


def test_the_other_constraints_hold(model):
    assert all(isinstance(json.loads(text), dict) for text in replies(model, 6, json=True))
    pattern = "[à-ü中🙂]{3,8} [0-9]{2}"
    assert all(re.fullmatch(pattern, text) for text in replies(model, 10, regex=pattern))
    assert set(replies(model, 30, choices=["é", " 🙂"])) == {"é", " 🙂"}
    assert set(replies(model, 30, grammar='root ::= "a" | "é"')) == {"a", "é"}
