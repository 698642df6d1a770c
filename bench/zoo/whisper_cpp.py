"""Writes a Whisper folder in whisper.cpp's format. Its packages come without their converter."""

import json
import struct
from pathlib import Path

import numpy as np
import safetensors.numpy
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

MAGIC = 0x67676D6C
SIZES = [
    "vocab_size",
    *("max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"),
    "num_mel_bins",
]
# In this order, they turn transformers' names into OpenAI's.
RENAMINGS = {
    "model.": "",
    "layers": "blocks",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "layer_norm": "ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def write(folder: Path, path: Path, halves: bool) -> None:
    config = json.loads((folder / "config.json").read_text())
    vocabulary = json.loads((folder / "vocab.json").read_text())
    filters = transformers.WhisperFeatureExtractor.from_pretrained(folder).mel_filters.T.astype("<f4")
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    with path.open("wb") as file:
        file.write(
            integers(MAGIC, *(config[key] for key in SIZES), halves, *filters.shape) + filters.tobytes()
        )
        file.write(integers(len(vocabulary)))
        for token in sorted(vocabulary, key=vocabulary.get):
            file.write(integers(len(token)) + bytes(byte_of[letter] for letter in token))
        for original, weight in safetensors.numpy.load_file(folder / "model.safetensors").items():
            name = original
            for old, new in RENAMINGS.items():
                name = name.replace(old, new)
            is_half = halves and weight.ndim > 1 and name.endswith(".weight")
            shape = (1, weight.size) if "conv" in name and weight.ndim == 1 else weight.shape[::-1]
            file.write(integers(len(shape), len(name), is_half, *shape) + name.encode())
            file.write(weight.astype(np.float16 if is_half else np.float32).tobytes())
