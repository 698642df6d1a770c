"""Tiny random models that learn as they read, in PyTorch."""

import sys
from pathlib import Path

import torch
from tiny_models import VOCABULARY, write_byte_tokenizer

sys.path.append(str(Path(__file__).parents[2] / "bench"))

from zoo import ttt

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
CASES = {
    "linear": {"layer_types": ["ttt_linear"] * 2},
    "bit": {"layer_types": ["bit_ttt"] * 2, "bit_ttt_size": 64, "bit_ttt_lr": 0.9},
    # Sizes that fill no vector, and mini-batches that neither fill a piece nor divide a page.
    "odd": {
        "layer_types": ["ttt_linear", "bit_ttt"],
        "hidden_size": 66,
        "num_attention_heads": 3,
        "mini_batch_size": 21,
        "bit_ttt_size": 37,
        "ttt_base_lr": 3,
    },
    "mixed": {
        "layer_types": ["bit_ttt", "full_attention", "ttt_linear"],
        "mini_batch_size": 5,
        "use_gate": True,
        "share_qk": True,
        "pre_conv": True,
    },
}


class DerivedTttLinear(ttt.TttLinear):
    """PyTorch derives the inner gradient, so that no formula of ours is taken on trust."""

    def gradient(self, z, target):
        return torch.func.grad(lambda z: (self.norm(z) - target).square().sum() / 2)(z)


def build_ttt(case, **changes):
    torch.manual_seed(0)
    model = ttt.Model(SIZES | CASES[case] | changes)
    for module in model.modules():
        if isinstance(module, ttt.TttLinear):
            module.__class__ = DerivedTttLinear
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model


def write_ttt(case, folder, **changes):
    model = build_ttt(case, **changes)
    model.save_pretrained(folder)
    write_byte_tokenizer(folder)
    return model
