#!/usr/bin/env python3
"""Times doppio against eager PyTorch on a GPU at batch 1, alternately, and prints a Markdown table.

Each ratio is PyTorch's time over doppio's, so above 1 is doppio's win. doppio's time includes copying the
inputs to the GPU and the outputs back. PyTorch's does not: its tensors stay there.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from harness import output_of, print_heading, print_row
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


def error_of(actual: NDArray[Any], folder: Path) -> float:
    """The first output's distance from ONNX Runtime's, over the length of that."""
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "output_0.pb"))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure_pytorch(network: Network, folder: Path, precision: str, runs: int) -> tuple[float, float]:
    """The median in ms, and the error. Images are tried in both memory layouts, and the faster counts."""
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
                result = network.forward(*inputs)
                torch.cuda.synchronize()
                times.append(time.perf_counter() - start)
        medians.append(1000 * statistics.median(times[WARM_UP_RUNS:]))
    first = result[0] if isinstance(result, tuple) else result
    return min(medians), error_of(first.float().cpu().numpy(), folder)


def run_doppio(executable: Path, command: str, folder: Path, precision: str, *flags: object) -> str:
    files = [folder / "model.onnx", *sorted((folder / "test_data_set_0").glob("input_*.pb"))]
    return output_of(executable, command, *files, "--device", "cuda", "--precision", precision, *flags)


def compare(network: Network, folder: Path, precision: str, arguments: argparse.Namespace) -> None:
    theirs, ours = [], []
    for _ in range(arguments.rounds):
        milliseconds, peer_error = measure_pytorch(network, folder, precision, arguments.runs)
        theirs.append(milliseconds)
        report = run_doppio(arguments.doppio, "bench", folder, precision, "--json", "--runs", arguments.runs)
        ours.append(json.loads(report)["median_ms"])

    with tempfile.TemporaryDirectory() as scratch:
        run_doppio(arguments.doppio, "run", folder, precision, "--output-dir", scratch)
        own_error = error_of(np.load(f"{scratch}/{network.outputs[0]}.npy"), folder)
    peer, own = statistics.median(theirs), statistics.median(ours)
    print_row(
        folder.name,
        precision,
        f"{peer:.2f}",
        f"{own:.2f} ({peer / own:.1f}x)",
        f"{peer_error:.1e}",
        f"{own_error:.1e}",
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
    parser.add_argument("--offline", action="store_true", help="the models were exported with --offline")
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
    print_heading(
        "At batch 1:", "Model", "Precision", "PyTorch ms", "doppio ms", "PyTorch's error", "doppio's error"
    )
    for folder in folders:
        # The exporter's seed, which gives its random weights.
        torch.manual_seed(0)
        network = NETWORKS[folder.name](
            Job(folder / "model.onnx", arguments.offline, arguments.models.joinpath)
        )
        weights = {name: tensor.clone() for name, tensor in network.module.state_dict().items()}
        for precision in arguments.precisions.split(","):
            network.module.float().load_state_dict(weights)
            compare(network, folder, precision, arguments)


if __name__ == "__main__":
    main()
