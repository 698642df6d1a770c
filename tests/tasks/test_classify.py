"""`doppio classify` and `doppio rerank` on texts, against transformers' pipeline and CrossEncoder."""

import json

import numpy as np
import pytest

pytest.importorskip("sentence_transformers")

import torch
import transformers
from model_files import download
from references import relevance_of, text_scores_of
from results import DEVICE, assert_close, classify, export
from sentence_transformers import CrossEncoder
from tiny_encoders import TEXT_FAMILIES, TEXTS, plain_tokenizer, write_text_model

HEAD = "AutoModelForSequenceClassification"
QUERY = "the cat sat"


def rerank(doppio, model, query, texts):
    return doppio.json("rerank", model, "--query", query, *texts, *DEVICE)["scores"]


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_each_family_classifies_and_reranks(doppio, tmp_path, family):
    write_text_model(family, tmp_path / "classes", HEAD, num_labels=3)
    assert_close(classify(doppio, "classes", TEXTS), text_scores_of(tmp_path / "classes", TEXTS))
    write_text_model(family, tmp_path / "ranker", HEAD, num_labels=1)
    texts = [text for text in TEXTS if text]
    for query in (QUERY, TEXTS[-1] + "dog"):
        assert_close(rerank(doppio, "ranker", query, texts), relevance_of(tmp_path / "ranker", query, texts))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"problem_type": "multi_label_classification"}),
        ("bert", {"problem_type": "regression"}),
        ("bert", {"num_labels": 1}),
        (
            "modernbert",
            {"classifier_pooling": "mean", "classifier_bias": True, "classifier_activation": "silu"},
        ),
    ],
)
def test_the_heads_settings_are_obeyed(doppio, tmp_path, family, changes):
    write_text_model(family, tmp_path / "model", HEAD, **changes)
    assert_close(classify(doppio, "model", TEXTS), text_scores_of(tmp_path / "model", TEXTS))


def test_a_pair_is_classified_under_the_models_labels(doppio, tmp_path):
    write_text_model("bert", tmp_path / "model", HEAD, id2label={0: "no", 1: "y\x1bes"})
    wanted = text_scores_of(tmp_path / "model", [{"text": "cat", "text_pair": "the dog"}])
    assert_close(classify(doppio, "model", ["cat"], "--text-pair=the dog"), wanted)
    printed = doppio("classify", "model", "cat", "--text-pair=the dog").stdout
    assert f"{wanted[0, 0]:.4f}  no" in printed
    assert "\x1b" not in printed
    assert "3 labels, but it has 2 classes" in doppio.error("classify", "model", "cat", *["--label=a"] * 3)


def test_types_are_zeros_where_the_tokenizer_gives_none(doppio, tmp_path):
    tokenizer = plain_tokenizer("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")
    write_text_model("bert", tmp_path / "model", HEAD, tokenizer, num_labels=1)
    assert_close(
        rerank(doppio, "model", QUERY, TEXTS[:2]), relevance_of(tmp_path / "model", QUERY, TEXTS[:2])
    )


def test_a_cross_encoders_activation_and_length_are_obeyed(doppio, tmp_path):
    folder = tmp_path / "model"
    write_text_model(
        "bert", folder, HEAD, num_labels=1, sbert_ce_default_activation_function="torch.nn.Identity"
    )
    texts = [text for text in TEXTS if text]
    assert_close(rerank(doppio, folder, QUERY, texts), relevance_of(folder, QUERY, texts))
    CrossEncoder(str(folder), activation_fn=torch.nn.Tanh(), max_length=13).save(
        str(folder), create_model_card=False
    )
    wanted = relevance_of(folder, QUERY, texts)
    result = doppio.json("rerank", folder, "--query", QUERY, *texts, "--top=2")
    assert_close(result["scores"], wanted)
    assert result["ranking"] == (-wanted).argsort()[:2].tolist()
    assert result["truncated"] == [2, 3, 4]


def test_an_onnx_export_gives_the_same(doppio, tmp_path):
    folder = tmp_path / "model"
    model = write_text_model("bert", folder, HEAD, num_labels=1)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[:2], padding=True, return_tensors="pt")
    path = export(model, inputs, ["logits"], folder / "onnx/model.onnx")
    assert_close(rerank(doppio, path, QUERY, TEXTS[3:]), relevance_of(folder, QUERY, TEXTS[3:]))
    assert_close(classify(doppio, path, TEXTS), text_scores_of(folder, TEXTS))
    assert "only scores" in doppio.error("embed", path, "cat")


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.parametrize("head", ["AutoModelForTokenClassification", "AutoModelForQuestionAnswering"])
def test_a_head_for_tokens_runs_but_does_not_classify(doppio, tmp_path, family, head):
    model = write_text_model(family, tmp_path / "model", head)
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")(TEXTS[0], return_tensors="pt")
    doppio("run", "model", "--text", TEXTS[0], "--output-dir=.", *DEVICE)
    for name, wanted in model(**inputs).items():
        assert_close(np.load(tmp_path / f"{name}.npy"), wanted.detach().numpy())
    assert "scores each token" in doppio.error("classify", "model", "cat")


def test_the_wrong_kind_of_model_is_named(doppio, tmp_path):
    write_text_model("bert", tmp_path / "bare")
    write_text_model("bert", tmp_path / "classes", HEAD, num_labels=3)
    assert "no classification head" in doppio.error("rerank", "bare", "--query=a", "b")
    assert "it has 3 classes" in doppio.error("rerank", "classes", "--query=a", "b")
    assert "does not generate text" in doppio.error("generate", "bare", "--prompt=a")
    assert "needs --query" in doppio.error("rerank", "classes", "b", status=2)


def test_real_weights_agree(doppio):
    texts = ["Berlin has 3.5 million people.", "I loved every minute of it!", "A long text goes on. " * 120]
    path = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    assert_close(
        rerank(doppio, path, "How many live in Berlin?", texts),
        relevance_of(path, "How many live in Berlin?", texts),
    )
    path = download("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    assert_close(classify(doppio, path, texts), text_scores_of(path, texts))
    assert (
        json.loads(doppio("classify", path, texts[1], "--json").stdout)["results"][0]["classes"][0]["label"]
        == "POSITIVE"
    )
