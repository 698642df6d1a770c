"""Token ids against Hugging Face's tokenizers, SentencePiece and llama.cpp."""

# ruff: noqa: SIM905

import io
import json
import subprocess
import sys
import unicodedata

import pytest
import sentencepiece
from model_files import SMOLLM, download, llama_cpp, probe, run_probe, write_folder, write_gguf
from text_samples import SAMPLES, mixtures
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
MARK_SPACES = normalizers.Replace(" ", "▁")
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def split(pattern, behavior="isolated", invert=False):
    return pre.Sequence([pre.Split(Regex(pattern), behavior, invert), BYTES])


BYTE_LEVEL = {
    "gpt-2": (None, pre.ByteLevel(add_prefix_space=False)),
    "llama-bpe": (None, split(LLAMA3)),
    "qwen2": (normalizers.NFC(), split(LLAMA3.replace("{1,3}", ""))),
    "smollm": (None, pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])),
    "prefix": (normalizers.NFKC(), pre.ByteLevel(add_prefix_space=True)),
    "punctuation": (normalizers.NFD(), pre.Sequence([pre.Punctuation("contiguous"), pre.Digits(), BYTES])),
    **{
        f"{behavior}-{invert}": (None, split(r"[\s,e]", behavior, invert))
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}
SENTENCE_PIECE = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "always": (normalizers.NFKD(), pre.Metaspace(prepend_scheme="always", split=True)),
    "gemma": (MARK_SPACES, pre.Split(" ", "merged_with_previous")),
}
SPECIAL = ["<unk>", "<s>", "</s>"]
ADDED = [
    AddedToken("<|user|>", rstrip=True, special=True),
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<|user|>x", normalized=False),
    AddedToken("wor", single_word=True, normalized=False),
    AddedToken("<tool>", normalized=True),
]


def train(name):
    is_byte_level = name in BYTE_LEVEL
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (BYTE_LEVEL | SENTENCE_PIECE)[name]
    if is_byte_level:
        trainer = trainers.BpeTrainer(
            vocab_size=900, special_tokens=SPECIAL, initial_alphabet=BYTES.alphabet()
        )
    else:
        trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=SPECIAL, limit_alphabet=90)
    tokenizer.train_from_iterator(mixtures(500), trainer)

    description = json.loads(tokenizer.to_str())
    model = description["model"]
    if name == "llama-bpe":
        model["ignore_merges"] = True
        model["vocab"].setdefault("Ġtrailing", len(model["vocab"]))
    if not is_byte_level:
        model.update(byte_fallback=name != "always", fuse_unk=True)
        model["vocab"].update({f"<0x{byte:02X}>": len(model["vocab"]) + byte for byte in range(256)})
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def save(tokenizer, folder):
    write_folder(folder, rows=tokenizer.get_vocab_size() + 3)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def expect_same_ids(path, texts, encode):
    for text, answer in zip(texts, probe(["tokenize", path], texts), strict=True):
        assert answer["ids"] == encode(text), repr(text)


def ids_from(tokenizer):
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("name", [*BYTE_LEVEL, *SENTENCE_PIECE])
def test_each_pipeline_gives_hugging_faces_ids(name, tmp_path):
    tokenizer = train(name)
    tokenizer.add_tokens(ADDED)
    texts = SAMPLES + mixtures(600, [*SPECIAL, *(token.content for token in ADDED)])
    expect_same_ids(save(tokenizer, tmp_path), texts, ids_from(tokenizer))


@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
def test_published_tokenizers_give_hugging_faces_ids_and_text(name, source_dir):
    folder = download(name)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    known = [
        chr(code) for code in range(sys.maxunicode) if unicodedata.ucd_3_2_0.category(chr(code))[0] != "C"
    ]
    texts = SAMPLES + mixtures(2000, ["<|endoftext|>", "<|im_start|>"])
    texts += ["a".join(known[start : start + 500]) for start in range(0, len(known), 500)]
    texts += [path.read_text() for path in sorted((source_dir / "src" / "core").glob("*.cc"))]
    for text, answer in zip(texts, probe(["tokenize", folder], texts), strict=True):
        assert answer["ids"] == answer["with_special"] == tokenizer.encode(text).ids, repr(text)
        assert answer["decoded"] == tokenizer.decode(answer["ids"])


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "qwen2", "smollm"])
def test_a_gguf_family_gives_the_ids_of_its_tokenizer_json(name, tmp_path):
    tokenizer = train(name)
    (opened,) = probe(["open"], [{"path": str(save(tokenizer, tmp_path / "folder"))}])
    assert opened["keys"]["tokenizer.ggml.pre"] == name
    path = write_gguf(tmp_path / "model.gguf", fill=byte_level_keys(tokenizer, name))
    expect_same_ids(path, SAMPLES + mixtures(600, SPECIAL), ids_from(tokenizer))


