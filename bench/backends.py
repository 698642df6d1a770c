#!/usr/bin/env python3
"""Times one of doppio's GPU back ends against another, alternately, and prints a Markdown table.

ONNX models run from engines, with their tensors on the GPU if both back ends allow that. A language model has
a prompt of 2048 tokens, and decodes 128 after one of 128. Above 1, a ratio is the first back end's win.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import Comparison, output_of, print_heading, print_row
from zoo import random_gguf

SHAPES = {
    "resnet50": "pixels={0}x3x224x224",
    "bert_base": "input_ids={0}x128,attention_mask={0}x128,token_type_ids={0}x128",
}
LANGUAGE_CASES = {"prefill": (2048, 0), "decode": (128, 128)}


def compare(case: str, milliseconds_on: Callable[[str], float], arguments: argparse.Namespace) -> None:
    rounds = [
        [milliseconds_on(device) for device in (arguments.device, arguments.peer)]
        for _ in range(arguments.rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    Comparison(f"GPU, {arguments.device}", case, ours, {arguments.peer: theirs}).record()
    print_row(case, f"{theirs:.3g}", f"{ours:.3g} ({theirs / ours:.2f}x)")


def compare_onnx(name: str, batch: int, arguments: argparse.Namespace) -> None:
    """OpenCL computes only in float32, and its tensors come from the host."""
    is_with_opencl = any(device.startswith("opencl") for device in (arguments.device, arguments.peer))
    with tempfile.TemporaryDirectory() as engines:

        def command(verb: str, device: str) -> list[object]:
            precision = "fp32" if device.startswith("opencl") else arguments.precision
            flags = ["--device", device, "--precision", precision, "--shape", SHAPES[name].format(batch)]
            return [
                arguments.doppio,
                verb,
                arguments.models / name / "model.onnx",
                *flags,
                "--engine-dir",
                engines,
            ]

        def milliseconds_on(device: str) -> float:
            flags = ["--runs", 30, "--json", *([] if is_with_opencl else ["--resident"])]
            return float(json.loads(output_of(*command("bench", device), *flags))["median_ms"])

        for device in (arguments.device, arguments.peer):
            output_of(*command("build", device))
        compare(f"{name} x {batch}", milliseconds_on, arguments)


def compare_language(name: str, phase: str, arguments: argparse.Namespace) -> None:
    path = arguments.models / f"{name}.gguf"
    if not path.exists():
        shape, _, mix = name.rpartition("-")
        random_gguf.write(path, random_gguf.SHAPES[shape], mix)
    prompt, generated = LANGUAGE_CASES[phase]

    def milliseconds_on(device: str) -> float:
        flags = ["--device", device, "--prompt-tokens", prompt, "--gen-tokens", generated, "--json"]
        return 1000 / float(json.loads(output_of(arguments.doppio, "bench", path, *flags))[f"{phase}_tps"])

    compare(f"{name}, a token of {phase}", milliseconds_on, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=[*SHAPES, "llama-8b-q4_k_m"], help="models")
    parser.add_argument("--device", default="vulkan", help="the back end to time")
    parser.add_argument("--peer", default="cuda", help="the one to time it against")
    parser.add_argument("--precision", default="fp16", help="of the ONNX models")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where export_models.py put them")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--rounds", type=int, default=3, help="times that each back end takes its turn")
    arguments = parser.parse_args()

    print_heading(
        f"Milliseconds, median of {arguments.rounds} rounds:", "Work", arguments.peer, arguments.device
    )
    for name in arguments.names:
        if name in SHAPES:
            for batch in (1, 32):
                compare_onnx(name, batch, arguments)
        else:
            for phase in LANGUAGE_CASES:
                compare_language(name, phase, arguments)


if __name__ == "__main__":
    main()
