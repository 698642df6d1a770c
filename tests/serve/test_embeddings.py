"""/v1/embeddings through the openai package, against the tokenizers package and ONNX Runtime."""

import json
import re

import numpy as np
import onnxruntime
import openai
import pytest
import tokenizers
from served_models import MOST_WORDS, write_encoder

TEXTS = ["The cats sat on the mat.", "dog", "A dog ran", "cat " * (MOST_WORDS - 2)]


def encode(path, text):
    return tokenizers.Tokenizer.from_file(str(path.parent / "tokenizer.json")).encode(text).ids


def token_vectors(path, text):
    ids = np.array([encode(path, text)])
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids, np.int32),
    }
    return onnxruntime.InferenceSession(path).run(None, inputs)[0][0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def embed(server, texts, model="encoder", **options):
    with server.openai() as client:
        return client.embeddings.create(model=model, input=texts, **options)


def assert_vectors(result, expected):
    assert [entry.index for entry in result.data] == list(range(len(expected)))
    np.testing.assert_allclose(
        [entry.embedding for entry in result.data], list(map(unit, expected)), atol=1e-5
    )


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_a_vector_is_the_mean_of_a_texts_tokens_at_length_1(server, served, options):
    path = served["encoder"]
    result = embed(server, TEXTS, **options)
    assert_vectors(result, [token_vectors(path, text).mean(0) for text in TEXTS])
    assert result.usage.prompt_tokens == result.usage.total_tokens == sum(len(encode(path, t)) for t in TEXTS)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_text_or_its_tokens_can_get_fewer_dimensions(server, served, dimensions):
    expected = [token_vectors(served["encoder"], TEXTS[0]).mean(0)[:dimensions]]
    assert_vectors(embed(server, TEXTS[0], dimensions=dimensions), expected)
    assert_vectors(embed(server, encode(served["encoder"], TEXTS[0]), dimensions=dimensions), expected)


def test_many_texts_share_runs_and_keep_their_order(server, served):
    runs = server.metric("doppio_runs_total", model="encoder")
    assert_vectors(
        embed(server, TEXTS * 40), [token_vectors(served["encoder"], t).mean(0) for t in TEXTS] * 40
    )
    assert server.metric("doppio_runs_total", model="encoder") - runs < 10


def test_texts_are_not_padded_for_a_model_that_ignores_its_mask(start, tmp_path):
    path = write_encoder(tmp_path, seen="is_any")
    with start(path) as server:
        assert_vectors(embed(server, TEXTS), [token_vectors(path, text).mean(0) for text in TEXTS])


def test_a_model_with_a_module_that_is_not_run_gives_no_embeddings(start, tmp_path):
    paths = {name: write_encoder(tmp_path / name, {"pooling_mode": "mean"}) for name in ("Normalize", "LSTM")}
    for name, path in paths.items():
        modules = [
            {"type": f"sentence_transformers.models.{kind}", "path": folder}
            for kind, folder in {"Transformer": "", "Pooling": "1_Pooling", name: f"2_{name}"}.items()
        ]
        (path.parent / "modules.json").write_text(json.dumps(modules))
    with start(*(f"{name}={path}" for name, path in paths.items())) as server:
        assert_vectors(embed(server, "cat", "Normalize"), [token_vectors(paths["LSTM"], "cat").mean(0)])
        assert re.search("LSTM: it takes no text: .*modules.json.*LSTM", server.errors())
        with pytest.raises(openai.BadRequestError, match="not a model that embeds text"):
            embed(server, "cat", "LSTM")


def test_pooling_follows_the_models_folder_and_a_fixed_length_is_padded(start, served, tmp_path):
    models = {
        "first": write_encoder(tmp_path / "first", {"pooling_mode_cls_token": True}, name="onnx/model.onnx"),
        "last": write_encoder(tmp_path / "last", {"pooling_mode": "lasttoken"}),
        "fixed": write_encoder(tmp_path / "fixed", shape="1, 24"),
        "max": write_encoder(tmp_path / "max", {"pooling_mode_max_tokens": True}),
    }
    vectors = token_vectors(served["encoder"], TEXTS[0])
    with start(*(f"{name}={path}" for name, path in models.items())) as server:
        pooled = {"first": vectors[0], "last": vectors[-1], "fixed": vectors.mean(0), "max": vectors.max(0)}
        for name, expected in pooled.items():
            assert_vectors(embed(server, TEXTS[:1] * 2, name), [expected] * 2)


@pytest.mark.parametrize(
    ("extra", "length"),
    [
        ({"truncate": True}, MOST_WORDS),
        ({"truncate_prompt_tokens": -1}, MOST_WORDS),
        ({"truncate_prompt_tokens": 5}, 5),
    ],
)
def test_a_long_text_is_cut_when_the_request_asks(server, served, extra, length):
    result = embed(server, ["cat", "dog " + "cat " * 30], extra_body=extra)
    texts = ["cat", "dog " + "cat " * (length - 3)]
    assert_vectors(result, [token_vectors(served["encoder"], text).mean(0) for text in texts])
    assert [entry.model_extra for entry in result.data] == [{}, {"truncated": True}]
    assert result.usage.prompt_tokens == 3 + length


@pytest.mark.parametrize(
    ("texts", "options", "words"),
    [
        (
            ["cat", "cat " * MOST_WORDS],
            {},
            f"input[1] is too long: 22 tokens, where the model takes {MOST_WORDS}",
        ),
        ([], {}, "not empty"),
        ([99], {}, "the vocabulary has 13"),
        (["cat"] * 2049, {}, "from 1 to 2048"),
        ("cat", {"dimensions": 11}, "from 1 to 10"),
        ("cat", {"encoding_format": "hex"}, "float or base64"),
        ("cat", {"extra_body": {"input_type": "query"}}, "input_type is not supported"),
        ("cat", {"model": "llama"}, "not a model that embeds text"),
    ],
)
def test_bad_input_is_refused(server, texts, options, words):
    with pytest.raises(openai.BadRequestError) as caught:
        embed(server, texts, **options)
    assert words in caught.value.body["message"]
