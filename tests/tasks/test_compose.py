"""`doppio compose` against the same graphs on ONNX Runtime. DOPPIO_TEST_DEVICE chooses the device."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch")
sys.path.append(str(Path(__file__).parents[2] / "bench"))

from zoo import stable_audio  # noqa: E402
from zoo.stable_audio import TINY  # noqa: E402
from zoo.stable_audio_peer import RATE, Pipeline, noise  # noqa: E402

DEVICE = os.environ.get("DOPPIO_TEST_DEVICE", "cpu")
PROMPT = "a slow piano, Ünïcödé"
DENOISER = "sa3-sm-music/dit.onnx"
SMALL, LARGE = "same-s/dec_bf16.onnx", "same-l/dec_fp16.onnx"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = stable_audio.write(tmp_path_factory.mktemp("stable-audio") / "onnx", TINY, torch.float32)
    stable_audio.write_decoder(folder / LARGE, TINY, slides=True)
    return folder


@pytest.fixture(scope="module")
def peer(model):
    return Pipeline(model / DENOISER, model / SMALL)


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def read_wav(path):
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (RATE, 2, 2)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)


@pytest.fixture
def compose(doppio, tmp_path):
    def run(model, *flags, prompt=PROMPT, seconds=1, seed=5, device=DEVICE, **options):
        flags = "--seconds", seconds, "--seed", seed, "--device", device, *flags
        result = doppio("compose", model, prompt, "--output", "a.wav", *flags, **options)
        # A GPU's back end would have a note for any node that it left to the CPU.
        assert result.stdout + result.stderr == ""
        return read_wav(tmp_path / "a.wav")

    return run


def distance(sound, other):
    assert sound.shape == other.shape
    return np.abs(sound.astype(int) - other).max()


def assert_same(sound, expected):
    """To within the rounding of a sample, where the sound's is thousands."""
    assert expected.std() > 2000
    assert distance(sound, expected) <= 1


def edit(path, change):
    graph = onnx.load(path)
    change(graph.graph)
    onnx.save(graph, path)


# ---- The pipeline ----


# One latent; an odd number; one whole window; two, with a latent repeated; three, of which the last is moved.
@pytest.mark.parametrize("seconds", [0.01, 1, 23.77, 30, 50.4])
def test_the_sound_is_onnx_runtimes(compose, model, peer, seconds):
    sound = compose(model, seconds=seconds)
    assert len(sound) == round(seconds * RATE)
    assert_same(sound, peer.compose(PROMPT, seconds, 5))


def test_the_large_decoder_has_its_custom_attention(compose, model):
    """Its receptive field is too short to tell the windows apart, but its rotary angles are not."""
    expected = Pipeline(model / DENOISER, model / LARGE).compose(PROMPT, 24, 5)
    assert_same(compose(f"{model}:same-l", seconds=24), expected)


def test_each_window_gives_the_latents_that_are_nearest_its_middle(compose, copy):
    """This decoder's samples tell where in its window they are."""
    decoder = """<ir_version: 8, opset_import: ["" : 17]> places (float[1,8,L] latent) => (int32[1,N,2] pcm)
        <int64[1] axes = {1}, int64 axis = {2}, float zero = {0}, float step = {100},
         int64[4] column = {1,-1,1,1}, int64[4] block = {1,1,4096,2}, int64[3] stereo = {1,-1,2}> {
        sums = ReduceSum(latent, axes) zeros = Mul(sums, zero) steps = Add(zeros, step)
        places = CumSum(steps, axis) standing = Reshape(places, column) all = Expand(standing, block)
        samples = Reshape(all, stereo) pcm = Cast<to = 6>(samples) }"""
    onnx.save(onnx.parser.parse_model(decoder), copy / SMALL)
    places = compose(copy, seconds=30)[::4096, 0] // 100 - 1
    assert places.tolist() == [*range(162), *range(8, 169)]
    assert_same(compose(copy, seconds=70.1), Pipeline(copy / DENOISER, copy / SMALL).compose(PROMPT, 70.1, 5))


@pytest.mark.parametrize("change", [{"prompt": ""}, {"prompt": "a drum"}, {"seed": 2**64 - 1}, {"steps": 3}])
def test_the_prompt_the_seed_and_the_steps_each_change_the_sound(compose, model, peer, change):
    request = {"prompt": PROMPT, "seconds": 1, "seed": 5, "steps": 8} | change
    sound = compose(model, "--steps", request["steps"], prompt=request["prompt"], seed=request["seed"])
    assert_same(sound, peer.compose(**request))
    assert distance(sound, peer.compose(PROMPT, 1, 5)) > 20


