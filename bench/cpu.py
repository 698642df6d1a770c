#!/usr/bin/env python3
"""Times doppio against ONNX Runtime on the CPU, alternately, and prints Markdown tables.

Every ratio is ONNX Runtime's figure over doppio's, so above 1 is doppio's win.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from arithmetic import count_flops
from harness import output_of, print_heading, print_row, run_probe

HERE = Path(__file__).resolve().parent
BENCHMARK_MODELS = ["resnet50", "mobilenetv2", "vit_b16", "bert_base", "minilm"]
PEER = "ONNX Runtime"
EXACT_PEER = "Its exact mode"
OURS = "doppio"
ENGINE = "Its engine"
METRICS = ("median_ms", "load_ms", "first_result_ms", "peak_rss_mb")

Measurement = dict[str, float]


@dataclass(frozen=True)
class Contender:
    name: str
    executable: Path
    device: str = "cpu"
    engine_dir: Path | None = None


def measure(
    folder: Path, threads: int, contenders: Sequence[Contender], arguments: argparse.Namespace
) -> dict[str, Measurement]:
    """Each round is one fresh process for each runtime. The result is the median over the rounds."""
    files = (folder / "test_data_set_0").glob("input_*.pb")
    inputs = sorted(files, key=lambda file: int(file.stem.removeprefix("input_")))
    peer_command = [
        sys.executable,
        HERE / "peer.py",
        folder,
        "--threads",
        threads,
        "--seconds",
        arguments.seconds,
    ]
    commands: dict[str, list[object]] = {}
    for contender in contenders:
        model = [folder / "model.onnx", *inputs, "--device", contender.device, "--threads", threads, "--json"]
        model += ["--engine-dir", contender.engine_dir] if contender.engine_dir else ["--no-engine"]
        if contender.engine_dir:
            output_of(contender.executable, "build", *model, "--force")
        commands[contender.name] = [contender.executable, "bench", *model]

    samples: dict[str, list[Measurement]] = {}
    for _ in range(arguments.rounds):
        peer = json.loads(output_of(*peer_command))
        samples.setdefault(PEER, []).append(peer)
        if arguments.exact_peer:
            samples.setdefault(EXACT_PEER, []).append(json.loads(output_of(*peer_command, "--exact")))
        for name, command in commands.items():
            samples.setdefault(name, []).append(json.loads(output_of(*command, "--runs", peer["runs"])))

    return {
        name: {metric: statistics.median(sample[metric] for sample in taken) for metric in METRICS}
        for name, taken in samples.items()
    }


def ratio(result: dict[str, Measurement], name: str, metric: str) -> float:
    return result[PEER][metric] / result[name][metric]


def comparison(result: dict[str, Measurement], name: str, metric: str, digits: int) -> str:
    return f"{result[name][metric]:.{digits}f} ({ratio(result, name, metric):.2f}x)"


def print_footprint(results: dict[str, dict[str, Measurement]]) -> None:
    print_heading(
        "Load to first result, and peak memory:",
        "Model",
        f"{PEER} ms",
        "doppio ms",
        f"{PEER} MiB",
        "doppio MiB",
    )
    for model, result in results.items():
        cells = []
        for metric in ("first_result_ms", "peak_rss_mb"):
            cells += [f"{result[PEER][metric]:.0f}", comparison(result, OURS, metric, 0)]
        print_row(model, *cells)


def print_engine_starts(results: dict[str, dict[str, Measurement]]) -> None:
    print_heading(
        "With an engine, in ms:", "Model", f"{PEER}'s load", "Load", "Its first result", "First result"
    )
    for model, result in results.items():
        cells = []
        for metric in ("load_ms", "first_result_ms"):
            cells += [f"{result[PEER][metric]:.0f}", comparison(result, ENGINE, metric, 1)]
        print_row(model, *cells)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=BENCHMARK_MODELS, help="folders under --models")
    parser.add_argument("--models", type=Path, default=Path("models"), help="export_models.py's output")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--also", type=Path, help="another build of the command, as one more column")
    parser.add_argument("--device", action="append", default=[], help="a back end, as one more column")
    parser.add_argument(
        "--exact-peer", action="store_true", help="ONNX Runtime without saturation, as a column"
    )
    parser.add_argument("--engine-dir", type=Path, help="build engines there, and time them as a column")
    parser.add_argument("--threads", default="1,2", help="thread counts")
    parser.add_argument("--rounds", type=int, default=5, help="times that each runtime takes its turn")
    parser.add_argument("--seconds", type=float, default=1.0, help="ONNX Runtime's timed runs in one turn")
    parser.add_argument("--quick", action="store_true", help="skip the answer check and the FMA peak")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    folders = [arguments.models / name for name in arguments.names]
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        sys.exit(f"{', '.join(missing)}: no such folder; bench/export_models.py makes the models")

    contenders = [Contender(OURS, arguments.doppio)]
    contenders += [Contender(device, arguments.doppio, device) for device in arguments.device]
    contenders += [Contender(str(arguments.also), arguments.also)] if arguments.also else []
    if arguments.engine_dir:
        contenders.append(Contender(ENGINE, arguments.doppio, engine_dir=arguments.engine_dir))
    names = [contender.name for contender in contenders] + ([EXACT_PEER] if arguments.exact_peer else [])
    thread_counts = [int(count) for count in arguments.threads.split(",")]

    peaks: dict[int, float] = {}
    flops: dict[Path, int] = {}
    if not arguments.quick:
        for contender in contenders:
            flags = ["--device", contender.device, "--scaled-tol", "1e-4"]
            output_of(contender.executable, "verify", *flags, *folders)
        peaks = run_probe("fma_peak", thread_counts)
        flops = {folder: count_flops(folder) for folder in folders}

    print(f"{PEER} {onnxruntime.__version__}, median of {arguments.rounds} rounds")
    for threads in thread_counts:
        title = f"Latency in ms with {threads} thread(s)"
        title += f"; the FMA peak is {peaks[threads]:.0f} GFLOP/s:" if peaks else ":"
        print_heading(title, "Model", PEER, *names, *(["doppio's share of the peak"] if peaks else []))

        results = {}
        for folder in folders:
            result = measure(folder, threads, contenders, arguments)
            results[folder.name] = result
            cells = [comparison(result, name, "median_ms", 2) for name in names]
            if peaks:
                cells.append(f"{flops[folder] / result[OURS]['median_ms'] / 1e6 / peaks[threads]:.0%}")
            print_row(folder.name, f"{result[PEER]['median_ms']:.2f}", *cells)

        ratios = [[ratio(result, name, "median_ms") for result in results.values()] for name in names]
        print_row("Geometric mean", "", *(f"{statistics.geometric_mean(column):.2f}x" for column in ratios))
        print_footprint(results)
        if arguments.engine_dir:
            print_engine_starts(results)


if __name__ == "__main__":
    main()
