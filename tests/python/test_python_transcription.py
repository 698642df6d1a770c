"""The transcriber, on the offline case's model, whose expected segments are transformers'."""

import json
import shutil
import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

doppio = pytest.importorskip("doppio")

CASE = Path(__file__).parents[1] / "expected/cases/whisper"
SOUND = CASE / "sound.wav"
EXPECTED = json.loads((CASE / "checks.json").read_text())["checks"][0]["json"]
with wave.open(str(SOUND)) as file:
    RATE, SAMPLES = file.getframerate(), np.frombuffer(file.readframes(file.getnframes()), "<i2")


@pytest.fixture(scope="module")
def transcriber():
    return doppio.load_transcriber(CASE / "model")


def described(segments):
    return [{"start": segment.start, "end": segment.end, "text": segment.text} for segment in segments]


def test_a_path_a_file_s_bytes_and_arrays_give_the_same_segments(transcriber):
    floats = SAMPLES / 32768
    stereo = np.stack([floats + 0.25, floats - 0.25])
    files = [(SOUND,), (str(SOUND),), (SOUND.read_bytes(),)]
    arrays = [
        (sound, RATE) for sound in (SAMPLES, floats, np.float32(floats), floats.tolist(), stereo, stereo.T)
    ]
    with ThreadPoolExecutor(4) as pool:
        for transcript in pool.map(lambda recording: transcriber.transcribe(*recording), files + arrays):
            assert {"text": transcript.text, "segments": described(transcript.segments)} == EXPECTED
    assert transcript.duration == len(SAMPLES) / RATE
    assert transcript.vtt.startswith("WEBVTT\n\n00:00:0")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="this needs ffmpeg")
@pytest.mark.parametrize("rate", [3000, 11025, 44101])
def test_another_rate_is_resampled_as_ffmpeg_does(transcriber, rate):
    def resample(sound, old, new):
        command = f"ffmpeg -v error -f f32le -ar {old} -i - -f f32le -ar {new} -".split()
        return np.frombuffer(subprocess.check_output(command, input=sound.tobytes()), np.float32)

    # FFmpeg mirrors the ends.
    sound = resample(np.pad(np.float32(SAMPLES / 32768), 100), RATE, rate)
    expected = transcriber.transcribe(resample(sound, rate, RATE), RATE)
    assert transcriber.transcribe(sound, rate).segments == expected.segments


def test_callbacks_hear_of_each_segment_and_can_stop_the_run(transcriber):
    segments, seconds = [], []
    transcript = transcriber.transcribe(
        SOUND, on_segment=segments.append, progress=lambda *two: seconds.append(two)
    )
    assert segments == transcript.segments
    assert seconds == sorted(seconds)
    assert (seconds[0], seconds[-1]) == ((0, transcript.duration), (transcript.duration, transcript.duration))
    with pytest.raises(ZeroDivisionError):
        transcriber.transcribe(SOUND, on_segment=lambda segment: 1 / 0)
    with pytest.raises(doppio.CancelledError):
        transcriber.transcribe(np.tile(SAMPLES, 2000), RATE, cancelled=lambda: True)
    assert transcriber.transcribe(SOUND) == transcript


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((SAMPLES,), "needs its sample_rate"),
        ((SOUND, RATE), "its own sample_rate"),
        ((SAMPLES, 16), "a sample rate must be"),
        ((SAMPLES[None, None], RATE), "one or two axes"),
        ((np.int64(SAMPLES), RATE), "int64"),
    ],
)
def test_a_bad_recording_is_refused(transcriber, arguments, cause):
    with pytest.raises(doppio.InvalidArgumentError, match=cause):
        transcriber.transcribe(*arguments)
