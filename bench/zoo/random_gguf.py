#!/usr/bin/env python3
"""Writes a model of a published shape with random weights, as a GGUF file that llama.cpp loads too.

It needs only NumPy. The blocks are random bytes under a fixed scale, which is as much work to run as real
weights are. Each tensor has the type that llama.cpp's quantiser would choose for it, except that
in an IQ file all of the layers' matrices have the one type.
"""

import argparse
import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

ALIGNMENT = 32
DEVIATION = 0.02
DELTA_GROUPS = 16
DELTA_DEPTH = 128
DELTA_TAPS = 4

Setting = int | float | str | list[int] | bytes  # The last is a type and a value, as a file has them.
Sizes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int
    is_tied: bool
    architecture: str = "llama"
    head_depth: int = 0  # By default, the width over the heads.
    experts: int = 0  # `feed_forward` is then each one's.
    used_experts: int = 8
    delta_heads: int = 0  # Three layers in four are then gated delta nets.
    embedding_gain: float = 1

    @property
    def depth(self) -> int:
        return self.head_depth or self.width // self.heads


@dataclass(frozen=True)
class Type:
    number: int
    block_size: int
    block_bytes: int
    scales: dict[int, float]  # The float16 at each offset, for weights whose deviation is about 1.


SHAPES = {
    "tiny": Shape(2, 256, 512, 4, 2, 1000, True),
    "llama-1b": Shape(16, 2048, 8192, 32, 8, 128256, True),
    "llama-8b": Shape(32, 4096, 14336, 32, 8, 128256, False),
    "dense-32b": Shape(64, 5120, 25600, 64, 8, 151936, False, "qwen3", 128),  # Qwen3-32B.
    "mixture-1b": Shape(24, 1024, 512, 16, 8, 49152, True, "qwen3moe", experts=32),  # Granite 3.1 1B-A400M.
    "mixture-30b": Shape(48, 2048, 768, 32, 4, 151936, False, "qwen3moe", 128, experts=128),  # Qwen3-30B-A3B.
    "gpt-oss-20b": Shape(24, 2880, 2880, 64, 8, 201088, False, "gpt-oss", 64, experts=32, used_experts=4),
    "hybrid-800m": Shape(24, 1024, 3584, 8, 2, 248320, True, "qwen35", 256, delta_heads=16),  # Qwen3.5-0.8B.
    "hybrid-9b": Shape(32, 4096, 12288, 16, 4, 248320, False, "qwen35", 256, delta_heads=32),  # Qwen3.5-9B.
}
# Random layers make all tokens alike, so a prompt uses few experts. Large embeddings keep them apart.
SHAPES["even-mixture-30b"] = replace(SHAPES["mixture-30b"], embedding_gain=10000)

TYPES = {
    "f32": Type(0, 1, 4, {}),
    "f16": Type(1, 1, 2, {}),
    "bf16": Type(30, 1, 2, {}),
    "q4_0": Type(2, 32, 18, {0: 1 / 4.6}),
    "q8_0": Type(8, 32, 34, {0: 1 / 74}),
    "q4_k": Type(12, 256, 144, {0: 1 / 250, 2: 7.5 / 250}),
    "q5_k": Type(13, 256, 176, {0: 1 / 500, 2: 15.5 / 500}),
    "q6_k": Type(14, 256, 210, {208: 1 / 1400}),
    "tq2_0": Type(35, 256, 66, {64: 1.2}),
    "mxfp4": Type(39, 32, 17, {}),
    "iq1_s": Type(19, 256, 50, {0: 1 / 7}),
    "iq1_m": Type(29, 256, 56, {}),
    "iq2_xxs": Type(16, 256, 66, {0: 1 / 50}),
    "iq2_xs": Type(17, 256, 74, {0: 1 / 50}),
    "iq2_s": Type(22, 256, 82, {0: 1 / 50}),
    "iq3_xxs": Type(18, 256, 98, {0: 1 / 150}),
    "iq3_s": Type(21, 256, 110, {0: 1 / 140}),
    "iq4_xs": Type(23, 256, 136, {0: 1 / 1250}),
}

MIXES = ["q4_0", "q4_k_m", "q8_0", "tq2_0"]
IQ_MIXES = [name for name in TYPES if name.startswith("iq")]
FLOAT_MIXES = ["f16", "bf16"]
EVERY_MIX = [*MIXES, *IQ_MIXES, *FLOAT_MIXES, "mxfp4"]