def byte_level_keys(tokenizer, family):
    def fill(writer):
        size = tokenizer.get_vocab_size()
        writer.add_tokenizer_model("gpt2")
        writer.add_token_list([tokenizer.id_to_token(index) for index in range(size)])
        writer.add_token_types([3] * len(SPECIAL) + [1] * (size - len(SPECIAL)))
        writer.add_token_merges(
            [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
        )
        if family:
            writer.add_tokenizer_pre(family)

    return fill


def test_a_missing_family_is_a_notice_and_an_unknown_one_an_error(tmp_path):
    tokenizer = train("gpt-2")
    result = run_probe(
        ["tokenize", write_gguf(tmp_path / "a.gguf", fill=byte_level_keys(tokenizer, None))], []
    )
    assert result.returncode == 0
    assert b"llama.cpp's default" in result.stderr
    result = run_probe(
        ["tokenize", write_gguf(tmp_path / "b.gguf", fill=byte_level_keys(tokenizer, "new"))], []
    )
    assert result.returncode == 1
    assert b'the pre-tokeniser "new"' in result.stderr


def test_an_unnamed_family_is_told_by_its_vocabulary(tmp_path):
    tokenizer = Tokenizer.from_file(str(download("openai-community/gpt2") / "tokenizer.json"))
    path = write_gguf(tmp_path / "model.gguf", fill=byte_level_keys(tokenizer, "default"))
    expect_same_ids(path, [text for text in SAMPLES if not set(text) & set('!"#')], ids_from(tokenizer))


def llama_tokenize(path, text):
    command = [llama_cpp("LLAMA_CPP_BIN") / "llama-tokenize", "-m", path, "--ids", "--no-bos", "--no-escape"]
    return json.loads(subprocess.run([*command, "-p", text], capture_output=True, check=True).stdout)


def test_an_unnamed_family_otherwise_gives_llama_cpps_ids():
    path = llama_cpp("LLAMA_CPP_SOURCE") / "models" / "ggml-vocab-aquila.gguf"
    expect_same_ids(path, SAMPLES[2:6], lambda text: llama_tokenize(path, text))


@pytest.mark.parametrize("adds_space", [True, False])
def test_scores_give_sentencepieces_ids_and_text(adds_space, tmp_path):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.replace("\0", "") for text in mixtures(2000)),
        model_writer=file,
        model_type="bpe",
        vocab_size=800,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=adds_space,
        minloglevel=2,
    )
    peer = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    ids = range(peer.vocab_size())

    def fill(writer):
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(adds_space)
        writer.add_token_list([peer.id_to_piece(i) for i in ids])
        writer.add_token_scores([peer.get_score(i) for i in ids])
        writer.add_token_types([2, 3, 3] + [6 if peer.is_byte(i) else 1 for i in ids[3:]])
        writer.add_bos_token_id(peer.bos_id())

    texts = SAMPLES + mixtures(600)
    answers = probe(["tokenize", write_gguf(tmp_path / "model.gguf", fill=fill)], texts)
    for text, answer in zip(texts, answers, strict=True):
        assert answer["with_special"] == peer.encode(text, add_bos=True), repr(text)
        assert answer["decoded"] == peer.decode(answer["ids"])


@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_a_gguf_files_prepend_scheme_gives_hugging_faces_ids(scheme, tmp_path):
    tokens = [*SPECIAL, "▁", "a", "▁a"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [("▁", "a")]))
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.add_special_tokens(SPECIAL)

    def fill(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens)
        writer.add_token_scores([0.0] * len(tokens))
        writer.add_token_types([2, 3, 3, 1, 1, 1])
        writer.add_string("tokenizer.ggml.metaspace.prepend_scheme", scheme)
        writer.add_add_sep_token(True)

    path = write_gguf(tmp_path / "model.gguf", fill=fill)
    expect_same_ids(path, ["a</s>a a", " a<s> a", "<s>a"], ids_from(tokenizer))


