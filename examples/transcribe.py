#!/usr/bin/env python3
"""Transcribes the speech in any file that FFmpeg reads, with wav2vec2 and the doppio command."""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path

BLANK = "<pad>"
SPACE = "|"


def read_letters(model: Path) -> dict[int, str]:
    for folder in (model.parent, model.parent / ".."):
        if (folder / "vocab.json").exists():
            return {
                index: letter for letter, index in json.loads((folder / "vocab.json").read_bytes()).items()
            }
    sys.exit(f"{model} has no vocab.json beside it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file, with vocab.json and preprocessor_config.json")
    parser.add_argument("recording")
    parser.add_argument("--doppio", default="doppio", help="the command's path")
    arguments = parser.parse_args()

    letters = read_letters(arguments.model)
    command = [arguments.doppio, "run", arguments.model, arguments.recording, "--top", "1", "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode:
        sys.exit(result.returncode)

    # The model names a letter every 20 ms. A long sound repeats it, and a blank splits a double letter.
    steps = (letters[best["index"]] for (best,) in json.loads(result.stdout)["top"])
    text = "".join(letter for letter, _ in itertools.groupby(steps) if letter != BLANK)
    print(" ".join(text.replace(SPACE, " ").split()))


if __name__ == "__main__":
    main()
