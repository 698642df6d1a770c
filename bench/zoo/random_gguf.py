#!/usr/bin/env python3
"""Writes a Llama of a published shape with random weights, as a GGUF file that llama.cpp loads too.

It needs only NumPy. The blocks are random bytes under a fixed scale, which is as much work to run as real
weights are. Each tensor has the type that llama.cpp's quantiser would choose for it.
"""

import argparse
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

ALIGNMENT = 32
DEVIATION = 0.02


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int
    is_tied: bool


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
}

TYPES = {
    "f32": Type(0, 1, 4, {}),
    "q4_0": Type(2, 32, 18, {0: 1 / 4.6}),
    "q8_0": Type(8, 32, 34, {0: 1 / 74}),
    "q4_k": Type(12, 256, 144, {0: 1 / 250, 2: 7.5 / 250}),
    "q6_k": Type(14, 256, 210, {208: 1 / 1400}),
    "tq2_0": Type(35, 256, 66, {64: 1.2}),
}

MIXES = ["q4_0", "q4_k_m", "q8_0", "tq2_0"]


def choose_type(mix: str, name: str, layer: int, shape: Shape) -> str:
    is_head = name == "output" or (name == "token_embd" and shape.is_tied)
    if mix != "q8_0" and is_head:
        return "q6_k"
    if mix == "tq2_0" and name == "token_embd":
        return "q4_k"
    if mix != "q4_k_m":
        return mix
    eighth = shape.layers // 8
    is_favoured = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    return "q6_k" if is_favoured and name in ("attn_v", "ffn_down") else "q4_k"


def list_tensors(shape: Shape, mix: str) -> list[tuple[str, tuple[int, ...], str]]:
    width, kv_width = shape.width, shape.width // shape.heads * shape.kv_heads
    outer: dict[str, tuple[int, ...]] = {"token_embd": (shape.vocabulary, width), "output_norm": (width,)}
    if not shape.is_tied:
        outer["output"] = (shape.vocabulary, width)
    inner: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (shape.feed_forward, width),
        "ffn_up": (shape.feed_forward, width),
        "ffn_down": (width, shape.feed_forward),
    }
    groups = [("", 0, outer)] + [(f"blk.{layer}.", layer, inner) for layer in range(shape.layers)]
    return [
        (f"{prefix}{name}.weight", sizes, "f32" if len(sizes) == 1 else choose_type(mix, name, layer, shape))
        for prefix, layer, tensors in groups
        for name, sizes in tensors.items()
    ]


def random_blocks(type_name: str, count: int, random: np.random.Generator) -> npt.NDArray[np.uint8]:
    if type_name == "f32":
        return np.ones(count, np.float32).view(np.uint8)
    kind = TYPES[type_name]
    size = count // kind.block_size * kind.block_bytes
    words = random.integers(0, 2**64, -(-size // 8), np.uint64)
    if type_name == "tq2_0":
        words &= ~((words & np.uint64(0x5555555555555555)) << np.uint64(1))  # There is no code 3.
    blocks = words.view(np.uint8)[:size].reshape(-1, kind.block_bytes)
    for offset, scale in kind.scales.items():
        blocks[:, offset : offset + 2] = np.array([scale * DEVIATION], np.float16).view(np.uint8)
    return blocks


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def entry(key: str, value: int | float | str) -> bytes:
    if isinstance(value, str):
        return string(key) + struct.pack("<I", 8) + string(value)
    return string(key) + (
        struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)
    )


def write(path: Path, shape: Shape, mix: str) -> None:
    settings: dict[str, int | float | str] = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": shape.vocabulary,
        "llama.context_length": 131072,
        "llama.block_count": shape.layers,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.feed_forward,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.freq_base": 500000.0,
    }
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
        for _, sizes, type_name in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(random_blocks(type_name, math.prod(sizes), random).data)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", choices=MIXES)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    write(arguments.output, SHAPES[arguments.shape], arguments.type)


if __name__ == "__main__":
    main()
