#!/usr/bin/env python3
"""Times doppio against whisper.cpp and faster-whisper on five minutes of speech, alternately.

Each loads its model, reads the file and searches greedily, with timestamps, with the language given, and with
no second tries and no memory of the window before. Above 1, a ratio is doppio's win.
"""

import argparse
import difflib
import multiprocessing
import os
import re
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import huggingface_hub

from harness import Comparison, output_of, print_heading, print_row

MODEL = "openai/whisper-small"
TEXT = Path(__file__).with_name("zoo") / "talk.txt"
PRECISIONS = ["float32", "float16", "8-bit"]

T = TypeVar("T")

# A run gives its seconds and its text.
Run = Callable[[], tuple[float, str]]


def prepare(folder: Path, whisper_cpp: Path) -> None:
    import ctranslate2
    import transformers

    from zoo import talk
    from zoo.whisper_cpp import write

    source = Path(
        huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    )
    folder.mkdir(parents=True, exist_ok=True)
    for precision in ("float32", "float16"):
        shutil.copytree(
            source, folder / precision, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
        )
        model = transformers.WhisperForConditionalGeneration.from_pretrained(source, dtype=precision)
        model.save_pretrained(folder / precision)
        write(source, folder / f"{precision}.bin", precision == "float16")
    output_of(whisper_cpp / "whisper-quantize", folder / "float16.bin", folder / "8-bit.bin", "q8_0")
    converter = ctranslate2.converters.TransformersConverter(str(source), copy_files=["tokenizer.json"])
    for kind in ("float32", "int8"):
        converter.convert(str(folder / f"ctranslate2-{kind}"), quantization=kind, force=True)
    talk.write(folder / "talk.wav")


def run_command(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    text = output_of(*command)
    return time.perf_counter() - start, re.sub(r"\[[^]]*-->[^]]*]", "", text)


def run_faster_whisper(folder: Path, kind: str, threads: int) -> tuple[float, str]:
    """The clock starts once Python and the library are loaded."""
    import faster_whisper

    start = time.perf_counter()
    model = faster_whisper.WhisperModel(
        str(folder / f"ctranslate2-{kind}"), "cpu", compute_type=kind, cpu_threads=threads
    )
    segments, _ = model.transcribe(
        str(folder / "talk.wav"), language="en", beam_size=1, temperature=0, condition_on_previous_text=False
    )
    text = "".join(segment.text for segment in segments)
    return time.perf_counter() - start, text


def in_new_process(function: Callable[[], T]) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(function).result()


def list_runs(precision: str, folder: Path, arguments: argparse.Namespace) -> dict[str, Run]:
    """faster-whisper has no float16 on a CPU."""
    talk, threads = folder / "talk.wav", arguments.threads
    model = [folder / "float32", "--weights", "q8_0"] if precision == "8-bit" else [folder / precision]
    ours = [arguments.doppio, "transcribe", *model, talk, "--language", "en", "--threads", threads]
    peer = [
        arguments.whisper_cpp / "whisper-cli",
        "-m",
        folder / f"{precision}.bin",
        "-f",
        talk,
        "-t",
        threads,
    ]
    greedy = [
        "-l",
        "en",
        "--beam-size",
        1,
        "--best-of",
        1,
        "--no-fallback",
        "--max-context",
        0,
        "--no-prints",
    ]
    runs: dict[str, Run] = {
        "doppio": partial(run_command, *ours),
        "whisper.cpp": partial(run_command, *peer, *greedy),
    }
    if kind := {"float32": "float32", "8-bit": "int8"}.get(precision):
        runs["faster-whisper"] = partial(in_new_process, partial(run_faster_whisper, folder, kind, threads))
    return runs


def share_of_wrong_words(text: str) -> float:
    right, found = (re.findall(r"\w+", words.lower()) for words in (TEXT.read_text(), text))
    edits = difflib.SequenceMatcher(None, right, found, autojunk=False).get_opcodes()
    return sum(
        max(end - start, last - first) for kind, start, end, first, last in edits if kind != "equal"
    ) / len(right)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("precisions", nargs="*", default=PRECISIONS, help="of the weights")
    parser.add_argument("--whisper-cpp", type=Path, required=True, help="the folder with whisper-cli")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where the models are kept")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for all")
    parser.add_argument("--rounds", type=int, default=3, help="times that each runtime takes its turn")
    arguments = parser.parse_args()
    folder = arguments.models / "whisper-small"
    if not (folder / "talk.wav").exists():
        in_new_process(partial(prepare, folder, arguments.whisper_cpp))

    title = f"{MODEL} on {arguments.threads} thread(s), median of {arguments.rounds} rounds:"
    print_heading(title, "Weights", "Runtime", "Seconds", "Over doppio's", "Wrong words")
    for precision in arguments.precisions:
        runs = list_runs(precision, folder, arguments)
        rounds = [{name: run() for name, run in runs.items()} for _ in range(arguments.rounds)]
        seconds = {name: statistics.median(results[name][0] for results in rounds) for name in runs}
        for name, spent in seconds.items():
            wrong = share_of_wrong_words(rounds[0][name][1])
            print_row(precision, name, f"{spent:.1f}", f"{spent / seconds['doppio']:.2f}x", f"{wrong:.1%}")
        ours, *peers = ((name, 1000 * spent) for name, spent in seconds.items())
        Comparison(
            f"CPU, {arguments.threads} threads, five minutes of speech", precision, ours[1], dict(peers)
        ).record()


if __name__ == "__main__":
    main()
