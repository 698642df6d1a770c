"""`doppio embed` on texts, against sentence-transformers."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("sentence_transformers")

import torch
import transformers
from model_files import download, large, llama_cpp
from references import add_modules, embeddings_of
from results import assert_close, embed, export
from tiny_encoders import POSITIONS, TEXT_FAMILIES, TEXTS, write_text_model

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"prompts": {"query": "the dog: ", "passage": "a mat "}, "default_prompt_name": "passage"}


@pytest.fixture
def folder(tmp_path):
    write_text_model("bert", tmp_path / "model")
    return tmp_path / "model"


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.mark.parametrize("head", ["AutoModel", "AutoModelForSequenceClassification", "pretraining"])
@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_each_family_agrees_whatever_its_head(doppio, tmp_path, family, head):
    if head == "pretraining":
        head = "AutoModelForCausalLM" if family == "qwen3" else "AutoModelForMaskedLM"
    write_text_model(family, tmp_path / "model", head)
    assert_close(embed(doppio, "model", TEXTS), embeddings_of(tmp_path / "model", TEXTS))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"hidden_act": "relu", "layer_norm_eps": 0.1, "type_vocab_size": 1}),
        ("distilbert", {"activation": "relu", "sinusoidal_pos_embds": True}),
        (
            "modernbert",
            {"norm_bias": True, "mlp_bias": True, "attention_bias": True, "hidden_activation": "silu"},
        ),
        (
            "modernbert",
            {"layer_types": ["sliding_attention"] * 2 + ["full_attention"], "local_rope_theta": 50.0},
        ),
    ],
)
def test_a_configurations_choices_are_obeyed(doppio, tmp_path, family, changes):
    write_text_model(family, tmp_path / "model", **changes)
    assert_close(embed(doppio, "model", TEXTS), embeddings_of(tmp_path / "model", TEXTS))


@pytest.mark.parametrize("family", ["bert", "qwen3"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_agrees_with_a_prompt(doppio, tmp_path, family, include_prompt):
    write_text_model(family, tmp_path / "model")
    add_modules(tmp_path / "model", MODES[::-1], include_prompt, **PROMPTS)
    texts = [text for text in TEXTS if text]
    assert_close(embed(doppio, "model", texts), embeddings_of(tmp_path / "model", texts))
    for flag, value in {"prompt_name": "query", "prompt": "cat "}.items():
        found = embed(doppio, "model", texts, "--" + flag.replace("_", "-"), value)
        assert_close(found, embeddings_of(tmp_path / "model", texts, **{flag: value}))


@pytest.mark.parametrize(
    "names",
    [
        ["cls_token"],
        ["lasttoken", "max_tokens"],
        ["weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens"],
        [],
    ],
)
def test_the_old_spelling_of_the_modes_agrees(doppio, folder, names):
    add_modules(folder)
    old = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(
        json.dumps(old | {f"pooling_mode_{name}": True for name in names})
    )
    assert_close(embed(doppio, folder, TEXTS), embeddings_of(folder, TEXTS))


def test_dense_and_normalize_modules_follow_and_dimensions_come_last(doppio, folder):
    dense = [
        {"out_features": 12},
        {"out_features": 12, "bias": False, "activation_function": torch.nn.GELU(), "use_residual": True},
        {"out_features": 9, "activation_function": None, "use_residual": True},
    ]
    add_modules(folder, dense=dense, normalizes=True)
    assert_close(embed(doppio, folder, TEXTS), embeddings_of(folder, TEXTS))
    found = embed(doppio, folder, TEXTS, "--dimensions=4", "--normalize")
    assert_close(found, embeddings_of(folder, TEXTS, truncate_dim=4, normalize_embeddings=True))
    edit(folder / "config_sentence_transformers.json", truncate_dim=5)
    assert_close(embed(doppio, folder, TEXTS), embeddings_of(folder, TEXTS))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_text_is_cut_and_the_user_is_told(doppio, folder, side):
    add_modules(folder)
    edit(folder / "sentence_bert_config.json", max_seq_length=12)
    edit(folder / "tokenizer_config.json", truncation_side=side)
    texts = ["dog", "the cat and the dog sat on a mat, and ran on"]
    result = doppio("embed", folder, *texts, "--json")
    assert_close(json.loads(result.stdout)["embeddings"], embeddings_of(folder, texts))
    assert json.loads(result.stdout)["truncated"] == [1]
    assert "text 2 was cut from 15 tokens to 12" in result.stderr
    assert doppio.json("embed", folder, *texts, "--max-tokens=15")["truncated"] == []
    assert f"at most {POSITIONS} tokens" in doppio.error("embed", folder, "a", "--max-tokens=49")


def test_a_model_may_want_lower_case(doppio, tmp_path):
    write_text_model("roberta", tmp_path / "model")
    add_modules(tmp_path / "model")
    edit(tmp_path / "model/sentence_bert_config.json", do_lower_case=True)
    assert_close(embed(doppio, "model", TEXTS), embeddings_of(tmp_path / "model", TEXTS))


@pytest.mark.parametrize("lowers", [True, False])
def test_a_word_list_stands_for_a_tokenizer_file(doppio, folder, lowers):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_bytes("".join(f"{token}\r\n" for token in vocabulary).encode())
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowers}))
    assert_close(embed(doppio, folder, TEXTS), embeddings_of(folder, TEXTS))


def test_an_onnx_export_gives_the_same_with_its_folders_modules(doppio, folder):
    add_modules(folder, "max", dense=[{"out_features": 5}], **PROMPTS)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[:2], padding=True, return_tensors="pt")
    path = export(
        transformers.AutoModel.from_pretrained(folder),
        inputs,
        ["last_hidden_state"],
        folder / "onnx/model.onnx",
    )
    assert_close(embed(doppio, path, TEXTS), embeddings_of(folder, TEXTS))
    assert_close(embed(doppio, f"{folder}:onnx", TEXTS), embeddings_of(folder, TEXTS))


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, '"median"'),
        ("1_Pooling/config.json", {"pooling_power": 2}, "pooling_power"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Softsign"}, "Softsign"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("2_Dense/config.json", {"in_features": 3}, "linear.weight"),
        (
            "sentence_bert_config.json",
            {"processing_kwargs": {"text": {"max_length": 3}}},
            "processing_kwargs",
        ),
        (
            "config_sentence_transformers.json",
            {"default_prompt_name": "other"},
            '"other"; these are: document, query',
        ),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"model_type": "albert"}, '"albert" is not supported'),
        ("config.json", {"num_hidden_layers": 3}, "no tensor blk.2"),
    ],
)
def test_a_setting_that_is_not_obeyed_is_refused_by_name(doppio, folder, name, changes, cause):
    add_modules(folder, dense=[{"out_features": 5}])
    edit(folder / name, **changes)
    assert cause in doppio.error("embed", folder, "cat")


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ({"type": "sentence_transformers.models.LSTM"}, "LSTM"),
        ({"type": "sentence_transformers.models.Dense", "path": "../x"}, "leaves"),
    ],
)
def test_another_module_is_refused(doppio, folder, module, cause):
    add_modules(folder)
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*modules, module]))
    assert cause in doppio.error("embed", folder, "cat")


def test_a_corpus_streams_to_every_kind_of_output(doppio, folder, tmp_path):
    random = np.random.default_rng(0)
    distinct = ["", *(" ".join(random.choice(["cat", "dog", "on"], size)) for size in range(1, 60))]
    order = random.integers(len(distinct), size=9000)
    wanted = embeddings_of(folder, distinct)[order]
    (tmp_path / "texts.txt").write_bytes(
        "\r\n".join(distinct[index] for index in [*order, 1]).encode("utf-8-sig")
    )
    result = doppio.json("embed", folder, "--file=texts.txt", "--output=vectors.npy")
    assert_close(np.load(tmp_path / "vectors.npy")[:-1], wanted)
    assert result["truncated"] == np.flatnonzero(order + 2 > POSITIONS).tolist()

    records = [
        json.dumps({"text": distinct[index]} if index % 2 else distinct[index]) for index in order[:50]
    ]
    (tmp_path / "texts.jsonl").write_text("\n".join(records) + "\n\n")
    doppio("embed", folder, "--file=texts.jsonl", "--output=vectors.jsonl")
    piped = doppio(
        "embed", folder, "--file=-", input="".join(f"{distinct[index]}\n" for index in order[:50])
    ).stdout
    for text in (piped, (tmp_path / "vectors.jsonl").read_text()):
        lines = [json.loads(line) for line in text.splitlines()]
        assert_close([line["embedding"] for line in lines], wanted[:50])
        assert [(line["index"], "truncated" in line) for line in lines] == list(
            enumerate(order[:50] + 2 > POSITIONS)
        )


def test_a_bad_corpus_is_refused_before_the_work_and_loses_nothing(doppio, folder, tmp_path):
    (tmp_path / "vectors.npy").write_text("old")
    for name, content, cause in [
        ("a.txt", b"cat\n" * 9000 + "thé".encode("cp1252"), "a.txt: line 9001"),
        ("b.txt", "cat\n".encode("utf-16"), "UTF-8"),
        ("c.jsonl", b'"cat"\n{"body": "dog"}\n', 'line 2: "text"'),
    ]:
        (tmp_path / name).write_bytes(content)
        assert cause in doppio.error("embed", folder, "--file", name)
        assert cause in doppio.error("embed", folder, "--file", name, "--output=vectors.npy")
    assert (tmp_path / "vectors.npy").read_text() == "old"
    assert "c.jsonl" in doppio.error("embed", folder, "--file=c.jsonl", "--output=./c.jsonl")
    assert (tmp_path / "c.jsonl").read_bytes() == content
    assert ".npy or .jsonl" in doppio.error("embed", folder, "cat", "--output=vectors.csv", status=2)
    (tmp_path / "empty.txt").touch()
    assert doppio.json("embed", folder, "--file=empty.txt")["embeddings"] == []


@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", large("all-mpnet-base-v2"), large("paraphrase-multilingual-MiniLM-L12-v2")]
)
def test_real_weights_agree(doppio, name):
    path = download(f"sentence-transformers/{name}")
    texts = [*TEXTS, "Où est la gare ?", "A long text goes on. " * 120]
    assert_close(embed(doppio, path, texts), embeddings_of(path, texts))


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_llama_cpps_conversions_agree(doppio, tmp_path, name):
    converter = llama_cpp("LLAMA_CPP_SOURCE") / "convert_hf_to_gguf.py"
    # The converter takes no masked language model, so the encoder is saved alone.
    path = tmp_path / "encoder"
    shutil.copytree(download(name), path, ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModel.from_pretrained(download(name)).save_pretrained(path)
    texts = ["The cat sat on the mat.", "Où est  la gare ? 猫", "A long text goes on. " * 20]
    wanted = embeddings_of(path, texts, normalize_embeddings=True)
    for kind, tolerance in {"f32": 1e-4, "q8_0": 5e-2}.items():
        subprocess.run(
            [sys.executable, converter, path, "--outtype", kind, "--outfile", tmp_path / "m.gguf"],
            check=True,
            capture_output=True,
        )
        assert_close(embed(doppio, "m.gguf", texts), wanted, tolerance)
