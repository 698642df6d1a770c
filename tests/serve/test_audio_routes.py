"""OpenAI's audio routes, on the offline case's model, whose expected segments are transformers'."""

import json
import subprocess
from pathlib import Path

import openai
import pytest
from openai.types.audio import Transcription

CASE = Path(__file__).parents[1] / "expected/cases/whisper"
SOUND = CASE / "sound.wav"
EXPECTED = json.loads((CASE / "checks.json").read_text())["checks"][0]["json"]


def as_line(text):
    return " ".join(text.replace("\x1b", " ").split())


@pytest.fixture(scope="module")
def speech_server(start, served):
    with start(f"whisper={CASE / 'model'}", served["echo"]) as running:
        yield running


@pytest.fixture
def audio(speech_server):
    with speech_server.openai() as client:
        yield client.audio


def test_each_format_has_the_transcript(audio, doppio):
    def ask(**options):
        return audio.transcriptions.create(model="whisper", file=SOUND, **options)

    plain = Transcription.model_validate(ask(temperature=0.0, chunking_strategy="auto").to_dict())
    assert (plain.text, plain.usage.seconds) == (as_line(EXPECTED["text"]), 2.6)
    assert ask(response_format="text") == as_line(EXPECTED["text"]) + "\n"
    verbose = ask(response_format="verbose_json", timestamp_granularities=["segment"], language="en")
    assert (verbose.language, verbose.duration) == ("english", 2.6)
    segments = ask(response_format="verbose_json").segments
    assert [{"start": one.start, "end": one.end, "text": one.text} for one in segments] == EXPECTED[
        "segments"
    ]
    for kind in "srt", "vtt":
        assert (
            ask(response_format=kind) == doppio("transcribe", CASE / "model", SOUND, "--format", kind).stdout
        )

    *deltas, done = ask(stream=True)
    assert len(deltas) == len(segments)
    assert "".join(one.delta for one in deltas) == done.text == EXPECTED["text"].removeprefix(" ")


def test_a_translation_with_a_prompt_is_the_command_s(audio, doppio):
    expected = doppio.json("transcribe", CASE / "model", SOUND, "--translate", "--prompt", "abc")["text"]
    assert expected != EXPECTED["text"]
    assert audio.translations.create(model="whisper", file=SOUND, prompt="abc").text == as_line(expected)


def test_an_upload_whose_index_is_at_its_end_is_read(audio, doppio, tmp_path):
    if not doppio.json("info")["use"]["ffmpeg"]:
        pytest.skip("the build has no USE_FFMPEG")
    subprocess.run(
        ["ffmpeg", "-v", "error", "-stream_loop", "9", "-i", SOUND, "-c:a", "alac", tmp_path / "a.m4a"],
        check=True,
    )
    expected = doppio.json("transcribe", CASE / "model", "a.m4a")["text"]
    assert audio.transcriptions.create(model="whisper", file=tmp_path / "a.m4a").text == as_line(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": 0.5}, "temperature"),
        ({"timestamp_granularities": ["segment", "word"]}, "timestamp_granularities"),
        ({"include": ["logprobs"]}, "include"),
        ({"response_format": "doc"}, "response_format"),
        ({"response_format": "srt", "stream": True}, "stream"),
        ({"language": "xx"}, "no language"),
        ({"model": "echo"}, "not a Whisper model"),
        ({"file": b""}, "an empty file"),
        ({"file": b"RIFF....WAVEfmt "}, "cut short"),
    ],
)
def test_a_bad_request_is_the_client_s_fault(audio, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        audio.transcriptions.create(**{"model": "whisper", "file": SOUND} | options)


def test_the_other_routes_know_of_the_model(speech_server):
    assert speech_server.metric("doppio_requests_in_progress") == 0
    status, body = speech_server.request("/v2/models/whisper")
    assert (status, "is a Whisper model" in body["error"]) == (400, True)
