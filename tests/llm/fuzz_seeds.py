"""Writes the seeds of the checkpoint and template fuzzers into the given folder."""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from model_files import write_folder, write_gguf
from test_chat_template import EXPRESSIONS, MISTAKES, STATEMENTS
from test_checkpoint import TYPES
from test_tokenizer import ADDED, BYTE_LEVEL, SENTENCE_PIECE
from tokenizers import Tokenizer, models, processors

TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁ab", "<0x0A>", "Ġ"]
MERGES = [("a", "b"), ("▁", "ab")]
TEMPLATE = "{{ bos_token }}{{ messages[0].content }}"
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
]


def gguf_files(scratch):
    for index, name in enumerate(TYPES.split()):

        def fill(writer, index=index):
            writer.add_tokenizer_model(["gpt2", "llama"][index % 2])
            writer.add_tokenizer_pre(["qwen2", "llama-bpe", "tekken"][index % 3])
            writer.add_token_list(TOKENS)
            writer.add_token_types([2, 3, 4, 1, 1, 1, 1, 1, 6, 1])
            writer.add_token_scores([0.5] * len(TOKENS))
            writer.add_token_merges([" ".join(pair) for pair in MERGES])
            writer.add_bos_token_id(1)
            writer.add_add_bos_token(True)
            writer.add_chat_template(TEMPLATE)

        kind = gguf.GGMLQuantizationType[name]
        tensor = np.ones((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind
        yield write_gguf(scratch / "seed.gguf", {"w": tensor}, fill).read_bytes()


def folders(scratch):
    for index, steps in enumerate((BYTE_LEVEL | SENTENCE_PIECE).values()):
        vocabulary = {token: number for number, token in enumerate(TOKENS)}
        tokenizer = Tokenizer(models.BPE(vocabulary, MERGES, unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer, tokenizer.pre_tokenizer = steps
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        tokenizer.add_tokens(["<x>", ADDED[index % len(ADDED)]])

        config = CONFIGS[index % len(CONFIGS)]
        name = "model.layers.1.self_attn.q_proj.weight"
        tensors = {name: np.ones((4, 2), np.float16), "model.norm.weight": np.ones(2, np.float32)}
        if "quantization_config" in config:
            tensors |= {name: np.ones((1, 128), np.uint8), f"{name}_scale": np.ones(1, np.float32)}
        write_folder(scratch, tensors, rows=13, **config)
        settings = json.dumps({"eos_token": "</s>", "chat_template": TEMPLATE})
        texts = [(scratch / "config.json").read_text(), tokenizer.to_str(), settings]
        yield b"\n--\n".join(
            [*(text.encode() for text in texts), (scratch / "model.safetensors").read_bytes()]
        )


def main():
    templates = ["{{ (" + line + ") }}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS + MISTAKES
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints = [*gguf_files(Path(scratch)), *folders(Path(scratch))]
    for name, seeds in {"checkpoint": checkpoints, "template": [text.encode() for text in templates]}.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds):
            (folder / f"seed_{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
