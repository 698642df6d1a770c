"""Real models give ONNX Runtime's answers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

# What bench/export_models.py has made. The marked forms round to 8 or 16 bits between operators, where one
# last bit of difference grows, so they cannot be held to a float32 tolerance.
MODELS = Path(os.environ.get("DOPPIO_MODELS", Path(__file__).parents[2] / "models")).resolve()
ROUNDED_FORMS = ("-qdq", "-qoperator", "-dynamic", "int8", "-fp16")
# Kokoro and Piper have tests of their own.
EXPORTED = sorted({path.parent.name for path in MODELS.glob("[a-z]*/model.onnx")} - {"kokoro", "piper"})


@pytest.mark.parametrize("name", [name for name in EXPORTED if not name.endswith(ROUNDED_FORMS)])
def test_exported_model_agrees_with_onnx_runtime(doppio, name):
    assert doppio.json("verify", MODELS / name, "--scaled-tol", "1e-4")["passed"] == [name]


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("shape", [(1, 128), (3, 19)])
def test_published_minilm_agrees_on_every_instruction_set(doppio, tmp_path, isa, shape):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    random = np.random.default_rng(0)
    inputs = {
        "input_ids": random.integers(1000, 20000, shape),
        "attention_mask": (np.arange(shape[1]) < random.integers(5, shape[1], (shape[0], 1))).astype(
            np.int64
        ),
        "token_type_ids": random.integers(0, 2, shape),
    }
    for name, array in inputs.items():
        np.save(tmp_path / f"{name}.npy", array)

    files = [f"{name}={name}.npy" for name in inputs]
    doppio("run", model, *files, "--output-dir", ".", env=os.environ | {"DOPPIO_CPU_ISA": isa})
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    actual = np.load(tmp_path / "last_hidden_state.npy")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)


def test_the_search_example_finds_the_sentence_about_espresso(source_dir, build_dir, online):
    pytest.importorskip("doppio")
    environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python")}
    output = subprocess.check_output([sys.executable, source_dir / "examples/search.py"], env=environment)
    assert b"espresso" in output.splitlines()[0]
