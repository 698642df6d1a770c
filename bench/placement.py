#!/usr/bin/env python3
"""Times models that do not fit on the GPU against llama.cpp, alternately, and prints a Markdown table.

This process takes all of the GPU's memory but --memory. doppio gets no flag but the device. llama.cpp fits
itself to what is free, anew for prefill and for decode, each with the way of loading that was fastest for it.
Prefill is 2048 tokens and decode is 128, which doppio starts after that prompt and llama.cpp from nothing.
"""

import argparse
import ctypes
import json
import os
import statistics
from pathlib import Path

from harness import output_of, print_heading, print_row
from language import GEN_TOKENS, PROMPT_TOKENS, prepare

NAMES = ["mixture-30b-q4_k_m", "even-mixture-30b-q4_k_m", "dense-32b-q4_k_m"]
PROMPT = PROMPT_TOKENS["cuda"]
PEER_WORK: dict[str, list[object]] = {
    "prefill": ["-p", PROMPT, "-n", 0, "-ub", PROMPT],
    "decode": ["-p", 0, "-n", GEN_TOKENS],
}
# Pinned weights stream faster, and the others are repacked for the CPU.
PEER_LOADING: list[list[object]] = [["--load-mode", "none"], ["--no-host", 1]]


def leave_free(mebibytes: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    context, memory = ctypes.c_void_p(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    failed = (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(free.value - (mebibytes << 20)))
    )
    if failed:
        raise RuntimeError(f"CUDA failed with status {failed}")


def time_peer(path: Path, flags: list[object], arguments: argparse.Namespace) -> float:
    common = [
        "-m",
        path,
        "-t",
        arguments.threads,
        "-fa",
        1,
        "--fit-target",
        256,
        "-r",
        arguments.runs,
        "-o",
        "json",
    ]
    [result] = json.loads(output_of(arguments.llama_cpp / "llama-bench", *common, *flags))
    return float(statistics.median(result["samples_ts"]))


def time_ours(path: Path, arguments: argparse.Namespace) -> dict[str, float]:
    flags = ["--device", "cuda", "--threads", arguments.threads, "--runs", arguments.runs, "--json"]
    flags += ["--prompt-tokens", PROMPT, "--gen-tokens", GEN_TOKENS]
    result = json.loads(output_of(arguments.doppio, "bench", path, *flags))
    return {work: result[f"{work}_tps"] for work in PEER_WORK}


def compare(path: Path, arguments: argparse.Namespace) -> list[str]:
    ways = dict.fromkeys(PEER_WORK, PEER_LOADING)
    peer: dict[str, list[float]] = {work: [] for work in PEER_WORK}
    ours = []
    for _ in range(arguments.rounds):
        ours.append(time_ours(path, arguments))
        for work, flags in PEER_WORK.items():
            rates = [time_peer(path, flags + way, arguments) for way in ways[work]]
            peer[work].append(max(rates))
            ways[work] = [ways[work][rates.index(max(rates))]]
    cells = []
    for work, rates in peer.items():
        theirs, own = statistics.median(rates), statistics.median(turn[work] for turn in ours)
        cells += [f"{theirs:.1f} ({' '.join(map(str, ways[work][0]))})", f"{own:.1f} ({own / theirs:.2f}x)"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=NAMES, help="files under --models, made if missing")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder with a CUDA llama-bench")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the GGUF files are kept")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--memory", type=int, default=12288, help="MiB of the GPU that are left free")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both")
    parser.add_argument("--runs", type=int, default=3, help="in each turn")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    arguments = parser.parse_args()
    paths = [prepare(name, arguments) for name in arguments.names]
    leave_free(arguments.memory)

    title = f"Tokens a second with {arguments.memory} MiB of a GPU and {arguments.threads} threads:"
    print_heading(title, "Model", "Prefill: llama.cpp", "doppio", "Decode: llama.cpp", "doppio")
    for path in paths:
        print_row(path.stem, *compare(path, arguments))


if __name__ == "__main__":
    main()
