"""doppio.quantize."""

import huggingface_hub
import numpy as np
import onnx
import pytest

doppio = pytest.importorskip("doppio")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((8, 64), np.float32)
W = RANDOM.standard_normal((64, 32), np.float32)


@pytest.mark.parametrize(("samples", "op"), [([], "DynamicQuantizeLinear"), ([{"x": X}], "QuantizeLinear")])
def test_samples_calibrate_an_onnx_model(write_model, tmp_path, samples, op):
    path = write_model("(float[n,64] x) => (float[n,32] y) { y = MatMul(x, w) }", weights={"w": W})
    doppio.quantize(path, tmp_path / "out.onnx", samples)
    assert op in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}
    result = doppio.load(tmp_path / "out.onnx").run({"x": X})["y"]
    assert 0 < np.linalg.norm(result - X @ W) / np.linalg.norm(X @ W) < 0.02


def test_a_language_model_reports_each_tensor_and_can_be_stopped(tmp_path):
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    folder = huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    with pytest.raises(ZeroDivisionError):
        doppio.quantize(folder, tmp_path / "out.gguf", type="f16", progress=lambda _: 1 / 0)
    assert not list(tmp_path.iterdir())

    reports = []
    doppio.quantize(folder, tmp_path / "out.gguf", type="f16", progress=reports.append)
    written = {(each.tensor, each.weights, each.bytes) for each in reports if each.tensor}
    assert ("token_embd.weight", 49152 * 576, 2 * 49152 * 576) in written
    assert sum(weights for _, weights, _ in written) == 134_515_008


def test_an_importance_matrix_is_measured_and_used(tmp_path):
    from tiny_models import write_model

    folder, matrix, text = tmp_path / "model", tmp_path / "imatrix.gguf", "The sea is deep. " * 20
    write_model("llama", folder)
    with pytest.raises(ZeroDivisionError):
        doppio.write_imatrix(folder, text, matrix, progress=lambda *_: 1 / 0)
    assert not matrix.exists()

    reports = []
    doppio.write_imatrix(
        folder, text, matrix, chunk_length=32, max_chunks=2, progress=lambda *now: reports.append(now)
    )
    assert reports == [(1, 2), (2, 2)]
    doppio.quantize(folder, tmp_path / "plain.gguf", type="Q4_K_M")
    doppio.quantize(folder, tmp_path / "weighted.gguf", type="Q4_K_M", imatrix=matrix)
    tokens = list(range(20))
    plain, weighted = (
        doppio.load_language_model(tmp_path / f"{name}.gguf").logits(tokens) for name in ("plain", "weighted")
    )
    assert 0 < np.linalg.norm(plain - weighted) < 0.5 * np.linalg.norm(plain)
