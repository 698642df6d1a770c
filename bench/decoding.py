#!/usr/bin/env python3
"""Times a client's decode through `doppio serve`, with a feature and without it, alternately.

`drafts` needs real weights. `schema` needs only a real vocabulary.
`draft-model` has llama-server with the same pair of
models in the place of doppio without the feature. The rate is over the tokens after the first.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import print_heading, print_row
from server import HOST, running

Body = dict[str, Any]
SOURCE = Path(__file__).parent.parent
RECORD = {
    "name": {"type": "string", "maxLength": 60},
    "age": {"type": "integer", "minimum": 0, "maximum": 130},
    "role": {"enum": ["owner", "editor", "viewer"]},
    "mail": {"type": "string", "format": "email", "maxLength": 40},
    "active": {"type": "boolean"},
}
ITEM = {"type": "object", "properties": RECORD, "required": list(RECORD), "additionalProperties": False}
SCHEMA = {"type": "array", "items": ITEM, "minItems": 50}


@dataclass(frozen=True)
class Reply:
    text: str
    rate: float


def complete(port: int, body: Body) -> Reply:
    request = {"temperature": 0, "seed": 1, "ignore_eos": True, "stream": True} | body
    request["stream_options"] = {"include_usage": True}
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(request))
        lines = [(time.perf_counter(), line) for line in connection.getresponse() if b"{" in line]
    events = [json.loads(line.removeprefix(b"data: ")) for _, line in lines]
    if "error" in events[-1]:
        raise RuntimeError(events[-1])
    text = "".join(choice["text"] for event in events for choice in event["choices"])
    return Reply(text, (events[-1]["usage"]["completion_tokens"] - 1) / (lines[-1][0] - lines[0][0]))


def complete_together(port: int, body: Body, clients: int) -> Reply:
    """The first client's text, and the sum of the rates."""
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda index: complete(port, body | {"seed": index + 1}), range(clients)))
    return Reply(replies[0].text, sum(reply.rate for reply in replies))


def draft_cases() -> dict[str, Body]:
    licence = " ".join((SOURCE / "LICENSE").read_text().split())
    code = (SOURCE / "bench/server.py").read_text().partition("def is_ready")[2][:1800]
    story = "Once upon a time, in a village by the sea,"
    return {
        "Quoting a text": {"prompt": f"{licence}\n\n{licence[:160]}"},
        "Renaming in code": {
            "prompt": f"def is_ready{code}\n\n# Again, with `port` renamed:\n\ndef is_ready(number"
        },
        "Writing code": {"prompt": '"""A binary search tree, with insertion and deletion."""\n\n\nclass'},
        "A story, greedy": {"prompt": story},
        "A story, sampled": {"prompt": story, "temperature": 0.8},
        "An essay, sampled": {"prompt": "The causes of the French Revolution", "temperature": 1},
    }


def compare(name: str, sides: list[tuple[int, Body]], arguments: argparse.Namespace) -> None:
    limit = {"max_tokens": arguments.gen_tokens}
    turns = [
        [complete_together(port, body | limit, arguments.clients) for port, body in sides]
        for _ in range(arguments.rounds + 1)
    ]
    rates = [statistics.median(turn[side].rate for turn in turns[1:]) for side in (0, 1)]
    first, *ratios = (feature.rate / plain.rate for plain, feature in turns)
    is_same = turns[0][0].text == turns[0][1].text
    cells = [f"{rates[0]:.1f}", f"{rates[1]:.1f}", f"{statistics.median(ratios):.2f}x", f"{first:.2f}x"]
    print_row(name, *cells, "yes" if is_same else "no")


def peer_command(arguments: argparse.Namespace) -> list[object]:
    command = [
        arguments.llama_cpp / "llama-server",
        "-m",
        arguments.model,
        "-t",
        arguments.threads,
        "-c",
        2048,
    ]
    command += ["-np", arguments.clients, "-md", arguments.draft, "--spec-type", "draft-simple"]
    return [*command, *arguments.peer_flags.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feature", choices=["drafts", "draft-model", "schema"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--doppio", type=Path, default=SOURCE / "build/bin/doppio")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--gen-tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clients", type=int, default=1)
    parser.add_argument("--draft", type=Path, help="the smaller model")
    parser.add_argument("--llama-cpp", type=Path, help="the folder with llama-server")
    parser.add_argument("--peer-flags", default="", help="more flags for llama-server")
    arguments = parser.parse_args()

    command: list[object] = [arguments.doppio, "serve", arguments.model, "--device", arguments.device]
    command += ["--threads", arguments.threads, "--context", 2048]
    other, title = [*command, "--draft", "none"], "Without"
    if arguments.feature == "draft-model":
        other, title = peer_command(arguments), "llama-server"
        command += ["--draft", arguments.draft]
    print_heading(arguments.model.name, "Tokens a second", title, "With", "Ratio", "First time", "Same text")
    with running(other) as (plain, _):
        if arguments.feature == "schema":
            body = {"prompt": "People:", "temperature": 1}
            complete(plain, body | {"max_tokens": 2, "json_schema": {"type": "object"}})
            compare("A list of records", [(plain, body), (plain, body | {"json_schema": SCHEMA})], arguments)
            return
        with running(command) as (drafting, _):
            for name, case in draft_cases().items():
                compare(name, [(plain, case), (drafting, case)], arguments)


if __name__ == "__main__":
    main()
