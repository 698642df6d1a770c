"""Programs from PyPI that were built for ONNX Runtime's library, with ours swapped in."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from programs import download_voice

PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bɪfˌoːɹ dˈɔːn."  # noqa: RUF001 (IPA, not look-alikes)

# Each program ends with this, which says whose library it loaded.
REPORT = """
print(json.dumps({"result": result, "seconds": seconds, "maps": open("/proc/self/maps").read()}))
"""

SPEAK = """
import json, sys, time, sherpa_onnx as sherpa
voice = sherpa.OfflineTtsVitsModelConfig(
    model="voice.onnx", tokens="tokens.txt", noise_scale=0, noise_scale_w=0
)
speaker = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(voice, num_threads=2)))
settings = sherpa.GenerationConfig()
settings.phoneme_codepoints = [[ord(phoneme) for phoneme in sys.argv[1]]]
speaker.generate("", settings)
start = time.perf_counter()
sound = speaker.generate("", settings)
seconds = time.perf_counter() - start
result = [float(sample) for sample in sound.samples]
"""

GENERATE = """
import json, sys, time, onnxruntime_genai as genai
model = genai.Model(sys.argv[1])
parameters = genai.GeneratorParams(model)
shares = sys.argv[2] == "True"
parameters.set_search_options(do_sample=False, min_length=48, max_length=48, past_present_share_buffer=shares)
generator = genai.Generator(model, parameters)
generator.append_tokens(genai.Tokenizer(model).encode("The capital of France is"))
start = time.perf_counter()
while not generator.is_done():
    generator.generate_next_token()
seconds = time.perf_counter() - start
result = generator.get_sequence(0).tolist()
"""


def folder_of(package):
    """Importing it would load the real library into this process."""
    found = importlib.util.find_spec(package)
    if found is None:
        pytest.skip(f"{package} is not installed")
    return Path(found.origin).parent


def run_program(script, arguments, folder, **swap):
    command = [sys.executable, "-c", script + REPORT, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in swap.items()}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert ("libdoppio" in report["maps"]) == bool(swap)
    print(f"{'doppio' if swap else 'ONNX Runtime'}: {report['seconds']:.3f} s")
    return report


def write_voice(folder):
    """sherpa-onnx wants Piper's settings in the model's metadata, and its phonemes in a list."""
    model, settings = download_voice()
    settings = json.loads(Path(settings).read_text())
    tokens = "".join(f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text(tokens)

    voice = onnx.load(model)
    fixed = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "has_espeak": "1",
        "n_speakers": "1",
    }
    own = {"voice": settings["espeak"]["voice"], "sample_rate": str(settings["audio"]["sample_rate"])}
    onnx.helper.set_model_props(voice, fixed | own)
    onnx.save(voice, folder / "voice.onnx")


def test_sherpa_onnx_speaks_with_a_piper_voice(library, tmp_path):
    package = folder_of("sherpa_onnx")
    write_voice(tmp_path)
    expected = np.array(run_program(SPEAK, [PHONEMES], tmp_path)["result"])

    # Its RPATH outranks LD_LIBRARY_PATH, so the file is replaced in a copy of the package.
    copy = tmp_path / "swapped/sherpa_onnx"
    shutil.copytree(package, copy, ignore=shutil.ignore_patterns("libonnxruntime*"))
    (copy / "lib/libonnxruntime.so").symlink_to(library)
    for bundled in package.parent.glob("sherpa_onnx*.libs"):
        (copy.parent / bundled.name).symlink_to(bundled)
    swap = {"PYTHONPATH": copy.parent, "LD_LIBRARY_PATH": library.parent}
    sound = np.array(run_program(SPEAK, [PHONEMES], tmp_path, **swap)["result"])

    assert len(sound) == len(expected) > 40_000
    error = np.linalg.norm(sound - expected) / np.linalg.norm(expected)
    print(f"{len(sound)} samples, relative error {error:.1e}")
    assert error < 1e-2


def without_rounding(decoder, folder):
    """Each runtime rounds activations its own way, which moves logits by more than close tokens differ."""
    shutil.copytree(decoder, folder)
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.mark.parametrize("shares_cache", [True, False])
def test_onnxruntime_genai_chooses_the_same_tokens(library, source_dir, tmp_path, shares_cache):
    folder_of("onnxruntime_genai")
    decoder = source_dir / "models/stand-in/decoder"
    if not (decoder / "genai_config.json").exists():
        pytest.skip("bench/zoo/packages.py has not made the decoder")
    decoder = without_rounding(decoder, tmp_path / "decoder")
    expected = run_program(GENERATE, [decoder, shares_cache], tmp_path)["result"]
    assert len(expected) == 48

    # It loads the library that it finds in the package `onnxruntime`.
    package = tmp_path / "swapped/onnxruntime"
    (package / "capi").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "capi" / library.name).symlink_to(library)
    swap = {"PYTHONPATH": package.parent, "LD_LIBRARY_PATH": library.parent}
    assert run_program(GENERATE, [decoder, shares_cache], tmp_path, **swap)["result"] == expected
