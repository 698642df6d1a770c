#!/usr/bin/env python3
"""Writes the first inputs of the fuzzers of grammars and of training data."""

import json
import random
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "text"))
from grammar_schemas import MODELS, WRITTEN, random_pattern, random_schema
from seeds import write_all

GBNF = [
    'root ::= "(" (root | [^()\\x00-\\x1F]{1,3})* ")" # Nested.\n',
    'root ::= a+ <added> !<[256,1-9]>*\na ::= | "\\u00e9" . b?\nb ::= [a-z-]{2,} a',
]
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CONVERSATIONS = [
    {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "a"}]},
            {"role": "assistant", "content": None, "tool_calls": [CALL], "weight": 1},
            {"role": "tool", "content": "b", "tool_call_id": "1"},
        ],
        "tools": [{"function": {"name": "f", "parameters": {}}}],
    },
    {"conversations": [{"from": "function_call", "value": '[{"name": "f"}]'}], "system": "a", "tools": "[]"},
    {"prompt": "a", "completion": "b"},
    {"instruction": "a", "input": "b", "output": "c"},
]
TABLES = [
    '\ufefftext,label\r\n"a,""b""\nc",d\r\n\r\n',
    "sep=;\nId;Review;Class\n1; é ;x\n",
    'label\ttext\n0\t"a" b',
]
VOICE = {
    "audio": {"sample_rate": 16000},
    "espeak": {"voice": "en"},
    "inference": {"noise_w": 0.5},
    "num_speakers": 2,
    "speaker_id_map": {"a": 1},
    "phoneme_id_map": {"^": [1], "_": [0], "$": [2], "a": [3], "ai": [4, 5]},
    "vowel_clusters": [["a", "i"]],
}


def main():
    folder = Path(sys.argv[1])
    generator = random.Random(0)
    schemas = [model.model_json_schema() for model in MODELS] + [schema for schema, _ in WRITTEN]
    schemas += [random_schema(generator) for _ in range(100)]
    patterns = [random_pattern(generator) for _ in range(100)] + [
        r"(?<n>\p{Lu}|\u{1F642}|\uD83D\uDE42)[\b\cJ]"
    ]
    samples = [*TABLES, json.dumps(CONVERSATIONS), *map(json.dumps, CONVERSATIONS)]
    for name, texts in {
        "schema": map(json.dumps, schemas),
        "regex": patterns,
        "gbnf": GBNF,
        "samples": samples,
        "voice": [f'{json.dumps(VOICE)}\n--\nAi, e.g. a... "B?!"\n\nç。{"a " * 400}'],
    }.items():
        write_all(folder / name, (text.encode() for text in texts))


if __name__ == "__main__":
    main()
