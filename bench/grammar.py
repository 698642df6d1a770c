#!/usr/bin/env python3
"""Times the compiling of schemas, and the masks of a reply's tokens, beside llguidance.

Each run compiles its schema anew and follows one reply, so every cache starts empty. Times are CPU time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gguf
import llguidance
from transformers.convert_slow_tokenizer import bytes_to_unicode

from harness import print_heading, print_row

Schema = dict[str, Any]
PROSE = (
    'The harbour was quiet that morning, and the "Zoë" lay at her mooring with 3 of her crew aboard. '
    "Nobody on the quay had seen the captain since Tuesday; some said that he had gone inland.\n"
)
STRING = {"type": "string"}


def record(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def cases() -> dict[str, tuple[Schema, object]]:
    person = record(
        name={"type": "string", "maxLength": 60},
        age={"type": "integer", "minimum": 0, "maximum": 130},
        role={"enum": ["owner", "editor", "viewer"]},
        score={"type": "number", "minimum": 0, "maximum": 1},
        notes=STRING,
    )
    people = [
        {
            "name": name,
            "age": 20 + 7 * index,
            "role": "editor",
            "score": index / 8,
            "notes": PROSE[: 40 * index],
        }
        for index, name in enumerate(["Ada Byron", "Émile Borel", "Grace Hopper", "Alan Turing"])
    ]
    contact = {
        "id": "123e4567-e89b-12d3-a456-426614174000",
        "mail": "grace.hopper@navy.example.org",
        "site": "https://example.org/people/grace?page=2",
        "seen": "2024-02-29T12:30:00Z",
    }
    formats = dict(zip(contact, ["uuid", "email", "uri", "date-time"], strict=True))
    tree = record(label=STRING, children={"type": "array", "items": {"$ref": "#"}})
    leaf = {"label": "a leaf of the tree", "children": []}
    return {
        "Any object": ({"type": "object"}, {"people": people}),
        "A list of records": (record(people={"type": "array", "items": person}), {"people": people}),
        "A file to write": (record(path=STRING, content=STRING), {"path": "notes.txt", "content": PROSE * 5}),
        "Text of limited length": (record(text={**STRING, "maxLength": 1000}), {"text": PROSE * 5}),
        "Four formats": (record(**{key: {**STRING, "format": formats[key]} for key in contact}), contact),
        "A recursive tree": (tree, {"label": "root", "children": [leaf, {**leaf, "children": [leaf, leaf]}]}),
    }


class PeerVocabulary:
    """A byte-level GGUF vocabulary, as llguidance takes one."""

    bos_token_id = None

    def __init__(self, path: Path) -> None:
        fields = gguf.GGUFReader(path).fields
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        types = fields["tokenizer.ggml.token_type"].contents()
        self.tokens = [
            bytes(map(byte_of.__getitem__, text)) for text in fields["tokenizer.ggml.tokens"].contents()
        ]
        self.special_token_ids = [token for token, kind in enumerate(types) if kind == gguf.TokenType.CONTROL]
        self.eos_token_id = fields["tokenizer.ggml.eos_token_id"].contents()
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    def __call__(self, text: bytes) -> list[int]:
        return [self.ids[bytes([byte])] for byte in text]


def time_peer(tokenizer: Any, schema: Schema, tokens: list[int]) -> tuple[float, float]:
    start = time.thread_time()
    matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(schema))
    compiled = time.thread_time()
    for token in tokens:
        matcher.compute_bitmask()
        if not matcher.consume_token(token):
            sys.exit(matcher.get_error())
    return (compiled - start) * 1e6, (time.thread_time() - compiled) * 1e6 / len(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="such as llama.cpp's models/ggml-vocab-llama-bpe.gguf")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()
    wrapper = llguidance.TokenizerWrapper(PeerVocabulary(arguments.vocabulary))
    tokenizer = llguidance.LLTokenizer(wrapper)

    columns = ["Compile, ms", "llguidance", "First reply, µs a token", "llguidance", "Second reply"]
    print_heading("Medians", "Schema", "Tokens", *columns)
    command = [arguments.build / "bin/grammar_probe", arguments.vocabulary]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as probe:
        assert probe.stdout is not None
        for name, (schema, value) in cases().items():
            reply = json.dumps(value, ensure_ascii=False, indent=2)
            request = json.dumps({"syntax": 2, "source": json.dumps(schema), "texts": [reply, reply]})
            runs = []
            for _ in range(arguments.runs):
                print(request, file=probe.stdin, flush=True)
                ours = json.loads(probe.stdout.readline())
                if ours.get("accepted") != [True, True]:
                    sys.exit(f"{name}: {ours}")
                tokens = ours["tokens"][0]
                peer_compile, peer_token = time_peer(tokenizer, schema, tokens)
                first, second = ours["token_us"]
                runs.append((ours["compile_us"] / 1000, peer_compile / 1000, first, peer_token, second))
            print_row(
                name, len(tokens), *(f"{statistics.median(column):.1f}" for column in zip(*runs, strict=True))
            )


if __name__ == "__main__":
    main()
