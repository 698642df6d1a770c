"""GGUF files and Hugging Face folders, against the gguf package and llama.cpp's converter."""

import ctypes
import json
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.numpy
from model_files import (
    SMOLLM,
    download,
    error_of,
    llama_cpp,
    probe,
    read_checkpoint,
    write_folder,
    write_gguf,
)

Type = gguf.GGMLQuantizationType
TYPES = "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0"
TYPES += " IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S MXFP4 NVFP4"
MATRIX = np.arange(64, dtype=np.float32).reshape(8, 8)


@pytest.mark.parametrize("name", TYPES.split())
def test_each_encoding_decodes_as_the_gguf_package_does(name, tmp_path):
    block, size = gguf.GGML_QUANT_SIZES[Type[name]]
    data = np.random.default_rng(1).integers(0, 256, (40, 512 // block * size), np.uint8)
    if name.endswith("FP4"):
        data[data == 255] = 0  # As a scale it is a NaN, which that package reads as a number.
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, Type[name])
    _, encodings, tensors = read_checkpoint(
        write_gguf(tmp_path / "a.gguf", {"w": (data, Type[name])}), tmp_path
    )
    assert encodings == {"w": name.lower()}
    is_finite = np.isfinite(expected)
    assert is_finite.mean() > 0.8
    np.testing.assert_array_equal(tensors["w"][is_finite], expected[is_finite])


def test_the_newest_encodings_decode_as_ggml_does(tmp_path):
    source = llama_cpp("LLAMA_CPP_SOURCE") / "ggml"
    (tmp_path / "names").write_text("{ global: dequantize_*; local: *; };")
    flags = [
        "-shared",
        "-fPIC",
        "-ffunction-sections",
        "-fdata-sections",
        f"-Wl,--gc-sections,--version-script={tmp_path}/names",
        f"-I{source}/include",
        f"-I{source}/src",
        "-D_GNU_SOURCE",
        "-o",
        tmp_path / "ggml.so",
    ]
    subprocess.run(["cc", *flags, source / "src/ggml-quants.c"], check=True)
    ggml = ctypes.CDLL(str(tmp_path / "ggml.so"))
    for name, number, size in [("q1_0", 41, 72), ("q2_0", 42, 144), ("f8_e4m3", 43, 512)]:
        data = np.random.default_rng(1).integers(0, 256, size, np.uint8)
        expected = np.empty(512, np.float32)
        ggml[f"dequantize_row_{name}"](data.ctypes, expected.ctypes, ctypes.c_int64(512))
        header = b"GGUF" + struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"w", 1, 512, number, 0)
        (tmp_path / "a.gguf").write_bytes(header.ljust(64, b"\0") + data.tobytes())
        found = read_checkpoint(tmp_path / "a.gguf", tmp_path)[2]["w"]
        np.testing.assert_array_equal(found[np.isfinite(expected)], expected[np.isfinite(expected)], name)


def test_keys_of_every_type_are_read(tmp_path):
    numbers = {"uint8": 200, "int8": -3, "uint16": 60000, "int16": -300, "uint32": 2**32 - 1, "int32": -5}
    numbers |= {
        "uint64": 2**40,
        "int64": -(2**40),
        "float32": 0.5,
        "float64": 0.1,
        "bool": True,
        "string": "é",
    }

    def fill(writer):
        for kind, value in numbers.items():
            getattr(writer, f"add_{kind}")(kind, value)
        writer.add_array("list", [1, -2])
        writer.add_array("words", ["a", ""])
        writer.add_custom_alignment(256)

    keys, _, tensors = read_checkpoint(
        write_gguf(tmp_path / "a.gguf", {"a": MATRIX[0], "b": MATRIX}, fill), tmp_path
    )
    assert keys == numbers | {"general.architecture": "llama", "list": [1, -2], "words": ["a", ""]}
    np.testing.assert_array_equal(tensors["b"], MATRIX)


