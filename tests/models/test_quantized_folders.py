"""Folders that each format's own library has packed give the logits of the weights that it unpacks."""

import importlib.metadata
import json
import runpy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import safetensors.torch  # noqa: E402
from model_files import read_checkpoint  # noqa: E402
from test_architectures import FP32, error_of, run_logits  # noqa: E402
from tiny_models import logits_of, write_model  # noqa: E402

SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2}
TOKENS = np.arange(40)


def module_of(package, path):
    """The packages themselves no longer import."""
    try:
        return runpy.run_path(str(importlib.metadata.distribution(package).locate_file(path)))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed")


def repack(model, folder, pack, settings):
    """`pack` gives a matrix's stored tensors by their suffixes, and the weights that they stand for."""
    tensors = dict(model.state_dict())
    for name, layer in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(layer, torch.nn.Linear):
            stored, layer.weight.data = pack(layer)
            del tensors[f"{name}.weight"]
            tensors |= {f"{name}.{suffix}": tensor.contiguous() for suffix, tensor in stored.items()}
    save(folder, tensors, settings)


def save(folder, tensors, settings):
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def expect_logits(doppio, tmp_path, model, encoding):
    expected = logits_of(model, TOKENS)
    assert error_of(run_logits(doppio, "model", TOKENS, *FP32), expected) < 1e-4
    rounded = run_logits(doppio, "model", TOKENS)
    assert np.median(np.abs(rounded - expected).max(axis=1)) < 0.1 * np.abs(expected).max()
    _, encodings, _ = read_checkpoint(tmp_path / "model", tmp_path / "tensors")
    assert {kind for name, kind in encodings.items() if "ffn_down" in name and "weight" in name} == {encoding}


