#!/usr/bin/env python3
"""Times a Llama-3-8B-shaped model with random weights on a GPU, and prints Markdown tables.

Decoding and attention are bound by memory, so they are set against the bandwidth of a copy. Prefill is set
against transformers' Llama in bfloat16, in turns. The files take 20 GB, and are written if they are missing.
"""

import argparse
import json
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from harness import Comparison, output_of, print_heading, print_row
from server import PROMPT_IDS, complete, complete_whole, running
from zoo import random_folder, random_gguf

SHAPE = random_gguf.SHAPES["llama-8b"]
DECODE_CASES = [("q4_0", 1), ("q4_k_m", 1), ("tq2_0", 1), ("q4_0", 8), ("q4_0", 32), ("q4_0", 128)]
DECODE_PROMPT = 128
DECODE_STEPS = 128
PREFILL_PROMPTS = [512, 2048, 8192]
CROWD_CASES = [("q4_k_m", "model"), ("fp8", "fp8")]
CROWD_CLIENTS = 1024
CROWD_REQUESTS = 4096
SAMPLINGS = {
    "Greedy": {},
    "Temperature 1": {"temperature": 1.0},
    "And top-p 0.9": {"temperature": 1.0, "top_p": 0.9},
}
LONG_CONTEXT = 8192
LONG_BATCH = 32
GIGA = 1e9


