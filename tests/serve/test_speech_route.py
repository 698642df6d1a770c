"""/v1/audio/speech, against Piper."""

import base64
import http.client
import io
import json
import wave

import numpy as np
import openai
import pytest

piper = pytest.importorskip("piper")

import tiny_voice  # noqa: E402


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    """Their phonemes are characters, so that any build speaks."""
    folder = tmp_path_factory.mktemp("voices")
    tiny_voice.write(folder / "one.onnx", phoneme_type="text")
    tiny_voice.write(
        folder / "two.onnx", phoneme_type="text", num_speakers=2, speaker_id_map={"a": 0, "b": 1}
    )
    return folder


@pytest.fixture(scope="module")
def voice_server(start, voices):
    with start(voices) as running:
        yield running


@pytest.fixture
def speech(voice_server):
    with voice_server.openai() as client:
        yield client.audio.speech


def pipers(path, *sentences, **settings):
    voice, config = piper.PiperVoice.load(path), piper.SynthesisConfig(**settings)
    chunks = [chunk for sentence in sentences for chunk in voice.synthesize(sentence, config)]
    return tiny_voice.read(np.concatenate([chunk.audio_float_array for chunk in chunks]))


def heard(content):
    with wave.open(io.BytesIO(content)) as file:
        assert file.getframerate() == tiny_voice.RATE
        return tiny_voice.read(np.frombuffer(file.readframes(1 << 30), "<i2"))


def test_each_format_has_the_sound(speech, voices):
    short = speech.create(model="one", voice="alloy", input="hello.")
    assert short.response.headers["content-type"] == "audio/wav"
    assert heard(short.content) == pipers(voices / "one.onnx", "hello.")
    with wave.open(io.BytesIO(short.content)) as file:
        length = file.getnframes()
    assert len(short.content) == 44 + 2 * length
    raw = speech.create(model="one", voice="alloy", input="hello.", response_format="pcm")
    assert len(raw.content) / 2 == pytest.approx(length * 24000 / tiny_voice.RATE, abs=1)

    request = {"model": "two", "voice": "b", "input": "one! two? three.", "speed": 2}
    expected = pipers(voices / "two.onnx", "one!", "two?", "three.", speaker_id=1, length_scale=0.6)
    with speech.with_streaming_response.create(**request, response_format="wav") as response:
        assert heard(response.read()) == expected
    lines = speech.create(**request, stream_format="sse").text.split("\n\n")[:-1]
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert [delta["type"] for delta in deltas] == ["speech.audio.delta"] * 3
    assert heard(b"".join(base64.b64decode(delta["audio"]) for delta in deltas)) == expected
    assert done["type"] == "speech.audio.done"
    assert done["usage"]["input_tokens"] == sum(len(ids) for *_, ids in expected)


def test_a_sentence_is_sent_before_the_next_fails_and_the_failure_shows(voice_server, voices):
    with pytest.raises(http.client.IncompleteRead) as broken:
        voice_server.request("/v1/audio/speech", {"model": "one", "input": f"one! two{tiny_voice.BREAKS}"})
    assert heard(broken.value.partial) == pipers(voices / "one.onnx", "one!")


def test_a_voice_still_runs_tensors(voice_server, speech):
    speech.create(model="one", voice="one", input="a")
    assert voice_server.request("/v1/models/one")[1]["capabilities"] == ["speech", "tensors"]
    assert voice_server.request("/v2/models/one")[1]["inputs"][0]["name"] == "input"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"response_format": "mp3"}, "response_format"),
        ({"instructions": "Whisper it."}, "instructions"),
        ({"speed": 5}, "speed"),
        ({"voice": "b"}, "one speaker"),
        ({"model": "two", "voice": "c"}, 'no speaker "c"'),
        ({"input": " "}, "nothing to say"),
        ({"input": "a" * 70000}, "65536 bytes"),
    ],
)
def test_what_cannot_be_done_is_refused(speech, changes, cause):
    with pytest.raises(openai.BadRequestError) as refusal:
        speech.create(**{"model": "one", "voice": "alloy", "input": "a"} | changes)
    assert cause in refusal.value.body["message"]


def test_another_kind_of_model_does_not_speak(server):
    status, body = server.request("/v1/audio/speech", {"model": "echo", "input": "a"})
    assert (status, body["error"]["param"]) == (400, "model")
