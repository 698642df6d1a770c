"""Sound in and out, against FFmpeg's command and transformers' feature extractors."""

import json
import socket
import subprocess
import sys
import wave

import numpy as np
import pytest
import transformers

WAVEFORM = "float[n,t]"
RATE = ("--sample-rate", "16000")
TONES = "-f lavfi -i aevalsrc=0.5*sin(2765*t)|0.3*sin(6000*t*t):s=44100:d=1"


def write_wav(path, samples, rate=16000):
    """`samples` is [time, channels]. Returns what the file holds."""
    levels = np.rint(samples * 32768).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(levels.tobytes())
    return (levels / 32768).astype(np.float32)


def hiss(length, channels=1):
    return np.random.default_rng(0).uniform(-0.4, 0.5, (length, channels))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.m4a", "a.opus", "a.mkv"])
def test_each_format_is_resampled_and_averaged(ffmpeg, input_of, name):
    ffmpeg(f"{TONES} {'-f lavfi -i testsrc=d=1:s=32x32' if name == 'a.mkv' else ''} {name}")
    stereo = np.frombuffer(
        ffmpeg(f"-i {name} -af aresample=16000:internal_sample_fmt=fltp -f f32le -"), np.float32
    )
    expected = stereo.reshape(1, -1, 2).mean(axis=2)
    np.testing.assert_allclose(input_of(WAVEFORM, name, *RATE), expected, rtol=0, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("channels", "kind", "arrange"),
    [
        (1, "float[t]", lambda sound: sound[:, 0]),
        (1, "float[1,2,t]", lambda sound: np.hstack([sound, sound]).T[None]),
        (2, "float[1,2,t]", lambda sound: sound.T[None]),
        (2, "float[1,t,2]", lambda sound: sound[None]),
        (11, "float[1,1,t]", lambda sound: sound.mean(axis=1)[None, None]),
        (1, "float[1,600]", lambda sound: np.pad(sound.T, [(0, 0), (0, 100)])),
    ],
)
def test_sound_takes_the_inputs_layout(ffmpeg, input_of, tmp_path, channels, kind, arrange):
    sound = write_wav(tmp_path / "a.wav", hiss(500, channels))
    np.testing.assert_allclose(input_of(kind, "a.wav", *RATE), arrange(sound), rtol=0, atol=1e-7, strict=True)


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [
        ("Wav2Vec2FeatureExtractor", WAVEFORM, "input_values"),
        ("WhisperFeatureExtractor", "float[n,80,3000]", "input_features"),
    ],
)
def test_a_config_gives_transformers_features(ffmpeg, input_of, tmp_path, name, kind, key):
    sound = write_wav(tmp_path / "a.wav", hiss(20000) * np.linspace(1, 0, 20000)[:, None])
    extractor = getattr(transformers, name)()
    extractor.save_pretrained(tmp_path)
    expected = extractor(sound[:, 0], sampling_rate=16000, return_tensors="np")[key]
    np.testing.assert_allclose(input_of(kind, "a.wav"), expected, rtol=0, atol=2e-5, strict=True)


def test_a_stream_may_change_its_rate_and_channels(ffmpeg, input_of, tmp_path):
    parts = [ffmpeg(f"{TONES} {form} -f mp2 -") for form in ("-ar 48000", "-ar 32000 -ac 1")]
    (tmp_path / "a.mp2").write_bytes(b"".join(parts))
    assert input_of(WAVEFORM, "a.mp2", *RATE).shape[1] == pytest.approx(32000, rel=0.02)


def test_damage_is_skipped_with_a_note(ffmpeg, doppio, echo, tmp_path):
    contents = bytearray(ffmpeg(f"{TONES} -f adts -"))
    contents[3000:3100] = b"\x55" * 100
    (tmp_path / "a.aac").write_bytes(contents)
    assert "damaged" in doppio("run", echo(WAVEFORM), "a.aac", *RATE).stderr


def test_sound_that_does_not_suit_is_an_error(ffmpeg, doppio, echo, write_json, tmp_path):
    write_wav(tmp_path / "a.wav", hiss(500))
    write_wav(tmp_path / "none.wav", hiss(0))
    (tmp_path / "words.mp3").write_text("no sound at all")
    ffmpeg("-f lavfi -i testsrc=d=0.1:s=32x32 mute.mkv")
    assert "give --sample-rate" in doppio.error("run", echo(WAVEFORM), "a.wav")
    assert "(500 samples)" in doppio.error("run", echo("float[1,499]"), "a.wav", *RATE)
    assert "no samples" in doppio.error("run", echo(WAVEFORM), "none.wav", *RATE)
    assert "mute.mkv: it has no sound" in doppio.error("run", echo(WAVEFORM), "mute.mkv", *RATE)
    assert "words.mp3: cannot read it" in doppio.error("run", echo(WAVEFORM), "words.mp3", *RATE)
    write_json("preprocessor_config.json", {"sampling_rate": 16000, "num_mel_bins": 128})
    assert "not supported" in doppio.error("run", echo(WAVEFORM), "a.wav")


