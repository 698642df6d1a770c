"""Quantised and float16 models give ONNX Runtime's answers, as nearly as their rounding allows.

A last bit of difference can move a value to the next 8-bit step, and later layers carry that on: ONNX Runtime
differs from itself in the same way when its optimiser is off. So the yardstick is the float32 model.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from test_agreement import EXPORTED, MODELS, ROUNDED_FORMS

FLOAT_FORMS = {"bert_base": "bert_base-script17", "minilm": "minilm-hub"}


def peer(model, inputs):
    options = onnxruntime.SessionOptions()
    # Without this, its int8 products saturate on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options).run(None, inputs)[0].astype(np.float64)


def check(doppio, model, float_model, inputs):
    for name, array in inputs.items():
        np.save(doppio.cwd / f"{name}.npy", array)
    # ONNX Runtime's CPU computes a float16 model in float32.
    doppio(
        "run", model, *[f"{name}={name}.npy" for name in inputs], "--output-dir", ".", "--precision", "fp32"
    )
    ours = np.load(doppio.cwd / f"{onnx.load(model).graph.output[0].name}.npy")

    theirs = peer(model, inputs)
    truth = peer(float_model, inputs)
    cost_of_rounding = np.linalg.norm(theirs - truth)
    assert np.linalg.norm(ours - theirs) < cost_of_rounding
    assert np.linalg.norm(ours - truth) < 1.25 * cost_of_rounding


def test_published_int8_minilm_agrees(doppio):
    forms = [
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model_quantized", "model")
    ]
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 64))
    check(
        doppio,
        *forms,
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)},
    )


@pytest.mark.parametrize("name", [name for name in EXPORTED if name.endswith(ROUNDED_FORMS)])
def test_exported_model_agrees(doppio, name):
    family = name.partition("-")[0]
    model = MODELS / name / "model.onnx"
    inputs = {
        port.name: onnx.numpy_helper.to_array(
            onnx.load_tensor(model.parent / f"test_data_set_0/input_{index}.pb")
        )
        for index, port in enumerate(onnx.load(model).graph.input)
    }
    check(doppio, model, MODELS / FLOAT_FORMS.get(family, family) / "model.onnx", inputs)
