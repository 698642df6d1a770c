#!/usr/bin/env python3
"""Times doppio against Piper on ONNX Runtime, alternately in one process, from a text to its samples.

Both have their voice loaded and their default noise, so each sentence has a length that they have seldom
seen. The figure is the time for a second of sound. Above 1, a ratio is doppio's win.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import onnxruntime
import piper

import doppio
from harness import Comparison, print_heading, print_row

TEXT = Path(__file__).with_name("zoo") / "talk.txt"
VOICES = [
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "en/en_GB/cori/high/en_GB-cori-high.onnx",
]
REST_SECONDS = 0.2  # For the other's threads to stop spinning.

# Gives the seconds of sound.
Speaker = Callable[[str], float]


def download(name: str) -> Path:
    huggingface_hub.hf_hub_download("rhasspy/piper-voices", f"{name}.json")
    return Path(huggingface_hub.hf_hub_download("rhasspy/piper-voices", name))


def load_ours(path: Path, threads: int) -> Speaker:
    voice = doppio.load_voice(path, threads=threads)
    return lambda text: voice.speak(text).size / voice.sample_rate


def load_piper(path: Path, threads: int) -> Speaker:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    config = piper.PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_text()))
    voice = piper.PiperVoice(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]), config)
    return lambda text: float(
        sum(chunk.audio_float_array.size for chunk in voice.synthesize(text)) / config.sample_rate
    )


def milliseconds_a_second(speak: Speaker, text: str) -> float:
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    seconds = speak(text)
    return 1000 * (time.perf_counter() - start) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", type=Path, nargs="*", help="by default, two of rhasspy/piper-voices")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    paragraphs = [line for line in TEXT.read_text().splitlines() if line]

    title = f"Milliseconds for a second of speech, {arguments.threads} threads"
    print_heading(title, "Voice", "Text", "Piper", "doppio", "Ratio")
    for path in arguments.voices or map(download, VOICES):
        speakers = load_ours(path, arguments.threads), load_piper(path, arguments.threads)
        for speak in speakers:
            speak("Good morning.")
        cases = {"a paragraph": paragraphs, "a sentence": [one.split(". ")[-1] for one in paragraphs[::-1]]}
        for case, texts in cases.items():
            turns = [
                [milliseconds_a_second(one, text) for one in speakers] for text in texts[: arguments.rounds]
            ]
            ours, peers = map(statistics.median, zip(*turns, strict=True))
            comparison = Comparison("speak", f"{path.stem}, {case}", ours, {"Piper": peers})
            comparison.record()
            print_row(path.stem, case, f"{peers:.1f}", f"{ours:.1f}", f"{comparison.ratio:.2f}x")


if __name__ == "__main__":
    main()
