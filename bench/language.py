#!/usr/bin/env python3
"""Times doppio against llama.cpp on the same GGUF files, alternately, and prints a Markdown table.

Prefill is 512 tokens, or 2048 on a GPU, and decode is 128, each from an empty context, as llama-bench
measures them. Above 1, a ratio is doppio's win.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub

from harness import Comparison, output_of, print_heading, print_row, run_probe
from zoo import random_gguf

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAMES = [f"{model}-{mix}" for model in ("smollm2", "llama-1b") for mix in random_gguf.MIXES]
NAMES += ["mixture-1b-q4_k_m", "hybrid-800m-q4_k_m"]
NAMES += [f"llama-1b-{mix}" for mix in random_gguf.IQ_MIXES + random_gguf.FLOAT_MIXES]
GPU_NAMES = ["llama-8b-q4_k_m", "gpt-oss-20b-mxfp4", "mixture-30b-q4_k_m", "hybrid-9b-q4_k_m"]
PEER = "llama.cpp"
PROMPT_TOKENS = {"cpu": 512, "cuda": 2048, "vulkan": 2048}
GEN_TOKENS = 128


@dataclass(frozen=True)
class Result:
    prefill: float
    decode: float
    peak_mb: float


def prepare(name: str, arguments: argparse.Namespace) -> Path:
    """SmolLM2's types are chosen by llama.cpp's quantiser."""
    path: Path = arguments.models / f"{name}.gguf"
    if path.exists():
        return path
    arguments.models.mkdir(exist_ok=True)
    model, _, mix = name.rpartition("-")
    if model in random_gguf.SHAPES and mix in random_gguf.EVERY_MIX:
        random_gguf.write(path, random_gguf.SHAPES[model], mix)
    elif name == "smollm2-q8_0":
        folder = huggingface_hub.snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
        output_of(arguments.doppio, "quantize", folder, path, "--type", "q8_0")
    elif model == "smollm2":
        source = prepare("smollm2-q8_0", arguments)
        output_of(arguments.llama_cpp / "llama-quantize", "--allow-requantize", source, path, mix)
    else:
        sys.exit(f"{path}: no such file")
    return path


def run_measured(*command: object) -> tuple[str, float]:
    """The output, and the peak resident memory in MiB."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed")
    return output, usage.ru_maxrss / 1024


def time_peer(path: Path, arguments: argparse.Namespace) -> Result:
    prompt = PROMPT_TOKENS[arguments.device]
    flags = ["-m", path, "-t", arguments.threads, "-p", prompt, "-n", GEN_TOKENS, "-r", 1, "-o", "json"]
    if arguments.device != "cpu":
        flags += ["-ngl", 999, "-fa", 1, "-ub", prompt]
    output, peak_mb = run_measured(arguments.llama_cpp / "llama-bench", *flags)
    prefill, decode = json.loads(output)
    return Result(prefill["avg_ts"], decode["avg_ts"], peak_mb)


def time_ours(path: Path, arguments: argparse.Namespace) -> Result:
    command = [arguments.doppio, "bench", path, "--threads", arguments.threads, "--runs", 1, "--json"]
    command += ["--device", arguments.device]
    prefill, prefill_mb = run_measured(
        *command, "--prompt-tokens", PROMPT_TOKENS[arguments.device], "--gen-tokens", 0
    )
    decode, decode_mb = run_measured(*command, "--prompt-tokens", 1, "--gen-tokens", GEN_TOKENS)
    return Result(
        json.loads(prefill)["prefill_tps"], json.loads(decode)["decode_tps"], max(prefill_mb, decode_mb)
    )


def median_of(results: tuple[Result, ...]) -> Result:
    return Result(
        *(statistics.median(getattr(result, name) for result in results) for name in vars(results[0]))
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="files under --models, made if missing")
    parser.add_argument(
        "--device", choices=PROMPT_TOKENS, default="cpu", help="which llama.cpp was built for"
    )
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder with llama-bench")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the GGUF files are kept")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    arguments = parser.parse_args()
    is_on_cpu = arguments.device == "cpu"
    names = arguments.names or (NAMES if is_on_cpu else GPU_NAMES)
    # A child's peak memory starts from its parent's, so this process must stay small.
    with ProcessPoolExecutor(1) as worker:
        paths = list(worker.map(partial(prepare, arguments=arguments), names))
    bandwidth = run_probe("read_bandwidth", [arguments.threads])[arguments.threads]

    title = f"Tokens a second on {arguments.threads} thread(s), median of {arguments.rounds} rounds"
    columns = ["Prefill: llama.cpp", "doppio", "Decode: llama.cpp", "doppio", "Share of the bandwidth"]
    print_heading(
        f"{title}; memory reads at {bandwidth} GB/s:", "Model", *columns, "MiB: llama.cpp", "doppio"
    )
    for path in paths:
        rounds = [(time_peer(path, arguments), time_ours(path, arguments)) for _ in range(arguments.rounds)]
        peer, ours = map(median_of, zip(*rounds, strict=True))
        weight_bytes = json.loads(output_of(arguments.doppio, "inspect", path, "--json"))["weight_bytes"]
        reads_all = is_on_cpu and not path.stem.startswith("mixture")
        share = ours.decode * weight_bytes / 1e9 / bandwidth if reads_all else 0
        group = f"CPU, {arguments.threads} threads, a token of" if is_on_cpu else "GPU, a token of"
        Comparison(f"{group} prefill", path.stem, 1000 / ours.prefill, {PEER: 1000 / peer.prefill}).record()
        Comparison(
            f"{group} decode", path.stem, 1000 / ours.decode, {PEER: 1000 / peer.decode}, share
        ).record()
        print_row(
            path.stem,
            f"{peer.prefill:.0f}",
            f"{ours.prefill:.0f} ({ours.prefill / peer.prefill:.2f}x)",
            f"{peer.decode:.1f}",
            f"{ours.decode:.1f} ({ours.decode / peer.decode:.2f}x)",
            f"{share:.0%}" if share else "",
            f"{peer.peak_mb:.0f}",
            f"{ours.peak_mb:.0f}",
        )


if __name__ == "__main__":
    main()
