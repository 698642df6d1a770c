#!/usr/bin/env python3
"""Times doppio's engines against PyTorch on a GPU, alternately, and prints a Markdown table.

PyTorch's time is the better of eager and torch.compile with CUDA graphs. Both runtimes keep their inputs and
outputs on the GPU, and wait for each run. A ratio is PyTorch's time over doppio's, so above 1 is a win.
An error is the distance of the worst output from PyTorch's in float32, over the length of that.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness import Comparison, output_of, print_heading, print_row
from zoo import architectures, diffusion, recent, speech, text, vision
from zoo.exporters import Exporter, Network, Positional, export
from zoo.recipe import Job

NETWORKS: dict[str, Callable[[Job], Network]] = {
    "resnet50": vision.resnet50,
    "bert_base": text.bert_base,
    "vit_b16": vision.vit_b16,
    "whisper_encoder": speech.whisper_encoder,
    "audio_dit": diffusion.audio_transformer,
    "mobilenetv2": vision.mobilenetv2,
    "minilm": text.minilm,
    **{name: build for name, (_, build) in architectures.NETWORKS.items()},
    **{name: build for name, (_, build, _) in recent.BUILDERS.items()},
}
DEFAULT_NETWORKS = list(NETWORKS)[:5]
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
WARM_UP_RUNS = 5


@dataclass(frozen=True)
class Result:
    theirs_ms: float
    ours_ms: float
    errors: tuple[float, ...]  # Of eager PyTorch, compiled PyTorch and doppio.
    compile_seconds: float
    build_seconds: float


def error_of(actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    pairs = zip(actual, expected, strict=True)
    return max(float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) for found, wanted in pairs)


def with_batch(network: Network, batch: int) -> Network:
    """Each row of a floating-point input is the first one at another scale."""
    scales = np.linspace(1, 0.5, batch, dtype=np.float32)
    feeds = {}
    for name, array in network.data_sets[0].items():
        rows = [array * scale if array.dtype == np.float32 else array for scale in scales]
        feeds[name] = np.concatenate(rows)
    return replace(network, data_sets=[feeds])


class Case:
    """One model at one batch size. It has a process to itself, which keeps PyTorch's compiled graph."""

    def __init__(self, name: str, batch: int, folder: Path, arguments: argparse.Namespace) -> None:
        self.folder = folder
        self.arguments = arguments
        folder.mkdir(parents=True, exist_ok=True)
        job = Job(folder / "model.onnx", arguments.offline, folder.joinpath)
        torch.manual_seed(0)
        self.network = with_batch(NETWORKS[name](job), batch)
        export(lambda _: self.network, Exporter(dynamic=False), job)
        for input_name, array in self.network.data_sets[0].items():
            np.save(folder / f"{input_name}.npy", array)

        self.eager = Positional(self.network).eval()
        self.use(torch.float32, tf32=False)
        self.expected = self.outputs_of(self.eager)
        self.use(DTYPES[arguments.precision], tf32=arguments.precision == "tf32")
        self.compiled = torch.compile(self.eager, mode="reduce-overhead", dynamic=False)
        self.outputs_of(self.eager)

        # Other cases compile meanwhile, so only this thread's own time counts. That is less than the wait.
        start = time.thread_time()
        self.outputs_of(self.compiled)
        self.compile_seconds = time.thread_time() - start
        torch.cuda.empty_cache()

    def use(self, dtype: torch.dtype, tf32: bool) -> None:
        torch.backends.cudnn.benchmark = dtype == DTYPES[self.arguments.precision]
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        self.eager.to("cuda", dtype, memory_format=torch.channels_last)
        inputs = [torch.tensor(array).cuda() for array in self.network.data_sets[0].values()]
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        self.inputs = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs]

    def outputs_of(self, forward: Callable[..., Any]) -> list[NDArray[Any]]:
        with torch.inference_mode():
            result = forward(*self.inputs)
            return [x.float().cpu().numpy() for x in (result if isinstance(result, tuple) else [result])]

    def time_pytorch(self, forward: Callable[..., Any]) -> float:
        times = []
        with torch.inference_mode():
            for _ in range(WARM_UP_RUNS + self.arguments.runs):
                start = time.perf_counter()
                forward(*self.inputs)
                torch.cuda.synchronize()
                times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times[WARM_UP_RUNS:])

    def doppio(self, command: str, *flags: object) -> Any:
        files = [f"{name}={self.folder}/{name}.npy" for name in self.network.data_sets[0]]
        device = ["--device", "cuda", "--precision", self.arguments.precision, "--engine-dir", self.folder]
        model = self.folder / "model.onnx"
        return json.loads(output_of(self.arguments.doppio, command, model, *files, *device, *flags, "--json"))

    def measure(self) -> Result:
        start = time.perf_counter()
        self.doppio("build", "--force")
        build_seconds = time.perf_counter() - start

        theirs, ours = [], []
        for _ in range(self.arguments.rounds):
            theirs.append(min(self.time_pytorch(self.eager), self.time_pytorch(self.compiled)))
            ours.append(self.doppio("bench", "--resident", "--runs", self.arguments.runs)["median_ms"])
        files = self.doppio("run", "--output-dir", self.folder / "outputs")["outputs"]
        outputs = [
            *map(self.outputs_of, (self.eager, self.compiled)),
            [np.load(file["file"]) for file in files],
        ]
        return Result(
            statistics.median(theirs),
            statistics.median(ours),
            tuple(error_of(found, self.expected) for found in outputs),
            self.compile_seconds,
            build_seconds,
        )


