"""Stable Audio 3's networks with random weights, as ONNX files in the published layout.

The real weights are gated. Speed does not depend on their values.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

PATCH = 256  # The samples of one channel that a decoder's token becomes.
TOKENS_PER_LATENT = 16
GROUP = TOKENS_PER_LATENT + 1  # A latent and the tokens that it is decoded into.
REACH = 17
FOURIER_FEATURES = 256
LONGEST_SECONDS = 384


@dataclass(frozen=True)
class Stack:
    layers: int
    heads: int
    hidden: int  # Of the feed-forward layer.


@dataclass(frozen=True)
class Shape:
    text: Stack
    denoiser: Stack
    decoder: Stack
    depth: int = 64  # Of a head.
    channels: int = 256
    prompt_tokens: int = 256
    memory_tokens: int = 64
    vocabulary: int = 256000


SMALL = Shape(Stack(12, 12, 2048), Stack(20, 16, 4096), Stack(6, 12, 2304))
TINY = Shape(Stack(1, 2, 32), Stack(2, 2, 48), Stack(2, 2, 32), 16, 8, 24, 4, 400)


def random_vector(*shape: int, mean: float = 0) -> nn.Parameter:
    return nn.Parameter(mean + 0.2 * torch.randn(shape))


def two_layers(inputs: int, hidden: int, outputs: int, bias: bool = True) -> nn.Module:
    """With weights that keep a signal's size, so that each condition is heard."""
    first, second = nn.Linear(inputs, hidden, bias), nn.Linear(hidden, outputs, bias)
    for layer in first, second:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.SiLU(), second)


def fourier(values: Tensor) -> Tensor:
    rates = 2 * math.pi * torch.logspace(math.log10(0.5), 4, FOURIER_FEATURES // 2)
    angles = values[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], -1)


