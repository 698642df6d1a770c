"""Writes the seeds of the checkpoint, importance, template and reply fuzzers into the given folder."""

import itertools
import json
import re
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from importance_files import dat_bytes, write_imatrix
from model_files import write_folder, write_gguf
from test_chat_template import EXPRESSIONS, MISTAKES, STATEMENTS
from test_checkpoint import TYPES
from test_tokenizer import ADDED, BYTE_LEVEL, SENTENCE_PIECE
from tokenizers import Tokenizer, models, processors

TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁ab", "<0x0A>", "Ġ"]
MERGES = [("a", "b"), ("▁", "ab")]
TEMPLATE = "{{ bos_token }}{{ messages[0].content }}"
ARCHITECTURES = ["llama", "qwen2", "gpt2", "qwen3", "gemma2", "gemma3", "phi3", "bitnet", "bitnet-b1.58"]
DEPTH, HIDDEN, CONTEXT = 4, 3, 40
LONG = {"type": "longrope", "long_factor": [1, 2], "short_factor": [1, 1]}
CONFIGS = [
    {"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}},
    {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "rope_parameters": {"rope_type": "yarn", "factor": 2},
    },
    {
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "eos_token_id": [1, 2],
    },
    {"model_type": "phi3", "rope_scaling": LONG},
    {"model_type": "gpt2", "n_layer": 2, "n_embd": 8, "n_head": 2},
    {"quantization_config": {"quant_method": "bitnet"}},
    {"transformers_version": "9.0", "mlp_bias": True, "_note": [float("nan"), "\ud800", -float("inf")]},
]
SETTINGS = [
    {"tokenizer_class": "LlamaTokenizer", "legacy": True, "extra_special_tokens": {"image_token": "<z>"}},
    {"added_tokens_decoder": {"12": {"content": "<y>", "normalized": True, "special": True}}},
    {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "chat_control_tokens": ["<x>"]},
]
# generation_config.json, special_tokens_map.json and added_tokens.json
OTHER_FILES = [
    {"eos_token_id": [2], "stop_strings": ["b"], "suppress_tokens": [3], "min_length": 0},
    {"pad_token": {"content": "<y>"}, "additional_special_tokens": ["ab"]},
    {"<y>": 12},
]


def module_shapes(architecture, width):
    """Of a whole model with one layer, and two heads that share their keys."""
    projections = {"attn_q": (2 * DEPTH, width), "attn_k": (DEPTH, width), "attn_v": (DEPTH, width)}
    gated = {"ffn_gate": (HIDDEN, width), "ffn_up": (HIDDEN, width)}
    head_norms = {"attn_q_norm": (DEPTH,), "attn_k_norm": (DEPTH,)}
    post_norms = {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
    sub_norms = {"attn_sub_norm": (2 * DEPTH,), "ffn_sub_norm": (HIDDEN,)}
    layer = {
        "qwen3": projections | gated | head_norms,
        "gemma2": projections | gated | post_norms,
        "gemma3": projections | gated | post_norms | head_norms,
        "phi3": {"attn_qkv": (4 * DEPTH, width), "ffn_up": (2 * HIDDEN, width)},
        "gpt2": {"attn_qkv": (4 * DEPTH, width), "ffn_up": (HIDDEN, width)},
        "bitnet": projections | gated | sub_norms,
        "bitnet-b1.58": projections | gated | sub_norms,
    }.get(architecture, projections | gated)
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    layer |= {"attn_output": (width, 2 * DEPTH), "ffn_down": (width, HIDDEN)}
    outer = {
        "gpt2": {"position_embd": (CONTEXT, width)},
        "llama": {"rope_freqs": (DEPTH // 2,)},
        "phi3": {"rope_factors_long": (DEPTH // 2,), "rope_factors_short": (DEPTH // 2,)},
        "qwen2": {"output": (len(TOKENS), width)},
    }.get(architecture, {})
    outer |= {"token_embd": (len(TOKENS), width), "output_norm": (width,)}
    return outer | {f"blk.0.{name}": shape for name, shape in layer.items()}


def network_tensors(architecture, kind, width):
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    tensors = {}
    for name, shape in module_shapes(architecture, width).items():
        tensors[f"{name}.weight"] = np.full(shape, 0.5, np.float16)
        if len(shape) == 2 and shape[1] == width:
            # These bytes are small numbers, whichever of them a type takes as its scales.
            data = np.random.default_rng(0).integers(0x10, 0x30, (shape[0], width // block * block_bytes))
            tensors[f"{name}.weight"] = data.astype(np.uint8), kind
        if (architecture == "gpt2" and "embd" not in name) or (architecture == "llama" and "gate" in name):
            tensors[f"{name}.bias"] = np.ones(shape[0], np.float16)
        if architecture == "bitnet" and "blk" in name and len(shape) == 2:
            tensors[f"{name}.scale"] = np.ones(1, np.float32)
    return tensors


def add_network_keys(writer, width, index):
    writer.add_block_count(1)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length([HIDDEN] if index % 2 else HIDDEN)
    writer.add_head_count(2)
    writer.add_head_count_kv(1)
    writer.add_key_length(DEPTH)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if writer.arch == "gpt2":
        return
    if "bitnet" not in writer.arch:
        writer.add_sliding_window(5)
    if "gemma" in writer.arch:
        writer.add_attn_logit_softcapping(2.0)
        writer.add_final_logit_softcapping(3.0)
        writer.add_float32(f"{writer.arch}.rope.local.freq_base", 10.0)
    writer.add_rope_dimension_count(DEPTH)
    writer.add_rope_freq_base(100.0)
    writer.add_rope_scaling_type([gguf.RopeScalingType.LINEAR, gguf.RopeScalingType.YARN][index % 2])
    writer.add_rope_scaling_factor(2.0)
    writer.add_rope_scaling_orig_ctx_len(CONTEXT - 2)


def add_tokenizer_keys(writer, index):
    writer.add_tokenizer_model(["gpt2", "llama"][index % 2])
    writer.add_tokenizer_pre(["qwen2", "llama-bpe", "tekken"][index % 3])
    writer.add_token_list(TOKENS)
    writer.add_token_types([2, 3, 4, 1, 1, 1, 1, 1, 6, 1])
    writer.add_token_scores([0.5] * len(TOKENS))
    writer.add_token_merges([" ".join(pair) for pair in MERGES])
    writer.add_bos_token_id(1)
    writer.add_add_bos_token(True)
    writer.add_chat_template(TEMPLATE)
    writer.add_array("tokenizer.ggml.eos_token_ids", [2, 3])
    writer.add_array("tokenizer.ggml.suppress_tokens", [4])


def gguf_files(scratch):
    """A model in each type, and one of each architecture so small that most changes fall on its keys."""
    kinds = TYPES.split() + ["F16"] * len(ARCHITECTURES)
    for index, (name, architecture) in enumerate(zip(kinds, itertools.cycle(ARCHITECTURES))):
        kind = gguf.GGMLQuantizationType[name]
        width = max(gguf.GGML_QUANT_SIZES[kind][0], 4)

        def fill(writer, index=index, width=width):
            add_network_keys(writer, width, index)
            add_tokenizer_keys(writer, index)

        tensors = network_tensors(architecture, kind, width)
        yield write_gguf(scratch / "seed.gguf", tensors, fill, architecture).read_bytes()


def folder_tensors():
    """What completes write_folder's Llama."""
    layer = {f"self_attn.{name}_proj": (8, 8) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (16, 8), "mlp.up_proj": (16, 8), "mlp.down_proj": (8, 16)}
    layer |= {"input_layernorm": (8,), "post_attention_layernorm": (8,)}
    shapes = {f"layers.{index}.{name}": shape for index in (0, 1) for name, shape in layer.items()}
    shapes["norm"] = (8,)
    return {f"model.{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}


def quantized_matrices():
    """A quantization_config, and the tensors of an 8x32 matrix that it describes, by their suffixes."""
    ones = np.ones
    words = {"qzeros": ones((1, 1), np.int32), "scales": ones((1, 8), np.float16)}
    order = np.zeros(32, np.int32)
    yield {"quant_method": "awq", "group_size": 32}, words | {"qweight": ones((32, 1), np.int32)}
    yield (
        {"quant_method": "gptq", "group_size": -1},
        words | {"qweight": ones((4, 8), np.int32), "g_idx": order},
    )
    scales = {"weight_scale": ones((8, 1), np.float32)}
    compressed = {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"num_bits": 4}}}}
    packed = {"weight_packed": ones((8, 4), np.int32), "weight_shape": np.array([8, 32])}
    yield compressed, scales | packed | {"weight_zero_point": ones((1, 1), np.int32), "weight_g_idx": order}
    yield compressed, scales | {"weight": ones((8, 32), np.int8), "weight_zero_point": ones((8, 1), np.int8)}
    yield compressed, {"weight_packed": ones((8, 16), np.uint8), "weight_scale": ones((8, 1), np.uint8)}
    blocks = {"weight_blocks": ones((2, 4, 1, 16), np.uint8), "weight_scales": ones((2, 4, 1), np.uint8)}
    yield {"quant_method": "mxfp4"}, blocks
    tiles = {"weight": ones((8, 32), np.int8), "weight_scale_inv": ones((2, 1), np.float32)}
    yield {"quant_method": "fp8", "weight_block_size": [4, 32]}, tiles


def folder_seed(scratch, tokenizer, settings):
    """The files in the order that tests/fuzz/checkpoint.cc takes them."""
    texts = [(scratch / "config.json").read_text(), tokenizer.to_str(), *map(json.dumps, settings)]
    return b"\n--\n".join([*map(str.encode, texts), (scratch / "model.safetensors").read_bytes()])


def quantized_folders(scratch):
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, MERGES))
    for settings, stored in quantized_matrices():
        tensors = folder_tensors()
        for layer in (0, 1):
            prefix = f"model.layers.{layer}.mlp"
            tensors |= {
                f"{prefix}.{name}_proj.weight": np.ones((32, 8), np.float16) for name in ("gate", "up")
            }
            tensors[f"{prefix}.down_proj.weight"] = None
            tensors |= {f"{prefix}.down_proj.{suffix}": tensor for suffix, tensor in stored.items()}
        write_folder(scratch, tensors, rows=13, intermediate_size=32, quantization_config=settings)
        yield folder_seed(scratch, tokenizer, [{}] * 4)


def folders_with_heads(scratch):
    """The stored cases, with a multi-token head whose layer is a copy of their last."""
    deepseek = [f"model.layers.2.{name}" for name in ("eh_proj", "enorm", "hnorm")]
    qwen = ["mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"]
    for case, layer, modules in [
        ("glm4-moe", "model.layers.2", deepseek),
        ("qwen3.5-moe", "mtp.layers.0", qwen),
    ]:
        folder = Path(__file__).parents[1] / "expected/cases" / case / "model"
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
        tensors |= {re.sub(r"model\..*layers\.1", layer, name): tensor for name, tensor in tensors.items()}
        for module, shape in zip(modules, [(32, 64), (32,), (32,)], strict=True):
            tensors[f"{module}.weight"] = np.ones(shape, np.float16)
        safetensors.numpy.save_file(tensors, scratch / "model.safetensors")
        (scratch / "config.json").write_text((folder / "config.json").read_text())
        yield folder_seed(scratch, Tokenizer(models.BPE({"a": 0}, [])), [{}] * 4)


def folders(scratch):
    yield from quantized_folders(scratch)
    yield from folders_with_heads(scratch)
    for index, steps in enumerate((BYTE_LEVEL | SENTENCE_PIECE).values()):
        vocabulary = {token: number for number, token in enumerate(TOKENS)}
        tokenizer = Tokenizer(models.BPE(vocabulary, MERGES, unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer, tokenizer.pre_tokenizer = steps
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        tokenizer.add_tokens(["<x>", ADDED[index % len(ADDED)]])

        config = CONFIGS[index % len(CONFIGS)]
        name = "model.layers.1.self_attn.q_proj.weight"
        tensors = {name: np.ones((4, 2), np.float16), "model.norm.weight": np.ones(2, np.float32)}
        if config.get("model_type") in (None, "qwen2"):
            tensors = folder_tensors()
        if "quantization_config" in config:
            tensors |= {name: np.ones((1, 128), np.uint8), f"{name}_scale": np.ones(1, np.float32)}
        write_folder(scratch, tensors, rows=13, **config)
        settings = {"eos_token": "</s>", "chat_template": TEMPLATE} | SETTINGS[index % len(SETTINGS)]
        yield folder_seed(scratch, tokenizer, [settings, *OTHER_FILES])


def projectors(scratch):
    """SigLIP's tensors with each kind's keys, so only the first two kinds get as far as running."""
    shapes = {"v.patch_embd": (4, 3, 2, 2), "v.post_ln": (4,), "v.blk.0.ln1": (4,), "v.blk.0.ln2": (4,)}
    shapes |= {
        f"v.blk.0.{name}": (4, 4) for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    }
    shared = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    shared |= {f"{name}.bias": np.ones(4, np.float32) for name in shapes}
    shared |= {"v.position_embd.weight": np.ones((16, 4), np.float32)}
    heads = {
        "idefics3": {"mm.model.fc": (8, 16)},
        "gemma3": {"mm.input_projection": (4, 8), "mm.soft_emb_norm": (4,)},
        "qwen3vl_merger": {"mm.0": (16, 16), "mm.2": (8, 16)},
        "gemma4v": {"mm.input_projection": (8, 4)},
    }
    for kind, head in heads.items():

        def fill(writer, kind=kind):
            writer.add_clip_has_vision_encoder(True)
            writer.add_clip_projector_type(kind)
            sizes = {"projection_dim": 8, "image_size": 8, "patch_size": 2, "embedding_length": 4}
            sizes |= {"block_count": 1, "attention.head_count": 1, "projector.scale_factor": 2}
            for key, size in sizes.items():
                writer.add_uint32(f"clip.vision.{key}", size)
            writer.add_vision_attention_layernorm_eps(1e-6)
            writer.add_vision_image_mean([0.5] * 3)
            writer.add_vision_image_std([0.5] * 3)

        tensors = shared | {f"{name}.weight": np.ones(shape, np.float32) for name, shape in head.items()}
        yield write_gguf(scratch / "mmproj.gguf", tensors, fill, "clip").read_bytes()


def main():
    templates = ["{{ (" + line + ") }}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS + MISTAKES
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints = [*gguf_files(Path(scratch)), *folders(Path(scratch)), *projectors(Path(scratch))]
        means = {"blk.0.ffn_gate_up_exps.weight": np.ones((2, 4)), "a": np.ones((1, 1))}
        matrices = [dat_bytes(means), write_imatrix(Path(scratch) / "imatrix.gguf", means).read_bytes()]
    texts = [text.encode() for text in templates]
    replies = [np.random.default_rng(seed).bytes(200) for seed in range(100)]
    kinds = {"checkpoint": checkpoints, "importance": matrices, "template": texts, "reply": replies}
    for name, seeds in kinds.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds):
            (folder / f"seed_{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
