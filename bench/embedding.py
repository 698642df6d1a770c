#!/usr/bin/env python3
"""Times `doppio embed` against ONNX Runtime with `tokenizers`, from a file of texts to a file of vectors.

doppio's time is its whole process's. The peer's starts after Python's imports, with its best batch size.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from harness import Comparison, output_of, print_heading, print_row

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORT = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZES = [1, 8, 32]


def write_texts(path: Path, count: int) -> None:
    """Python's manual, in runs of one to four paragraphs: from a word to more than the model takes."""
    paragraphs = [" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n")]
    paragraphs = [text for text in paragraphs if any(map(str.isalpha, text))]
    chance = random.Random(0)
    starts = chance.sample(range(len(paragraphs)), count)
    path.write_text(
        "".join(" ".join(paragraphs[at : at + chance.choice([1, 1, 2, 4])]) + "\n" for at in starts)
    )


def embed_with_peer(folder: Path, export: Path, scratch: Path, batch_size: int, threads: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(export, options)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(
        json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    )
    texts = [one.ids for one in tokenizer.encode_batch_fast((scratch / "texts.txt").read_text().splitlines())]

    order = np.argsort([-len(tokens) for tokens in texts])
    sums = []
    for start in range(0, len(order), batch_size):
        batch = [texts[index] for index in order[start : start + batch_size]]
        ids, mask = np.zeros((2, len(batch), len(batch[0])), np.int64)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums.append((mask[:, None].astype(np.float32) @ states)[:, 0])
    vectors = np.concatenate(sums)[np.argsort(order)]
    np.save(scratch / "peer.npy", vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def compare(scratch: Path, arguments: argparse.Namespace) -> Comparison:
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    export = Path(snapshot_download(EXPORT, allow_patterns=["onnx/model.onnx"])) / "onnx/model.onnx"
    write_texts(scratch / "texts.txt", arguments.texts)
    command = [
        arguments.doppio,
        "embed",
        folder,
        "--file",
        scratch / "texts.txt",
        "--output",
        scratch / "ours.npy",
    ]

    times: dict[int, list[float]] = {size: [] for size in [0, *BATCH_SIZES]}
    for _ in range(arguments.rounds):
        for size, taken in times.items():
            start = time.perf_counter()
            if size:
                embed_with_peer(folder, export, scratch, size, arguments.threads)
            else:
                output_of(*command, "--device=cpu", "--precision=fp32", "--threads", arguments.threads)
            taken.append(1000 * (time.perf_counter() - start))
    if (error := np.abs(np.load(scratch / "ours.npy") - np.load(scratch / "peer.npy")).max()) > 1e-5:
        sys.exit(f"the vectors differ by {error}")

    ours, *peers = map(statistics.median, times.values())
    case = f"all-MiniLM-L6-v2, {arguments.texts} texts"
    row = Comparison(f"Embedding, {arguments.threads} threads", case, ours, {"ONNX Runtime": min(peers)})
    print_heading("Times in ms.", "Case", "doppio", *(f"Batches of {size}" for size in BATCH_SIZES), "Ratio")
    print_row(case, *(f"{taken:.0f}" for taken in (ours, *peers)), f"{row.ratio:.2f}x")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doppio", type=Path, default=Path("build/bin/doppio"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), parser.parse_args()).record()


if __name__ == "__main__":
    main()
