"""`doppio speak` and its library, against Piper."""

# ruff: noqa: RUF001

import io
import os
import re
import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

piper = pytest.importorskip("piper")

import tiny_voice  # noqa: E402

TEXTS = [
    "Hello, world! Is it raining? No: it snows; take a coat.",
    'It costs 3.50, said Dr. Smith. "Take two!" she cried (twice). Fine, e.g. this one.',
    "Wait... the cat — a black cat – sleeps… Really?! Yes!!! Look at example.org, or 10:30.",
    "A title\n\nFirst line\nsecond line.\nthird line.\n\n\nDone? \n \nYes,\nfriend",
    "«Café» “naïve”, don't stop. - Go on. ... Good!",
]
SPEAKERS = {"num_speakers": 3, "speaker_id_map": {"ann": 0, "bo": 1, "0": 2}, "default_speaker_id": 1}


@pytest.fixture
def voice(doppio, tmp_path):
    if not doppio.json("info")["use"]["espeak"]:
        pytest.skip("needs USE_ESPEAK")
    return tiny_voice.write(tmp_path / "voice.onnx")


def samples_of(source):
    with wave.open(str(source) if isinstance(source, Path) else io.BytesIO(source)) as file:
        assert (file.getnchannels(), file.getsampwidth()) == (1, 2)
        return np.frombuffer(file.readframes(1 << 30), "<i2")


@pytest.fixture
def spoken(doppio, tmp_path):
    def run(*arguments, **options):
        doppio("speak", *arguments, "--output", "a.wav", **options)
        return tiny_voice.read(samples_of(tmp_path / "a.wav"))

    return run


def pipers_sound(path, text, **settings):
    chunks = piper.PiperVoice.load(path).synthesize(text, piper.SynthesisConfig(**settings))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def pipers(path, text, **settings):
    return tiny_voice.read(pipers_sound(path, text, **settings))


def fake_espeak(folder, script):
    (folder / "espeak-ng").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "espeak-ng").chmod(0o755)
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.parametrize("text", TEXTS)
def test_the_graph_gets_piper_s_inputs(spoken, voice, text):
    assert spoken(voice, text) == pipers(voice, text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Guten Tag, mein Freund. Kommst du heute?"),
        ("es", "Hola, amigo. ¿Tienes un gato? ¡Claro!"),
        ("fr", "Bonjour, le football. Il pleut !"),
        ("hi", "नमस्ते दोस्त। घर चलो।"),
    ],
)
def test_so_it_does_in_other_languages(spoken, voice, language, text):
    tiny_voice.write(voice, espeak={"voice": language})
    assert spoken(voice, text) == pipers(voice, text)


@pytest.mark.parametrize(
    ("settings", "flags", "options"),
    [
        ({}, ["--speed=2", "--noise=0.5"], {"length_scale": 0.6, "noise_scale": 0.25, "noise_w_scale": 0.4}),
        ({"inference": {}}, [], {}),
        (SPEAKERS, [], {}),
        (SPEAKERS, ["--speaker=ann"], {"speaker_id": 0}),
        (SPEAKERS, ["--speaker=0"], {"speaker_id": 2}),
        (SPEAKERS, ["--speaker=2"], {"speaker_id": 2}),
        ({"vowel_clusters": [["a", "ɪ"]]}, [], {}),
    ],
)
def test_settings_are_obeyed(spoken, voice, settings, flags, options):
    tiny_voice.write(voice, **settings)
    assert spoken(voice, "Nice time.", *flags) == pipers(voice, "Nice time.", **options)


def test_a_voice_of_characters_needs_no_espeak(spoken, doppio, tmp_path):
    voice = tiny_voice.write(tmp_path / "voice.onnx", phoneme_type="text")
    expected = pipers(voice, "a façade, too.") + pipers(voice, "yes")
    assert spoken(voice, "A façade,\n too. Yes", env={"PATH": str(tmp_path)}) == expected
    assert doppio("speak", voice, "aж. Bж.", "--output=a.wav").stderr.count('no phoneme "ж"') == 1


def test_a_language_with_tones_has_a_warning(doppio, voice):
    assert doppio("speak", voice, "Hello.", "--output=a.wav").stderr == ""
    tiny_voice.write(voice, espeak={"voice": "vi"})
    assert "tones" in doppio("speak", voice, "Xin chào.", "--output=a.wav").stderr


