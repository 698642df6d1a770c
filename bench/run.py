#!/usr/bin/env python3
"""Runs every benchmark that this machine can, and prints one table. Their own tables go to stderr."""

import argparse
import importlib.util
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from chart import draw_chart
from harness import RESULTS_VARIABLE, Comparison, output_of, print_heading, print_row

HERE = Path(__file__).resolve().parent
SUITES = [
    "cpu",
    "cpu-recent",
    "cpu-bf16",
    "cpu-int8",
    "stand-in",
    "language",
    "server",
    "embed",
    "transcribe",
    "speak",
    "compose",
    "train",
    "ttt",
    "gpu",
    "gpu-recent",
    "gpu-language",
    "gpu-llama-cpp",
    "gpu-compose",
    "gpu-train",
    "gpu-vulkan",
]
INT8_MODELS = ["resnet50-qdq", "mobilenetv2-qdq", "bert_base-qdq"]
RECENT_MODELS = [
    "mobilenetv4",
    "efficientvit",
    "fastvit",
    "mobilevit",
    "convnextv2",
    "segformer",
    "depth_anything",
    "deberta",
    "modernbert",
    "conformer",
    "hifigan",
    "moonshine",
]
BFLOAT16_FLAGS = ["--precision", "bf16", "--peers", "openvino", "--quick"]

Command = list[object]


def plan(suite: str, arguments: argparse.Namespace) -> list[Command] | str:
    """The scripts that a suite runs, or why it cannot."""
    info = json.loads(output_of(arguments.doppio, "info", "--json"))
    devices = [device["name"] for device in info["devices"] if device["available"]]
    if suite.startswith("gpu") and not any(name.startswith("cuda") for name in devices):
        return "there is no GPU"
    if suite == "gpu-vulkan" and not any(name.startswith("vulkan") for name in devices):
        return "there is no Vulkan device"
    if suite == "cpu-bf16" and "avx512bf16" not in info["cpu"]["features"]:
        return "the CPU has neither AVX-512 BF16 nor AMX"
    if suite in ("language", "server") and arguments.llama_cpp is None:
        return "--llama-cpp was not given"
    if suite == "gpu-llama-cpp" and arguments.llama_cpp_cuda is None:
        return "--llama-cpp-cuda was not given"
    if suite == "transcribe" and arguments.whisper_cpp is None:
        return "--whisper-cpp was not given"
    if suite == "stand-in" and not all(map(importlib.util.find_spec, ("doppio", "magika"))):
        return "doppio's Python module or requirements/programs.txt is not installed"
    if suite == "speak" and not all(map(importlib.util.find_spec, ("doppio", "piper"))):
        return "doppio's Python module or piper-tts is not installed"
    if suite.endswith("compose") and not importlib.util.find_spec("doppio"):
        return "doppio's Python module is not installed"
    if suite == "server" and not info["use"]["server"]:
        return "the build has no server"

    ours: Command = ["--doppio", arguments.doppio, "--rounds", arguments.rounds]
    models: Command = ["--models", arguments.models]
    offline = ["--offline"] if arguments.offline else []
    export: Command = ["export_models.py", "--output", arguments.models, *offline]
    cpu: Command = ["cpu.py", *ours, *models, "--threads", arguments.threads]
    most: Command = ["--threads", max(map(int, arguments.threads.split(",")))]
    llama: Command = [*ours, *most, "--llama-cpp", arguments.llama_cpp]
    compose: Command = ["composition.py", *most, *models, "--rounds", arguments.rounds]
    suites: dict[str, list[Command]] = {
        "cpu": [[*export, "benchmark", "general"], cpu],
        "cpu-recent": [[*export, "recent"], [*cpu, *RECENT_MODELS, "--peers", ""]],
        "cpu-bf16": [[*export, "benchmark", "general"], [*cpu, *BFLOAT16_FLAGS]],
        "cpu-int8": [[*export, *INT8_MODELS], [*cpu, *INT8_MODELS, "--quick", "--peers", ""]],
        "stand-in": [["stand_in.py", "--threads", arguments.threads, "--rounds", arguments.rounds]],
        "language": [["language.py", *llama, *models]],
        "server": [["server.py", *llama, arguments.models / "smollm2-q8_0.gguf"]],
        "embed": [["embedding.py", *ours, *most]],
        "transcribe": [["transcription.py", *ours, *most, *models, "--whisper-cpp", arguments.whisper_cpp]],
        "speak": [["speech.py", *most, "--rounds", arguments.rounds]],
        "compose": [compose],
        "gpu-compose": [[*compose, "float16", "--device", "cuda", "--precisions", "model,tf32,bf16"]],
        "train": [["train.py", *ours, *most]],
        "ttt": [["ttt.py", *ours, *most]],
        "gpu": [["gpu.py", *ours, *offline]],
        "gpu-recent": [["gpu.py", "recent", *ours, *offline, "--batches", 32]],
        "gpu-language": [["gpu_language.py", *ours, *models]],
        "gpu-llama-cpp": [
            [
                "language.py",
                *ours,
                *most,
                *models,
                "--device",
                "cuda",
                "--llama-cpp",
                arguments.llama_cpp_cuda,
            ]
        ],
        "gpu-train": [
            ["train.py", *ours, "--device", "cuda", "--images", 128, "--sequences", 8, "--length", 512]
        ],
        "gpu-vulkan": [[*export, "resnet50", "bert_base"], ["backends.py", *ours, *models]],
    }
    return suites[suite]


