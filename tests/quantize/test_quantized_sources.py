"""Folders whose weights are quantised already, with scales and orders that GGUF has no place for."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import safetensors.torch  # noqa: E402
from importance_files import read_imatrix  # noqa: E402
from model_files import read_gguf  # noqa: E402
from test_quantize_language import DOWN, error  # noqa: E402
from tiny_models import write_model  # noqa: E402

MODULE = "model.layers.0.mlp.down_proj"


def as_fp8(weights):
    scale = weights.abs().max() / 448
    codes = (weights / scale).to(torch.float8_e4m3fn)
    return {"quant_method": "fp8"}, {"weight": codes, "weight_scale": scale}, codes.float() * scale


def as_gptq(weights):
    """Its groups of 32 columns are scattered."""
    rows, columns = weights.shape
    groups = torch.randperm(columns) // 32
    scales = (torch.rand(columns // 32, rows) / 20).half()
    codes = torch.randint(16, (columns, rows))
    packed = (codes.reshape(-1, 8, rows) << 4 * torch.arange(8)[:, None]).sum(1).int()
    zeros = torch.full((columns // 32, rows // 8), 0x77777777, dtype=torch.int32)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True, "sym": True}
    tensors = {"qweight": packed, "qzeros": zeros, "scales": scales, "g_idx": groups.int()}
    return settings, tensors, ((codes - 8) * scales[groups].float()).T


@pytest.mark.parametrize("convert", [as_fp8, as_gptq])
def test_the_file_and_the_importance_matrix_have_the_weights_that_were_meant(doppio, tmp_path, convert):
    folder = tmp_path / "model"
    write_model("llama", folder)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    settings, parts, meant = convert(tensors.pop(f"{MODULE}.weight"))
    safetensors.torch.save_file(tensors | {f"{MODULE}.{k}": v for k, v in parts.items()}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))

    for kind, bound in (("q8_0", 1e-2), ("f16", 1e-3)):
        doppio("quantize", "model", "out.gguf", "--type", kind)
        assert error(read_gguf(tmp_path / "out.gguf")[DOWN][1], meant.numpy()) < bound

    (tmp_path / "text.txt").write_text("The sea covers most of the Earth. " * 8)
    sums = []
    for source in ("model", "out.gguf"):
        doppio("imatrix", source, "text.txt", "imatrix.gguf", "--precision", "fp32")
        sums.append(np.array(read_imatrix(tmp_path / "imatrix.gguf")[DOWN][0]))
    assert error(*sums) < 1e-2