def test_the_noise_is_standard_normal_and_independent():
    """The tests above show that doppio's is this one."""
    stats = pytest.importorskip("scipy.stats")
    draws = [noise(seed, draw, (256, 1024)).ravel() for seed, draw in [(0, 0), (0, 1), (1, 0)]]
    assert all(stats.kstest(draw, "norm").pvalue > 0.01 for draw in draws)
    related = [*draws, *(np.roll(draws[0], shift) for shift in (1, 2, 1024))]
    assert np.abs(np.corrcoef(related) - np.eye(len(related))).max() < 4 / np.sqrt(draws[0].size)


def test_a_long_prompt_is_cut_with_a_note(doppio, model, peer, tmp_path):
    prompt = "very " * 40
    result = doppio("compose", model, prompt, "--output", "a.wav", "--seconds", 1, "--seed", 5)
    assert "the model reads only the first 24" in result.stderr
    assert_same(read_wav(tmp_path / "a.wav"), peer.compose(prompt, 1, 5))


def test_float16_graphs_are_near_the_float32_ones(compose, copy, peer):
    stable_audio.write_text_encoder(copy / "t5gemma/encoder.onnx", TINY, torch.float16)
    stable_audio.write_denoiser(copy / "sa3-sm-music/dit_fp16.onnx", TINY, torch.float16)
    expected = peer.compose(PROMPT, 3, 5)
    error = compose(copy, seconds=3) - expected.astype(float)
    assert 1e-5 < error.std() / expected.std() < 2e-3


def test_a_decoders_own_noise_follows_the_seed(compose, copy, peer):
    stable_audio.write_decoder(copy / SMALL, TINY, dither=0.1)
    sound, plain = compose(copy), peer.compose(PROMPT, 1, 5)
    assert distance(compose(copy), sound) == 0
    theirs = Pipeline(copy / DENOISER, copy / SMALL).compose(PROMPT, 1, 5)
    assert 0.5 < np.std(sound - plain) / np.std(theirs - plain) < 2


def test_vulkan_gives_the_same_sound(compose, lavapipe, model):
    expected = Pipeline(model / DENOISER, model / LARGE).compose(PROMPT, 0.5, 5)
    sound = compose(f"{model}:same-l", seconds=0.5, device=lavapipe.device, env=lavapipe.environment)
    assert_same(sound, expected)


# ---- Files ----


def test_the_model_is_a_folder_a_part_or_a_name(compose, model, peer):
    expected = peer.compose(PROMPT, 1, 5)
    for path in model.parent, f"{model}:sm-music+same-s", f"{model}/sa3-sm-music/", model / DENOISER:
        assert_same(compose(path), expected)
    assert_same(compose("sa3-sm-music", env=os.environ | {"DOPPIO_ONNX_DIR": str(model)}), expected)


def test_engines_are_found_by_themselves(doppio, compose, model, peer, tmp_path):
    doppio("build", model / "t5gemma/encoder.onnx", "--engine-dir", "engines", "--device", DEVICE)
    for part, shapes in (DENOISER, "x=1x8x11,local_add_cond=1x9x11"), (SMALL, "latent=1x8x11"):
        doppio("build", model / part, "--shape", shapes, "--engine-dir", "engines", "--device", DEVICE)
    assert_same(compose(model, "--engine-dir", "engines"), peer.compose(PROMPT, 1, 5))

    engines = list((tmp_path / "engines").rglob("*.engine"))
    for engine in engines:
        engine.write_bytes(engine.read_bytes()[:-100])
    command = "compose", model, "", "--output", "a.wav", "--engine-dir", "engines", "--seconds", 1
    notes = doppio(*command, "--device", DEVICE).stderr
    assert [engine.name in notes for engine in engines] == [True] * 3
    assert ".engine" not in doppio(*command, "--device", DEVICE, "--no-engine").stderr


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ("t5gemma/tokenizer.json", "it has no t5gemma/tokenizer.json"),
        ("t5gemma/encoder.onnx", "it has no text encoder"),
        ("same-*/*", "it has no decoder"),
        (DENOISER, "it is no model that composes"),
    ],
)
def test_a_missing_part_is_named(doppio, copy, missing, cause):
    for path in copy.glob(missing):
        path.unlink()
    assert f"copy: {cause}" in doppio.error("compose", "copy", "", "--output", "a.wav")