VOCABULARIES = """gpt-2 llama-bpe llama-spm phi-3 qwen2 qwen35 starcoder refact mpt deepseek-coder
    deepseek-llm gemma-4""".split()


@pytest.mark.parametrize("name", VOCABULARIES)
def test_llama_cpps_vocabularies_give_their_recorded_ids(name):
    path = llama_cpp("LLAMA_CPP_SOURCE") / "models" / f"ggml-vocab-{name}.gguf"
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode()
    texts = texts.removesuffix(separator).split(separator)
    expected = [
        [int(id) for id in line.split()] for line in path.with_suffix(".gguf.out").read_text().splitlines()
    ]
    assert len(texts) > 40
    for text, answer, ids in zip(texts, probe(["tokenize", path], texts), expected, strict=True):
        # Qwen3.5's were recorded without the normaliser that its tokeniser has in transformers.
        if name != "qwen35" or unicodedata.is_normalized("NFC", text):
            assert answer["ids"] == ids, repr(text)


def test_bos_is_added_exactly_once(tmp_path):
    tokenizer = train("llama-bpe")
    plain, marked = probe(["tokenize", save(tokenizer, tmp_path)], ["Hello", "<s>Hello"])
    assert plain["with_special"] == marked["with_special"] == tokenizer.encode("Hello").ids


def test_every_listed_token_and_no_other_ends_generation(tmp_path):
    tokenizer = train("gpt-2")
    tokenizer.add_special_tokens(["<stop>", "<|end|>"])
    stop = tokenizer.token_to_id("<stop>")
    save(tokenizer, tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "</s>"}}))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, stop]}))
    assert probe(["tokenize", tmp_path], ["<unk><s></s>a<stop><|end|>"])[0]["ends"] == [0, 2, stop]


def test_decoding_restores_sentencepiece_text(tmp_path):
    tokenizer = train("llama2")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    for answer in probe(["tokenize", save(tokenizer, tmp_path)], SAMPLES):
        assert answer["decoded"] == tokenizer.decode(answer["ids"])


@pytest.mark.parametrize("name", ["qwen2", "llama2"])
def test_a_long_run_of_one_kind_is_encoded(name, tmp_path):
    """Quadratic work on any of these would not end."""
    tokenizer = train(name)
    texts = [unit * 200_000 for unit in ("a", " ", "= ", "\u0307\u0323")]
    expect_same_ids(save(tokenizer, tmp_path), texts, ids_from(tokenizer))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d["model"].update(type="Unigram"), "found Unigram"),
        (lambda d: d["model"].update(dropout=0.5), "dropout"),
        (lambda d: d["model"]["merges"].append(["a", "missing"]), 'the merge "a missing"'),
        (lambda d: d["model"]["vocab"].update(far=2**40), '"far" has the id'),
        (lambda d: d["model"]["vocab"].update(twin=5), "have one id"),
        (lambda d: d.update(normalizer={"type": "ByteLevel"}), 'the normaliser "ByteLevel"'),
        (lambda d: d.update(pre_tokenizer={"type": "UnicodeScripts"}), '"UnicodeScripts"'),
        (lambda d: d["pre_tokenizer"]["pretokenizers"][0].update(pattern={"Regex": "("}), 'the pattern "("'),
        (lambda d: d.update(decoder={"type": "CTC"}), 'the decoder {"type":"CTC"}'),
        (lambda d: d.update(version="2.0"), '"version": "2.0"'),
        (lambda d: d.update(post_processor={"type": "RobertaProcessing"}), '"RobertaProcessing"'),
    ],
)
def test_a_tokenizer_that_cannot_be_obeyed_is_refused(damage, message, tmp_path):
    path = save(train("qwen2"), tmp_path) / "tokenizer.json"
    description = json.loads(path.read_text())
    damage(description)
    path.write_text(json.dumps(description))
    result = run_probe(["tokenize", tmp_path], [])
    assert result.returncode == 1
    assert message in result.stderr.decode()
