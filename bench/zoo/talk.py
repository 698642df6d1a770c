"""Five minutes of speech: talk.txt, read by one of Piper's voices."""

import json
import os
import re
import subprocess
import wave
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from scipy.signal import resample_poly

TEXT = Path(__file__).with_suffix(".txt").read_text()
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16000
SECONDS = 300


def phonemes_of(sentence: str, accent: str) -> str:
    """eSpeak leaves out the punctuation, which Piper wants."""
    command = ["espeak-ng", "-q", "--ipa", "-v", accent, sentence]
    silent = os.environ | {"PULSE_SERVER": "{none}"}  # Or it would look for a sound server.
    clauses = subprocess.run(command, env=silent, capture_output=True, text=True, check=True).stdout.strip()
    return ", ".join(clause.strip() for clause in clauses.splitlines()) + "."


def write(path: Path) -> None:
    """The pauses between the sentences make up the time."""
    voice, config = (
        huggingface_hub.hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")
    )
    settings = json.loads(Path(config).read_text())
    ids = settings["phoneme_id_map"]
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(voice)

    def speak(sentence: str) -> NDArray[np.float32]:
        phonemes = phonemes_of(sentence, settings["espeak"]["voice"])
        tokens = [token for sound in f"^_{'_'.join(phonemes)}_$" for token in ids[sound]]
        scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
        feeds = {"input": [tokens], "input_lengths": [len(tokens)], "scales": np.array(scales, np.float32)}
        sound = session.run(None, feeds)[0].ravel()
        return np.asarray(resample_poly(sound, RATE, settings["audio"]["sample_rate"]))

    sentences = [speak(sentence) for sentence in re.split(r"(?<=\.)\s+", TEXT.strip())]
    pause = np.zeros(max(SECONDS * RATE - sum(map(len, sentences)), 0) // len(sentences))
    talk = np.concatenate([part for sentence in sentences for part in (sentence, pause)])
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((talk / np.abs(talk).max() * 30000).astype("<i2").tobytes())
