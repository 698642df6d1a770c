"""A setting in a model's files is obeyed as transformers obeys it, is harmless, or is refused."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from model_files import error_of, probe, read_checkpoint, write_gguf
from test_checkpoint import raw_gguf

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from test_architectures import FP32, run_logits  # noqa: E402
from test_architectures import error_of as distance  # noqa: E402
from tiny_models import CASES, VOCABULARY, logits_of, rope, write_model  # noqa: E402

TOKENS = np.arange(3, 63)
EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def expect_logits(doppio, path, model):
    assert distance(run_logits(doppio, path, TOKENS, *FP32), logits_of(model, TOKENS)) < 1e-4


def reload(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def to_gguf(folder, changes=(), tensors=(), architecture=None):
    """The folder's keys without its tokeniser. A change to None removes a key or a tensor."""
    keys, _, own = read_checkpoint(folder, folder / "scratch")
    old = keys.pop("general.architecture")
    architecture = architecture or old
    keys = {key.removeprefix(f"{old}."): value for key, value in keys.items() if "tokenizer." not in key}
    keys |= dict(changes)

    def fill(writer):
        for key, value in keys.items():
            is_foreign = key.startswith(("tokenizer.", "general.", "quantize.", "prism.", "someone."))
            if value is not None:
                kind = gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key if is_foreign else f"{architecture}.{key}", value, kind)

    kept = {name: tensor for name, tensor in (own | dict(tensors)).items() if tensor is not None}
    return write_gguf(folder / "model.gguf", kept, fill, architecture)


def sentencepiece_keys(count):
    tokens = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>", "▁"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    types = [3, 3, 3, 4, 4, 1] + [6] * 256
    keys = {"model": "llama", "bos_token_id": 2, "eos_token_id": 1, "scores": [0.0] * count}
    keys |= {"tokens": tokens + [f"<unused{index}>" for index in range(count - len(tokens))]}
    keys |= {
        "token_type": types + [4] * (count - len(types)),
        "add_bos_token": True,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


@pytest.mark.parametrize("saved", ["both", "distinct", "head"])
def test_tied_weights_agree_however_they_were_saved(doppio, tmp_path, saved):
    write_model("llama-tied", tmp_path)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights[HEAD] = weights.pop(EMBEDDINGS) if saved == "head" else weights[EMBEDDINGS].copy()
    if saved == "distinct":
        weights[HEAD][-1] *= -1
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    expect_logits(doppio, ".", reload(tmp_path))
    assert ("output.weight" in probe(["open"], [{"path": str(tmp_path)}])[0]["encodings"]) == (
        saved == "distinct"
    )


@pytest.mark.parametrize("case", ["qwen3", "gemma2", "gemma3", "bitnet"])
def test_attention_biases_agree(doppio, tmp_path, case):
    expect_logits(doppio, ".", write_model(case, tmp_path, attention_bias=True))


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("mistral", {"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
        ("gpt2", {"num_attention_heads": 2}),
        ("llama-linear", {"rope_scaling": {}}),
        ("llama", {"unsloth_fixed": True, "attention_multiplier": 9, "note": float("nan"), "max_length": 20}),
    ],
)
def test_an_edited_configuration_means_what_it_does_to_transformers(doppio, tmp_path, case, changes):
    write_model(case, tmp_path)
    edit_json(tmp_path / "config.json", transformers_version="5.0.0", **changes)
    expect_logits(doppio, ".", reload(tmp_path))


def test_every_key_that_transformers_writes_is_known(tmp_path):
    for case in CASES:
        write_model(case, tmp_path / case)
        for name in ("config.json", "generation_config.json"):
            edit_json(tmp_path / case / name, transformers_version="99.0")
    answers = probe(["open"], [{"path": str(tmp_path / case)} for case in CASES])
    assert [answer.get("error") for answer in answers] == [None] * len(CASES)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, write_model("llama", folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"attention.causal": False},
        {"attention.max_alibi_bias": 8.0},
        {"attn_logit_softcapping": 5.0},
        {"embedding_scale": 2.0},
        {"hidden_activation": "xielu"},
        {"something.new": 1},
        {"rope.global.freq_base": 7.0},
        {"attention.head_count_kv": [2, 2]},
        {"rope.scaling.yarn_ext_factor": 0.5, "rope.scaling.type": "yarn"},
        {"prism.hadamard.version": 1},
        {"tokenizer.ggml.normalizer.lowercase": True} | sentencepiece_keys(VOCABULARY),
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_gguf_key_that_is_not_obeyed_is_refused_by_name(doppio, llama, changes):
    assert next(iter(changes)) in doppio.error("bench", to_gguf(llama[0], changes), "--context", 256)


def test_notes_and_neutral_values_in_a_gguf_file_are_harmless(doppio, llama):
    notes = {"general.sampling.temp": 0.6, "quantize.imatrix.file": "a", "someone.quantized_by": "b"}
    notes |= {"expert_count": 0, "attention.causal": True, "rope.scaling.finetuned": False}
    notes |= {"attention.layer_norm_epsilon": 0.1, "attention.head_dim": 16, "hidden_activation": "silu"}
    expect_logits(doppio, to_gguf(llama[0], notes), llama[1])


YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 64}


