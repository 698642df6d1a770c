"""Running the programs that a benchmark compares, and printing its tables."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS_VARIABLE = "DOPPIO_BENCH_RESULTS"


@dataclass(frozen=True)
class Comparison:
    """One row of run.py's table. The rows of a group share a geometric mean."""

    group: str
    case: str
    ours_ms: float
    peers_ms: dict[str, float]  # The first, if there is one, is the peer that the ratio is to.
    share: float | None = None  # Of the limit: the multiply-adds' peak, or the memory's bandwidth.

    @property
    def peer(self) -> str:
        return next(iter(self.peers_ms))

    @property
    def ratio(self) -> float:
        return self.peers_ms[self.peer] / self.ours_ms

    def record(self) -> None:
        if path := os.environ.get(RESULTS_VARIABLE):
            with Path(path).open("a") as results:
                print(json.dumps(asdict(self)), file=results)


def output_of(*command: object) -> str:
    result = subprocess.run([str(part) for part in command], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed with status {result.returncode}\n{result.stdout}")
    return result.stdout


def run_probe(name: str, thread_counts: Iterable[int]) -> dict[int, float]:
    """Builds a program in this folder that measures one of the machine's limits, and runs it."""
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / name
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        output_of(os.environ.get("CXX", "c++"), *flags, Path(__file__).with_name(f"{name}.cc"), "-o", program)
        return {threads: float(output_of(program, threads)) for threads in thread_counts}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))
