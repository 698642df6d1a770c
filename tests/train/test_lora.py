"""Adapters against PEFT: its folders give its logits, and training follows its losses."""

import json
import signal
import subprocess
import time

import numpy as np
import pytest

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")

import gguf  # noqa: E402
import tokenizers  # noqa: E402
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from tiny_models import GEMMA, SIZES, VOCABULARY, logits_of, write_byte_tokenizer, write_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

ARCHITECTURES = [
    "llama",
    "llama-tied",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3",
    "phi3",
    "phi3-short",
    "gpt2",
    "bitnet",
]
TEXT = "The sea covers most of the Earth, and yet most of its floor has never been seen. " * 2
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=60)
WEIGHTS = "adapter_model.safetensors"
FP32 = "--precision=fp32"

# Longer than the sliding windows. The text fills three samples and a part of a fourth.
CONTEXT = 48
TRAIN = ["train", "model", "text.txt", "--output=out/", f"--context={CONTEXT}"]


@pytest.fixture(autouse=True)
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)


@pytest.fixture
def llama(tmp_path):
    return write_model("llama", tmp_path / "model")


def write_adapter(model, folder, **settings):
    """Both of each update's factors are random."""
    settings = {
        "r": 4,
        "lora_alpha": 6,
        "target_modules": "all-linear",
        "init_lora_weights": False,
    } | settings
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    adapted.save_pretrained(folder)
    return adapted.eval()


def run_logits(doppio, *flags, model="model"):
    np.save(doppio.cwd / "tokens.npy", TOKENS)
    doppio("run", model, "tokens.npy", "--output-dir=.", *flags)
    return np.load(doppio.cwd / "logits.npy")


