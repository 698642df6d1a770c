#!/usr/bin/env python3
"""Times doppio against eager PyTorch on a GPU at batch 1, alternately, and prints a Markdown table.

Each ratio is PyTorch's time over doppio's, so above 1 is doppio's win. doppio's time includes copying the
inputs to the GPU and the outputs back. PyTorch's does not: its tensors stay there.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from cpu import output_of, print_heading, print_row
from zoo import text, vision
from zoo.exporters import Network
from zoo.recipe import Job, read_feeds

NETWORKS: dict[str, Callable[[Job], Network]] = {
    "resnet50": vision.resnet50,
    "mobilenetv2": vision.mobilenetv2,
    "vit_b16": vision.vit_b16,
    "bert_base": text.bert_base,
    "minilm": text.minilm,
}
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
WARM_UP_RUNS = 5


def time_pytorch(network: Network, folder: Path, precision: str, runs: int) -> float:
    """The median in ms. Images and their weights are tried in both memory layouts, and the faster counts."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = DTYPES[precision]
    inputs = [torch.tensor(array).cuda() for array in read_feeds(folder / "test_data_set_0").values()]
    is_image = inputs[0].is_floating_point()

    medians = []
    for layout in [torch.contiguous_format, torch.channels_last] if is_image else [torch.contiguous_format]:
        network.module.to("cuda", dtype, memory_format=layout)
        if is_image:
            inputs = [inputs[0].to(dtype, memory_format=layout)]
        times = []
        with torch.inference_mode():
            for _ in range(WARM_UP_RUNS + runs):
                start = time.perf_counter()
                network.forward(*inputs)
                torch.cuda.synchronize()
                times.append(time.perf_counter() - start)
        medians.append(1000 * statistics.median(times[WARM_UP_RUNS:]))
    return min(medians)


def time_doppio(executable: Path, folder: Path, precision: str, runs: int) -> float:
    inputs = sorted((folder / "test_data_set_0").glob("input_*.pb"))
    flags = ["--json", "--device", "cuda", "--precision", precision, "--runs", runs]
    return float(
        json.loads(output_of(executable, "bench", folder / "model.onnx", *inputs, *flags))["median_ms"]
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(NETWORKS), help="the models to time")
    parser.add_argument("--models", type=Path, default=Path("models"), help="export_models.py's output")
    parser.add_argument(
        "--doppio", type=Path, default=Path("build-cuda/bin/doppio"), help="the command to time"
    )
    parser.add_argument("--precisions", default="fp32,fp16", help=f"any of {', '.join(DTYPES)}")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    parser.add_argument("--runs", type=int, default=50, help="timed runs in one turn")
    arguments = parser.parse_args()
    if unknown := {*arguments.names} - {*NETWORKS} | {*arguments.precisions.split(",")} - {*DTYPES}:
        parser.error(f"no model or precision is named {', '.join(sorted(unknown))}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folders = [arguments.models / name for name in arguments.names]
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        sys.exit(f"{', '.join(missing)}: no such folder; bench/export_models.py makes the models")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    output_of(arguments.doppio, "verify", "--device", "cuda", "--scaled-tol", "1e-4", *folders)

    print(
        f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, median of {arguments.rounds} rounds"
    )
    print_heading("Latency in ms:", "Model", "Precision", "Eager PyTorch", "doppio", "Ratio")
    for folder in folders:
        # Random weights, since no time depends on their values.
        network = NETWORKS[folder.name](Job(folder / "model.onnx", True, arguments.models.joinpath))
        for precision in arguments.precisions.split(","):
            theirs, ours = [], []
            for _ in range(arguments.rounds):
                theirs.append(time_pytorch(network, folder, precision, arguments.runs))
                ours.append(time_doppio(arguments.doppio, folder, precision, arguments.runs))
            peer, own = statistics.median(theirs), statistics.median(ours)
            print_row(folder.name, precision, f"{peer:.2f}", f"{own:.2f}", f"{peer / own:.1f}x")


if __name__ == "__main__":
    main()
