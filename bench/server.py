#!/usr/bin/env python3
"""Times `doppio serve` against llama-server on the same GGUF files, alternately, and prints a Markdown table.

Every client streams completions of random prompts, which share no prefix, one after the other. The rate is
all the generated tokens over the time from the first request to the last token. Above 1, a ratio is
doppio's win.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import Comparison, print_heading, print_row

HOST = "127.0.0.1"
PAGE_TOKENS = 256  # A multiple of what either server rounds a context to.
PROMPT_IDS = range(300, 20000)


@dataclass(frozen=True)
class Result:
    rate: float
    first_token: float
    peak_mb: float


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextlib.contextmanager
def running(command: list[object]) -> Iterator[tuple[int, int]]:
    """A server's port and process id."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{' '.join(words)} failed\n{log.read()}")
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def complete(port: int, prompt: list[int], tokens: int, **sampling: float) -> float:
    """The seconds to the first event."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    body |= {"stream_options": {"include_usage": True}, **sampling}
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        events = response.readline()
        first_token = time.perf_counter() - start
        events += response.read()

    last = events.rpartition(b"data: {")[2].partition(b"\n")[0]
    usage = json.loads(b"{" + last).get("usage", {}) if response.status == 200 else {}
    if (usage.get("prompt_tokens"), usage.get("completion_tokens")) != (len(prompt), tokens):
        sys.exit(f"a request for {tokens} tokens ended with {events[-500:]!r}")
    return first_token


def complete_whole(port: int, prompt: list[int], tokens: int) -> None:
    """Without streaming, so that one process can be hundreds of clients."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        reply = json.load(connection.getresponse())
    if reply.get("usage", {}).get("completion_tokens") != tokens:
        sys.exit(f"a request for {tokens} tokens ended with {reply}")


def measure(command: list[object], arguments: argparse.Namespace) -> Result:
    chance = random.Random(0)
    count = arguments.clients * arguments.requests
    prompts = [chance.choices(PROMPT_IDS, k=arguments.prompt_tokens) for _ in range(count)]
    with running(command) as (port, process), ThreadPoolExecutor(arguments.clients) as clients:
        complete(port, list(PROMPT_IDS[:8]), 2)
        start = time.perf_counter()
        waits = list(clients.map(lambda prompt: complete(port, prompt, arguments.gen_tokens), prompts))
        seconds = time.perf_counter() - start
        peak_kb = Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Result(count * arguments.gen_tokens / seconds, statistics.median(waits), int(peak_kb) / 1024)


def commands(path: Path, arguments: argparse.Namespace) -> list[list[object]]:
    """Each has a context for every client."""
    context = -(-(arguments.prompt_tokens + arguments.gen_tokens + 1) // PAGE_TOKENS) * PAGE_TOKENS
    clients, threads = arguments.clients, arguments.threads
    peer = [
        arguments.llama_cpp / "llama-server",
        "-m",
        path,
        "-t",
        threads,
        "-np",
        clients,
        "-c",
        clients * context,
    ]
    ours = [
        arguments.doppio,
        "serve",
        path,
        "--threads",
        threads,
        "--context",
        context,
        "--cache-contexts",
        clients,
    ]
    # Random weights repeat themselves, which drafts would turn into speed.
    return [[*peer, *arguments.peer_flags.split()], [*ours, "--draft", "none"]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, help="GGUF files, such as bench/language.py makes")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder with llama-server")
    parser.add_argument("--peer-flags", default="", help="more flags for llama-server")
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"), help="the command to time")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both")
    parser.add_argument("--clients", type=int, default=16, help="requests at once")
    parser.add_argument("--requests", type=int, default=1, help="for each client")
    parser.add_argument("--prompt-tokens", type=int, default=64, help="in each request")
    parser.add_argument("--gen-tokens", type=int, default=128, help="for each request")
    parser.add_argument("--rounds", type=int, default=3, help="times that each server takes its turn")
    arguments = parser.parse_args()

    title = (
        f"{arguments.clients} clients on {arguments.threads} thread(s), median of {arguments.rounds} rounds:"
    )
    columns = ["Tokens a second: llama-server", "doppio", "First token, s: llama-server", "doppio"]
    print_heading(title, "Model", *columns, "MiB: llama-server", "doppio")
    for path in arguments.files:
        rounds = [
            [measure(command, arguments) for command in commands(path, arguments)]
            for _ in range(arguments.rounds)
        ]
        peer, ours = (
            sorted(turns, key=lambda turn: turn.rate)[len(turns) // 2] for turns in zip(*rounds, strict=True)
        )
        group = f"CPU, {arguments.threads} threads, a token for {arguments.clients} clients"
        Comparison(group, path.stem, 1000 / ours.rate, {"llama-server": 1000 / peer.rate}).record()
        rates = f"{peer.rate:.1f}", f"{ours.rate:.1f} ({ours.rate / peer.rate:.2f}x)"
        waits = f"{peer.first_token:.2f}", f"{ours.first_token:.2f}"
        print_row(path.stem, *rates, *waits, f"{peer.peak_mb:.0f}", f"{ours.peak_mb:.0f}")


if __name__ == "__main__":
    main()