def yarn(**settings):
    return rope("yarn", factor=4.0, original_max_position_embeddings=64, **settings)


@pytest.mark.parametrize(
    ("case", "settings", "changes"),
    [
        ("mistral", {}, {"attention.sliding_layers": None}),
        (
            "qwen2",
            {},
            {"attention.sliding_layers": None, "attention.sliding_window_pattern": [True, False, True]},
        ),
        ("llama", {"hidden_act": "relu"}, {"hidden_activation": "relu"}),
        ("llama", yarn(attention_factor=1.0), YARN | {"rope.scaling.yarn_attn_factor": 1.0}),
        ("llama", yarn(attn_factor=0.8782), YARN | {"rope.scaling.yarn_attn_factor": 0.8782}),
        ("llama", yarn(truncate=False), YARN | {"rope.scaling.yarn_truncate": False}),
        ("llama", yarn(beta_fast=4.0), YARN | {"rope.scaling.beta_fast": 4.0}),
        (
            "gemma2",
            {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
            {"attn_logit_softcapping": None, "final_logit_softcapping": None},
        ),
    ],
)
def test_a_gguf_key_is_obeyed(doppio, tmp_path, case, settings, changes):
    model = write_model(case, tmp_path, **settings)
    if case == "llama":
        edit_json(tmp_path / "config.json", hidden_act="silu", rope_parameters={"rope_theta": 5000})
        changes = changes | {"rope.freq_base": model.config.rope_parameters["rope_theta"]}
    expect_logits(doppio, to_gguf(tmp_path, changes), model)


def test_layers_may_differ_in_size(doppio, tmp_path):
    model = write_model("qwen2", tmp_path)
    sizes = {"num_attention_heads": 6, "num_key_value_heads": 3, "intermediate_size": 40, "head_dim": 16}
    other = write_model("qwen2", tmp_path / "other", **sizes)
    model.model.layers[1] = other.model.layers[1]
    tensors = read_checkpoint(tmp_path / "other", tmp_path / "scratch")[2]
    changes = {"attention.head_count": [4, 6, 4], "attention.head_count_kv": [2, 3, 2]}
    changes |= {"feed_forward_length": [96, 40, 96]}
    path = to_gguf(tmp_path, changes, {name: tensor for name, tensor in tensors.items() if "blk.1." in name})
    expect_logits(doppio, path, model)


@pytest.mark.parametrize("is_multimodal", [False, True])
def test_ollamas_gemma_3_agrees(doppio, tmp_path, is_multimodal):
    scaling = {"rope_type": "linear", "factor": 8.0} if is_multimodal else {"rope_type": "default"}
    rotary = {
        "full_attention": scaling | {"rope_theta": 1e6 if is_multimodal else 5e3},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4 if is_multimodal else 70.0},
    }
    model = write_model("gemma3", tmp_path, rope_parameters=rotary)

    left_out = ["rope.freq_base", "rope.freq_base_swa", "rope.scaling.type", "rope.scaling.factor"]
    changes = dict.fromkeys([*left_out, "attention.layer_norm_rms_epsilon"]) | sentencepiece_keys(
        VOCABULARY + 1
    )
    changes |= {"tokenizer.ggml.add_padding_token": False, "tokenizer.ggml.eos_token_ids": [1, 5]}
    tensors = {}
    if is_multimodal:
        changes |= {"context_length": 131072, "vision.block_count": 1, "mm.tokens_per_image": 256}
        tensors = dict.fromkeys(["v.patch_embedding.weight", "mm.input_projection.weight"], np.ones(4, "f"))
    else:
        changes |= {"rope.global.freq_base": 5e3, "rope.local.freq_base": 70.0}
    path = to_gguf(tmp_path, changes, tensors)
    expect_logits(doppio, path, model)

    (answer,) = probe(["tokenize", path], ["a <end_of_turn><unused38>"])
    assert (answer["ids"][:3], answer["ends"]) == ([6 + ord("a"), 5, 4], [5, 4])
    assert VOCABULARY not in answer["ids"]
    messages = [{"role": role, "content": f" {role} "} for role in ("system", "user", "assistant", "user")]
    assert probe(["chat", path], [messages])[0]["text"] == (
        "<bos><start_of_turn>user\n system \n\nuser<end_of_turn>\n"
        "<start_of_turn>model\nassistant<end_of_turn>\n"
        "<start_of_turn>user\nuser<end_of_turn>\n<start_of_turn>model\n"
    )


