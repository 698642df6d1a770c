"""--text and tokenizer.json, against Hugging Face's tokenizers."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from text_samples import SAMPLES, mixtures
from tokenizers import Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

BERT = """(int64[{0}] input_ids, int32[{0}] attention_mask, int64[{0}] token_type_ids)
    => (int64[{0}] ids, int32[{0}] mask, int64[{0}] types)
    {{ ids = Identity(input_ids) mask = Identity(attention_mask) types = Identity(token_type_ids) }}"""
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
SEP, CLS = ("[SEP]", 3), ("[CLS]", 2)
PUBLISHED = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "Xenova/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
]


@pytest.fixture
def encode(doppio, write_model, tmp_path):
    """The ids, mask and types that a model receives."""

    def run(texts, seconds=(), shape="n,t"):
        flags = [f"--text={text}" for text in texts] + [f"--text-pair={text}" for text in seconds]
        doppio("run", write_model(BERT.format(shape)), *flags, "--output-dir", "out")
        return [np.load(tmp_path / f"out/{name}.npy").tolist() for name in ("ids", "mask", "types")]

    return run


def expected(tokenizer, inputs, pad_id, length=None):
    tokenizer.no_truncation()
    tokenizer.enable_padding(pad_id=pad_id, length=length)
    rows = tokenizer.encode_batch(inputs)
    return [[getattr(row, part) for row in rows] for part in ("ids", "attention_mask", "type_ids")]


def expect_same_encodings(encode, tokenizer, texts, pad_id):
    """An argument can be neither empty nor hold a NUL."""
    texts = [text.replace("\0", "\1") + "." * (not text.strip()) for text in texts]
    for seconds, inputs in [((), texts), (texts[::-1], list(zip(texts, texts[::-1], strict=True)))]:
        for actual, wanted in zip(encode(texts, seconds), expected(tokenizer, inputs, pad_id), strict=True):
            for text, row, wanted_row in zip(inputs, actual, wanted, strict=True):
                assert row == wanted_row, repr(text)


def train(folder, kind="WordPiece", normalizer=None, splitter=None, processor=None):
    if kind == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12))
        trainer = trainers.WordPieceTrainer(vocab_size=400, special_tokens=SPECIAL, limit_alphabet=120)
        tokenizer.decoder = decoders.WordPiece()
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(vocab_size=300, special_tokens=SPECIAL, unk_token="[UNK]")
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitter or pre.BertPreTokenizer()
    tokenizer.post_processor = processor or processors.BertProcessing(SEP, CLS)
    tokenizer.train_from_iterator(SAMPLES[:8] * 3, trainer)
    description = json.loads(tokenizer.to_str())
    if kind == "Unigram":
        # The peer's parser may be off by a score's last bit, which would break ties another way.
        description["model"]["vocab"] = [
            [token, round(score * 64) / 64] for token, score in description["model"]["vocab"]
        ]
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
@pytest.mark.parametrize(
    ("normalizer", "splitter", "processor"),
    [
        (normalizers.BertNormalizer(), None, None),
        (
            normalizers.BertNormalizer(False, False, True, False),
            pre.Whitespace(),
            processors.RobertaProcessing(SEP, CLS),
        ),
        (
            normalizers.Sequence(
                [
                    normalizers.Nmt(),
                    normalizers.NFKD(),
                    normalizers.StripAccents(),
                    normalizers.Lowercase(),
                    normalizers.Strip(),
                ]
            ),
            pre.Metaspace(),
            processors.TemplateProcessing("$A [SEP] [CLS]:2", "$B:1 [SEP] $A [CLS]:2", [SEP, CLS]),
        ),
    ],
)
def test_each_pipeline_gives_hugging_faces_inputs(encode, tmp_path, kind, normalizer, splitter, processor):
    tokenizer = train(tmp_path, kind, normalizer, splitter, processor)
    expect_same_encodings(encode, tokenizer, SAMPLES + mixtures(300, SPECIAL), pad_id=1)


def test_unigram_falls_back_to_bytes(encode, tmp_path):
    vocabulary = [("<unk>", 0), ("a", -1), ("ab", -1.5), *[(f"<0x{byte:02X}>", 0) for byte in range(0xF0)]]
    tokenizer = Tokenizer(models.Unigram(vocabulary, 0, True))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    expect_same_encodings(encode, tokenizer, ["abé a", "a🙂éa", "b"], pad_id=0)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers_give_hugging_faces_ids_and_text(doppio, encode, write_json, tmp_path, name):
    shutil.copyfile(hf_hub_download(name, "tokenizer.json"), tmp_path / "tokenizer.json")
    write_json("tokenizer_config.json", {"model_max_length": 5000})
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    pad_id = (
        tokenizer.token_to_id("[PAD]")
        if "<pad>" not in tokenizer.get_vocab()
        else tokenizer.token_to_id("<pad>")
    )
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    expect_same_encodings(encode, tokenizer, SAMPLES[:-1] + mixtures(300, added), pad_id)

    # Libraries follow different versions of Unicode, so these are the characters that all agree on.
    old = unicodedata.ucd_3_2_0.category
    known = [
        c
        for c in map(chr, range(0x20000))
        if old(c) == unicodedata.category(c) and old(c) not in ("Cn", "Cs", "Co")
    ]
    text = " ".join(SAMPLES + ["a" + "".join(known[start : start + 3]) for start in range(0, len(known), 3)])
    (tmp_path / "text.txt").write_bytes(text.encode())
    result = doppio.json("tokenize", "tokenizer.json", "text.txt")
    assert result["tokens"] == tokenizer.encode(text).ids
    assert result["text"] == tokenizer.decode(result["tokens"])


def test_a_fixed_length_is_padded_and_never_truncated(doppio, encode, write_model, tmp_path):
    tokenizer = train(tmp_path)
    assert encode(["Hello, world"], shape="1,20") == expected(tokenizer, ["Hello, world"], 1, 20)
    message = doppio.error("run", write_model(BERT.format("1,4")), "--text", "a a a")
    assert "the text has 5 tokens, but the model takes at most 4" in message


def test_text_past_the_models_limit_is_an_error(doppio, write_model, write_json, tmp_path):
    train(tmp_path)
    write_json("tokenizer_config.json", {"model_max_length": 5})
    model = write_model(BERT.format("n,t"), "onnx/model.onnx")
    assert "text 2 has 6 tokens" in doppio.error("run", model, "--text", "a a a", "--text", "a a a a")
    write_json("tokenizer_config.json", {"model_max_length": 10**30})
    assert "int64[1,6]" in doppio("run", model, "--text", "a a a a").stdout


def test_a_folder_stands_for_its_model_and_the_files_in_it(doppio, write_model, write_json, tmp_path):
    write_model(BERT.format("n,t"), "published/model.onnx")
    train(tmp_path / "published")
    write_json("published/tokenizer_config.json", {"model_max_length": 5})
    assert "int64[1,5]" in doppio("run", "published", "--text", "a a a").stdout
    assert "has 6 tokens" in doppio.error("run", "published", "--text", "a a a a")


def test_similarity_ranks_by_the_mean_without_padding(doppio, write_model, tmp_path):
    tokenizer = train(tmp_path)
    table = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 6)).astype(np.float32)
    model = write_model(
        "(int64[n,t] ids, int64[n,t] mask) => (float[n,t,6] y) { y = Gather(table, ids) }",
        weights={"table": table},
    )
    texts = ["Hello", "leading, trailing and inner tabs", "Hello, world", "café"]
    means = np.array([table[tokenizer.encode(text).ids].mean(axis=0) for text in texts])
    units = means / np.linalg.norm(means, axis=1, keepdims=True)
    cosines = units @ units[0]
    ranking = doppio.json("run", model, *(f"--text={text}" for text in texts), "--similarity")["similarity"]
    assert [entry["index"] for entry in ranking] == list(np.argsort(-cosines)[1:])
    assert [entry["cosine"] for entry in ranking] == pytest.approx(np.sort(cosines)[-2::-1], abs=1e-6)


def test_text_that_cannot_be_given_is_an_error(doppio, echo, tmp_path):
    assert "no tokenizer.json" in doppio.error("run", echo("int64[n,t]"), "--text", "a")
    train(tmp_path)
    assert "integers" in doppio.error("run", echo("float[n,t]"), "--text", "a")
    assert "no attention mask" in doppio.error("run", echo("int64[n,t]"), "--text", "a", "--text", "a a")
    assert "not valid UTF-8" in doppio.error("run", echo("int64[n,t]"), "--text", "caf\udce9")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d.clear(), '"vocab"'),
        (lambda d: d["model"].update(type="WordLevel"), "found WordLevel"),
        (lambda d: d["model"].update(unk_token="?!"), '"?!" is not in the vocabulary'),
        (lambda d: d.update(model={"vocab": [["a"]]}), "a spelling and a score"),
        (lambda d: d["post_processor"].update(sep=["[SEP]", 10**6]), "id is 1000000"),
        (
            lambda d: d.update(normalizer={"type": "Precompiled", "precompiled_charsmap": "BAAAAP////8="}),
            "damaged",
        ),
    ],
)
def test_a_damaged_tokenizer_is_refused(doppio, write_json, tmp_path, damage, cause):
    description = json.loads(train(tmp_path).to_str())
    damage(description)
    write_json("tokenizer.json", description)
    assert cause in doppio.error("tokenize", "tokenizer.json", input="a")
