#!/usr/bin/env python3
"""Times doppio against ONNX Runtime, OpenVINO and ncnn on the CPU, alternately, and prints Markdown tables.

Every ratio is ONNX Runtime's figure over another's, so above 1 is the other's win.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import math
import shutil
import statistics
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from arithmetic import count_flops
from harness import Comparison, output_of, print_heading, print_row, run_probe
from zoo.recipe import read_feeds

HERE = Path(__file__).resolve().parent
FAMILIES = {
    "convolutional": [
        "resnet50",
        "mobilenetv2",
        "convnext",
        "densenet",
        "efficientnet",
        "regnet",
        "deeplab",
        "yolo",
    ],
    "transformers": ["vit_b16", "bert_base", "minilm", "swin"],
    "recurrent": ["lstm"],
}
MODELS = [name for names in FAMILIES.values() for name in names]
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}
PEER = PEERS["onnxruntime"]
OURS = "doppio"
ENGINE = "Its engine"
METRICS = ("median_ms", "load_ms", "first_result_ms", "peak_rss_mb")
# Over an output's largest magnitude. A peer that is further off has not run the same model.
TOLERANCE = 1e-4
PEER_TOLERANCE = 1e-2

Command = list[object]
Result = dict[str, dict[str, float]]


def convert_for_ncnn(folder: Path) -> None:
    """pnnx writes beside its input, so it gets a copy. Its failure shows when ncnn runs."""
    target = folder / "ncnn"
    if target.exists():
        return
    target.mkdir()
    for path in folder.glob("model.onnx*"):
        shutil.copy(path, target)
    types = {"float32": "f32", "int64": "i64"}
    feeds = read_feeds(folder / "test_data_set_0").values()
    shapes = ",".join(f"[{','.join(map(str, array.shape))}]{types[array.dtype.name]}" for array in feeds)
    package = importlib.util.find_spec("pnnx")
    if package is not None and package.origin is not None:
        command = [
            str(Path(package.origin).with_name("pnnx")),
            "model.onnx",
            f"inputshape={shapes}",
            "fp16=0",
        ]
        subprocess.run(command, cwd=target, capture_output=True, check=False)
    for path in target.iterdir():
        if path.is_file() and not path.name.startswith("model.ncnn."):
            path.unlink()


def peer_commands(folder: Path, threads: int, arguments: argparse.Namespace) -> dict[str, Command]:
    flags = [folder, "--threads", threads, "--seconds", arguments.seconds, "--precision", arguments.precision]
    commands = {PEERS[peer]: [sys.executable, HERE / "peer.py", peer, *flags] for peer in arguments.peers}
    if arguments.exact_peer:
        commands["Its exact mode"] = [*commands[PEER], "--exact"]
    return commands


def own_commands(folder: Path, threads: int, arguments: argparse.Namespace) -> dict[str, Command]:
    files = (folder / "test_data_set_0").glob("input_*.pb")
    inputs = sorted(files, key=lambda file: int(file.stem.removeprefix("input_")))
    model: Command = [folder / "model.onnx", *inputs, "--threads", threads, "--json"]
    model += ["--precision", "bf16"] if arguments.precision == "bf16" else []
    commands = {OURS: [arguments.doppio, "bench", *model, "--no-engine"]}
    commands |= {device: [*commands[OURS], "--device", device] for device in arguments.device}
    if arguments.also:
        commands[str(arguments.also)] = [arguments.also, *commands[OURS][1:]]
    if arguments.engine_dir:
        output_of(arguments.doppio, "build", *model, "--engine-dir", arguments.engine_dir, "--force")
        commands[ENGINE] = [arguments.doppio, "bench", *model, "--engine-dir", arguments.engine_dir]
    return commands


class Peer:
    """A process of peer.py."""

    def __init__(self, command: Command, stack: ExitStack, is_quiet: bool) -> None:
        self.process = stack.enter_context(
            subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if is_quiet else None,
                bufsize=0,
            )
        )

    def take_turn(self) -> dict[str, float] | None:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        return next((json.loads(line) for line in self.process.stdout if line.startswith(b"{")), None)


def measure(folder: Path, threads: int, arguments: argparse.Namespace) -> Result:
    """In a round each runtime takes a turn. The result is the median over the rounds."""
    ours = own_commands(folder, threads, arguments)
    tolerance = PEER_TOLERANCE if arguments.precision == "fp32" and folder.name in MODELS else math.inf
    samples: dict[str, list[dict[str, float]]] = {}
    with ExitStack() as stack:
        peers: dict[str, Peer] = {}
        commands = peer_commands(folder, threads, arguments)
        for _ in range(arguments.rounds):
            for name, command in list(commands.items()):
                peers[name] = peers.get(name) or Peer(command, stack, is_quiet=name != PEER)
                sample = peers[name].take_turn()
                if sample is not None and (name == PEER or sample["error"] <= tolerance):
                    samples.setdefault(name, []).append(sample)
                elif name == PEER:
                    sys.exit(f"{folder}: {PEER} failed")
                else:
                    del commands[name]
            runs = samples[PEER][-1]["runs"]
            for name, command in ours.items():
                samples.setdefault(name, []).append(json.loads(output_of(*command, "--runs", runs)))

    return {
        name: {metric: statistics.median(sample[metric] for sample in taken) for metric in METRICS}
        for name, taken in samples.items()
    }


def cell(result: Result, name: str, metric: str, digits: int) -> str:
    if name not in result:
        return "fails"
    return f"{result[name][metric]:.{digits}f} ({result[PEER][metric] / result[name][metric]:.2f}x)"


def print_pairs(title: str, results: dict[str, Result], name: str, metrics: dict[str, str]) -> None:
    print_heading(title, "Model", *(f"{who}: {what}" for what in metrics.values() for who in (PEER, name)))
    for model, result in results.items():
        pairs = [(f"{result[PEER][metric]:.0f}", cell(result, name, metric, 1)) for metric in metrics]
        print_row(model, *(text for pair in pairs for text in pair))


def record(model: str, threads: int, result: Result, share: float | None, precision: str) -> None:
    if model.endswith("-qdq"):
        precision, family = "int8", "QDQ models"
    else:
        family = next((family for family, names in FAMILIES.items() if model in names), "other models")
    peers = {name: result[name]["median_ms"] for name in PEERS.values() if name in result}
    group = f"CPU {precision}, {threads} thread{'s' * (threads > 1)}, {family}"
    Comparison(group, model, result[OURS]["median_ms"], peers, share).record()


def compare(threads: int, flops: dict[Path, int], peak: float | None, arguments: argparse.Namespace) -> None:
    results: dict[str, Result] = {}
    names: list[str] = []
    for folder in arguments.folders:
        result = results[folder.name] = measure(folder, threads, arguments)
        if not names:
            peers = list(peer_commands(folder, threads, arguments))[1:]
            names = [*(name for name in result if name not in (PEER, *peers)), *peers]
            title = f"Latency in ms with {threads} thread(s)"
            title += f"; the FMA peak is {peak:.0f} GFLOP/s:" if peak else ":"
            print_heading(title, "Model", PEER, *names, "doppio's share of the peak")
        share = flops[folder] / result[OURS]["median_ms"] / 1e6 / peak if peak else None
        cells = [cell(result, name, "median_ms", 2) for name in names]
        print_row(folder.name, f"{result[PEER]['median_ms']:.2f}", *cells, f"{share:.0%}" if share else "")
        record(folder.name, threads, result, share, arguments.precision)

    print_pairs("Starting:", results, OURS, {"first_result_ms": "ms to a result", "peak_rss_mb": "peak MiB"})
    if arguments.engine_dir:
        print_pairs(
            "With an engine:", results, ENGINE, {"load_ms": "load ms", "first_result_ms": "ms to a result"}
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=MODELS, help="folders under --models")
    parser.add_argument("--models", type=Path, default=Path("models"), help="export_models.py's output")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--also", type=Path, help="another build of the command, as one more column")
    parser.add_argument("--device", action="append", default=[], help="a back end, as one more column")
    parser.add_argument("--peers", default="openvino,ncnn", help="those beside ONNX Runtime; may be empty")
    parser.add_argument(
        "--precision", choices=["fp32", "bf16"], default="fp32", help="doppio's and OpenVINO's"
    )
    parser.add_argument(
        "--exact-peer", action="store_true", help="ONNX Runtime without saturation, as a column"
    )
    parser.add_argument("--engine-dir", type=Path, help="build engines there, and time them as a column")
    parser.add_argument("--threads", default="1,2", help="thread counts")
    parser.add_argument("--rounds", type=int, default=5, help="times that each runtime takes its turn")
    parser.add_argument("--seconds", type=float, default=0.2, help="a peer's timed runs in one turn")
    parser.add_argument("--quick", action="store_true", help="skip the answer check and the FMA peak")
    arguments = parser.parse_args()

    arguments.peers = ["onnxruntime", *filter(None, arguments.peers.split(","))]
    for peer in arguments.peers:
        if peer not in PEERS or importlib.util.find_spec(peer) is None:
            parser.error(f"{peer} is not an installed peer; requirements/bench.txt lists them")
    arguments.folders = [arguments.models / name for name in arguments.names]
    if missing := [str(folder) for folder in arguments.folders if not folder.is_dir()]:
        parser.error(f"{', '.join(missing)}: no such folder; bench/export_models.py makes the models")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    thread_counts = [int(count) for count in arguments.threads.split(",")]
    for folder in arguments.folders if "ncnn" in arguments.peers else []:
        convert_for_ncnn(folder)

    peaks: dict[int, float] = {}
    flops: dict[Path, int] = {}
    if not arguments.quick:
        for device in ["cpu", *arguments.device]:
            output_of(
                arguments.doppio, "verify", "--device", device, "--scaled-tol", TOLERANCE, *arguments.folders
            )
        peaks = run_probe("fma_peak", thread_counts)
        flops = {folder: count_flops(folder) for folder in arguments.folders}

    versions = [f"{PEERS[peer]} {importlib.metadata.version(peer)}" for peer in arguments.peers]
    print(f"{', '.join(versions)}; median of {arguments.rounds} rounds")
    for threads in thread_counts:
        compare(threads, flops, peaks.get(threads), arguments)


if __name__ == "__main__":
    main()
