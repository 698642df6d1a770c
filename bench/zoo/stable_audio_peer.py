"""Stable Audio 3's pipeline on ONNX Runtime, with the noise that doppio draws for a seed."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tokenizers
from numpy.typing import NDArray

RATE = 44100
SAMPLES_PER_LATENT = 4096
WIDEST_WINDOW = 256
OVERLAP = 16
NOISE_PURPOSE = 7

# ONNX Runtime lacks the operator, so it gets the definition: every score, and a mask over the far ones.
WINDOW_ATTENTION = """
<domain: "samel", opset_import: ["" : 17]>
diff_attn_swa <num_heads> (query, key, value) => (result) {
    zero = Constant <value = int64 {0}> ()
    one = Constant <value = int64 {1}> ()
    three = Constant <value = int64 {3}> ()
    reach = Constant <value = int64 {17}> ()
    column = Constant <value = int64[2] {-1, 1}> ()
    hidden = Constant <value = float {-1e30}> ()
    shape = Shape (query)
    length = Gather (shape, one)
    positions = Range (zero, length, one)
    rows = Reshape (positions, column)
    offsets = Sub (rows, positions)
    distances = Abs (offsets)
    is_far = Greater (distances, reach)
    depth = Gather (shape, three)
    real_depth = Cast <to = 1> (depth)
    root = Sqrt (real_depth)
    products = Einsum <equation = "bqhd,bkhd->bhqk"> (query, key)
    scaled = Div (products, root)
    scores = Where (is_far, hidden, scaled)
    weights = Softmax (scores)
    both = Einsum <equation = "bhqk,bkhd->bqhd"> (weights, value)
    first, second = Split <axis = 2> (both)
    result = Sub (first, second)
}
"""


def open_session(
    path: Path, threads: int, provider: str = "CPUExecutionProvider"
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    source: Path | bytes = path
    if path.parent.name == "same-l":
        model = onnx.load(path)
        model.functions.append(onnx.parser.parse_function(WINDOW_ATTENTION))
        source = model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, [provider])


def split_mix(state: int) -> int:
    bits = (state + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def scramble(bits: NDArray[np.uint32]) -> NDArray[np.uint32]:
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return (bits ^ bits >> 16).astype(np.uint32)


def noise(seed: int, draw: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    key = split_mix(split_mix(split_mix(seed) ^ NOISE_PURPOSE) ^ draw)
    mixed = scramble(np.arange(math.prod(shape), dtype=np.uint32) ^ np.uint32(key % 2**32))
    first = scramble(mixed + np.uint32(key >> 32))
    radius, turn = (((bits >> 9) + 0.5) * 2.0**-23 for bits in (first, scramble(first + mixed)))
    return np.array(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn), np.float32).reshape(shape)


def schedule(steps: int, latents: int) -> NDArray[np.float32]:
    shift = np.interp(latents, [256, 4096], [0.5, 1.15])
    with np.errstate(divide="ignore"):
        return np.array(1 / (1 + np.exp(-shift) * (1 / np.linspace(1, 0, steps + 1) - 1)), np.float32)


def windows(latents: int) -> list[range]:
    if latents <= WIDEST_WINDOW:
        return [range(latents)]
    even = latents + latents % 2
    count = math.ceil((even - OVERLAP) / (WIDEST_WINDOW - OVERLAP))
    width = 2 * math.ceil((even + (count - 1) * OVERLAP) / count / 2)
    return [range(start, start + width) for start in (*range(0, even - width, width - OVERLAP), even - width)]


class Pipeline:
    def __init__(self, denoiser: Path, decoder: Path, threads: int = 1) -> None:
        text = denoiser.parent.parent / "t5gemma"
        self.tokenizer = tokenizers.Tokenizer.from_file(str(text / "tokenizer.json"))
        paths = text / "encoder.onnx", denoiser, decoder
        self.encoder, self.denoiser, self.decoder = (open_session(path, threads) for path in paths)

    def sample(self, prompt: str, seconds: float, seed: int, steps: int) -> NDArray[np.float32]:
        room = self.encoder.get_inputs()[0].shape[1]
        tokens = self.tokenizer.encode(prompt).ids[:room]
        ids, mask = np.zeros((2, 1, room), np.int64)
        ids[0, : len(tokens)], mask[0, : len(tokens)] = tokens, 1
        channels, length = (
            self.denoiser.get_inputs()[0].shape[1],
            math.ceil(seconds * RATE / SAMPLES_PER_LATENT),
        )
        conditions = {
            "t5_hidden": self.encoder.run(None, {"input_ids": ids, "attention_mask": mask})[0],
            "t5_mask": mask.astype(np.float32),
            "seconds_total": np.array([seconds], np.float32),
            "local_add_cond": np.zeros((1, channels + 1, length), np.float32),
        }
        clean = np.zeros((1, channels, length), np.float32)
        for step, t in enumerate(schedule(steps, length)[:-1]):
            x = (1 - t) * clean + t * noise(seed, step, clean.shape)
            clean = x - t * self.denoiser.run(None, {"x": x, "t": np.array([t]), **conditions})[0]
        return clean

    def decode(self, latent: NDArray[np.float32]) -> NDArray[np.int16]:
        """Each latent's sound comes from the first window in which it is furthest from the edges."""
        length = latent.shape[2]
        pcm = np.zeros((length + 1, SAMPLES_PER_LATENT, 2), np.int16)
        margins = np.full(length + 1, -1)
        for window in windows(length):
            places = np.array(window)
            piece = self.decoder.run(None, {"latent": latent.take(places, 2, mode="clip")})[0]
            margin = np.minimum(places - places[0], places[-1] - places)
            wins = margin > margins[places]
            pcm[places[wins]] = piece.reshape(-1, SAMPLES_PER_LATENT, 2)[wins]
            margins[places[wins]] = margin[wins]
        return pcm.reshape(-1, 2)

    def compose(self, prompt: str, seconds: float, seed: int, steps: int = 8) -> NDArray[np.int16]:
        """int16[frames, 2]"""
        return self.decode(self.sample(prompt, seconds, seed, steps))[: round(seconds * RATE)]
