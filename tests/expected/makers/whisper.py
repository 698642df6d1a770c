"""Whisper's logits, and its transcript of several windows."""

import itertools

import numpy as np
import torch
from case import Case
from tiny_whisper import ID, Reference, warble, write, write_wav

RATE = 4000
# A GPU has its fastest attention for heads of 64.
SIZES = {"d_model": 64, "num_mel_bins": 8, "max_target_positions": 16}
for side in "encoder", "decoder":
    SIZES |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}

case = Case("whisper")
samples = write_wav(case.folder / "sound.wav", warble(2.6, RATE), RATE)
# The transcript must have several segments, and no choice so close that a device's rounding could change it.
for seed in itertools.count():
    folder = write(case.folder / "model", seed, RATE, torch.float16, **SIZES)
    reference = Reference(folder)
    segments = reference.segments(samples, return_timestamps=True)
    is_varied = len({segment["text"] for segment in segments}) > 4
    if is_varied and segments == Reference(folder, torch.bfloat16).segments(samples, return_timestamps=True):
        break

result = {"text": "".join(segment["text"] for segment in segments), "segments": segments}
case.check("transcribe", "model", "sound.wav", result=result)
case.check("transcribe", "model", "sound.wav", "--precision=fp32", result=result)

features = reference.features(samples[:RATE])
tokens = torch.tensor([[ID["startoftranscript"], ID["fr"], 7, 3, 20]])
np.save(case.folder / "features.npy", features)
np.save(case.folder / "tokens.npy", tokens)
with torch.no_grad():
    logits = reference.model(features, decoder_input_ids=tokens).logits
flags = "--precision=fp32", "--output-dir", "$OUT"
case.check("run", "model", "features.npy", "tokens.npy", *flags, files={"logits.npy": logits})
