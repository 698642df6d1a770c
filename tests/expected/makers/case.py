"""A folder in ../cases: a tiny random model, its inputs, and what the reference library makes of them."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch

CASES = Path(__file__).parent.parent / "cases"


def as_json(value):
    """Arrays become lists, and float32 numbers keep only their own digits."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


class Case:
    def __init__(self, name):
        self.folder = CASES / name
        self.checks = []
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def save_model(self, model, name="model"):
        """In float16, for half the size."""
        buffers = {key: buffer.clone() for key, buffer in model.named_buffers()}
        model.half().save_pretrained(self.folder / name)
        model.float()
        for key, buffer in model.named_buffers():
            buffer.copy_(buffers[key] if key not in model.state_dict() else buffer)
        return self.folder / name

    def check(self, *arguments, result=None, files=None, tolerance=1e-4, needs=None):
        """`doppio ARGUMENTS --json` must print at least `result`, and write the arrays of `files` in $OUT.

        A real number may be off by `tolerance` times the largest of its array. `needs` is a USE flag.
        """
        stored = {name: f"expected-{len(self.checks)}-{name}" for name in files or {}}
        for name, path in stored.items():
            np.save(self.folder / path, np.asarray(files[name]))
        check = {
            "arguments": [str(word) for word in arguments],
            "json": as_json(result or {}),
            "files": stored,
        }
        self.checks.append(check | {"tolerance": tolerance} | ({"needs": needs} if needs else {}))
        lines = ",\n".join(json.dumps(one, separators=(",", ":")) for one in self.checks)
        (self.folder / "checks.json").write_text(f'{{"checks":[\n{lines}\n]}}\n')
