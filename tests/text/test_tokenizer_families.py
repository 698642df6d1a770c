"""The pre-tokenisers that GGUF files name, in both directions, and the tokens that end a reply."""

# ruff: noqa: RUF001, SIM905

import json

import gguf
import pytest
from model_files import llama_cpp, probe, write_gguf
from test_tokenizer import (
    BYTES,
    LLAMA3,
    SPECIAL,
    byte_level_keys,
    expect_same_ids,
    ids_from,
    llama_tokenize,
    save,
    train,
)
from text_samples import SAMPLES, mixtures
from tokenizers import Regex, Tokenizer, models, trainers
from tokenizers import pre_tokenizers as pre

SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"


def cased(ending, digits, slash="/", limit=""):
    lead = r"[^\r\n\p{L}\p{N}]?"
    capital, small = (
        r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + limit + "]",
        r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + limit + "]",
    )
    words = f"{lead}{capital}*{small}+{ending}|{lead}{capital}+{small}*{ending}"
    return words + f"|{digits}|" + r" ?[^\s\p{L}\p{N}]+[\r\n" + slash + "]*" + SPACES


# As the models' own files have them.
PUBLISHED = {
    "dbrx": [LLAMA3],
    "gpt-4o": [cased(CONTRACTION, r"\p{N}{1,3}")],
    "tekken": [cased("", r"\p{N}")],
    "tekken-num3": [cased("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}")],
    "kimi-k2": [r"[\p{Han}]+|" + cased(CONTRACTION, r"\p{N}{1,3}", "", r"&&[^\p{Han}]")],
    "deepseek-coder": ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", r"\p{N}"],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}
NAMES = """gpt-2 granite-docling gigachat mellum a.x-4.0 trillion olmo smollm refact llama-bpe lfm2 midm-2.0
    dbrx smaug-bpe chatglm-bpe glm4 qwen2 kormo f2llmv2 megrez qwen35 tekken gpt-4o llama4 kanana2 kimi-k2
    deepseek-coder deepseek-v3 joyai-llm superbpe""".split()
# llama.cpp only approximates the case of letters outside ASCII, and does not normalise.
PLAIN = "".join(SAMPLES[index] for index in (2, 3, 4, 8)) + "12345678901 snake_case/path//x.y\n/"


@pytest.fixture(scope="module")
def greedy():
    """Its merges cross every boundary, so the ids show where a text was split."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES
    trainer = trainers.BpeTrainer(
        vocab_size=2500, special_tokens=SPECIAL, initial_alphabet=BYTES.alphabet(), max_token_length=8
    )
    tokenizer.train_from_iterator([*mixtures(500), *[PLAIN] * 20], trainer)
    return tokenizer.to_str()


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_pre_tokenizer_gets_its_name_and_the_name_gives_its_ids(greedy, tmp_path, name):
    tokenizer = Tokenizer.from_str(greedy)
    tokenizer.model.ignore_merges = name.startswith("tekken")
    tokenizer.pre_tokenizer = pre.Sequence(
        [*(pre.Split(Regex(each), "isolated") for each in PUBLISHED[name]), BYTES]
    )
    path = write_gguf(tmp_path / "model.gguf", fill=byte_level_keys(tokenizer, name))
    expect_same_ids(path, SAMPLES + mixtures(300), ids_from(tokenizer))
    if name != "kimi-k2":  # It has no tokenizer.json.
        (opened,) = probe(["open"], [{"path": str(save(tokenizer, tmp_path / "folder"))}])
        assert opened["keys"]["tokenizer.ggml.pre"] == name


@pytest.mark.parametrize("name", NAMES)
def test_each_name_splits_as_in_llama_cpp(greedy, tmp_path, name):
    path = write_gguf(tmp_path / "model.gguf", fill=byte_level_keys(Tokenizer.from_str(greedy), name))
    expect_same_ids(path, [PLAIN], lambda text: llama_tokenize(path, text))


def test_gemma_4s_folder_becomes_a_file_that_llama_cpp_splits_alike(doppio, tmp_path):
    llama_cpp("LLAMA_CPP_BIN")
    tokenizer = train("gemma")
    tokenizer.add_special_tokens(["<|turn>"])
    doppio("quantize", save(tokenizer, tmp_path / "folder"), "model.gguf", "--type", "f16")
    assert gguf.GGUFReader(tmp_path / "model.gguf").fields["tokenizer.ggml.model"].contents() == "gemma4"
    text = "<|turn>" + "".join(SAMPLES[5:11])
    assert llama_tokenize(tmp_path / "model.gguf", text) == ids_from(tokenizer)(text)


def write_vocabulary(path, specials, model="gpt2"):
    def fill(writer):
        writer.add_tokenizer_model(model)
        writer.add_tokenizer_pre("gpt-4o")
        writer.add_token_list(["a", "aa", "<bos>", *specials])
        writer.add_token_types([1, 1, 3] + [3] * len(specials))
        writer.add_token_merges(["a a"])
        writer.add_bos_token_id(2)
        writer.add_add_bos_token(False)

    return write_gguf(path, fill=fill)


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["<|return|>", "<|call|>"], ["<|end|>", "<|start|>"]),
        (["<|end|>"], ["<|user|>"]),
        (["<|eot|>"], ["<|eom|>"]),
        (["<turn|>", "<|tool_response>", "<eos>"], ["<|turn>", "<tool_call|>", "</s>"]),
        (["<end_of_utterance>"], ["<image>"]),
    ],
)
def test_a_gguf_file_ends_a_reply_at_its_familys_tokens(tmp_path, ends, others):
    (answer,) = probe(
        ["tokenize", write_vocabulary(tmp_path / "model.gguf", ends + others)], ["".join(ends + others)]
    )
    assert answer["ends"] == list(range(3, 3 + len(ends)))


def test_gemma_4_always_starts_with_bos(tmp_path):
    (answer,) = probe(["tokenize", write_vocabulary(tmp_path / "model.gguf", [], "gemma4")], ["aaa"])
    assert answer["with_special"] == [2, 1, 0]


def test_a_folders_other_ends_get_the_keys_that_llama_cpp_reads(greedy, tmp_path):
    tokenizer = Tokenizer.from_str(greedy)
    names = ["<|endoftext|>", "<|user|>", "<|observation|>", "<|return|>", "<|call|>", "<|end|>"]
    tokenizer.add_special_tokens(names)
    ids = [tokenizer.token_to_id(name) for name in names]
    save(tokenizer, tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": ids[:3]}))
    keys = probe(["open"], [{"path": str(tmp_path)}])[0]["keys"]
    assert [keys[f"tokenizer.ggml.{name}_token_id"] for name in ("eos", "eot", "eom")] == ids[:3]
    assert probe(["tokenize", tmp_path], ["".join(names)])[0]["ends"] == ids[:5]
