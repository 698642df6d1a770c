"""`doppio transcribe` against transformers. DOPPIO_TEST_DEVICE chooses the device for the random models."""

import contextlib
import html
import json
import os
import pty
import re
import shutil
import struct
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch")

import huggingface_hub  # noqa: E402
import transformers  # noqa: E402
from tiny_whisper import ID, LETTERS, Reference, warble, write, write_wav  # noqa: E402
from transformers.pipelines.audio_utils import ffmpeg_read  # noqa: E402

EXACT = ["--device", os.environ.get("DOPPIO_TEST_DEVICE", "cpu"), "--precision", "fp32"]
TALK = (Path(__file__).parents[2] / "bench/zoo/talk.txt").read_text().splitlines()
SPEECH = {
    "en": "Good evening, and thank you for coming. I want to tell you a story.",
    "de": "Guten Abend, meine Damen und Herren. Ich möchte Ihnen heute eine Geschichte erzählen.",
    "es": "Buenas noches a todos. Quiero contarles una historia sobre nuestra ciudad.",
    "long": " ".join(TALK[:3]),
}


def text_of(segments):
    return "".join(segment["text"] for segment in segments)


def change_json(path, **changes):
    settings = json.loads(path.read_text()) | changes
    path.unlink()
    path.write_text(json.dumps(settings))


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """These models are so small that PyTorch's threads would mostly wait for each other."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    return write(tmp_path_factory.mktemp("random") / "whisper", tie_word_embeddings=False)


@pytest.fixture
def copy(random_model, tmp_path):
    return Path(shutil.copytree(random_model, tmp_path / "copy"))


@pytest.fixture
def sound(tmp_path):
    """The samples of a.wav, which has several windows."""
    return write_wav(tmp_path / "a.wav", warble(3.337))


# ---- Random models ----


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dtype": torch.float16, "num_mel_bins": 128, "decoder_layers": 1, "tie_word_embeddings": False},
        {"dtype": torch.bfloat16, "activation_function": "relu", "scale_embedding": True},
        {"d_model": 128, "encoder_attention_heads": 4, "decoder_ffn_dim": 7, "tie_word_embeddings": False},
        {"generation": {"language": "german", "task": "translate", "max_length": 6}},
        {
            "generation": {
                "forced_decoder_ids": None,
                "max_initial_timestamp_index": None,
                "max_new_tokens": 9,
            }
        },
        {
            "generation": {
                "forced_decoder_ids": [[1, ID["fr"]], [2, ID["translate"]], [3, ID["notimestamps"]]]
            }
        },
        {
            "generation": {
                "forced_decoder_ids": [[1, ID["notimestamps"]]],
                "is_multilingual": False,
                "lang_to_id": None,
            }
        },
    ],
    ids=str,
)
def test_a_long_recording_has_the_segments_that_transformers_gives(doppio, tmp_path, sound, settings):
    model = write(tmp_path / "model", len(str(settings)), **settings)
    expected = Reference(model).segments(sound, return_timestamps=True)
    assert len(expected) > 2
    result = doppio.json("transcribe", model, "a.wav", *EXACT)
    assert result["segments"] == expected
    assert result["text"] == text_of(expected)
    assert result["duration"] == len(sound) / 16000


@pytest.mark.parametrize("length", [1, 7000, 16000, 16001, 16159, 16160, 32000])
def test_a_recording_near_a_window_s_length_is_padded_and_timed_as_in_transformers(
    doppio, random_model, tmp_path, length
):
    samples = write_wav(tmp_path / "a.wav", warble(2)[-length:])
    reference = Reference(random_model)
    assert doppio.json("transcribe", random_model, "a.wav", *EXACT)["text"] == text_of(
        reference.segments(samples)
    )
    timed = doppio.json("transcribe", random_model, "a.wav", "--timestamps", *EXACT)
    assert timed["segments"] == reference.segments(samples, return_timestamps=True)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--language", "French"], {"language": "fr"}),
        (["--language", "de", "--translate"], {"language": "de", "task": "translate"}),
        (["--translate", "--reference"], {"task": "translate"}),
        (["--prompt", " a bad\ncab "], {"prompt": "a bad cab"}),
    ],
)
def test_each_flag_is_transformers_option(doppio, random_model, sound, flags, options):
    reference = Reference(random_model)
    expected = reference.segments(sound, **options)
    assert expected != reference.segments(sound)
    assert doppio.json("transcribe", random_model, "a.wav", *flags, *EXACT)["segments"] == expected


def test_a_prompt_that_spells_a_control_token_is_text(doppio, random_model, sound):
    # This tokeniser has no "|", and drops it.
    spelled, plain = (
        doppio.json("transcribe", random_model, "a.wav", "--prompt", prompt) for prompt in ("<|fr|>", "<fr>")
    )
    assert spelled == plain


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("generation_config.json", {"no_repeat_ngram_size": 3}, "no_repeat_ngram_size"),
        ("generation_config.json", {"repetition_penalty": 1.2}, "repetition_penalty"),
        ("generation_config.json", {"condition_on_prev_tokens": True}, "condition_on_prev_tokens"),
        ("generation_config.json", {"no_speech_threshold": 0.6}, "no_speech_threshold"),
        ("generation_config.json", {"transformers_version": "9.0", "novel": 1}, "novel"),
        ("generation_config.json", {"forced_decoder_ids": [[2, 5]]}, "forced_decoder_ids"),
        ("generation_config.json", {"eos_token_id": 1000}, "eos_token_id"),
        ("generation_config.json", {"no_timestamps_token_id": None}, "no_timestamps_token_id"),
        ("config.json", {"transformers_version": "9.0", "novel": 1}, "novel"),
        ("config.json", {"decoder_layers": 1}, "decoder.layers.1"),
        ("config.json", {"encoder_attention_heads": 5}, "do not divide"),
        ("config.json", {"model_type": "bert"}, "needs a Whisper model"),
        (
            "processor_config.json",
            {"feature_extractor": {"sampling_rate": 16000}},
            "Whisper's feature extractor",
        ),
    ],
)
def test_a_setting_that_is_not_obeyed_is_refused_by_name(doppio, copy, sound, file, changes, cause):
    change_json(copy / file, **changes)
    assert cause in doppio.error("transcribe", copy, "a.wav")


def test_a_later_version_s_known_keys_are_taken(doppio, random_model, copy, sound):
    for file in "config.json", "generation_config.json":
        change_json(copy / file, transformers_version="9.0")
    assert doppio.json("transcribe", copy, "a.wav") == doppio.json("transcribe", random_model, "a.wav")


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("a.wav --language klingon", 1, 'no language "klingon"; it has these: de en fr'),
        (f"a.wav --prompt {'a' * 19}", 1, "at most 19"),
        ("a.wav --weights q4_0", 1, "q8_0"),
        ("a.wav --format doc", 2, "text json srt vtt"),
        ("a.wav --format srt --json", 2, "--format is of no use"),
        ("a.wav --output a.wav", 1, "a.wav"),
        ("a.wav --output absent/a.txt", 1, "absent/a.txt"),
        ("absent.wav", 1, "absent.wav: cannot open"),
        ("empty.wav", 1, "empty.wav: expected audio or video, but this is an empty file"),
        ("cut.wav", 1, "cut.wav: its WAV header is cut short"),
    ],
)
def test_a_bad_request_gets_an_error_that_names_the_cause(
    doppio, random_model, tmp_path, sound, flags, status, cause
):
    whole = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "empty.wav").touch()
    (tmp_path / "cut.wav").write_bytes(whole[:30])
    assert cause in doppio.error("transcribe", random_model, *flags.split(), status=status)
    assert (tmp_path / "a.wav").read_bytes() == whole


def test_an_english_model_takes_no_other_language(doppio, copy, sound):
    change_json(
        copy / "generation_config.json",
        is_multilingual=False,
        lang_to_id=None,
        task_to_id=None,
        forced_decoder_ids=None,
    )
    assert doppio.json("transcribe", copy, "a.wav", "--language", "English")["language"] == "en"
    for flag in "--language=de", "--translate":
        assert "knows only English" in doppio.error("transcribe", copy, "a.wav", flag)


@pytest.mark.parametrize("length", [0, 50000])
def test_silence_has_no_text(doppio, random_model, tmp_path, length):
    write_wav(tmp_path / "a.wav", np.zeros(length))
    expected = {"text": "", "language": None, "duration": length / 16000, "segments": []}
    assert doppio.json("transcribe", random_model, "a.wav") == expected


# ---- Files of sound ----


def wav_of(data, tag=1, bits=16, channels=1, rate=16000, size=None, before=b"", after=b""):
    block = channels * bits // 8
    form = struct.pack("<HHIIHH", tag & 0xFFFF, channels, rate, rate * block, block, bits)
    if tag > 0xFFFF:
        form = b"\xfe\xff" + form[2:] + struct.pack("<HHIH14x", 22, bits, 0, tag & 0xFFFF)
    chunks = b"WAVEfmt " + struct.pack("<I", len(form)) + form + before
    chunks += b"data" + struct.pack("<I", len(data) if size is None else size) + data + after
    return b"RIFF" + struct.pack("<I", len(chunks) if size is None else size) + chunks


def test_every_way_to_save_a_wav_file_gives_the_same_transcript(doppio, random_model, tmp_path):
    codes = np.round(warble(2.5) * 100)
    halves = (codes * 256).astype("<i2")
    words = (codes * 2**24).astype("<i4")
    extensible = 0x10000
    note = b"LIST\x03\x00\x00\x00abc\x00"
    files = [
        wav_of((codes + 128).astype(np.uint8).tobytes(), bits=8),
        wav_of(words.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes(), tag=extensible + 1, bits=24),
        wav_of(words.tobytes(), bits=32),
        wav_of(np.float32(codes / 128).tobytes(), tag=extensible + 3, bits=32),
        wav_of((codes / 128).tobytes(), tag=3, bits=64),
        wav_of(np.stack([halves + 300, halves - 300], 1).tobytes(), channels=2),
        wav_of(halves.tobytes(), before=note, after=note),
        wav_of(halves.tobytes(), size=0),
        wav_of(halves.tobytes(), size=0xFFFFFFFF),
    ]
    expected = Reference(random_model).segments(np.float32(codes / 128))
    for index, contents in enumerate(files):
        (tmp_path / "a.wav").write_bytes(contents)
        result = doppio("transcribe", random_model, "a.wav", "--json")
        assert (json.loads(result.stdout)["segments"], result.stderr) == (expected, ""), index

    (tmp_path / "a.wav").write_bytes(wav_of(halves.tobytes(), size=4 * len(halves)))
    assert "a.wav: it is cut short" in doppio("transcribe", random_model, "a.wav").stderr
    (tmp_path / "a.wav").write_bytes(wav_of(np.float32([0, np.nan]).tobytes(), tag=3, bits=32))
    assert "not a finite number" in doppio.error("transcribe", random_model, "a.wav")


def test_a_compressed_file_is_read_or_the_error_names_the_switch(doppio, random_model, tmp_path, sound):
    if doppio.json("info")["use"]["ffmpeg"]:
        subprocess.run(["ffmpeg", "-v", "error", "-i", "a.wav", "a.flac"], cwd=tmp_path, check=True)
        assert doppio.json("transcribe", random_model, "a.flac") == doppio.json(
            "transcribe", random_model, "a.wav"
        )
    else:
        (tmp_path / "a.wav").write_bytes(wav_of(bytes(100), tag=7, bits=8))
        assert "USE_FFMPEG" in doppio.error("transcribe", random_model, "a.wav")


# ---- Output ----


@pytest.fixture
def marked_up(copy, sound):
    """A model whose every token has a meaning in subtitles or at a terminal, and its segments as lines."""
    vocabulary = {f"{letter}<i>&amp;{{\\an8}}ĊĊ-->ě[2J": index for index, letter in enumerate(LETTERS)}
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    change_json(copy / "tokenizer.json", model=tokenizer["model"] | {"vocab": vocabulary})
    segments = Reference(copy).segments(sound)
    assert "\n\n-->\x1b[2J" in text_of(segments)
    return copy, [one | {"text": " ".join(one["text"].replace("\x1b", " ").split())} for one in segments]


def read_cues(subtitles, point):
    clock = rf"00:00:(\d\d{re.escape(point)}\d\d\d)"
    cues = [
        re.fullmatch(rf"(?:\d+\n)?{clock} --> {clock}\n(.+)", cue) for cue in subtitles.split("\n\n")[:-1]
    ]
    return [
        {"start": float(cue[1].replace(",", ".")), "end": float(cue[2].replace(",", ".")), "text": cue[3]}
        for cue in cues
    ]


def test_text_stays_text_in_subtitles_and_at_a_terminal(doppio, tmp_path, marked_up):
    model, expected = marked_up
    lines = "".join(one["text"] + "\n" for one in expected)
    assert doppio("transcribe", model, "a.wav").stdout == lines

    assert doppio("transcribe", model, "a.wav", "--output", "a.SRT").stdout == ""
    srt = (tmp_path / "a.SRT").read_text()
    assert srt.startswith("1\n")
    assert not re.search("[<{][^\u2060]|\\S-->", srt)
    assert read_cues(srt.replace("\u2060", ""), ",") == expected

    header, vtt = doppio("transcribe", model, "a.wav", "--format", "vtt").stdout.split("\n\n", 1)
    assert header == "WEBVTT"
    assert read_cues(vtt, ".") == [one | {"text": html.escape(one["text"])} for one in expected]

    printed = doppio.json("transcribe", model, "a.wav", "--output", "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == printed

    controller, terminal = pty.openpty()
    subprocess.run(
        [doppio.path, "transcribe", model, "a.wav"],
        cwd=tmp_path,
        stdout=terminal,
        stderr=terminal,
        check=True,
    )
    os.close(terminal)
    shown = ""
    with contextlib.suppress(OSError):
        while part := os.read(controller, 1 << 16):
            shown += part.decode()
    os.close(controller)
    assert "100%" in shown
    assert re.sub(r"\r\[[# ]+] +\d+%|\r\x1b\[K", "", shown).replace("\r\n", "\n") == lines


# ---- Programs ----


def test_c_hears_each_segment_and_can_stop(compile_program, random_model, tmp_path, sound):
    command = [compile_program("tests/tasks/transcribe_host.c"), random_model, "a.wav"]
    segments = [
        f"{one['start']:.2f} {one['end']:.2f} {len(one['text'])}"
        for one in Reference(random_model).segments(sound)
    ]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == [
        "1 a recording needs exactly one of a path, contents and a sound",
        *segments,
        f"{len(segments)} segments",
        segments[0],
        "7 a.wav: the run was cancelled",
    ]


def test_cpp_takes_a_file_or_a_tensor(compile_program, doppio, random_model, tmp_path, sound):
    np.save(tmp_path / "a.npy", sound)
    command = [compile_program("tests/tasks/transcribe_host.cc"), random_model, "a.wav", "a.npy"]
    srt, vtt = (
        doppio("transcribe", random_model, "a.wav", "--format", kind).stdout for kind in ("srt", "vtt")
    )
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"enough\n{srt}{vtt}"


# ---- Published models ----


def download(name, *weights):
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "merges.txt", *weights]))


@pytest.fixture(scope="module")
def tiny():
    return download("openai/whisper-tiny", "model.safetensors")


@pytest.fixture(scope="module")
def speak(tmp_path_factory):
    """Gives a file at eSpeak's own rate, and its samples as FFmpeg resamples them for transformers."""
    if not (shutil.which("espeak-ng") and shutil.which("ffmpeg")):
        pytest.skip("these need espeak-ng and ffmpeg")
    folder = tmp_path_factory.mktemp("speech")

    def run(name):
        path = folder / f"{name}.wav"
        subprocess.run(
            ["espeak-ng", "-v", name.replace("long", "en"), "-s", "150", "-w", path, SPEECH[name]],
            env=os.environ | {"PULSE_SERVER": "{none}"},
            check=True,
        )
        with wave.open(str(path)) as file:
            assert file.getframerate() != 16000
        return path, ffmpeg_read(path.read_bytes(), 16000).copy()

    return run