def error_of(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def cut_samples(doppio):
    tokens = torch.tensor(doppio.json("tokenize", "model", "text.txt")["tokens"])
    missing = (0, -(len(tokens) - 1) % CONTEXT)
    pad = torch.nn.functional.pad
    return pad(tokens[:-1], missing).view(-1, CONTEXT), pad(tokens[1:], missing, value=-100).view(-1, CONTEXT)


def loss_of(model, inputs, targets):
    return torch.nn.functional.cross_entropy(model(inputs).logits.flatten(0, 1), targets.flatten())


def train_with_peft(model, optimizer, inputs, targets, epochs):
    losses = []
    for batch in list(zip(inputs.split(2), targets.split(2), strict=True)) * epochs:
        loss = loss_of(model, *batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("case", ARCHITECTURES)
def test_logits_losses_and_weights_follow_pefts(doppio, tmp_path, device, case):
    model = write_model(case, tmp_path / "model")
    plain = logits_of(model, TOKENS)
    model = write_adapter(model, tmp_path / "adapter")
    expected = logits_of(model, TOKENS)
    flags = ["--adapter=adapter", f"--device={device}"]
    assert error_of(plain, expected) > 0.1
    assert error_of(run_logits(doppio, *flags, FP32), expected) < 1e-4
    assert error_of(run_logits(doppio, *flags), expected) < 1e-2

    # Unlike AdamW's, SGD's steps show a gradient that is off by a factor.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = train_with_peft(model, optimizer, *cut_samples(doppio), epochs=2)
    flags += ["--optimizer=sgd", "--learning-rate=0.05", "--batch=2", "--epochs=2", "--no-shuffle", FP32]
    assert doppio.json(*TRAIN, *flags)["step_losses"] == pytest.approx(losses, rel=1e-4)
    start, found = (load_file(tmp_path / folder / WEIGHTS) for folder in ("adapter", "out"))
    wanted = peft.get_peft_model_state_dict(model)
    assert found.keys() == wanted.keys()
    for name, weight in wanted.items():
        assert error_of((found[name] - start[name]).numpy(), (weight - start[name]).numpy()) < 1e-3, name


@pytest.mark.parametrize(
    ("case", "flags", "count"),
    [
        ("llama", [], 7),
        ("llama", ["--modules=k_proj,mlp.down_proj", "--rank=3", "--alpha=7.5"], 2),
        ("phi3", [], 4),
        ("gpt2", [], 4),
        ("gpt2", ["--modules=attn.c_proj"], 1),
    ],
)
def test_peft_loads_a_new_adapter(doppio, tmp_path, device, case, flags, count):
    model = write_model(case, tmp_path / "model")
    inputs, targets = cut_samples(doppio)
    first = loss_of(model, inputs, targets).item()
    result = doppio.json(
        *TRAIN, *flags, "--batch=4", "--epochs=4", "--learning-rate=0.01", "--device", device, FP32
    )
    assert result["losses"][0] == pytest.approx(first, rel=1e-5)

    model = peft.PeftModel.from_pretrained(model, tmp_path / "out")
    tensors = load_file(tmp_path / "out" / WEIGHTS)
    assert tensors.keys() == peft.get_peft_model_state_dict(model).keys()
    assert len(tensors) == 2 * count * SIZES["num_hidden_layers"]
    assert result["trained_weights"] == sum(tensor.numel() for tensor in tensors.values())
    assert loss_of(model, inputs, targets).item() < result["losses"][-1] < first
    assert error_of(run_logits(doppio, "--adapter=out", FP32), logits_of(model, TOKENS)) < 1e-4
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out"]


def test_a_model_with_an_image_encoder_gets_its_own_names(doppio, tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=SIZES | GEMMA, vision_config=vision, mm_tokens_per_image=4)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path / "model")
    write_byte_tokenizer(tmp_path / "model")
    plain = logits_of(model, TOKENS)
    doppio(*TRAIN, "--learning-rate=0.01")
    expected = logits_of(peft.PeftModel.from_pretrained(model, tmp_path / "out"), TOKENS)
    assert error_of(plain, expected) > 0.1
    assert error_of(run_logits(doppio, "--adapter=out", FP32), expected) < 1e-4


def test_quantised_weights_train_as_their_decoded_values_do(doppio, tmp_path, llama, device):
    doppio("quantize", "model", "model.gguf", "--type=q4_0")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, SIZES["num_hidden_layers"])
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert stored["blk.0.attn_q.weight"].tensor_type == gguf.GGMLQuantizationType.Q4_0
    for name, weight in llama.named_parameters():
        if weight.dim() == 2:
            tensor = stored[names.get_name(name, try_suffixes=(".weight",))]
            decoded = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
            if "q_proj" in name or "k_proj" in name:
                decoded = decoded.unflatten(0, (-1, llama.config.head_dim // 2, 2)).transpose(1, 2)
            weight.data = decoded.reshape(weight.shape)

    model = write_adapter(llama, tmp_path / "adapter")
    flags = ["--adapter=adapter", f"--device={device}"]
    assert error_of(run_logits(doppio, *flags, FP32, model="model.gguf"), logits_of(model, TOKENS)) < 1e-4
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, weight_decay=0)
    losses = train_with_peft(model, optimizer, *cut_samples(doppio), epochs=5)
    assert losses[-2] < 0.8 * losses[0]
    flags += ["--learning-rate=0.003", "--batch=2", "--epochs=5", "--no-shuffle"]
    for precision, tolerance in (("fp32", 1e-4), ("model", 2e-2), ("bf16", 2e-2)):
        if precision == "bf16" and device == "cpu":
            continue
        result = doppio.json("train", "model.gguf", *TRAIN[2:], *flags, "--precision", precision)
        assert result["step_losses"] == pytest.approx(losses, rel=tolerance), precision


def test_every_sample_starts_with_the_token_that_opens_a_text(doppio, tmp_path, llama):
    path = str(tmp_path / "model/tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 256)]
    )
    tokenizer.save(path)
    inputs, targets = cut_samples(doppio)
    inputs[:, 0] = 256
    result = doppio.json(*TRAIN, "--batch=3", "--validation=0.25", "--no-shuffle")
    assert result["losses"] == pytest.approx([loss_of(llama, inputs[:3], targets[:3]).item()], rel=1e-5)
    model = peft.PeftModel.from_pretrained(llama, tmp_path / "out")
    held = loss_of(model, inputs[3:], targets[3:]).item()
    assert result["epochs"][0]["validation_loss"] == pytest.approx(held, rel=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_rslora": True, "lora_dropout": 0.1, "target_modules": r".*\.(q|v)_proj"},
        {
            "rank_pattern": {"k_proj": 2, r"1\.mlp\.up_proj": 9},
            "alpha_pattern": {"^model.layers.0.*": 1, "proj": 99},
        },
        {"target_modules": ["gate_proj"], "layers_to_transform": [1]},
    ],
)
def test_pefts_settings_are_followed(doppio, tmp_path, llama, settings):
    model = write_adapter(llama, tmp_path / "adapter", **settings)
    assert error_of(run_logits(doppio, "--adapter=adapter", FP32), logits_of(model, TOKENS)) < 1e-4


