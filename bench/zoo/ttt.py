"""The models of docs/ttt.md in plain PyTorch, a token at a time, from the published equations.

Its weights have a hub folder's names. `state` starts empty, and each layer keeps its own there.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-6
DEFAULTS = {
    "model_type": "ttt",
    "mini_batch_size": 16,
    "ttt_base_lr": 1.0,
    "bit_ttt_lr": 0.1,
    "conv_kernel": 4,
    "use_gate": False,
    "share_qk": False,
    "pre_conv": False,
}

Config = dict[str, Any]
State = dict[nn.Module, Any]


def projection(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def rounded(weight: Tensor) -> Tensor:
    """BitNet b1.58's rounding, with a straight-through gradient."""
    scale = weight.abs().mean().clamp(min=1e-5)
    return weight + ((weight / scale).round().clamp(-1, 1) * scale - weight).detach()


def turns_at(position: int, depth: int) -> Tensor:
    angles = position * 10000.0 ** (-torch.arange(0, depth, 2) / depth)
    return torch.polar(torch.ones_like(angles), angles)


def rotated(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


class Convolution(nn.Conv1d):
    def __init__(self, config: Config) -> None:
        width = config["hidden_size"]
        super().__init__(width, width, config["conv_kernel"], groups=width)

    def step(self, x: Tensor, state: State) -> Tensor:
        earlier = state.get(self, x.new_zeros(*x.shape, self.kernel_size[0]))
        state[self] = torch.cat([earlier[..., 1:], x[..., None]], -1)
        result: Tensor = self(state[self])[..., 0]
        return result


class TttLinear(nn.Module):
    """Sun et al., "Learning to (Learn at Test Time)", in its primal form."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, heads = config["hidden_size"], config["num_attention_heads"]
        self.config, self.depth = config, width // heads
        self.q_proj, self.v_proj, self.o_proj = (projection(width, width) for _ in range(3))
        if config["share_qk"]:
            self.conv_q, self.conv_k = Convolution(config), Convolution(config)
        else:
            self.k_proj = projection(width, width)
        self.g_proj = projection(width, width) if config["use_gate"] else None
        self.post_norm = nn.LayerNorm(width, EPSILON)
        self.W1 = nn.Parameter(0.02 * torch.randn(heads, self.depth, self.depth))
        self.b1 = nn.Parameter(torch.zeros(heads, 1, self.depth))
        self.ttt_norm_weight = nn.Parameter(torch.ones(heads, self.depth))
        self.ttt_norm_bias = nn.Parameter(torch.zeros(heads, self.depth))
        self.learnable_ttt_lr_weight = nn.Parameter(0.02 * torch.randn(heads, 1, width))
        self.learnable_ttt_lr_bias = nn.Parameter(torch.zeros(heads, 1))
        self.learnable_token_idx = nn.Parameter(torch.zeros(config["mini_batch_size"]))
        self.turns = [turns_at(place, self.depth) for place in range(config["mini_batch_size"])]

    def norm(self, z: Tensor) -> Tensor:
        standard = functional.layer_norm(z, [self.depth], eps=EPSILON)
        return torch.addcmul(self.ttt_norm_bias[:, None], standard, self.ttt_norm_weight[:, None])

    def gradient(self, z: Tensor, target: Tensor) -> Tensor:
        """Of |norm(z) - target|^2 / 2, by z."""
        standard, _, factor = torch.native_layer_norm(z, [self.depth], None, None, EPSILON)
        gain = self.ttt_norm_weight[:, None]
        error = (torch.addcmul(self.ttt_norm_bias[:, None], standard, gain) - target) * gain
        return (error - error.mean(-1, True) - standard * (error * standard).mean(-1, True)) * factor

    def forward(self, x: Tensor, position: int, state: State) -> Tensor:
        place = position % len(self.turns)
        q = self.q_proj(x)
        q, k = (
            (self.conv_q.step(q, state), self.conv_k.step(q, state))
            if self.config["share_qk"]
            else (q, self.k_proj(x))
        )
        q, k, v = (part.view(len(x), -1, 1, self.depth) for part in (q, k, self.v_proj(x)))
        q, k = rotated(q, self.turns[place]), rotated(k, self.turns[place])
        logits = functional.linear(x, self.learnable_ttt_lr_weight[:, 0], self.learnable_ttt_lr_bias[:, 0])
        rate = logits.sigmoid()[..., None, None] * (self.config["ttt_base_lr"] / self.depth)

        weight, bias, weight_sum, bias_sum = state.get(self, (self.W1, self.b1, 0, 0))
        gradient = rate * self.gradient(k @ weight + bias, v - k)
        weight_sum, bias_sum = weight_sum + k.mT * gradient, bias_sum + gradient
        step = (1 / (place + 1) + self.learnable_token_idx[place]).clamp(min=0)
        new_weight, new_bias = weight - step * weight_sum, bias - step * bias_sum
        ends_batch = place + 1 == len(self.turns)
        state[self] = (new_weight, new_bias, 0, 0) if ends_batch else (weight, bias, weight_sum, bias_sum)

        y = self.post_norm((q + self.norm(q @ new_weight + new_bias)).flatten(1))
        result: Tensor = self.o_proj(
            y * functional.gelu(self.g_proj(x), approximate="tanh") if self.g_proj else y
        )
        return result


class BitTtt(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.rate, self.size = config["bit_ttt_lr"], config.get("bit_ttt_size", width // 4)
        self.down_proj, self.up_proj = projection(width, self.size), projection(self.size, width)

    def forward(self, x: Tensor, _position: int, state: State) -> Tensor:
        features = self.down_proj(x)
        unit = (features / (features.norm(dim=-1, keepdim=True) + EPSILON))[..., None]
        weight = state[self] if self in state else x.new_zeros(len(x), self.size, self.size)
        prediction = weight @ unit
        state[self] = torch.addcmul(weight, prediction - unit, unit.mT, value=-self.rate)
        result: Tensor = self.up_proj(prediction[..., 0])
        return result


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.depth = width // config["num_attention_heads"]
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (projection(width, width) for _ in range(4))

    def forward(self, x: Tensor, position: int, state: State) -> Tensor:
        q, k, v = (
            part(x).view(len(x), -1, 1, self.depth) for part in (self.q_proj, self.k_proj, self.v_proj)
        )
        # It turns a number from each half of a head together.
        q, k = (
            rotated(part.unflatten(-1, (2, -1)).mT.flatten(-2), turns_at(position, self.depth))
            for part in (q, k)
        )
        if self in state:
            k, v = torch.cat([state[self][0], k], 2), torch.cat([state[self][1], v], 2)
        state[self] = k, v
        result: Tensor = self.o_proj(functional.scaled_dot_product_attention(q, k, v).flatten(1))
        return result


MIXERS: dict[str, Callable[[Config], nn.Module]] = {
    "ttt_linear": TttLinear,
    "bit_ttt": BitTtt,
    "full_attention": Attention,
}


class Layer(nn.Module):
    def __init__(self, config: Config, kind: str) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.seq_norm, self.ffn_norm = nn.RMSNorm(width, EPSILON), nn.RMSNorm(width, EPSILON)
        self.seq_modeling_block = MIXERS[kind](config)
        sizes = {"gate_proj": (width, inner), "up_proj": (width, inner), "down_proj": (inner, width)}
        self.mlp = nn.ModuleDict({name: projection(*size) for name, size in sizes.items()})
        self.conv: Any = None
        if config["pre_conv"]:
            self.conv = nn.ModuleDict({"norm": nn.RMSNorm(width, EPSILON), "conv": Convolution(config)})

    def forward(self, x: Tensor, position: int, state: State) -> Tensor:
        if self.conv:
            x = x + self.conv["conv"].step(self.conv["norm"](x), state)
        x = x + self.seq_modeling_block(self.seq_norm(x), position, state)
        hidden = self.ffn_norm(x)
        result: Tensor = self.mlp["down_proj"](
            functional.silu(self.mlp["gate_proj"](hidden)) * self.mlp["up_proj"](hidden)
        )
        return x + result


class Model(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = DEFAULTS | config | {"num_hidden_layers": len(config["layer_types"])}
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        nn.init.normal_(self.embed_tokens.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(self.config, kind) for kind in config["layer_types"])
        self.norm = nn.RMSNorm(config["hidden_size"], EPSILON)

    def step(self, tokens: Tensor, position: int, state: State) -> Tensor:
        """The logits after one more token of each sequence."""
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, position, state)
        return functional.linear(self.norm(x), self.embed_tokens.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        state: State = {}
        return torch.stack(
            [self.step(column, position, state) for position, column in enumerate(tokens.T)], 1
        )

    def save_pretrained(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        save_file(
            {f"model.{name}": tensor for name, tensor in self.state_dict().items()},
            folder / "model.safetensors",
        )
