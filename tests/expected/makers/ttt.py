"""Writes the case of the layers that learn as they read, from their equations in PyTorch."""

import numpy as np
import torch
from case import Case
from tiny_ttt import build_ttt

VOCABULARY = 32

model = build_ttt("mixed", vocab_size=VOCABULARY, hidden_size=32, intermediate_size=16, mini_batch_size=16)
case = Case("ttt")
case.save_model(model)
tokens = np.random.default_rng(0).integers(VOCABULARY, size=70, dtype=np.int32)
np.save(case.folder / "tokens.npy", tokens)
with torch.no_grad():
    logits = model(torch.tensor(tokens[None]))[0]
case.check(
    "run", "model", "tokens.npy", "--precision=fp32", "--output-dir", "$OUT", files={"logits.npy": logits}
)