def test_generation_and_perplexity_use_a_bfloat16_adapter(doppio, tmp_path, llama, device):
    model = write_adapter(llama, tmp_path / "adapter")
    narrow = {name: tensor.bfloat16() for name, tensor in load_file(tmp_path / "adapter" / WEIGHTS).items()}
    save_file(narrow, tmp_path / "adapter" / WEIGHTS)
    peft.set_peft_model_state_dict(model, narrow)
    flags = ["--adapter=adapter", f"--device={device}", "--context=100", FP32]

    (tmp_path / "model/chat_template.jinja").write_text("{{ messages[0].content }}")
    for command in (["generate", "model", "--prompt=The sea"], ["chat", "model"]):
        result = doppio.json(*command, "--max-tokens=20", *flags, input="The sea\n")
        rows = logits_of(model, result["prompt_tokens"] + result["tokens"])[6:-1]
        assert (rows.max(axis=1) - rows[np.arange(20), result["tokens"]]).max() < 1e-4

    tokens = torch.tensor(doppio.json("tokenize", "model", "text.txt")["tokens"][:100])
    loss = loss_of(model, tokens[None, :-1], tokens[1:].masked_fill(torch.arange(99) < 50, -100))
    found = doppio.json("perplexity", "model", "text.txt", *flags)["perplexity"]
    assert found == pytest.approx(loss.exp().item(), rel=1e-4)


def test_a_killed_run_resumes_to_the_same_bits(doppio, tmp_path, llama):
    arguments = [*TRAIN, "--epochs=20", "--checkpoint-every=1"]
    doppio(*arguments, "--output=whole")
    with subprocess.Popen([doppio.path, *arguments], cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "out.checkpoint").exists():
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "scaled by 2" in doppio.error(*arguments, "--resume", "--alpha=16")
    doppio(*arguments, "--resume")
    assert (tmp_path / "out" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()


def refusal_of(doppio, adapter="adapter"):
    message = doppio.error("generate", "model", "--prompt=a", "--adapter", adapter)
    assert f"adapter {adapter}: " in message
    return message


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, '"use_dora" is set'),
        ({"lora_bias": True, "init_lora_weights": True}, '"lora_bias" is set'),
        ({"modules_to_save": ["lm_head"]}, '"modules_to_save" is set'),
        ({"alora_invocation_tokens": [1]}, '"alora_invocation_tokens" is set'),
        ({"init_lora_weights": "pissa"}, '"init_lora_weights" is "pissa"'),
        ({"bias": "all"}, 'bias": only lora_A and lora_B'),
        ({"target_modules": ["lm_head"]}, "only lora_A and lora_B of the layers' matrices"),
        ({"target_modules": ["embed_tokens"]}, "only lora_A and lora_B of the layers' matrices"),
    ],
)
def test_a_feature_that_is_lacking_is_named(doppio, tmp_path, llama, settings, cause):
    write_adapter(llama, tmp_path / "adapter", **settings)
    assert cause in refusal_of(doppio)


@pytest.mark.parametrize(
    ("case", "changes", "cause"),
    [
        ("llama", {"intermediate_size": 32}, "it is [4,32], but the model's matrix has 96 inputs"),
        ("llama", {"num_hidden_layers": 4}, "the model has only 3 layers"),
        ("phi3", {}, "so the adapter is for another"),
        ("gpt2", {}, "the llama architecture has no place for it"),
    ],
)
def test_another_models_adapter_is_refused(doppio, tmp_path, llama, case, changes, cause):
    write_adapter(write_model(case, tmp_path / "other", **changes), tmp_path / "adapter")
    assert cause in refusal_of(doppio)


