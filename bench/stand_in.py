#!/usr/bin/env python3
"""Times doppio.compat against ONNX Runtime, alternately in one process, as a Python program calls them.

A ratio above 1 is doppio's win.
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from doppio import compat
from harness import Comparison, print_heading, print_row
from peer import take_turn
from zoo.packages import PACKAGES, TREES, Workload

PEER = "ONNX Runtime"
GROUPS = {"packages' models": PACKAGES, "tree ensembles": TREES}


def open_session(runtime: Any, workload: Workload, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return runtime.InferenceSession(workload.model, options, ["CPUExecutionProvider"])


def measure(name: str, workload: Workload, threads: int, arguments: argparse.Namespace) -> list[float]:
    """ONNX Runtime's milliseconds, then doppio's: each the median of its turns' medians."""
    runs = [workload.prepare(each, open_session(each, workload, threads)) for each in (onnxruntime, compat)]
    expected, actual = (run() for run in runs)
    if workload.tolerance is not None:
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if not error <= workload.tolerance:
            sys.exit(f"{name}: the results differ by {error:.2g} of the largest")
    rounds = [
        [statistics.median(take_turn(run, arguments.seconds)) for run in runs]
        for _ in range(arguments.rounds)
    ]
    return [1000 * statistics.median(turns) for turns in zip(*rounds, strict=True)]


def compare(group: str, names: list[str], threads: int, arguments: argparse.Namespace) -> None:
    title = f"CPU, {threads} thread{'s' * (threads > 1)}, {group}"
    print_heading(f"{title}, in ms:", "Model", PEER, "doppio", "Ratio")
    ratios = []
    for name in names:
        theirs, ours = measure(name, GROUPS[group][name](arguments.scratch), threads, arguments)
        Comparison(title, name, ours, {PEER: theirs}).record()
        ratios.append(theirs / ours)
        print_row(name, f"{theirs:.3f}", f"{ours:.3f}", f"{ratios[-1]:.2f}x")
    print_row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=[*PACKAGES, *TREES], help="the workloads")
    parser.add_argument("--scratch", type=Path, default=Path("models/stand-in"), help="for models made here")
    parser.add_argument("--threads", default="1,2", help="thread counts")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    parser.add_argument("--seconds", type=float, default=0.2, help="timed runs in one turn")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*PACKAGES, *TREES}:
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if "doppio" in onnxruntime.__version__:
        parser.error("the installed onnxruntime is doppio's stand-in; the peer must be the real one")

    arguments.scratch.mkdir(parents=True, exist_ok=True)
    print(f"{PEER} {onnxruntime.__version__}; median of {arguments.rounds} rounds")
    for threads in map(int, arguments.threads.split(",")):
        for group, workloads in GROUPS.items():
            if names := [name for name in arguments.names if name in workloads]:
                compare(group, names, threads, arguments)


if __name__ == "__main__":
    main()
