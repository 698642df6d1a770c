#!/usr/bin/env python3
"""Writes the first inputs of the fuzzers of engines, checkpoints, media and tasks: stored_seeds.py FOLDER"""

import io
import json
import re
import struct
import sys
import wave
from pathlib import Path

import xxhash
from PIL import Image

TESTS = Path(__file__).parent.parent
sys.path.append(str(TESTS / "engine"))
from engine_sections import sections_of  # noqa: E402

SETTINGS = [
    {"image_processor_type": "ConvNextImageProcessor", "size": 8, "crop_pct": 0.9, "resample": 1},
    {"image_processor_type": "YolosImageProcessor", "size": {"shortest_edge": 20, "longest_edge": 40}},
    {
        "feature_extractor_type": "EfficientNetFeatureExtractor",
        "size": [4, 6],
        "do_center_crop": True,
        "crop_size": 5,
    },
    {"input_size": [3, 8, 8], "crop_pct": 0.5, "crop_mode": "squash", "mean": 0.5},
    {"height": 4, "width": 4, "fit": 3, "crop_fraction": 0, "filter": 1, "rescale": 1},
    {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000, "n_fft": 400},
]


def engines():
    for path in TESTS.glob("release/*/classifier.engine"):
        data = path.read_bytes()
        places = [
            sections_of(data)[name]
            for name in ("description", "plan", "weights", "model", "data:classifier.data")
        ]
        yield from (data, b"\n--\n".join(data[offset : offset + size] for offset, size in places))


def states():
    """As tests/fuzz/state.cc takes them: files, and changes to an index."""
    call = {"id": "1", "name": "f", "arguments": "{}"}
    message = {
        "role": "user",
        "parts": ["a", {"height": 9, "width": 14, "pixels": 0}],
        "reasoning": "",
        "call_id": "",
    }
    changes = [
        {},
        {
            "messages": [
                message,
                message | {"role": "assistant", "parts": [], "reasoning": "b", "calls": [call]},
            ]
        },
        {"tools": [{"name": "f", "description": "", "parameters": "{}"}], "adapter": "", "projector": ""},
        {"views": [[{"rows": 1, "places": [7, 40]}] * 8], "tokens": 1},
        {"cache": {"tokens": 32, "tensors": [2, 3]}},
    ]
    yield from (json.dumps(change).encode() for change in changes)
    for index in (
        b"",
        json.dumps({"sections": [{"size": 1, "checksum": xxhash.xxh3_128_hexdigest(b"a")}]}).encode(),
    ):
        yield (
            struct.pack("<8s4Q", b"DOPPIOST", 1, 41, len(index), xxhash.xxh3_64_intdigest(index))
            + b"a"
            + index
        )


def media():
    exif = Image.Exif()
    exif[0x112] = 6
    for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "JPEG2000", "PPM"):
        for options in ({}, {"exif": exif, "lossless": True, "big_tiff": True, "icc_profile": b"profile"}):
            stream = io.BytesIO()
            Image.new("RGB", (3, 2)).save(stream, kind, **options)
            yield stream.getvalue()
    exif[0x112] = 5
    stream = io.BytesIO()
    Image.new("RGB", (3, 2)).save(stream, "AVIF", exif=exif)
    yield stream.getvalue()
    for channels, width, rate in (1, 1, 8000), (2, 2, 48000), (3, 3, 16000):
        stream = io.BytesIO()
        with wave.open(stream, "wb") as sound:
            sound.setparams((channels, width, rate, 0, "NONE", ""))
            sound.writeframes(bytes(range(72)))
        yield stream.getvalue()
    yield from (json.dumps(settings).encode() for settings in SETTINGS)


def task_folders():
    """As tests/fuzz/task.cc takes them. Each tokeniser also comes in the files that older folders have."""
    listed = re.search(r"kFiles\[] = {(.*?)}", (TESTS / "fuzz/task.cc").read_text(), re.DOTALL)
    names = re.findall(r'"(.*?)"', listed[1])
    for folder in sorted(TESTS.glob("expected/cases/*/model")):
        files = {name: (folder / name).read_text() for name in names if (folder / name).exists()}
        model = json.loads(files.get("tokenizer.json", "{}")).get("model", {})
        older = {
            "WordPiece": {"vocab.txt": "\n".join(map(str, model.get("vocab", [])))},
            "BPE": {"vocab.json": json.dumps(model.get("vocab")), "merges.txt": "#version: 0.2\n"},
        }
        for changes in {}, {"tokenizer.json": "", **older.get(model.get("type"), {})}:
            parts = [(files | changes).get(name, "") for name in names]
            yield "\n--\n".join([folder.parent.name, *parts]).encode()


def main():
    checkpoints = (path.read_bytes() for path in TESTS.glob("release/*/classifier.checkpoint"))
    kinds = {
        "engine": engines(),
        "resume": checkpoints,
        "media": media(),
        "task": task_folders(),
        "state": states(),
    }
    for name, seeds in kinds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds):
            (folder / f"seed_{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