def choose_type(mix: str, name: str, layer: int, shape: Shape) -> str:
    is_head = name == "output" or (name == "token_embd" and shape.is_tied)
    if name in ("ffn_gate_inp", "ssm_conv1d") or name.endswith(".bias"):
        return "f32"
    if mix in FLOAT_MIXES:
        return mix
    if mix == "mxfp4":
        return mix if name.endswith("_exps") else "q8_0"
    if mix in IQ_MIXES and is_head:
        return "q6_k" if mix in ("iq3_s", "iq4_xs") else "q5_k"
    if mix != "q8_0" and is_head:
        return "q6_k"
    if mix == "tq2_0" and name == "token_embd":
        return "q4_k"
    if mix != "q4_k_m":
        return mix
    eighth = shape.layers // 8
    is_favoured = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    return "q6_k" if is_favoured and name in ("attn_v", "attn_qkv", "ffn_down", "ffn_down_exps") else "q4_k"


def list_attention(shape: Shape) -> Sizes:
    queries, keys = shape.heads * shape.depth, shape.kv_heads * shape.depth
    tensors: Sizes = {
        "attn_q": (queries * (2 if shape.delta_heads else 1), shape.width),
        "attn_k": (keys, shape.width),
        "attn_v": (keys, shape.width),
        "attn_output": (shape.width, queries),
    }
    if shape.architecture == "gpt-oss":
        tensors |= {f"{name}.bias": sizes[:1] for name, sizes in tensors.items()} | {
            "attn_sinks": (shape.heads,)
        }
    elif shape.architecture != "llama":
        tensors |= {"attn_q_norm": (shape.depth,), "attn_k_norm": (shape.depth,)}
    return tensors


def list_delta_net(shape: Shape) -> Sizes:
    inner = shape.delta_heads * DELTA_DEPTH
    mixed = inner + 2 * DELTA_GROUPS * DELTA_DEPTH
    return {
        "attn_qkv": (mixed, shape.width),
        "attn_gate": (inner, shape.width),
        "ssm_alpha": (shape.delta_heads, shape.width),
        "ssm_beta": (shape.delta_heads, shape.width),
        "ssm_conv1d": (mixed, DELTA_TAPS),
        "ssm_a": (shape.delta_heads,),
        "ssm_dt.bias": (shape.delta_heads,),
        "ssm_norm": (DELTA_DEPTH,),
        "ssm_out": (shape.width, inner),
    }