def test_json_times_each_sentence(doppio, voice, tmp_path):
    result = doppio.json("speak", voice, "Good day. Stay here!", "--output", "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert (result["path"], result["sample_rate"]) == ("a.wav", file.getframerate())
        assert result["duration"] == file.getnframes() / tiny_voice.RATE
    middle = len(pipers_sound(voice, "Good day.")) / tiny_voice.RATE
    assert result["sentences"] == [
        {"start": 0, "end": middle, "text": "Good day.", "phonemes": "ɡˈʊd dˈeɪ."},
        {"start": middle, "end": result["duration"], "text": "Stay here!", "phonemes": "stˈeɪ hˈɪɹ!"},
    ]


def test_a_file_as_people_save_it_sounds_the_same(spoken, voice, tmp_path):
    (tmp_path / "a.txt").write_bytes(f"\ufeff{TEXTS[3]} cafe\u0301.\n\n".replace("\n", "\r\n").encode())
    expected = spoken(voice, f"{TEXTS[3]} café.")
    assert spoken(voice, "--file", "a.txt") == expected
    assert spoken(voice, "--file", "-", input=f"{TEXTS[3]} café.\n") == expected


def test_a_text_gives_espeak_no_commands(spoken, voice, tmp_path):
    (tmp_path / "a.txt").write_text("[[k@k@k@t]]. Red\x01Vde cat\0dog. -w x")
    assert spoken(voice, "--file", "a.txt") == spoken(voice, "((k@k@k@t)). Red Vde cat dog. -w x")


def test_a_long_text_is_spoken_whole_in_short_parts(doppio, spoken, voice):
    assert spoken(voice, "Good day, friend. " * 600) == pipers(voice, "Good day, friend.") * 600
    sentences = doppio.json("speak", voice, "cat dog " * 1000, "--output", "a.wav")["sentences"]
    assert max(len(sentence["text"]) for sentence in sentences) < 1500
    assert "".join(sentence["phonemes"] for sentence in sentences).count("dˈɑːɡ") == 1000


def test_a_pipe_gets_each_sentence_at_once_and_a_file_all_or_nothing(doppio, tmp_path):
    voice = tiny_voice.write(tmp_path / "voice.onnx", phoneme_type="text")
    text = f"one. Two{tiny_voice.BREAKS}."
    piped = subprocess.run(
        [doppio.path, "speak", voice, text, "--output=-"], capture_output=True, check=False
    )
    assert piped.returncode == 1
    assert tiny_voice.read(samples_of(piped.stdout)) == pipers(voice, "one.")

    (tmp_path / "a.wav").write_text("old")
    doppio.error("speak", voice, text, "--output", "a.wav")
    assert (tmp_path / "a.wav").read_text() == "old"


def test_an_engine_carries_its_voice_s_settings(doppio, spoken, voice, tmp_path):
    tiny_voice.write(voice, **SPEAKERS)
    expected = pipers(voice, "Good day.")
    doppio("build", voice, "--engine-dir", "engines", "--shape", "input=1x9")
    (tmp_path / "voice.onnx.json").unlink()
    assert spoken(*tmp_path.glob("engines/**/*.engine"), "Good day.") == expected


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, [" ... "], "nothing to say"),
        ({}, [""], "nothing to say"),
        ({}, ["a\udcff"], "not valid UTF-8"),
        ({}, ["a", "--speed=9"], "from 0.25 to 4"),
        ({}, ["a", "--noise=3"], "from 0 to 2"),
        ({}, ["a", "--speaker=bo"], "only one speaker"),
        (SPEAKERS, ["a", "--speaker=3"], 'no speaker "3"'),
        ({"espeak": {"voice": "zz"}}, ["a"], 'voice "zz"'),
        ({"espeak": {"voice": "../../a"}}, ["a"], "not the name of one of espeak-ng's"),
        ({"phoneme_type": "pinyin"}, ["a"], '"pinyin"'),
        ({"phoneme_map": {"a": ["b"]}}, ["a"], "phoneme_map"),
        ({"inference": {"phoneme_silence": {",": 0.2}}}, ["a"], "phoneme_silence"),
        ({"phoneme_id_map": {"_": [0]}}, ["a"], 'has no "^"'),
        ({"num_speakers": 2, "speaker_id_map": {"a": 2}}, ["a"], "no speaker 2"),
    ],
)
def test_what_cannot_be_spoken_is_named(doppio, voice, tmp_path, settings, arguments, cause):
    tiny_voice.write(voice, **settings)
    assert cause in doppio.error("speak", voice, *arguments, "--output", "a.wav")
    assert not (tmp_path / "a.wav").exists()


