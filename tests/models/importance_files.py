"""Importance matrices in llama.cpp's two formats."""

import struct

import gguf
import numpy as np
from model_files import write_gguf


def write_imatrix(path, means, count=4):
    """`means` has an array [matrices, columns] for each tensor. `count` may have a row for each matrix."""

    def fill(writer):
        writer.add_array("imatrix.datasets", ["text"])
        writer.add_uint32("imatrix.chunk_count", 1)
        writer.add_uint32("imatrix.chunk_size", 4)

    tensors = {}
    for name, rows in means.items():
        counts = (np.ones((len(rows), 1)) * count).astype(np.float32)
        tensors |= {f"{name}.in_sum2": np.float32(rows) * counts, f"{name}.counts": counts}
    return write_gguf(path, tensors, fill)


def dat_bytes(means, count=4):
    parts = [struct.pack("<i", len(means))]
    for name, rows in means.items():
        parts += [struct.pack("<i", len(name)), name.encode(), struct.pack("<ii", count, rows.size)]
        parts.append((np.float32(rows) * count).tobytes())
    return b"".join([*parts, struct.pack("<ii", count, 4), b"text"])


def read_imatrix(path):
    """Each tensor's sums [matrices, columns] and counts [matrices]."""
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    names = [name.removesuffix(".counts") for name in tensors if name.endswith(".counts")]
    counts = {name: tensors[f"{name}.counts"].ravel() for name in names}
    return {name: (tensors[f"{name}.in_sum2"].reshape(len(counts[name]), -1), counts[name]) for name in names}