def playlist(*parts):
    entries = "".join(f"#EXTINF:1,\n{part}\n" for part in parts)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{entries}#EXT-X-ENDLIST\n"


def test_an_odd_name_is_only_a_name(ffmpeg, input_of, tmp_path):
    sound = write_wav(tmp_path / "pipe:0 %d.wav", hiss(500))
    np.testing.assert_array_equal(input_of("float[t]", "pipe:0 %d.wav", *RATE), sound[:, 0])


@pytest.mark.parametrize("name", ["list.ffconcat", "list.m3u8", "list.mpd", "song.mp3"])
def test_a_media_file_reads_no_other(ffmpeg, doppio, echo, tmp_path, name):
    ffmpeg(f"{TONES} a.ts")
    ffmpeg(f"{TONES} list.mpd")
    (tmp_path / "list.m3u8").write_text(playlist("a.ts"))
    for concat in ("list.ffconcat", "song.mp3"):
        (tmp_path / concat).write_text("ffconcat version 1.0\nfile a.ts\n")
    assert "a media file may read no other" in doppio.error("run", echo(WAVEFORM), name, *RATE)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("dither", 0.1),
        ("padding_value", 1.0),
        ("padding_side", "left"),
        ("do_normalize", True),
        ("new_step", 1),
    ],
)
def test_a_setting_that_is_not_obeyed_is_named(doppio, ffmpeg, echo, write_json, tmp_path, setting, value):
    write_wav(tmp_path / "a.wav", hiss(500))
    write_json(
        "preprocessor_config.json", transformers.WhisperFeatureExtractor().to_dict() | {setting: value}
    )
    assert f'"{setting}"' in doppio.error("run", echo("float[1,80,3000]"), "a.wav")


def test_no_url_is_opened(ffmpeg, doppio, echo, tmp_path):
    ffmpeg(f"{TONES} a.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / "remote.m3u8").write_text(playlist(url))
        (tmp_path / "mixed.m3u8").write_text(playlist("a.ts", url))
        (tmp_path / "remote.ffconcat").write_text(f"ffconcat version 1.0\nfile {url}\n")
        (tmp_path / "nested.ffconcat").write_text("ffconcat version 1.0\nfile remote.m3u8\n")
        ffmpeg(f"{TONES} -single_file 1 remote.mpd")
        manifest = (tmp_path / "remote.mpd").read_text()
        (tmp_path / "remote.mpd").write_text(manifest.replace("<BaseURL>", f"<BaseURL>{url}/"))
        for name in ("remote.m3u8", "mixed.m3u8", "remote.ffconcat"):
            assert "it is a playlist" in doppio.error("run", echo(WAVEFORM), name, *RATE, timeout=30)
        for name in (url, "remote.mpd", "nested.ffconcat"):
            assert name in doppio.error("run", echo(WAVEFORM), name, *RATE, timeout=30)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_an_output_is_written_as_wav(doppio, echo, write_json, tmp_path, is_interleaved):
    sound = np.array([[0, 0.5], [-1, 0.25], [3, -0.125]], np.float32)
    np.save(tmp_path / "x.npy", (sound if is_interleaved else sound.T)[None])
    write_json("model.onnx.json", {"audio": {"sample_rate": 22050}})
    assert "clipped 1 of 6" in doppio("run", echo("float[1,a,b]"), "x.npy", "--wav", "out.wav").stderr
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert file.getparams()[:4] == (2, 2, 22050, 3)
        assert np.frombuffer(file.readframes(3), "<i2").tolist() == [0, 16384, -32768, 8192, 32767, -4096]


@pytest.mark.parametrize(
    ("array", "flags", "cause"),
    [
        (np.zeros((1, 9)), (), "--sample-rate"),
        (np.zeros((9, 9)), RATE, "[9,9]"),
        (np.full((1, 9), np.nan), RATE, "not a number"),
    ],
)
def test_an_output_that_is_no_sound_is_not_written(doppio, echo, tmp_path, array, flags, cause):
    np.save(tmp_path / "x.npy", array)
    assert cause in doppio.error("run", echo(WAVEFORM), "x.npy", "--wav", "out.wav", *flags)
    assert not (tmp_path / "out.wav").exists()


def test_the_example_transcribes_by_dropping_repeats_and_blanks(
    ffmpeg, doppio, write_model, source_dir, tmp_path
):
    """Each four samples are one step's scores."""
    model = write_model(
        "(float[1,t] x, int64[1,t] attention_mask) => (float[1,s,4] logits) { logits = Reshape(x, shape) }",
        weights={"shape": np.array([1, -1, 4])},
    )
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "H": 3}))
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    write_wav(tmp_path / "a.wav", np.eye(4)[[2, 2, 0, 2, 3, 1, 1, 0, 3, 2, 1]].reshape(-1, 1) / 2)
    command = [
        sys.executable,
        source_dir / "examples/transcribe.py",
        "--doppio",
        doppio.path,
        model,
        tmp_path / "a.wav",
    ]
    assert subprocess.check_output(command, text=True) == "AAH HA\n"
