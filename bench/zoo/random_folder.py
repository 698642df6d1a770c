"""Writes a Llama of a published shape as a hub folder, with random FP8 weights and a scale for each row."""

import json
import math
import struct
from pathlib import Path

import numpy as np

from .random_gguf import DEVIATION, Shape, random_blocks

# Of the codes that contents_of() draws.
CODE_DEVIATION = 94
ELEMENT_BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}

Entries = dict[str, tuple[str, tuple[int, ...]]]


def list_entries(shape: Shape) -> Entries:
    width, hidden, keys = shape.width, shape.feed_forward, shape.kv_heads * shape.depth
    matrices = {
        "self_attn.q_proj": (shape.heads * shape.depth, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, shape.heads * shape.depth),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    tables = ["model.embed_tokens"] if shape.is_tied else ["model.embed_tokens", "lm_head"]
    entries: Entries = {f"{name}.weight": ("BF16", (shape.vocabulary, width)) for name in tables}
    entries["model.norm.weight"] = ("F32", (width,))
    for layer in range(shape.layers):
        for name in ("input_layernorm", "post_attention_layernorm"):
            entries[f"model.layers.{layer}.{name}.weight"] = ("F32", (width,))
        for name, sizes in matrices.items():
            entries[f"model.layers.{layer}.{name}.weight"] = ("F8_E4M3", sizes)
            entries[f"model.layers.{layer}.{name}.weight_scale"] = ("F32", (sizes[0], 1))
    return entries


def contents_of(name: str, dtype: str, count: int, random: np.random.Generator) -> memoryview:
    if dtype == "BF16":
        return random_blocks("bf16", count, random).data
    if dtype == "F32":
        return np.full(count, DEVIATION / CODE_DEVIATION if name.endswith("_scale") else 1, np.float32).data
    # Random signs, with magnitudes from 2 to 416. The last bit is clear, since code 127 is not a number.
    words = random.integers(0, 2**64, count // 8, np.uint64)
    words &= np.uint64(0xFEFEFEFEFEFEFEFE)
    words |= np.uint64(0x4040404040404040)
    return words.data


def write(folder: Path, shape: Shape) -> None:
    entries = list_entries(shape)
    header, offset = {}, 0
    for name, (dtype, sizes) in entries.items():
        end = offset + math.prod(sizes) * ELEMENT_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": sizes, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    with (partial / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, (dtype, sizes) in entries.items():
            file.write(contents_of(name, dtype, math.prod(sizes), random))
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": shape.is_tied,
        "quantization_config": {"quant_method": "fbgemm_fp8"},
    }
    (partial / "config.json").write_text(json.dumps(config))
    partial.replace(folder)