def test_a_wrong_part_is_named(doppio, model, copy, tmp_path):
    def error():
        message = doppio.error("compose", "copy", "", "--output", "a.wav", "--seconds", 1, "--device", DEVICE)
        shutil.copytree(model, copy, dirs_exist_ok=True)
        return message

    def poison(graph):
        weight = next(weight for weight in graph.initializer if weight.name == "exit.weight")
        weight.raw_data = np.full(weight.dims, np.nan, np.float32).tobytes()

    def fix_length(graph):
        graph.input[0].type.tensor_type.shape.dim[2].dim_value = 6

    (tmp_path / "a.wav").write_text("earlier")
    shutil.copy(copy / SMALL, copy / DENOISER)
    assert f'{DENOISER}: it has no "x"' in error()
    shutil.copy(copy / DENOISER, copy / SMALL)
    assert f'{SMALL}: it has no "latent"' in error()
    edit(copy / DENOISER, poison)
    assert "numbers that are not finite" in error()
    edit(copy / SMALL, fix_length)
    assert f'{SMALL}: input "latent" must be float32[1,8,6]' in error()
    assert (tmp_path / "a.wav").read_text() == "earlier"


# ---- The command ----


def test_without_a_seed_it_tells_the_one_that_it_drew(doppio, compose, model, tmp_path):
    command = "compose", model, PROMPT, "--seconds", 1, "--output", "b.wav", "--device", DEVICE
    result = doppio.json(*command)
    assert result == {"path": "b.wav", "duration": 1, "seed": result["seed"]}
    assert distance(read_wav(tmp_path / "b.wav"), compose(model, seed=result["seed"])) == 0
    assert int(re.search(r"--seed (\d+)", doppio(*command).stderr)[1]) != result["seed"]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--seconds", "0"], 2, "--seconds must be more than 0 and at most 380"),
        (["--seconds", "381"], 2, "at most 380"),
        (["--seconds", "1e-9"], 1, "from one sample"),
        (["--steps", "0"], 2, "--steps"),
        (["--steps", "1001"], 1, "from 1 to 1000 steps"),
        (["--output", "a.mp3"], 2, "compose writes only WAV"),
        (["--output", "absent/a.wav"], 1, "absent/a.wav"),
    ],
)
def test_a_bad_request_is_refused(doppio, model, flags, status, cause):
    output = [] if "--output" in flags else ["--output", "a.wav"]
    assert cause in doppio.error("compose", model, PROMPT, *output, *flags, status=status)


def test_a_terminal_gets_a_bar_and_nothing_else(doppio, model, tmp_path):
    controller, terminal = pty.openpty()
    command = [doppio.path, "compose", model, PROMPT, "--output", "a.wav", "--seed", "1", "--device", "cpu"]
    subprocess.run(command, cwd=tmp_path, stdout=terminal, stderr=terminal, check=True)
    os.close(terminal)
    with open(controller, "rb", 0) as screen, contextlib.suppress(OSError):
        shown = b""
        while part := screen.read(1 << 16):
            shown += part
    assert [int(percent) for percent in re.findall(rb"(\d+)%", shown)] == [100 * n // 11 for n in range(12)]
    assert shown.endswith(b"100%\r\x1b[K")


# ---- Programs ----


@pytest.mark.parametrize("source", ["compose_host.c", "compose_host.cc"])
def test_a_program_composes_follows_and_cancels(compile_program, model, peer, source, tmp_path):
    command = [compile_program(f"tests/tasks/{source}"), model, PROMPT, tmp_path / "a.wav"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["0.00 0.25 0.50 0.75 1.00", "0.00 0.25 0.50 stopped"]
    assert_same(read_wav(tmp_path / "a.wav"), peer.compose(PROMPT, 1.5, 7, 2))


def test_python_composes_on_several_threads(model, peer):
    doppio = pytest.importorskip("doppio")
    composer = doppio.load_composer(model, device=DEVICE)
    requests = [{"prompt": f"take {n}", "seconds": 1 + n % 2, "seed": n} for n in range(8)]
    with ThreadPoolExecutor(3) as pool:
        sounds = list(pool.map(lambda request: composer.compose(**request), requests))
    for sound, request in zip(sounds, requests, strict=True):
        assert_same(sound.T * 32768, peer.compose(**request))
    assert distance(*(composer.compose("", seconds=1) * 32768 for _ in range(2))) > 20

    with pytest.raises(ZeroDivisionError):
        composer.compose("", progress=lambda done: 1 / (1 - done))
    with pytest.raises(doppio.CancelledError):
        composer.compose("", seconds=380, steps=1000, cancelled=lambda: True)
    for seconds in 0, -1, 381, float("nan"):
        with pytest.raises(doppio.InvalidArgumentError, match="seconds"):
            composer.compose("", seconds=seconds)
