#!/usr/bin/env python3
"""Ranks sentences by how well they answer a question, with all-MiniLM-L6-v2 and the doppio command."""

import argparse
import subprocess
import sys
import tempfile

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I make a strong coffee?"
SENTENCES = [
    "The train to Trieste leaves from platform nine.",
    "Green tea is best brewed below the boil.",
    "Grind the beans fine and pull a double espresso.",
    "A strong password has at least twelve characters.",
]


def embed(doppio: str, texts: list[str]) -> np.typing.NDArray[np.float64]:
    """One unit vector for each text: the mean of its tokens' states."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }

    with tempfile.TemporaryDirectory() as folder:
        command = [doppio, "run", hf_hub_download(REPOSITORY, "onnx/model.onnx"), "--output-dir", folder]
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command.append(f"{name}={folder}/{name}.npy")
        if status := subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(status)
        states = np.load(f"{folder}/last_hidden_state.npy")

    sums = (states * inputs["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--doppio", default="doppio", help="the command's path")
    arguments = parser.parse_args()

    vectors = embed(arguments.doppio, [arguments.question, *arguments.sentences])
    print(arguments.question)
    for score, sentence in sorted(
        zip(vectors[1:] @ vectors[0], arguments.sentences, strict=True), reverse=True
    ):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