this_case: list[Case] = []


def prepare(name: str, batch: int, folder: Path, arguments: argparse.Namespace) -> None:
    # An earlier run's kernels would shorten the compilation.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=folder.parent)
    this_case.append(Case(name, batch, folder, arguments))


def measure() -> Result:
    return this_case[0].measure()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", default=DEFAULT_NETWORKS, help=f"recent, or any of {', '.join(NETWORKS)}"
    )
    parser.add_argument(
        "--doppio", type=Path, default=Path("build-cuda/bin/doppio"), help="the command to time"
    )
    parser.add_argument("--offline", action="store_true", help="use random weights and synthetic inputs")
    parser.add_argument("--precision", default="fp16", choices=DTYPES, help="of both runtimes")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64], help="the batch sizes")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    parser.add_argument("--runs", type=int, default=30, help="timed runs in one turn")
    parser.add_argument("--keep", type=Path, help="a folder to leave the models and their engines in")
    arguments = parser.parse_args()
    if arguments.names == ["recent"]:
        arguments.names = list(recent.BUILDERS)
    if unknown := {*arguments.names} - {*NETWORKS}:
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    return arguments


def compare(arguments: argparse.Namespace, root: Path) -> None:
    context = multiprocessing.get_context("spawn")
    cases = [(name, batch) for batch in arguments.batches for name in arguments.names]
    workers = {case: ProcessPoolExecutor(1, context) for case in cases}
    prepared = [
        workers[case].submit(prepare, *case, root / "{}-{}".format(*case), arguments) for case in cases
    ]
    for future in prepared:
        future.result()

    print(
        f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, median of {arguments.rounds} rounds"
    )
    for batch in arguments.batches:
        columns = [
            "PyTorch ms",
            "doppio ms",
            "Ratio",
            "Eager's error",
            "Compiled",
            "doppio's",
            "Compile s",
            "Build s",
        ]
        print_heading(f"In {arguments.precision}, at batch {batch}:", "Model", *columns)
        ratios = []
        for name in arguments.names:
            result = workers[name, batch].submit(measure).result()
            workers[name, batch].shutdown()
            ratios.append(result.theirs_ms / result.ours_ms)
            group = f"GPU {arguments.precision}, batch {batch}"
            Comparison(group, name, result.ours_ms, {"torch.compile": result.theirs_ms}).record()
            times = [f"{result.theirs_ms:.2f}", f"{result.ours_ms:.2f}", f"{ratios[-1]:.2f}x"]
            errors = [f"{error:.1e}" for error in result.errors]
            print_row(name, *times, *errors, f"{result.compile_seconds:.0f}", f"{result.build_seconds:.1f}")
        print_row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x", *[""] * 5)


def main() -> None:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        root.mkdir(parents=True, exist_ok=True)
        compare(arguments, root)


if __name__ == "__main__":
    main()
