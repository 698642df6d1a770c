#!/usr/bin/env python3
"""Times doppio against ONNX Runtime on Stable Audio 3's small model with random weights, alternately.

Both are loaded and warm, and go from a prompt to samples in memory. ONNX Runtime always runs on the CPU, so
on a GPU it only checks the sound. Above 1, a ratio is doppio's win.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import doppio
from harness import Comparison, print_heading, print_row
from zoo.stable_audio_peer import Pipeline

PROMPT = "A slow piano over soft rain, 70 BPM"
DENOISERS = {"float16": "sa3-sm-music/dit_fp16.onnx", "float32": "sa3-sm-music/dit.onnx"}
GPU_RUNS = 20


def prepare(folder: Path, graphs: str) -> None:
    if (folder / "same-s/dec_bf16.onnx").exists():
        return
    import torch

    from zoo import stable_audio

    stable_audio.write(folder, stable_audio.SMALL, getattr(torch, graphs))


def timed(compose: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    sound = compose()
    return 1000 * (time.perf_counter() - start), sound


def compare(graphs: str, arguments: argparse.Namespace) -> None:
    folder = arguments.models / f"stable-audio-{graphs}"
    prepare(folder, graphs)
    on_cpu = arguments.device == "cpu"
    peer = Pipeline(folder / DENOISERS[graphs], folder / "same-s/dec_bf16.onnx", arguments.threads)
    theirs = partial(peer.compose, PROMPT, arguments.seconds, 0)
    # One step meets every shape, and so warms a runtime up.
    expected = theirs(steps=1) if on_cpu else theirs()

    for precision in arguments.precisions.split(","):
        options: Any = {"precision": None if precision == "model" else precision}
        composer = doppio.load_composer(folder, device=arguments.device, threads=arguments.threads, **options)
        ours = partial(composer.compose, PROMPT, seconds=arguments.seconds, seed=0)
        ours(steps=1)
        our_times, peer_times = [], []
        for _ in range(arguments.rounds * (1 if on_cpu else GPU_RUNS)):
            spent, sound = timed(ours)
            our_times.append(spent)
            if on_cpu:
                spent, expected = timed(theirs)
                peer_times.append(spent)

        place = f"CPU, {arguments.threads} threads" if on_cpu else "GPU"
        result = Comparison(
            f"{place}, {arguments.seconds} s of sound",
            f"{graphs} graphs, precision {precision}",
            statistics.median(our_times),
            {"ONNX Runtime": statistics.median(peer_times)} if on_cpu else {},
        )
        result.record()
        ratio = [f"{result.peers_ms[result.peer]:.0f}", f"{result.ratio:.2f}x"] if on_cpu else ["", ""]
        difference = np.std(sound.T * 32768 - expected) / np.std(expected)
        print_row(graphs, precision, f"{result.ours_ms:.1f}", *ratio, f"{difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "graphs", nargs="*", default=list(DENOISERS), help="the encoder's and denoiser's type"
    )
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the models are kept")
    parser.add_argument("--device", default="cpu", help="doppio's")
    parser.add_argument("--precisions", default="model", help="doppio's, with commas between them")
    parser.add_argument("--seconds", type=int, default=30, help="of sound")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    arguments = parser.parse_args()

    title = f"{arguments.seconds} s of sound on {arguments.device}, with {arguments.threads} thread(s):"
    print_heading(
        title, "Graphs", "Precision", "doppio, ms", "ONNX Runtime, ms", "Ratio", "Relative difference"
    )
    for graphs in arguments.graphs:
        compare(graphs, arguments)


if __name__ == "__main__":
    main()
