"""Log probabilities, biases, suffixes and a model's own sampling settings, against transformers."""

import json
import shutil

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXACT = ("--precision", "fp32")
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
TEXT = "The quick brown fox jumps over the lazy dog. " * 4


def save_llama(folder, vocabulary, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=vocabulary, initializer_range=0.3, **sizes, **settings)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.add_tokens(INFILL)
    model = save_llama(folder, 264, bos_token_id=None, eos_token_id=256)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}:")
    return folder, model, tokenizer


def continued(model, prompt, count, **settings):
    config = transformers.GenerationConfig(
        max_new_tokens=count, eos_token_id=256, pad_token_id=263, **settings
    )
    return model.generate(torch.tensor([prompt]), generation_config=config)[0, len(prompt) :].tolist()


def test_log_probabilities_are_the_models_own_whatever_the_sampling(doppio, tiny):
    folder, model, _ = tiny
    flags = ["--logprobs", 4, "--prompt-logprobs", "--temperature", 2, "--logit-bias", "70=3", "--seed", 1]
    result = doppio.json("generate", folder, "--prompt", TEXT, "--max-tokens", 9, *flags, *EXACT)
    tokens = result["prompt_tokens"] + result["tokens"]
    expected = model(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1).detach()
    scores = result["prompt_logprobs"] + result["logprobs"]
    assert [score["token"] for score in scores] == tokens[1:]
    for score, row in zip(scores, expected, strict=True):
        assert [entry["token"] for entry in score["top"]] == row.topk(4).indices.tolist()
        for entry in (score, *score["top"]):
            assert entry["logprob"] == pytest.approx(row[entry["token"]].item(), abs=1e-4)


def test_biases_and_bans_choose_as_transformers_does(doppio, tiny):
    folder, model, _ = tiny
    request = ["generate", folder, "--prompt", TEXT, "--max-tokens", 30, *EXACT]
    plain = doppio.json(*request)
    biases = {plain["tokens"][0]: -np.inf, 70: 2.5, 71: 2.0}
    biased = doppio.json(*request, *(f"--logit-bias={token}={bias}" for token, bias in biases.items()))
    expected = continued(
        model, plain["prompt_tokens"], 30, sequence_bias=[[[t], b] for t, b in biases.items()]
    )
    assert biased["tokens"] == expected != plain["tokens"]


def test_a_suffix_makes_a_prompt_for_the_middle_in_which_text_stays_text(doppio, tiny):
    folder, _, tokenizer = tiny
    request = ["generate", folder, "--max-tokens", 5, "--suffix", "return b"]
    expected = tokenizer.encode("<|fim_prefix|>def f():<|fim_suffix|>return b<|fim_middle|>").ids
    assert doppio.json(*request, "--prompt", "def f():")["prompt_tokens"] == expected
    quoting = doppio.json(*request, "--prompt", "".join(INFILL) + "</s>")["prompt_tokens"]
    assert [token for token in quoting if token > 255] == [257, 258, 259]

    next_file = doppio.json(*request, "--prompt", "a", "--logit-bias", "260=100")
    assert (next_file["text"], next_file["finish"]) == ("", "end")


def test_code_llamas_suffix_gets_no_space_before_it(doppio, tmp_path):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    pieces += ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = transformers.CodeLlamaTokenizer(vocab=vocabulary, merges=[("▁", "a"), ("▁", "b")])
    tokenizer.save_pretrained(tmp_path)
    save_llama(tmp_path, len(tokenizer))
    result = doppio.json("generate", tmp_path, "--prompt", "a b", "--suffix", "b a", "--max-tokens", 1)
    # Code Llama was trained so, though transformers 5 gives the suffix a space.
    expected = ["<s>", "▁<PRE>", "▁a", "▁b", "▁<SUF>", "b", "▁a", "▁<MID>"]
    assert tokenizer.convert_ids_to_tokens(result["prompt_tokens"]) == expected


def suggesting(tiny, tmp_path, **settings):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 256} | settings))
    return folder


def reply(doppio, model, *flags):
    return doppio.json("chat", model, "--seed", 5, "--max-tokens", 40, *EXACT, *flags, input=TEXT)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"do_sample": True}, ["--temperature", 1]),
        ({"temperature": 0.7, "top_k": 3}, ["--temperature", 0.7, "--top-k", 3]),
        ({"do_sample": True, "top_p": 0.5, "top_k": -1}, ["--temperature", 1, "--top-p", 0.5]),
        ({"do_sample": True, "temperature": 2, "min_p": 0.4}, ["--temperature", 2, "--min-p", 0.4]),
        ({"do_sample": False, "temperature": 0.7}, []),
    ],
)
def test_chat_samples_as_the_models_files_suggest(doppio, tiny, tmp_path, settings, flags):
    folder = suggesting(tiny, tmp_path, **settings)
    doppio("quantize", folder, "model.gguf", "--type", "f16")
    greedy = reply(doppio, tiny[0])["tokens"]
    assert reply(doppio, folder)["tokens"] == reply(doppio, tiny[0], *flags)["tokens"]
    assert (reply(doppio, folder)["tokens"] == greedy) == (not flags)
    assert reply(doppio, folder, "--temperature", 0)["tokens"] == greedy
    assert doppio.json("generate", folder, "--prompt", TEXT, "--max-tokens", 40, *EXACT)["tokens"] == greedy

    stored = gguf.GGUFReader(tmp_path / "model.gguf").fields[gguf.Keys.General.SAMPLING_TEMP].contents()
    assert stored == pytest.approx(flags[1] if flags else 0)
    assert reply(doppio, "model.gguf")["tokens"] == reply(doppio, "model.gguf", *flags)["tokens"]


def test_a_suggested_repetition_penalty_covers_the_whole_text(doppio, tiny, tmp_path):
    result = reply(doppio, suggesting(tiny, tmp_path, repetition_penalty=1.8), "--max-tokens", 120)
    assert result["tokens"] == continued(tiny[1], result["prompt_tokens"], 120, repetition_penalty=1.8)


def test_a_suggestion_out_of_range_is_noted_and_not_followed(doppio, tiny, tmp_path):
    folder = suggesting(tiny, tmp_path, temperature=-1, top_p="high")
    result = doppio("chat", folder, "--json", "--max-tokens", 40, *EXACT, input=TEXT)
    assert "general.sampling.temp is -1" in result.stderr
    assert json.loads(result.stdout)["tokens"] == reply(doppio, tiny[0])["tokens"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--logit-bias", "7"], 2, "such as 42=-1.5"),
        (["--logit-bias", "=1"], 2, "such as 42=-1.5"),
        (["--logit-bias", "7=1x"], 2, "such as 42=-1.5"),
        (["--logit-bias", "7=nan"], 1, "must be a number or minus infinity"),
        (["--logit-bias", "264=1"], 1, "no token 264"),
        (["--logprobs", 1], 2, "needs --json"),
        (["--logprobs", 129, "--json"], 1, "at most 128"),
        (["--suffix", "a", "--system", "b"], 2, "--system is of no use with --suffix"),
        (["--regex", "a", "--choice", "b"], 2, "cannot be used together"),
        (["--reasoning", "hard"], 2, "--reasoning needs one of"),
        (["--tool-choice", "required"], 2, "needs --tools"),
    ],
)
def test_bad_flags_name_their_cause(doppio, tiny, flags, status, message):
    assert message in doppio.error(
        "generate", tiny[0], "--prompt", "a", "--context", 64, *flags, status=status
    )