def median_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure_copy() -> float:
    """Bytes read plus bytes written, each second."""
    copies = 20
    size = 1 << 30
    source = torch.randint(256, (size,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * copies * size / median_seconds(lambda: [target.copy_(source) for _ in range(copies)], 5)


def streamed_bytes(mix: str) -> int:
    """What a step reads of the file: all but the embedding."""
    total = 0
    for name, sizes, type_name in random_gguf.list_tensors(SHAPE, mix):
        kind = random_gguf.TYPES[type_name]
        if name != "token_embd.weight":
            total += math.prod(sizes) // kind.block_size * kind.block_bytes
    return total


class Doppio:
    def __init__(self, executable: Path, models: Path) -> None:
        self.executable = executable
        self.models = models

    def path_of(self, mix: str, shape: random_gguf.Shape = SHAPE) -> Path:
        suffix = "" if shape == SHAPE else "-cut"
        path = self.models / f"llama-8b{suffix}-{mix}{'' if mix == 'fp8' else '.gguf'}"
        if not path.exists():
            self.models.mkdir(parents=True, exist_ok=True)
            random_folder.write(path, shape) if mix == "fp8" else random_gguf.write(path, shape, mix)
        return path

    def serving(self, mix: str, *flags: object) -> list[object]:
        return [self.executable, "serve", self.path_of(mix), "--device=cuda", "--draft=none", *flags]

    def bench(self, mix: str, *flags: object, shape: random_gguf.Shape = SHAPE) -> Any:
        path = self.path_of(mix, shape)
        return json.loads(output_of(self.executable, "bench", path, "--device", "cuda", "--json", *flags))


def compare_decoding(doppio: Doppio, bandwidth: float) -> None:
    print_heading(
        "Decoding:", "Type", "Batch", "Tokens/s", "Over the first", "Weights GB/s", "Share of a copy"
    )
    rates = []
    for mix, batch in DECODE_CASES:
        flags = ["--prompt-tokens", DECODE_PROMPT, "--gen-tokens", DECODE_STEPS, "--batch", batch]
        rate = doppio.bench(mix, *flags)["decode_tps"]
        rates.append(rate)
        streamed = streamed_bytes(mix) * rate / batch
        Comparison(
            "GPU, a step of decode",
            f"llama-8b-{mix} x {batch}",
            1000 * batch / rate,
            {},
            streamed / bandwidth,
        ).record()
        print_row(
            mix,
            str(batch),
            f"{rate:.0f}",
            f"{rate / rates[0]:.2f}x",
            f"{streamed / GIGA:.0f}",
            f"{streamed / bandwidth:.0%}",
        )


def compare_serving(doppio: Doppio) -> None:
    """One client's whole requests, against decode alone. Random weights leave top-p most tokens."""
    print_heading("Through the server:", "Sampling", "Tokens/s", "Share of doppio bench")
    flags = ["--prompt-tokens", DECODE_PROMPT, "--gen-tokens", DECODE_STEPS]
    direct = doppio.bench("q4_k_m", *flags)["decode_tps"]
    with running(doppio.serving("q4_k_m")) as (port, _):
        for name, sampling in SAMPLINGS.items():

            def ask(sampling: dict[str, float] = sampling) -> None:
                complete(port, random.choices(PROMPT_IDS, k=DECODE_PROMPT), DECODE_STEPS, **sampling)

            rate = DECODE_STEPS / median_seconds(ask, 5)
            print_row(name, f"{rate:.0f}", f"{rate / direct:.0%}")


def serve_crowd(port: int, requests: int) -> float:
    """The generated tokens over the whole time, prompts included."""
    prompts = [random.choices(PROMPT_IDS, k=DECODE_PROMPT) for _ in range(requests)]
    with ThreadPoolExecutor(CROWD_CLIENTS) as clients:
        start = time.perf_counter()
        list(clients.map(lambda prompt: complete_whole(port, prompt, DECODE_STEPS), prompts))
        return requests * DECODE_STEPS / (time.perf_counter() - start)


def compare_crowds(doppio: Doppio) -> None:
    print_heading(f"{CROWD_CLIENTS} clients of the server:", "Weights", "Precision", "Generated tokens/s")
    room = [
        "--context",
        DECODE_PROMPT + DECODE_STEPS,
        "--cache-contexts",
        CROWD_CLIENTS,
        "--queue-limit",
        CROWD_CLIENTS,
    ]
    for mix, precision in CROWD_CASES:
        with running(doppio.serving(mix, "--precision", precision, *room)) as (port, _):
            serve_crowd(port, CROWD_CLIENTS)
            print_row(mix, precision, f"{serve_crowd(port, CROWD_REQUESTS):.0f}")


def make_peer() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=SHAPE.vocabulary,
        hidden_size=SHAPE.width,
        intermediate_size=SHAPE.feed_forward,
        num_hidden_layers=SHAPE.layers,
        num_attention_heads=SHAPE.heads,
        num_key_value_heads=SHAPE.kv_heads,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def measure_peer(peer: Any, tokens: int) -> float:
    prompt = torch.randint(SHAPE.vocabulary, (1, tokens), device="cuda")
    with torch.inference_mode():
        return tokens / median_seconds(lambda: peer(prompt, logits_to_keep=1), 5)


def compare_prefill(doppio: Doppio, rounds: int) -> None:
    print_heading("Prefill:", "Tokens", "PyTorch bf16 tokens/s", "doppio q4_0 tokens/s")
    peer = make_peer()
    for tokens in PREFILL_PROMPTS:
        theirs, ours = [], []
        for _ in range(rounds):
            theirs.append(measure_peer(peer, tokens))
            ours.append(
                doppio.bench("q4_0", "--prompt-tokens", tokens, "--gen-tokens", 0, "--runs", 5)["prefill_tps"]
            )
        other, own = statistics.median(theirs), statistics.median(ours)
        Comparison(
            "GPU q4_0, a token of prefill", f"llama-8b, {tokens}", 1000 / own, {"PyTorch": 1000 / other}
        ).record()
        print_row(str(tokens), f"{other:.0f}", f"{own:.0f} ({own / other:.2f}x)")


def compare_attention(doppio: Doppio, bandwidth: float) -> None:
    """One layer's step in a profile, which includes its launches and the wait for their end."""
    print_heading(
        f"Attention, {LONG_BATCH} sequences of {LONG_CONTEXT}:", "Cache", "ms", "GB/s", "Share of a copy"
    )
    depth = SHAPE.width // SHAPE.heads
    for cache, vector_bytes in {"fp16": 2 * depth, "int8": depth + 4}.items():
        with tempfile.NamedTemporaryFile(suffix=".json") as trace:
            flags = ["--prompt-tokens", LONG_CONTEXT, "--gen-tokens", 8, "--batch", LONG_BATCH, "--runs", 1]
            flags += ["--cache", cache, "--profile", trace.name]
            report = doppio.bench("q4_0", *flags, shape=replace(SHAPE, layers=1, vocabulary=1024))
        (step,) = (kernel for kernel in report["profile"] if kernel["op"] == "doppio.PagedAttention")
        seconds = step["total_ms"] / step["calls"] / 1000
        rate = LONG_BATCH * LONG_CONTEXT * SHAPE.kv_heads * 2 * vector_bytes / seconds
        Comparison(
            "GPU, a layer's attention", f"{cache} cache", 1000 * seconds, {}, rate / bandwidth
        ).record()
        print_row(cache, f"{1000 * seconds:.3f}", f"{rate / GIGA:.0f}", f"{rate / bandwidth:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the files are kept")
    parser.add_argument(
        "--doppio", type=Path, default=Path("build-cuda/bin/doppio"), help="the command to time"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="times that each runtime takes its turn at prefill"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")

    bandwidth = measure_copy()
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / GIGA:.0f} GB/s")
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}")
    doppio = Doppio(arguments.doppio, arguments.models)
    compare_decoding(doppio, bandwidth)
    compare_serving(doppio)
    compare_crowds(doppio)
    compare_attention(doppio, bandwidth)
    compare_prefill(doppio, arguments.rounds)


if __name__ == "__main__":
    main()
