"""A voice in Piper's form whose sound spells out its inputs: a peak, the scales, the speaker and the ids."""

import json

import numpy as np
import onnx
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

PEAK = 1000
RATE = 16000
BREAKS = "#"  # A phoneme whose id the graph lacks.

GRAPH = """
<ir_version: 10, opset_import: ["" : 21]>
voice (int64[1,n] input, int64[1] input_lengths, float[3] scales {sid}) => (float[1,1,1,t] output)
<float[1] peak = {{{peak}}}, float hundred = {{100}}, int64[1] flat = {{-1}},
 int64[4] shape = {{1, 1, 1, -1}}, int64[1] zero = {{0}}>
{{
  all = Reshape(input, flat)
  known = Slice(all, zero, input_lengths)
  ids = Gather(table, known)
  percents = Mul(scales, hundred)
  speaker = Cast<to = 1>({speaker})
  sound = Concat<axis = 0>(peak, percents, speaker, ids)
  output = Reshape(sound, shape)
}}
"""


def write(path, **changes):
    settings = {
        "audio": {"sample_rate": RATE, "quality": "low"},
        "espeak": {"voice": "en-us"},
        "inference": {"noise_scale": 0.5, "length_scale": 1.2, "noise_w": 0.8},
        "phoneme_type": "espeak",
        "phoneme_map": {},
        "phoneme_id_map": DEFAULT_PHONEME_ID_MAP | {BREAKS: [999]},
        "num_symbols": 256,
        "num_speakers": 1,
        "speaker_id_map": {},
    } | changes
    sid, speaker = (", int64[1] sid", "sid") if settings["num_speakers"] > 1 else ("", "zero")
    model = onnx.parser.parse_model(GRAPH.format(sid=sid, speaker=speaker, peak=PEAK))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(256, dtype=np.float32), "table"))
    onnx.save(model, path)
    path.with_name(f"{path.name}.json").write_text(json.dumps(settings))
    return path


def read(samples):
    """What each sentence's graph was given: its scales in percent, its speaker and its ids."""
    numbers = np.rint(np.asarray(samples, float) / np.max(samples) * PEAK).astype(int)
    parts = np.split(numbers, np.flatnonzero(numbers == PEAK))[1:]
    return [(part[1:4].tolist(), int(part[4]), part[5:].tolist()) for part in parts]