def test_a_split_model_is_opened_by_its_first_part(tmp_path):
    written = {f"t{index}": MATRIX + index for index in range(5)}
    write_gguf(tmp_path / "m.gguf", written, split_max_tensors=2)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    np.testing.assert_equal(read_checkpoint(first, tmp_path)[2], written)
    assert "open the first" in error_of(second)
    third.unlink()
    assert "m-00003-of-00003.gguf: cannot open" in error_of(first)


def errors_of_prefixes(path, opened, tmp_path):
    whole = path.read_bytes()
    requests = []
    for size in range(len(whole)):
        folder = write_folder(tmp_path / str(size))
        (folder / path.name).write_bytes(whole[:size])
        requests.append({"path": str(folder / opened)})
    return [answer["error"] for answer in probe(["open"], requests)]


def test_every_truncation_is_reported(tmp_path):
    path = write_gguf(
        tmp_path / "a.gguf", {"w": MATRIX}, lambda writer: writer.add_array("words", ["a", "b"])
    )
    assert all("truncated" in error for error in errors_of_prefixes(path, "a.gguf", tmp_path))
    path = write_folder(tmp_path / "folder") / "model.safetensors"
    assert all("truncated" in error for error in errors_of_prefixes(path, "", tmp_path))


def raw_gguf(*tensors, keys=b"", key_count=0, version=3):
    """Each tensor is a name, sizes, a type and an offset."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), key_count) + keys
    for name, sizes, kind, offset in tensors:
        header += struct.pack(
            f"<Q{len(name)}sI{len(sizes)}QIQ", len(name), name, len(sizes), *sizes, kind, offset
        )
    return header + bytes(-len(header) % 32)


def key(name, layout, *values):
    return {"keys": struct.pack(f"<Q{len(name)}s{layout}", len(name), name, *values), "key_count": 1}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"GGML" + bytes(30), "not a GGUF file"),
        (raw_gguf(version=4), "found 4"),
        (raw_gguf(version=3 << 24), "big-endian"),
        (raw_gguf((b"w", [32], 99, 0)), 'tensor "w": GGML type 99 is not supported'),
        (raw_gguf((b"w", [48], 2, 0)), "48"),
        (raw_gguf((b"w", [2**40, 2**40], 0, 0)), "too large"),
        (raw_gguf((b"w", [2**63], 0, 0)), "negative"),
        (raw_gguf((b"w", [0, 4], 0, 0)), "empty"),
        (raw_gguf((b"w", [1] * 5, 0, 0)), "5 axes"),
        (raw_gguf((b"w", [8], 0, 4)), "offset 4"),
        (raw_gguf((b"w", [8], 0, 2**64 - 32)), "offset"),
        (raw_gguf((b"w", [16], 0, 0), (b"v", [8], 0, 32)), "overlaps"),
        (raw_gguf((b"w", [8], 0, 0), (b"w", [8], 0, 32)), "twice"),
        (raw_gguf(**key(b"k", "IIQ", 9, 8, 2**61)), "truncated"),
        (raw_gguf(**key(b"k", "IIQ", 9, 10, 2**61)), "truncated"),
        (raw_gguf(**key(b"k", "IQ", 8, 2**64 - 1)), "truncated"),
        (raw_gguf(**key(b"k", "I", 13)), "type 13"),
        (raw_gguf(**key(b"k", "IB", 7, 2)), "0 or 1"),
        (raw_gguf(**key(b"general.alignment", "II", 4, 0)), "power of two"),
        (raw_gguf(**key(b"general.alignment", "If", 6, 32)), "must be an integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_gguf_file_is_refused(header, message, tmp_path):
    (tmp_path / "a.gguf").write_bytes(header + bytes(256))
    assert message in error_of(tmp_path / "a.gguf")


def test_i2_s_takes_the_scale_that_follows_it(tmp_path):
    data = bytes([0b10_01_00_10] * 32) + struct.pack("<f28x", 0.25)
    (tmp_path / "a.gguf").write_bytes(raw_gguf((b"w", [128, 1], 36, 0)) + data)
    np.testing.assert_array_equal(
        read_checkpoint(tmp_path / "a.gguf", tmp_path)[2]["w"][0], np.repeat([0.25, 0, -0.25, 0.25], 32)
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"w": ("F32", [4], [0, 12])}, "takes 16 bytes"),
        ({"w": ("F32", [-4], [0, 16])}, "negative"),
        ({"w": ("F32", [2**62, 2**62], [0, 16])}, "too large"),
        ({"w": ("F9", [4], [0, 16])}, '"F9"'),
        ({"w": ("F32", [4], [0, 16]), "v": ("F32", [2], [8, 16])}, "overlaps"),
        ({"w": ("F32", [2], [8, 16])}, "gap"),
        ({"w": ("F32", [2], [0, 8])}, "8 bytes follow"),
    ],
)
def test_an_inconsistent_safetensors_file_is_refused(entries, message, tmp_path):
    fields = ["dtype", "shape", "data_offsets"]
    header = json.dumps(
        {name: dict(zip(fields, entry, strict=True)) for name, entry in entries.items()}
    ).encode()
    (write_folder(tmp_path) / "model.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + bytes(16)
    )
    assert message in error_of(tmp_path)


def test_shards_are_read_through_their_index(tmp_path):
    def write_index(weight_map):
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    (write_folder(tmp_path) / "model.safetensors").rename(tmp_path / "a.safetensors")
    safetensors.numpy.save_file(
        {"model.norm.weight": MATRIX[1].astype(np.float16)}, tmp_path / "b.safetensors"
    )
    write_index({"model.embed_tokens.weight": "a.safetensors", "model.norm.weight": "b.safetensors"})
    np.testing.assert_array_equal(read_checkpoint(tmp_path, tmp_path)[2]["output_norm.weight"], MATRIX[1])
    write_index({"model.norm.weight": "a.safetensors"})
    assert 'a.safetensors: tensor "model.norm.weight" is missing' in error_of(tmp_path)
    write_index({"model.norm.weight": "../b.safetensors"})
    assert "not in this folder" in error_of(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, 'config.json: the model type "mamba"'),
        ({"hidden_act": "relu"}, '"hidden_act": "relu" is not supported'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, '"dynamic"'),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": -8}}, "beta_fast"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "gemv"),
        ({"tensors": {"model.layers.0.mlp.up_proj.qweight": MATRIX}}, "AWQ's or GPTQ's"),
        ({"num_attention_heads": 0}, '"num_attention_heads" must be 1 to'),
        ({"hidden_size": "8"}, '"hidden_size" must be an integer'),
        ({"intermediate_size": None}, '"intermediate_size" is missing'),
        ({"tie_word_embeddings": False}, '"lm_head.weight" is missing'),
        ({"tensors": {"model.embed_tokens.weight": None}}, "embeddings are missing"),
        ({"tensors": {"model.layers.2.mlp.up_proj.weight": MATRIX}}, "only 2 layers"),
        ({"tensors": {"model.layers.0.mlp.up_proj.lora_A": MATRIX}}, "no place"),
        ({"tensors": {"model.layers.0.self_attn.q_proj.weight": MATRIX[:7]}}, "whole heads"),
        ({"tensors": {"model.norm.weight": np.ones(8, np.int8)}}, "int8"),
        ({"tensors": {"model.layers.0.mlp.up_proj.bias": MATRIX[0]}}, "no such bias"),
        ({"rms_norm_eps": float("nan")}, '"rms_norm_eps" cannot be NaN'),
        ({"per_layer_config": {"0": {"rms_norm_eps": 1}}}, '"per_layer_config"'),
        ({"transformers_weights": "other.safetensors"}, '"transformers_weights"'),
        ({"no_repeat_ngram_size": 2}, 'config.json: "no_repeat_ngram_size": 2 is not'),
        ({"transformers_version": "5.100.0", "new_scale": 2}, '"new_scale": 2 is not'),
        ({"transformers_version": "6.0", "rope_parameters": {"new_scale": 2}}, '"new_scale": 2 is not'),
        ({"auto_map": {}, "architectures": ["OwnForCausalLM"], "new_scale": 2}, '"new_scale": 2 is not'),
    ],
)
def test_a_folder_that_cannot_be_obeyed_is_refused(settings, message, tmp_path):
    assert message in error_of(write_folder(tmp_path, **settings))


def test_both_spellings_of_a_configuration_agree(tmp_path):
    gemma = {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window": 5}
    linear = {"rope_type": "linear", "factor": 8}
    old = {"rope_theta": 500, "rope_local_base_freq": 70, "rope_scaling": linear, "sliding_window_pattern": 2}
    new = {
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": linear | {"rope_theta": 500},
            "sliding_attention": {"rope_theta": 70},
        },
    }
    nested = {
        "model_type": "gemma3",
        "text_config": {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2} | gemma | new,
    }
    keys = [
        read_checkpoint(write_folder(tmp_path, **each), tmp_path)[0]
        for each in (gemma | old, gemma | new, nested)
    ]
    assert keys[0] == keys[1] == keys[2]
    assert keys[0]["gemma3.attention.sliding_layers"] == [1, 0, 1]
    assert [keys[0][f"gemma3.rope.{name}"] for name in ("freq_base", "freq_base_swa", "scaling.factor")] == [
        500,
        70,
        8,
    ]


@pytest.mark.parametrize("columns", [256, 24])
@pytest.mark.parametrize("kind", ["bitlinear", "autobitlinear", "online"])
def test_bitnet_weights_are_those_that_transformers_uses(kind, columns, tmp_path):
    torch = pytest.importorskip("torch")
    bitnet = pytest.importorskip("transformers.integrations.bitnet")
    name = "model.layers.0.mlp.up_proj.weight"
    weights = torch.randn(12, columns, generator=torch.Generator().manual_seed(1))
    with torch.compiler.set_stance("force_eager"):
        rounded = bitnet.WeightQuant.apply(weights)
    settings = {"quant_method": "bitnet", "linear_class": kind}
    if kind == "online":
        settings |= {"linear_class": "autobitlinear", "quantization_mode": "online"}
        tensors = {name: weights.numpy()}
    else:
        scale = rounded.max() ** (-1 if kind == "bitlinear" else 1)
        tensors = {name: bitnet.pack_weights(rounded.sign()).numpy(), f"{name}_scale": scale[None].numpy()}
    folder = write_folder(tmp_path, tensors, model_type="bitnet", quantization_config=settings)
    _, encodings, found = read_checkpoint(folder, tmp_path)
    assert encodings["blk.0.ffn_up.weight"] == ("i2_s" if columns == 256 else "f32")
    np.testing.assert_allclose(found["blk.0.ffn_up.weight"], rounded.numpy(), rtol=1e-6)


def test_a_folder_reads_as_what_llama_cpp_converts_it_to(tmp_path):
    converter = llama_cpp("LLAMA_CPP_SOURCE") / "convert_hf_to_gguf.py"
    folder = download(SMOLLM)
    output = tmp_path / "peer.gguf"
    subprocess.run(
        [sys.executable, "-B", converter, folder, "--outfile", output, "--outtype", "f32"], check=True
    )
    keys, _, tensors = read_checkpoint(folder, tmp_path / "ours")
    peer_keys, _, peer_tensors = read_checkpoint(output, tmp_path / "peer")
    np.testing.assert_equal(tensors, peer_tensors)
    wanted = {name: value for name, value in peer_keys.items() if not name.startswith("general.")}
    assert {name: keys.get(name) for name in wanted} == wanted
