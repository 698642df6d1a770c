"""Times a training step against eager PyTorch, alternately, and compares their peak memory.

A step takes a batch from host memory, runs forwards and backwards, reads the loss, and applies AdamW;
PyTorch's is the fused one. On a GPU both use bf16, and PyTorch also has channels-last data and cuDNN's
timing. A ratio is PyTorch's time over doppio's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

from harness import Comparison

CLASSES = 1000
VOCABULARY = 50304
WIDTH = 768
HEADS = 12


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.attend(x).split(WIDTH, -1)
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt2(nn.Module):
    """GPT-2's smallest shape, with its vocabulary rounded up to a multiple of 64."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(length, WIDTH))
        self.body = nn.Sequential(*(Block() for _ in range(12)), nn.LayerNorm(WIDTH))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.body(nn.functional.embedding(ids, self.tokens) + self.positions) @ self.tokens.T


def make(name: str, arguments: argparse.Namespace) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """The model, and one batch."""
    torch.manual_seed(0)
    if name == "resnet18":
        batch = arguments.images
        return (
            torchvision.models.resnet18(),
            torch.randn(batch, 3, 224, 224),
            torch.randint(CLASSES, (batch,)),
        )
    text = torch.randint(VOCABULARY, (arguments.sequences, arguments.length + 1))
    return Gpt2(arguments.length), text[:, :-1].contiguous(), text[:, 1:].contiguous()


def run_pytorch(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    torch.set_num_threads(arguments.threads)
    torch.backends.cudnn.benchmark = True
    device = arguments.device
    module, x, y = make(name, arguments)
    layout = torch.channels_last if x.dim() == 4 else torch.preserve_format
    module = module.to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0, fused=True)
    times, losses = [], []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            logits = module(x.to(device, memory_format=layout))
            loss = nn.functional.cross_entropy(logits.flatten(0, -2), y.to(device).flatten())
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append(1000 * (time.perf_counter() - start))
    # getrusage() would count the memory of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return {"step_ms": statistics.median(times[1:]), "losses": losses, "peak_rss_mb": peak}


def used_gpu_mb() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query, text=True).split()[0])


def measure(command: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def peak_gpu_mb(command: list[str]) -> int:
    """In a run of its own, since asking the driver slows a process that launches many kernels."""
    peak = before = used_gpu_mb()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, used_gpu_mb())
    return peak - before


def prepare(name: str, arguments: argparse.Namespace, folder: Path) -> list[str]:
    """Exports a model and its batch, and returns the command that trains on them."""
    module, x, y = make(name, arguments)
    model, inputs, targets = (str(folder / file) for file in ("model.onnx", "x.npy", "y.npy"))
    np.save(inputs, x.numpy())
    np.save(targets, y.numpy())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options: dict[str, Any] = {
            "input_names": ["x"],
            "dynamic_axes": {"x": {0: "batch"}},
            "do_constant_folding": False,
        }
        torch.onnx.export(module, (x[:1],), model, opset_version=20, dynamo=False, **options)
    return [
        *(
            arguments.doppio,
            "train",
            model,
            inputs,
            f"--targets={targets}",
            f"--output={folder / 'out.onnx'}",
            "--json",
        ),
        *(f"--batch={len(x)}", f"--epochs={arguments.steps}", f"--checkpoint-every={arguments.steps}"),
        *(f"--threads={arguments.threads}", f"--device={arguments.device}"),
        *(["--precision=bf16"] if arguments.device == "cuda" else []),
    ]


def compare(name: str, arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = [prepare(name, arguments, Path(folder)), [sys.executable, *sys.argv, f"--peer={name}"]]
        rounds = [[measure(command) for command in commands] for _ in range(arguments.rounds)]
        reports = [min(runs, key=lambda run: run["step_ms"]) for runs in zip(*rounds, strict=True)]
        times = [report["step_ms"] for report in reports]
        peaks = [report["peak_rss_mb"] for report in reports]
        if arguments.device == "cuda":
            peaks = [peak_gpu_mb(command) for command in commands]
        place = "GPU bf16" if arguments.device == "cuda" else f"CPU fp32, {arguments.threads} threads"
        Comparison(f"{place}, a training step", name, times[0], {"PyTorch": times[1]}).record()
        cells = [name, *(f"{step:.1f}" for step in times), f"{times[1] / times[0]:.2f}x"]
        cells += [*(f"{peak:.0f}" for peak in peaks), *(f"{report['losses'][1]:.4f}" for report in reports)]
        print("|", " | ".join(cells), "|", flush=True)
        if arguments.profile:
            report = measure([*commands[0], f"--profile={arguments.profile}/{name}.json"])
            for kernel in report["kernels"]:
                print(
                    "{total_ms:9.2f} ms {calls:5} {op} ({kernel}, {device})".format(**kernel), file=sys.stderr
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "gpt2"])
    parser.add_argument("--doppio", default=str(Path(__file__).resolve().parent.parent / "build/bin/doppio"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--images", type=int, default=16, help="in a batch of ResNet-18's")
    parser.add_argument("--sequences", type=int, default=2, help="in a batch of GPT-2's")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", metavar="DIR", help="write traces there, and print the time by kernel")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(json.dumps(run_pytorch(arguments.peer, arguments)))
        return
    print(
        "| Model | doppio, ms | PyTorch, ms | Ratio | doppio, MiB | PyTorch, MiB | Second loss | PyTorch's |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in arguments.models:
        compare(name, arguments)


if __name__ == "__main__":
    main()