def run_suites(results: Path, arguments: argparse.Namespace) -> list[str]:
    """Returns those that failed."""
    failed = []
    environment = os.environ | {RESULTS_VARIABLE: str(results)}
    for suite in arguments.suites or SUITES:
        commands = plan(suite, arguments)
        if isinstance(commands, str):
            print(f"Skipping {suite}: {commands}.", file=sys.stderr)
            continue
        for script, *flags in commands:
            command = [sys.executable, str(HERE / str(script)), *map(str, flags)]
            print(shlex.join(command), file=sys.stderr)
            if subprocess.run(command, env=environment, stdout=sys.stderr, check=False).returncode != 0:
                failed.append(suite)
                break
    return failed


def read_groups(results: Path) -> dict[str, list[Comparison]]:
    """A case that was measured again has its latest figures."""
    groups: dict[str, dict[str, Comparison]] = {}
    for line in results.read_text().splitlines():
        row = Comparison(**json.loads(line))
        groups.setdefault(row.group, {})[row.case] = row
    return {group: list(rows.values()) for group, rows in groups.items()}


def figure(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def print_group(group: str, rows: Sequence[Comparison]) -> None:
    if not rows[0].peers_ms:
        print_row(f"**{group}**", *[""] * 6)
        for row in rows:
            print_row(row.case, figure(row.ours_ms), *[""] * 4, f"{row.share:.0%}")
        return

    mean = statistics.geometric_mean(row.ratio for row in rows)
    best = statistics.geometric_mean(min(row.peers_ms.values()) / row.ours_ms for row in rows)
    has_more = any(len(row.peers_ms) > 1 for row in rows)
    print_row(f"**{group}**", "", rows[0].peer, f"**{mean:.2f}x**", "", f"**{best:.2f}x**" * has_more, "")
    for row in rows:
        others = [f"{name} {figure(time)}" for name, time in row.peers_ms.items() if name != row.peer]
        print_row(
            row.case,
            figure(row.ours_ms),
            figure(row.peers_ms[row.peer]),
            f"{row.ratio:.2f}x",
            ", ".join(others),
            f"{min(row.peers_ms.values()) / row.ours_ms:.2f}x" * has_more,
            f"{row.share:.0%}" if row.share else "",
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all, if none is named")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the models are kept")
    parser.add_argument("--llama-cpp", type=Path, help="the folder with llama-bench and llama-server")
    parser.add_argument("--llama-cpp-cuda", type=Path, help="the folder with a CUDA build's llama-bench")
    parser.add_argument("--whisper-cpp", type=Path, help="the folder with whisper-cli and whisper-quantize")
    parser.add_argument("--threads", default=f"1,{len(os.sched_getaffinity(0))}", help="thread counts")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    parser.add_argument("--offline", action="store_true", help="export the ONNX models with random weights")
    parser.add_argument(
        "--results", type=Path, help="a file of JSON lines to add to; the table shows all of it"
    )
    parser.add_argument("--show", action="store_true", help="run nothing, and show --results")
    parser.add_argument("--chart", type=Path, help="draw each group's ratios in this SVG file")
    arguments = parser.parse_args()
    if unknown := {*arguments.suites} - {*SUITES}:
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")
    if arguments.show and not (arguments.results and arguments.results.exists()):
        parser.error("--show needs --results, and that file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        results = arguments.results or Path(scratch, "results.jsonl")
        results.touch()
        failed = [] if arguments.show else run_suites(results, arguments)
        groups = read_groups(results)

    columns = ["doppio", "Peer", "Ratio", "Other peers", "To the best", "Of the limit"]
    print_heading("Times in ms; a bold ratio is its group's geometric mean.", "Case", *columns)
    for group, rows in groups.items():
        print_group(group, rows)
    compared = {group: rows for group, rows in groups.items() if rows[0].peers_ms}
    if arguments.chart and compared:
        arguments.chart.write_text(draw_chart(compared))
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