def test_a_damaged_adapter_is_refused(doppio, tmp_path, llama):
    write_adapter(llama, tmp_path / "adapter")
    path, config = tmp_path / "adapter" / WEIGHTS, tmp_path / "adapter/adapter_config.json"
    settings, tensors = (
        json.loads(config.read_text()),
        {name: value.clone() for name, value in load_file(path).items()},
    )
    for change, cause in [
        ({"r": 5}, "makes its rank 5"),
        ({"peft_type": "IA3"}, "its peft_type is IA3"),
        ({"lora_alpha": "6"}, "lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, "the pattern"),
    ]:
        config.write_text(json.dumps(settings | change))
        assert cause in refusal_of(doppio)
    config.write_text(json.dumps(settings))

    name, last = tensors.popitem()
    for changed, cause in [
        (tensors, "v_proj.lora_B.weight is missing"),
        (tensors | {name: last / 0}, "not finite"),
        (tensors | {name: last.int()}, "int32"),
        (tensors | {name: last.flatten()}, "it is [128]"),
        ({}, "it has nothing"),
    ]:
        save_file(changed, path)
        assert cause in refusal_of(doppio)
    path.rename(path.with_suffix(".bin"))
    assert "save it as safetensors" in refusal_of(doppio)
    assert "expected a folder with adapter_config.json" in refusal_of(doppio, "nowhere")


def test_wrong_training_is_refused_before_anything_is_written(doppio, tmp_path, llama):
    for flags, status, cause in [
        (["--modules=q_proj,lm_head"], 1, 'no module "lm_head"; these are: down_proj, gate_proj'),
        (["--rank=65"], 1, "at most its width, 64"),
        (["--context=257"], 1, "at most the model's own, 256"),
        (["--output=text.txt"], 1, "text.txt is an input"),
        (["--output=no/such"], 1, "No such file"),
        (["--checkpoint=model/config.json"], 1, "is an input"),
        (["--rank=0"], 2, "--rank must be more than 0"),
        (["--adapter=a", "--rank=4"], 2, "--rank is of no use with --adapter"),
        (["--head-only"], 2, "--head-only is of no use with a language model"),
        (["text.txt"], 2, "one text file"),
    ]:
        assert cause in doppio.error(*TRAIN, *flags, status=status)
    for content, cause in [(b"", "at least 2 tokens, but has 0"), (TEXT.encode("utf-16"), "UTF-8")]:
        (tmp_path / "text.txt").write_bytes(content)
        assert cause in doppio.error(*TRAIN)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "text.txt"]


def test_the_flags_are_refused_with_onnx(doppio, arguments, write_model):
    write_model("(float[1] x) => (float[1] y) { y = Relu(x) }")
    for command in (arguments, ["run", "model.onnx"], ["bench", "model.onnx"]):
        assert "of no use with an ONNX model" in doppio.error(*command, "--adapter=a", status=2)


@pytest.mark.parametrize("case", ARCHITECTURES)
def test_a_merged_file_gives_the_logits_of_pefts_merge(doppio, tmp_path, case):
    model = write_model(case, tmp_path / "model")
    adapted = write_adapter(model, tmp_path / "adapter")
    # BitNet's layers round their weights, so a merge in PEFT is not the adapted model.
    expected = logits_of(adapted if case == "bitnet" else adapted.merge_and_unload(), TOKENS)
    doppio("quantize", "model", "plain.gguf", "--type=f16")
    for source in ("model", "plain.gguf"):
        doppio("quantize", source, "merged.gguf", "--type=f16", "--adapter=adapter")
        assert (
            error_of(run_logits(doppio, FP32, model="merged.gguf"), expected) < 1e-2
        )  # The weights are float16.


def test_a_merge_is_quantised_as_the_merged_folder_is(doppio, tmp_path, llama):
    write_adapter(llama, tmp_path / "adapter").merge_and_unload().save_pretrained(tmp_path / "peft")
    write_byte_tokenizer(tmp_path / "peft")
    doppio("quantize", "peft", "expected.gguf", "--type=q8_0")
    module = pytest.importorskip("doppio")
    module.quantize(tmp_path / "model", tmp_path / "merged.gguf", type="q8_0", adapter=tmp_path / "adapter")
    found, expected = (run_logits(doppio, FP32, model=name) for name in ("merged.gguf", "expected.gguf"))
    assert error_of(found, expected) < 1e-3

    write_model("llama", tmp_path / "wider", hidden_size=2 * SIZES["hidden_size"])
    assert "is for another" in doppio.error("quantize", "wider", "no.gguf", "--type=f16", "--adapter=adapter")
    assert not (tmp_path / "no.gguf").exists()