def list_layer(shape: Shape, layer: int) -> Sizes:
    width, hidden = shape.width, shape.feed_forward
    tensors: Sizes = {"attn_norm": (width,)}
    tensors |= list_delta_net(shape) if shape.delta_heads and layer % 4 != 3 else list_attention(shape)
    is_gpt_oss = shape.architecture == "gpt-oss"
    tensors["post_attention_norm" if shape.delta_heads or is_gpt_oss else "ffn_norm"] = (width,)
    network: Sizes = {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    if not shape.experts:
        return tensors | network
    tensors["ffn_gate_inp"] = (shape.experts, width)
    if is_gpt_oss:
        tensors["ffn_gate_inp.bias"] = (shape.experts,)
        tensors |= {f"{name}_exps.bias": (shape.experts, sizes[0]) for name, sizes in network.items()}
    return tensors | {f"{name}_exps": (shape.experts, *sizes) for name, sizes in network.items()}


def list_tensors(shape: Shape, mix: str) -> list[tuple[str, tuple[int, ...], str]]:
    outer: Sizes = {"token_embd": (shape.vocabulary, shape.width), "output_norm": (shape.width,)}
    if not shape.is_tied:
        outer["output"] = (shape.vocabulary, shape.width)
    groups = [("", 0, outer)] + [
        (f"blk.{layer}.", layer, list_layer(shape, layer)) for layer in range(shape.layers)
    ]
    return [
        (
            prefix + name + ("" if name.endswith(("ssm_a", ".bias")) else ".weight"),
            sizes,
            "f32" if len(sizes) == 1 else choose_type(mix, name, layer, shape),
        )
        for prefix, layer, tensors in groups
        for name, sizes in tensors.items()
    ]


def list_settings(shape: Shape) -> dict[str, Setting]:
    settings: dict[str, Setting] = {
        "vocab_size": shape.vocabulary,
        "context_length": 131072,
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.depth,
        "attention.value_length": shape.depth,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500000.0,
    }
    if shape.experts:
        settings |= {"expert_count": shape.experts, "expert_used_count": shape.used_experts}
        settings["expert_feed_forward_length"] = shape.feed_forward
    if shape.architecture == "gpt-oss":
        settings["attention.sliding_window"] = 128
    if shape.delta_heads:
        settings |= {
            "rope.dimension_count": shape.depth // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": DELTA_TAPS,
            "ssm.state_size": DELTA_DEPTH,
            "ssm.group_count": DELTA_GROUPS,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.inner_size": shape.delta_heads * DELTA_DEPTH,
        }
    named = {f"{shape.architecture}.{key}": value for key, value in settings.items()}
    return {"general.architecture": shape.architecture, "tokenizer.ggml.model": "none"} | named


def exact_weights(name: str, sizes: tuple[int, ...], random: np.random.Generator) -> npt.NDArray[np.float32]:
    if name.endswith(".bias") and "ssm" not in name:
        return np.zeros(sizes, np.float32)
    if len(sizes) > 1:
        return random.normal(0, sizes[-1] ** -0.5, sizes).astype(np.float32)
    return np.full(sizes, -0.1 if name.endswith("ssm_a") else 1, np.float32)


def random_blocks(
    type_name: str, count: int, random: np.random.Generator, gain: float = 1
) -> npt.NDArray[np.uint8]:
    kind = TYPES[type_name]
    size = count // kind.block_size * kind.block_bytes
    words = random.integers(0, 2**64, -(-size // 8), np.uint64)
    if type_name in FLOAT_MIXES:  # Random signs and fractions, with magnitudes from 1/64 to 1/32.
        kept, exponent = (0x83FF, 9 << 10) if type_name == "f16" else (0x807F, 121 << 7)
        halves = words.view(np.uint16)
        halves &= np.uint16(kept)
        halves |= np.uint16(exponent)
    if type_name == "tq2_0":
        words &= ~((words & np.uint64(0x5555555555555555)) << np.uint64(1))  # There is no code 3.
    blocks = words.view(np.uint8)[:size].reshape(-1, kind.block_bytes)
    for offset, scale in kind.scales.items():
        blocks[:, offset : offset + 2] = np.array([scale * DEVIATION * gain], np.float16).view(np.uint8)
    if type_name == "mxfp4":
        blocks[:, 0] = 120  # Its scale is two to this, less 127.
    if type_name == "iq1_m":  # Its scale is the top nibbles of the last four halves.
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | np.array([0, 0, 0xA0, 0x10], np.uint8)
    return blocks


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def entry(key: str, value: Setting) -> bytes:
    if isinstance(value, bytes):
        return string(key) + value
    if isinstance(value, list):
        return string(key) + struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    if isinstance(value, str):
        return string(key) + struct.pack("<I", 8) + string(value)
    return string(key) + (
        struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)
    )


def read_tokenizer(path: Path) -> dict[str, Setting]:
    import gguf

    fields = [field for key, field in gguf.GGUFReader(path).fields.items() if key.startswith("tokenizer.")]
    return {field.name: b"".join(part.tobytes() for part in field.parts[2:]) for field in fields}


def write(path: Path, shape: Shape, mix: str, vocabulary: Path | None = None) -> None:
    settings = list_settings(shape) | (read_tokenizer(vocabulary) if vocabulary else {})
    tensors = list_tensors(shape, mix)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    header += b"".join(entry(key, value) for key, value in settings.items())
    offset = 0
    for name, sizes, type_name in tensors:
        kind = TYPES[type_name]
        header += string(name) + struct.pack(
            f"<I{len(sizes)}QIQ", len(sizes), *sizes[::-1], kind.number, offset
        )
        offset += math.prod(sizes) // kind.block_size * kind.block_bytes
        offset += -offset % ALIGNMENT

    random = np.random.default_rng(0)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(header)
        for name, sizes, type_name in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            if type_name == "f32":
                file.write(exact_weights(name, sizes, random).data)
            else:
                gain = shape.embedding_gain if name == "token_embd.weight" else 1
                file.write(random_blocks(type_name, math.prod(sizes), random, gain).data)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", choices=EVERY_MIX)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--vocabulary", type=Path, help="a GGUF file with a tokeniser; needs the gguf package"
    )
    arguments = parser.parse_args()
    write(arguments.output, SHAPES[arguments.shape], arguments.type, arguments.vocabulary)


if __name__ == "__main__":
    main()