def rotary_angles(length: int, depth: int) -> Tensor:
    """Only the first half of a head turns."""
    rates = 10000 ** -(torch.arange(depth // 4) / (depth // 4))
    return torch.outer(torch.arange(length).float(), rates).repeat(1, 2)


def rotate(heads: Tensor, angles: Tensor, depth: int) -> Tensor:
    wide = heads.float()
    turned, kept = wide[..., : depth // 2], wide[..., depth // 2 :]
    across = torch.cat([-turned[..., depth // 4 :], turned[..., : depth // 4]], -1)
    return torch.cat([turned * angles.cos() + across * angles.sin(), kept], -1).to(heads.dtype)


def cut_heads(packed: Tensor, parts: int, heads: int, depth: int) -> list[Tensor]:
    return [part.reshape(*part.shape[:2], heads, depth).transpose(1, 2) for part in packed.chunk(parts, -1)]


def join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


class RmsNorm(nn.Module):
    """It stays in float32, as in the published float16 graphs."""

    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.gain = random_vector(width, mean=1)
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.epsilon)
        return (wide * scale * self.gain.float()).to(x.dtype)


class TanhNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.slope = random_vector(1, mean=1)
        self.gain = random_vector(width, mean=1)
        self.shift = random_vector(width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.slope * x) * self.gain + self.shift


class GatedLayer(nn.Module):
    def __init__(self, width: int, hidden: int, gate: Callable[[Tensor], Tensor] = functional.silu) -> None:
        super().__init__()
        self.up = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)
        self.gate = gate

    def forward(self, x: Tensor) -> Tensor:
        values, gates = self.up(x).chunk(2, -1)
        return self.down(values * self.gate(gates))


class TextEncoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        stack = shape.text
        module = transformers.T5GemmaModuleConfig(
            vocab_size=shape.vocabulary,
            hidden_size=stack.heads * shape.depth,
            intermediate_size=stack.hidden,
            num_hidden_layers=stack.layers,
            num_attention_heads=stack.heads,
            num_key_value_heads=stack.heads,
            head_dim=shape.depth,
            query_pre_attn_scalar=shape.depth,
        )
        config = transformers.T5GemmaConfig(
            encoder=module, is_encoder_decoder=False, vocab_size=shape.vocabulary, attn_implementation="eager"
        )
        self.model = transformers.T5GemmaEncoderModel(config)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        bias = (1 - mask[:, None, None, :]).to(self.model.dtype) * -1e4
        masks = {"full_attention": bias, "sliding_attention": bias}
        return self.model(ids, masks).last_hidden_state.float()


class DenoiserLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.depth = shape.denoiser.heads, shape.depth
        width = self.heads * self.depth
        self.modulation = random_vector(6 * width)
        self.norms = nn.ModuleList(RmsNorm(width, 1e-5) for _ in range(3))
        self.head_norms = nn.ModuleList(RmsNorm(self.depth, 1e-6) for _ in range(4))
        self.own_heads = nn.Linear(width, 3 * width, False)
        self.own_output = nn.Linear(width, width, False)
        self.prompt_query = nn.Linear(width, width, False)
        self.prompt_heads = nn.Linear(width, 2 * width, False)
        self.prompt_output = nn.Linear(width, width, False)
        self.local = two_layers(shape.channels + 1, width, width)
        self.feed_forward = GatedLayer(width, shape.denoiser.hidden)
        self.memory_tokens = shape.memory_tokens

    def attend_to_itself(self, x: Tensor, angles: Tensor) -> Tensor:
        query, key, value = cut_heads(self.own_heads(x), 3, self.heads, self.depth)
        query = rotate(self.head_norms[0](query), angles, self.depth)
        key = rotate(self.head_norms[1](key), angles, self.depth)
        return self.own_output(join_heads(functional.scaled_dot_product_attention(query, key, value)))

    def attend_to_prompt(self, x: Tensor, prompt: Tensor) -> Tensor:
        [query] = cut_heads(self.prompt_query(x), 1, self.heads, self.depth)
        key, value = cut_heads(self.prompt_heads(prompt), 2, self.heads, self.depth)
        query, key = self.head_norms[2](query), self.head_norms[3](key)
        return self.prompt_output(join_heads(functional.scaled_dot_product_attention(query, key, value)))

    def forward(self, x: Tensor, angles: Tensor, prompt: Tensor, time: Tensor, local: Tensor) -> Tensor:
        def modulated(layer: Callable[[Tensor], Tensor], normal: Tensor, *controls: Tensor) -> Tensor:
            scale, shift, gate = controls
            return layer(normal * (1 + scale) + shift) * torch.sigmoid(1 - gate)

        controls = (self.modulation + time)[:, None].chunk(6, -1)
        x = x + modulated(lambda y: self.attend_to_itself(y, angles), self.norms[0](x), *controls[:3])
        x = x + self.attend_to_prompt(self.norms[1](x), prompt)
        x = x + functional.pad(self.local(local), (0, 0, self.memory_tokens, 0))
        return x + modulated(self.feed_forward, self.norms[2](x), *controls[3:])


class Denoiser(nn.Module):
    """The diffusion transformer, with the conditioner that the published graph has in it."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, text_width = shape.denoiser.heads * shape.depth, shape.text.heads * shape.depth
        self.shape = shape
        self.padding = random_vector(text_width)
        self.seconds = nn.Linear(FOURIER_FEATURES, text_width)
        self.prompt = two_layers(text_width, width, width, False)
        self.duration = two_layers(text_width, width, width, False)
        self.time = two_layers(FOURIER_FEATURES, width, width)
        self.modulation = two_layers(width, width, 6 * width)
        self.before = nn.Conv1d(shape.channels, shape.channels, 1, bias=False)
        self.entry = nn.Linear(shape.channels, width, False)
        self.memory = random_vector(1, shape.memory_tokens, width)
        self.layers = nn.ModuleList(DenoiserLayer(shape) for _ in range(shape.denoiser.layers))
        self.exit = nn.Linear(width, shape.channels, False)
        self.after = nn.Conv1d(shape.channels, shape.channels, 1, bias=False)

    def forward(
        self, x: Tensor, t: Tensor, text: Tensor, mask: Tensor, seconds: Tensor, local: Tensor
    ) -> Tensor:
        dtype = self.memory.dtype
        kept = mask[..., None].to(dtype)
        length = self.seconds(fourier(seconds.clamp(0, LONGEST_SECONDS) / LONGEST_SECONDS).to(dtype))
        prompt = self.prompt(
            torch.cat([text.to(dtype) * kept + self.padding * (1 - kept), length[:, None]], 1)
        )
        time = self.modulation(self.duration(length) + self.time(fourier(t).to(dtype)))

        x = x.to(dtype)
        x = torch.cat([self.memory, self.entry((x + self.before(x)).transpose(1, 2))], 1)
        angles = rotary_angles(x.shape[1], self.shape.depth)
        local = local.to(dtype).transpose(1, 2)
        for layer in self.layers:
            x = layer(x, angles, prompt, time, local)
        x = self.exit(x[:, self.shape.memory_tokens :]).transpose(1, 2)
        return (x + self.after(x)).float()


class WindowAttention(torch.autograd.Function):
    """samel::diff_attn_swa, on [batch, length, heads, depth]."""

    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        positions = torch.arange(query.shape[1])
        is_near = (positions[:, None] - positions).abs() <= REACH
        both = functional.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in (query, key, value)), is_near
        )
        return (both[:, :heads] - both[:, heads:]).transpose(1, 2)

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        result = graph.op("samel::diff_attn_swa", query, key, value, num_heads_i=heads)
        return result.setType(query.type().with_sizes([None, None, heads, None]))


class DecoderLayer(nn.Module):
    def __init__(self, shape: Shape, slides: bool, gate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.heads, self.depth, self.slides = shape.decoder.heads, shape.depth, slides
        width = self.heads * self.depth
        self.norms = nn.ModuleList(TanhNorm(size) for size in (width, width, self.depth, self.depth))
        self.own_heads = nn.Linear(width, 5 * width, False)
        self.output = nn.Linear(width, width, False)
        self.feed_forward = GatedLayer(width, shape.decoder.hidden, gate)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        parts = cut_heads(self.own_heads(self.norms[0](x)), 5, self.heads, self.depth)
        queries = [rotate(self.norms[2](part), angles, self.depth) for part in parts[0::3]]
        keys = [rotate(self.norms[3](part), angles, self.depth) for part in parts[1::3]]
        if self.slides:
            pairs = (torch.cat(pair, 1).transpose(1, 2) for pair in (queries, keys, [parts[2]] * 2))
            attended = WindowAttention.apply(*pairs, self.heads).flatten(2)
        else:
            first, second = map(functional.scaled_dot_product_attention, queries, keys, [parts[2]] * 2)
            attended = join_heads(first - second)
        x = x + self.output(attended)
        return x + self.feed_forward(self.norms[1](x))


class Decoder(nn.Module):
    """SAME-L if it `slides`. SAME-S attends within pairs of latents, which shift by one halfway up."""

    def __init__(self, shape: Shape, slides: bool, dither: float) -> None:
        super().__init__()
        self.depth, self.slides, self.dither = shape.depth, slides, dither
        self.width, count = shape.decoder.heads * shape.depth, shape.decoder.layers
        self.spread = random_vector(1, mean=1)
        self.entry = nn.Linear(shape.channels, self.width)
        self.token = random_vector(self.width)
        waves = [slides and index >= count * 5 / 12 for index in range(count)]
        gates = [(lambda x: torch.sin(math.pi * x)) if wave else functional.silu for wave in waves]
        self.layers = nn.ModuleList(DecoderLayer(shape, slides, gate) for gate in gates)
        self.exit = nn.Conv1d(self.width, 2 * PATCH, 1 if slides else 3, padding=0 if slides else 1)

    def run_layers(self, x: Tensor, layers: Any) -> Tensor:
        pieces = x if self.slides else x.reshape(-1, 2 * GROUP, self.width)
        angles = rotary_angles(pieces.shape[1], self.depth)
        for layer in layers:
            pieces = layer(pieces, angles)
        return pieces.reshape(1, -1, self.width)

    def forward(self, latent: Tensor) -> Tensor:
        length = latent.shape[2]
        if not self.slides:
            latent = torch.cat([latent, latent[..., -1:]], 2)[..., : length + length % 2]
        latent = latent * self.spread
        if self.dither:
            latent = latent + torch.randn_like(latent) * self.dither
        x = self.entry(latent.transpose(1, 2))[:, :, None]
        x = torch.cat([x, self.token.expand(1, x.shape[1], TOKENS_PER_LATENT, self.width)], 2).flatten(1, 2)

        if self.slides:
            x = self.run_layers(x, self.layers)
        else:
            half = len(self.layers) // 2
            x = self.run_layers(x, self.layers[:half])
            x = self.run_layers(torch.cat([x[:, :GROUP], x, x[:, -GROUP:]], 1), self.layers[half:])
            x = x[:, GROUP:-GROUP]

        x = x.reshape(-1, GROUP, self.width)[:, 1:].reshape(1, -1, self.width)
        patches = self.exit(x.transpose(1, 2))[..., : length * TOKENS_PER_LATENT]
        sound = patches.reshape(1, 2, PATCH, -1).transpose(2, 3).flatten(2)
        return (sound.clamp(-1, 1) * 32767).round().int().transpose(1, 2)


def export(network: nn.Module, path: Path, inputs: dict[str, Tensor], output: str) -> None:
    """As the published graphs were: traced, with each weight under its own name and transposed by a node."""
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = {
        name: {2: "L"} for name in (*inputs, output) if name in ("x", "local_add_cond", "latent", "velocity")
    }
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes=axes | ({"pcm": {1: "samples"}} if output == "pcm" else {}),
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )


def write_tokenizer(path: Path) -> None:
    """Gemma's kind: byte pairs over characters, with a token for each byte that those lack."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    )
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    reserved = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TINY.vocabulary, special_tokens=reserved, show_progress=False
    )
    tokenizer.train([str(Path(__file__).with_name("talk.txt"))], trainer)
    path.parent.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(path))


def write_text_encoder(path: Path, shape: Shape, dtype: torch.dtype) -> None:
    torch.manual_seed(0)
    ids = torch.ones(1, shape.prompt_tokens, dtype=torch.int64)
    export(
        TextEncoder(shape).to(dtype), path, {"input_ids": ids, "attention_mask": ids.clone()}, "hidden_states"
    )


def write_denoiser(path: Path, shape: Shape, dtype: torch.dtype) -> None:
    torch.manual_seed(1)
    inputs = {
        "x": torch.zeros(1, shape.channels, 6),
        "t": torch.ones(1),
        "t5_hidden": torch.zeros(1, shape.prompt_tokens, shape.text.heads * shape.depth),
        "t5_mask": torch.ones(1, shape.prompt_tokens),
        "seconds_total": torch.ones(1),
        "local_add_cond": torch.zeros(1, shape.channels + 1, 6),
    }
    export(Denoiser(shape).to(dtype), path, inputs, "velocity")


def write_decoder(path: Path, shape: Shape, slides: bool = False, dither: float = 0) -> None:
    torch.manual_seed(2)
    export(Decoder(shape, slides, dither), path, {"latent": torch.zeros(1, shape.channels, 6)}, "pcm")


def write(folder: Path, shape: Shape, dtype: torch.dtype = torch.float16) -> Path:
    """The small model's files. Its decoder's is float32, whatever its name says."""
    write_tokenizer(folder / "t5gemma/tokenizer.json")
    write_text_encoder(folder / "t5gemma/encoder.onnx", shape, dtype)
    write_denoiser(folder / f"sa3-sm-music/dit{'_fp16' if dtype == torch.float16 else ''}.onnx", shape, dtype)
    write_decoder(folder / "same-s/dec_bf16.onnx", shape)
    return folder
