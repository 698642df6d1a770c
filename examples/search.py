#!/usr/bin/env python3
"""Fetches all-MiniLM-L6-v2, and has doppio rank sentences by how well they answer a question."""

import argparse
import subprocess
import sys

from huggingface_hub import snapshot_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ["onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]
QUESTION = "How do I make a strong coffee?"
SENTENCES = [
    "The train to Trieste leaves from platform nine.",
    "Green tea is best brewed below the boil.",
    "Grind the beans fine and pull a double espresso.",
    "A strong password has at least twelve characters.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--doppio", default="doppio", help="the command's path")
    arguments = parser.parse_args()

    folder = snapshot_download(REPOSITORY, allow_patterns=FILES)
    texts = [f"--text={text}" for text in (arguments.question, *arguments.sentences)]
    command = [arguments.doppio, "run", f"{folder}/onnx/model.onnx", "--similarity", *texts]
    sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
