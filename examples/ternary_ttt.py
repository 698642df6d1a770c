"""Trains a ternary model that learns as it reads, on Python's manual.

python ternary_ttt.py ttt.gguf loss.svg [EPOCHS]
"""

import math
import random
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from matplotlib.figure import Figure

import doppio

CONTEXT = 128
HELD_OUT = 200  # Samples.

output, plot = sys.argv[1:3]
epochs = int(sys.argv[3]) if len(sys.argv) > 3 else 8

# Topics repeat each other's paragraphs, and a held-out one must not be among those that are learnt.
paragraphs = sorted({" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")})
random.Random(0).shuffle(paragraphs)
data = "\n".join(paragraphs).encode("ascii", "ignore")
samples = (len(data) - 1) // CONTEXT
data = data[: samples * CONTEXT + 1]

report = doppio.train_language_model(
    Path(__file__).with_suffix(".json"),
    output,
    data.decode(),
    ternary=True,
    context=CONTEXT,
    epochs=epochs,
    learning_rate=0.004,
    schedule="cosine",
    warmup_steps=50,
    clip_norm=1,
    validation_share=HELD_OUT / samples,
    in_order=True,
)

figure = Figure()
axes = figure.subplots(subplot_kw={"xlabel": "Epoch", "ylabel": "Loss for each byte"})
axes.plot(np.linspace(0, epochs, len(report.losses)), report.losses, label="Training", linewidth=0.5)
axes.plot(range(1, epochs + 1), [epoch.validation_loss for epoch in report.epochs], "o-", label="Held out")
axes.legend()
figure.savefig(plot)


def held_out_perplexity(model: doppio.LanguageModel) -> float:
    """A token's id is its byte."""
    losses = []
    for sample in range(samples - HELD_OUT, samples):
        tokens = list(data[sample * CONTEXT : (sample + 1) * CONTEXT + 1])
        logits = model.logits(tokens[:-1])
        losses.append(np.logaddexp.reduce(logits, 1) - logits[range(CONTEXT), tokens[1:]])
    return math.exp(np.mean(losses))


packed = doppio.load_language_model(output)
print(f"Perplexity as trained: {math.exp(report.epochs[-1].validation_loss):.3f}")
print(f"Packed, in {Path(output).stat().st_size // 1024} KiB: {held_out_perplexity(packed):.3f}")
print(f"Without test-time updates: {held_out_perplexity(doppio.load_language_model(output, ttt=False)):.3f}")
print(
    "The return statement"
    + packed.generate("The return statement", max_tokens=200, temperature=0.5, seed=1).read()
)