def test_the_files_must_suit(doppio, voice, tmp_path):
    assert "--output" in doppio.error("speak", voice, "a", status=2)
    assert "TEXT or a --file" in doppio.error("speak", voice, "--output=a.wav", status=2)
    assert "only WAV" in doppio.error("speak", voice, "a", "--output=a.mp3", status=2)
    before = voice.read_bytes()
    doppio.error("speak", voice, "a", "--output", voice)
    assert voice.read_bytes() == before
    (tmp_path / "voice.onnx.json").unlink()
    assert "NAME.onnx.json beside it" in doppio.error("speak", voice, "a", "--output=a.wav")


def test_espeak_s_failures_are_reported(doppio, voice, tmp_path):
    command = "speak", voice, "Good day.", "--output=a.wav"
    assert "espeak-ng: it is not installed" in doppio.error(*command, env={"PATH": str(tmp_path)})
    assert "stopped early" in doppio.error(*command, env=fake_espeak(tmp_path, "echo k; kill -9 $$"))
    assert "{none}" in doppio.error(*command, env=fake_espeak(tmp_path, 'echo "$PULSE_SERVER" >&2'))


def test_without_espeak_the_error_names_the_switch(doppio, tmp_path):
    if doppio.json("info")["use"]["espeak"]:
        pytest.skip("this build has it")
    assert "USE_ESPEAK" in doppio.error("speak", tiny_voice.write(tmp_path / "a.onnx"), "a", "--output=a.wav")


def test_c_gets_a_sentence_at_a_time(compile_program, voice):
    command = [compile_program("tests/tasks/speak_host.c"), voice, "One. Two."]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "16000 Hz",
        "the speed must be from 0.25 to 4, but is 5",
        "cancelled",
        "One. 0",
        "Two. 1",
    ]


def test_python_has_the_whole_sound_and_each_sentence(voice):
    library = pytest.importorskip("doppio")
    loaded = library.load_voice(tiny_voice.write(voice, **SPEAKERS))
    assert (loaded.sample_rate, loaded.speakers) == (tiny_voice.RATE, ("ann", "bo", "0"))
    with ThreadPoolExecutor(4) as pool:
        for text, sound in zip(
            TEXTS, pool.map(lambda text: loaded.speak(text, speaker=2), TEXTS), strict=True
        ):
            np.testing.assert_allclose(sound, [pipers_sound(voice, text, speaker_id=2)], rtol=1e-6)

    sentences = list(loaded.sentences("Good day. Stay here!"))
    assert [(one.text, one.progress) for one in sentences] == [("Good day.", 0.5), ("Stay here!", 1)]
    assert [one.phoneme_ids for one in sentences] == [
        ids for *_, ids in pipers(voice, "Good day. Stay here!")
    ]
    assert loaded.speak("Good day.", sample_rate=32000).size == 2 * sentences[0].sound.size
    with pytest.raises(library.InvalidArgumentError, match="no speaker"):
        loaded.sentences("a", speaker="cy")
    with pytest.raises(library.CancelledError):
        loaded.speak("Good day. " * 5000, cancelled=lambda: True)


# ---- Published voices ----


@pytest.fixture
def ljspeech(voice):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return [huggingface_hub.hf_hub_download("rhasspy/piper-voices", name + end) for end in (".json", "")][1]


def test_a_real_voice_has_piper_s_sound(doppio, ljspeech, tmp_path):
    """The voice magnifies rounding errors at a few samples (see tests/real_models/test_piper.py)."""
    doppio("speak", ljspeech, TEXTS[0], "--noise=0", "--output=a.wav")
    expected = pipers_sound(ljspeech, TEXTS[0], noise_scale=0, noise_w_scale=0)
    steps = samples_of(tmp_path / "a.wav") - 32768 * expected
    assert np.sqrt(np.mean(steps**2)) < 1


def test_transcribe_understands_it(doppio, ljspeech):
    text = "The weather is nice today. Please close the window, and bring me a glass of water."
    whisper = huggingface_hub.snapshot_download(
        "openai/whisper-tiny", allow_patterns=["*.json", "merges.txt", "model.safetensors"]
    )
    doppio("speak", ljspeech, text, "--noise=0", "--sample-rate=48000", "--output=a.wav")
    heard = doppio.json("transcribe", whisper, "a.wav")["text"]
    assert re.findall(r"\w+", heard.lower()) == re.findall(r"\w+", text.lower())
