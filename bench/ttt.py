#!/usr/bin/env python3
"""Times the decoding of ternary models that learn as they read: against PyTorch, and late in a long text.

PyTorch has the same layers, in float32 or bfloat16, whichever is faster. The weights are random.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

from harness import Comparison, output_of, print_heading, print_row
from zoo import ttt

SIZES = {"vocab_size": 32000, "hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
LAYERS = 12
KINDS = {"TTT-Linear": "ttt_linear", "Bit-TTT": "bit_ttt"}
SHORT, LONG = 100, 100_000
TOKENS = 128

# So small a model would show any other work that grows with the text.
EXAMPLE = Path(__file__).parents[1] / "examples/ternary_ttt.json"


def pack(config: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    """Writes model.gguf, with one step of training that changes nothing."""
    (scratch / "text.txt").write_text("A few words.")
    files = [config, scratch / "text.txt", "--output", scratch / "model.gguf"]
    output_of(arguments.doppio, "train", *files, "--ternary", "--optimizer=sgd", "--learning-rate=1e-30")


def time_pytorch(model: ttt.Model, dtype: torch.dtype) -> float:
    state: ttt.State = {}
    token = torch.zeros(1, dtype=torch.long)
    times = []
    model.to(dtype)
    with torch.inference_mode():
        for position in range(TOKENS):
            start = time.perf_counter()
            token = model.step(token, position, state).argmax(1)
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def run_doppio(scratch: Path, prompt: int, tokens: int, arguments: argparse.Namespace) -> tuple[float, float]:
    """A token's time in ms, and the peak memory in MB."""
    flags = ["--prompt-tokens", prompt, "--gen-tokens", tokens, "--runs=1", "--threads", arguments.threads]
    result = json.loads(output_of(arguments.doppio, "bench", scratch / "model.gguf", *flags, "--json"))
    return 1000 / result["decode_tps"], result["peak_rss_mb"]


def compare_with_pytorch(name: str, scratch: Path, arguments: argparse.Namespace) -> None:
    model = ttt.Model(SIZES | {"layer_types": [KINDS[name]] * LAYERS})
    (scratch / "config.json").write_text(json.dumps(model.config))
    pack(scratch / "config.json", scratch, arguments)
    rounds = [
        (
            run_doppio(scratch, SHORT, TOKENS, arguments)[0],
            time_pytorch(model, torch.float32),
            time_pytorch(model, torch.bfloat16),
        )
        for _ in range(arguments.rounds)
    ]
    ours, *peers = map(statistics.median, zip(*rounds, strict=True))
    row = Comparison(f"Ternary decoding, {arguments.threads} threads", name, ours, {"PyTorch": min(peers)})
    print_row(name, *(f"{taken:.2f}" for taken in (ours, *peers)), f"{row.ratio:.2f}x")
    row.record()


def compare_lengths(scratch: Path, arguments: argparse.Namespace) -> None:
    pack(EXAMPLE, scratch, arguments)
    rounds = [
        [run_doppio(scratch, length, 8 * TOKENS, arguments) for length in (SHORT, LONG)]
        for _ in range(arguments.rounds)
    ]
    print_heading("The example's model.", "After tokens", "A token's time, ms", "Peak memory, MB")
    for length, results in zip((SHORT, LONG), zip(*rounds, strict=True), strict=True):
        taken, memory = map(statistics.median, zip(*results, strict=True))
        print_row(length, f"{taken:.4f}", f"{memory:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print_heading("A token's time in ms.", "Layers", "doppio", "PyTorch, float32", "bfloat16", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in KINDS:
            compare_with_pytorch(name, Path(scratch), arguments)
        compare_lengths(Path(scratch), arguments)


if __name__ == "__main__":
    main()