@pytest.mark.parametrize(
    ("scheme", "changes", "encoding"),
    [
        ("W4A16", {}, "int4"),
        ("W4A16_ASYM", {"group_size": 32}, "int4"),
        ("W4A16", {"group_size": 16}, "f32"),
        ("W8A16", {}, "int8"),
        ("W8A8", {}, "int8"),
        ("FP8", {}, "f8_e4m3"),
        ("FP8_DYNAMIC", {}, "fp8"),
        ("FP8_BLOCK", {}, "fp8"),
        ("MXFP8A16", {}, "fp8"),
        ("MXFP4A16", {}, "mxfp4"),
        ("NVFP4A16", {}, "nvfp4"),
    ],
)
def test_compressed_tensors(doppio, tmp_path, scheme, changes, encoding):
    library = pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = write_model("llama", tmp_path / "model", **SIZES)
    group = library.preset_name_to_scheme(scheme, ["Linear"])
    group.weights = rule = group.weights.model_copy(update=changes)
    library.apply_quantization_config(
        model, library.QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"])
    )
    for layer in model.modules():
        if not hasattr(layer, "weight_scale"):
            continue
        weight = layer.weight.data
        tiles = torch.atleast_2d(layer.weight_scale).shape
        spans = weight.reshape(tiles[0], -1, tiles[1], weight.shape[1] // tiles[1])
        overall = (
            generate_gparam(weight.min(), weight.max()) if hasattr(layer, "weight_global_scale") else None
        )
        scale, zero = calculate_qparams(spans.amin((1, 3)), spans.amax((1, 3)), rule, overall)
        for name, value in {"scale": scale, "zero_point": zero, "global_scale": overall}.items():
            if (stored := getattr(layer, f"weight_{name}", None)) is not None:
                stored.data = value.reshape(stored.shape).to(stored.dtype)
        layer.weight.data = library.fake_quantize(
            weight,
            scale.reshape(layer.weight_scale.shape),
            zero.reshape(layer.weight_scale.shape),
            rule,
            global_scale=overall,
        )

    plain = write_model("llama", tmp_path / "model", **SIZES)
    plain.load_state_dict(model.state_dict(), strict=False)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    safetensors.torch.save_file(
        {k: v.contiguous() for k, v in model.state_dict().items()}, tmp_path / "model/model.safetensors"
    )
    compressor.update_config(str(tmp_path / "model"))
    expect_logits(doppio, tmp_path, plain, encoding)


def test_awq(doppio, tmp_path):
    unpack = module_of("autoawq", "awq/utils/packing_utils.py")["dequantize_gemm"]

    def pack(layer):
        rows, columns = layer.weight.shape
        words = torch.randint(-(2**31), 2**31, (columns + columns // 64, rows // 8), dtype=torch.int32)
        scales = (torch.rand(columns // 64, rows) * 0.02).half()
        stored = {"qweight": words[:columns].clone(), "qzeros": words[columns:].clone(), "scales": scales}
        return stored, unpack(words[:columns], words[columns:], scales.float(), 4, 64).T

    # Its delta nets have rows and columns that GGUF reorders.
    model = write_model(
        "qwen3.5",
        tmp_path / "model",
        **SIZES | {"num_hidden_layers": 3},
        linear_value_head_dim=32,
        linear_num_value_heads=8,
        linear_key_head_dim=32,
    )
    repack(
        model,
        tmp_path / "model",
        pack,
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"},
    )
    expect_logits(doppio, tmp_path, model, "int4")


@pytest.mark.parametrize(
    ("bits", "group_size", "is_symmetric", "is_reordered"),
    [
        (4, 128, True, False),
        (4, 32, False, True),
        (8, -1, False, False),
        (3, 64, False, False),
        (2, 32, True, True),
    ],
)
def test_gptq(doppio, tmp_path, bits, group_size, is_symmetric, is_reordered):
    kind = module_of("auto-gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]

    def pack(layer):
        rows, columns = layer.weight.shape
        packed = kind(bits, group_size, columns, rows, False, weight_dtype=torch.float32)
        groups = packed.g_idx[torch.randperm(columns)] if is_reordered else packed.g_idx
        scales = (torch.rand(rows, len(packed.scales)) * 0.3 / 2**bits + 0.001).half().float()
        zeros = (
            torch.full_like(scales, 2 ** (bits - 1))
            if is_symmetric
            else torch.randint_like(scales, 1, 2**bits)
        )
        layer.weight.data = (torch.randint(2**bits, (rows, columns)) - zeros[:, groups]) * scales[:, groups]
        packed.pack(layer, scales, zeros, groups)
        stored = {name: getattr(packed, name) for name in ("qweight", "qzeros", "g_idx")}
        return stored | {"scales": packed.scales.half()}, layer.weight.data

    model = write_model("llama", tmp_path / "model", **SIZES)
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": is_symmetric}
    repack(model, tmp_path / "model", pack, settings | {"desc_act": is_reordered})
    expect_logits(doppio, tmp_path, model, "int8" if bits == 8 else "int4")


def test_fp8_with_ragged_blocks_experts_and_latent_attention(doppio, tmp_path):
    from transformers.integrations.finegrained_fp8 import _dequantize_fp8_weight

    write_model("deepseek", tmp_path / "model", **SIZES, q_lora_rank=160, moe_intermediate_size=160)
    stored = safetensors.torch.load_file(tmp_path / "model/model.safetensors")
    plain = {name: tensor.clone() for name, tensor in stored.items()}
    for name, weight in plain.items():
        if "_proj" in name and weight.dim() == 2:
            stored[name] = (weight * 100).to(torch.float8_e4m3fn)
            scales = stored[f"{name}_scale_inv"] = (
                torch.rand([-(-size // 128) for size in weight.shape]) + 0.5
            ) / 100
            plain[name] = _dequantize_fp8_weight(stored[name], scales, [128, 128], torch.float32).contiguous()
    safetensors.torch.save_file(plain, tmp_path / "model/model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", attn_implementation="eager")
    save(tmp_path / "model", stored, {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})
    expect_logits(doppio, tmp_path, model, "fp8")


def test_gpt_oss_in_mxfp4(doppio, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = write_model("gpt-oss", tmp_path / "model")
    tensors = dict(model.state_dict())
    for name, weight in model.named_parameters():
        if weight.dim() == 3:
            count, columns, rows = tensors.pop(name).shape
            blocks = tensors[f"{name}_blocks"] = torch.randint(
                256, (count, rows, columns // 32, 16), dtype=torch.uint8
            )
            scales = tensors[f"{name}_scales"] = torch.randint(120, 124, blocks.shape[:3], dtype=torch.uint8)
            weight.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save(tmp_path / "model", tensors, {"quant_method": "mxfp4"})
    expect_logits(doppio, tmp_path, model, "mxfp4")