@pytest.mark.parametrize(
    ("architecture", "activation", "rows"),
    [("bitnet-25", "relu2", VOCABULARY), ("bitnet-b1.58", "silu", 32002), ("bitnet", "silu", VOCABULARY)],
)
def test_bitnet_has_its_activation_under_each_name(doppio, tmp_path, architecture, activation, rows):
    model = write_model("bitnet", tmp_path, hidden_act=activation, vocab_size=rows)
    edit_json(tmp_path / "config.json", hidden_act="relu2")
    expect_logits(doppio, to_gguf(tmp_path, architecture=architecture), model)


@pytest.mark.parametrize(("block", "spread"), [(64, 0.3), (128, 0.3), (128, 0)])
def test_the_size_of_i2_s_blocks_is_told_from_the_weights(tmp_path, block, spread):
    generator = np.random.default_rng(0)
    strengths = 1 + spread * generator.standard_normal((1024, 1))
    up, down = np.clip(np.round(strengths * generator.standard_normal((2, 1024, 256))), -1, 1)
    matrices = {"blk.0.ffn_up.weight": up, "blk.0.ffn_down.weight": down.T}

    placements, data = [], b""
    for name, matrix in matrices.items():
        placements.append((name.encode(), matrix.shape[::-1], 36, len(data)))
        quarters = (matrix + 1).astype(np.uint8).reshape(-1, 4, block // 4)
        packed = sum(quarters[:, index] << 6 - 2 * index for index in range(4))
        data += packed.tobytes() + np.ones(8, np.float32).tobytes()
    (tmp_path / "a.gguf").write_bytes(raw_gguf(*placements) + data)
    np.testing.assert_equal(read_checkpoint(tmp_path / "a.gguf", tmp_path)[2], matrices)


@pytest.fixture
def recite(doppio, tmp_path):
    """Runs a model that continues "a" with "b<x>c</s>", or with "bd</s>" if it may not say <x>."""
    model = write_model("llama", tmp_path, eos_token_id=257)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["<s>", "</s>", "<x>"], special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        steps = [
            ("a", "b", 2),
            ("b", "<x>", 2),
            ("b", "d", 1),
            ("<x>", "c", 2),
            ("c", "</s>", 2),
            ("d", "</s>", 2),
        ]
        for index, (token, following, score) in enumerate(steps):
            model.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids(token), index] = 1
            model.lm_head.weight[tokenizer.convert_tokens_to_ids(following), index] = score
    model.save_pretrained(tmp_path)

    def run(*flags, path=".", **settings):
        edit_json(tmp_path / "generation_config.json", **settings)
        result = doppio.json("generate", path, "--raw", "--prompt", "a", "--max-tokens", 6, *flags)
        return result["text"], result["finish"]

    return run


def test_a_stop_string_may_be_a_special_token_or_hold_one(recite):
    expected = {"<x>": "b", "b<x>": "", "<x>c": "b", "bc": "", "c": "b"}
    assert {stop: recite("--stop", stop) for stop in expected} == {
        stop: (text, "stop") for stop, text in expected.items()
    }
    assert recite("--stop", "x") == recite("--stop", "b<x>d") == ("bc", "end")
    assert recite("--stop", "</s>", "--ignore-end") == ("bc", "stop")


def test_the_generation_configuration_is_obeyed_or_refused(doppio, tmp_path, recite):
    assert recite(do_sample=True, temperature=9.0, max_length=2, min_length=0) == ("bc", "end")
    assert recite(suppress_tokens=[258]) == ("bd", "end")
    assert recite(stop_strings="d") == ("b", "stop")
    doppio("quantize", ".", "model.gguf", "--type", "f16")
    assert recite(path="model.gguf") == ("b", "stop")

    edit_json(tmp_path / "generation_config.json", bad_words_ids=[[1, 2]])
    assert 'generation_config.json: "bad_words_ids": [[1,2]] is not supported' in error_of(tmp_path)