@pytest.mark.parametrize("language", ["en", "de", "es"])
def test_a_short_clip_has_the_greedy_pipeline_s_text(doppio, tiny, speak, language):
    path, samples = speak(language)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tiny))
    text = pipeline(str(path), generate_kwargs={"num_beams": 1})["text"]
    duration = pytest.approx(len(samples) / 16000, abs=1e-4)
    segments = [{"start": 0, "end": duration, "text": text}]
    assert doppio.json("transcribe", tiny, path) == {
        "text": text,
        "language": language,
        "duration": duration,
        "segments": segments,
    }


def test_a_long_talk_has_transformers_segments(doppio, tiny, speak):
    path, samples = speak("long")
    expected = Reference(tiny).segments(samples, return_timestamps=True)
    assert expected[-1]["end"] > 40
    assert doppio.json("transcribe", tiny, path)["segments"] == expected


def test_eight_bit_weights_keep_a_clear_clip_s_text(doppio, tiny, speak):
    path, samples = speak("en")
    assert doppio.json("transcribe", tiny, path, "--weights", "q8_0")["text"] == text_of(
        Reference(tiny).segments(samples)
    )


def test_a_folder_without_tokenizer_json_translates_after_a_prompt(doppio, tiny, speak, tmp_path):
    for file in tiny.iterdir():
        if file.name != "tokenizer.json":
            (tmp_path / file.name).symlink_to(file)
    path, samples = speak("de")
    prompt = "Dear guests, señoras."
    expected = Reference(tiny).segments(samples, prompt, task="translate", return_timestamps=True)
    assert (
        doppio.json("transcribe", tmp_path, path, "--translate", "--timestamps", "--prompt", prompt)[
            "segments"
        ]
        == expected
    )


def split_decoder(merged, folder):
    """Optimum merges the pair into the two branches of one If."""
    model = onnx.load(merged)
    branches = {attribute.name: attribute.g for attribute in model.graph.node[0].attribute}
    for branch, name in ("else_branch", "decoder_model"), ("then_branch", "decoder_with_past_model"):
        graph = branches[branch]
        read = {value for node in graph.node for value in node.input}
        graph.input.extend(port for port in model.graph.input if port.name in read)
        graph.initializer.extend(weight for weight in model.graph.initializer if weight.name in read)
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=8),
            folder / f"{name}.onnx",
        )


def test_an_onnx_export_has_the_same_segments_merged_or_not(doppio, tiny, speak, tmp_path):
    export = download("Xenova/whisper-tiny", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx")
    path, samples = speak("es")
    reference = Reference(tiny)
    reference.model.generation_config = transformers.GenerationConfig.from_pretrained(export)
    expected = reference.segments(samples, return_timestamps=True)
    assert doppio.json("transcribe", export, path, "--timestamps")["segments"] == expected

    for file in [*export.glob("*.json"), export / "onnx/encoder_model.onnx"]:
        (tmp_path / file.name).symlink_to(file)
    split_decoder(export / "onnx/decoder_model_merged.onnx", tmp_path)
    assert doppio.json("transcribe", tmp_path, path, "--timestamps")["segments"] == expected
    (tmp_path / "decoder_with_past_model.onnx").unlink()
    assert doppio.json("transcribe", tmp_path, path, "--timestamps")["segments"] == expected
