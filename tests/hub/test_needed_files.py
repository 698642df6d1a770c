"""Which of a repository's files are downloaded."""

from pathlib import Path

import numpy as np
import onnx
import pytest

CLUTTER = [
    "README.md",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "tf_model.h5",
    "flax_model.msgpack",
    "rust_model.ot",
    "consolidated.safetensors",
    "trainer_state.json",
    "openvino/openvino_model.bin",
    "original/config.json",
]
GGUFS = [
    f"Tiny-1.5B-{kind}.gguf" for kind in ("BF16", "F16", "Q4_K", "Q4_K_M", "Q4_K_S", "UD-Q4_K_M", "Q8_0")
]
SPLIT = [f"Q6_K/Tiny-1.5B-Q6_K-0000{part}-of-00002.gguf" for part in (1, 2)]
PROJECTORS = ["mmproj-Tiny-1.5B-F16.gguf", "Tiny-1.5B.mmproj-Q8_0.gguf"]
VARIANTS = [f"onnx/model{variant}.onnx" for variant in ("", "_fp16", "_q4", "_q4f16", "_quantized")]


def stubs(names):
    return {name: {"name": name} for name in names}


def pulled(doppio, hub, files, kind=""):
    hub.publish("acme/tiny", files)
    result = doppio.json("pull", f"acme/tiny{kind}")
    snapshot = next(path for path in [*Path(result["path"]).parents, None] if path.name == "snapshots")
    folder = snapshot / hub.latest["acme/tiny"]
    assert {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()} == set(
        hub.downloads
    )
    return str(Path(result["path"]).relative_to(folder)), result["format"], sorted(hub.downloads)


def test_safetensors_come_with_their_small_files_and_no_other_weights(doppio, hub):
    wanted = [
        "additional_chat_templates/tool_use.jinja",
        "chat_template.jinja",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "normalizer.json",
        "preprocessor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    others = [*CLUTTER, *GGUFS, *VARIANTS, "vocab.json", "merges.txt"]
    assert pulled(doppio, hub, wanted + others) == (".", "safetensors", wanted)


def test_a_vocabulary_is_needed_only_without_tokenizer_json(doppio, hub):
    wanted = ["config.json", "merges.txt", "model.safetensors", "vocab.json"]
    assert pulled(doppio, hub, wanted + CLUTTER)[2] == wanted


def test_shards_are_those_that_the_index_names(doppio, hub):
    shards = ["model.safetensors-00001-of-00002.safetensors", "the rest #2.safetensors"]
    index = {"model.safetensors.index.json": {"weight_map": {"a": shards[0], "b": shards[1], "c": shards[1]}}}
    files = stubs([*shards, *CLUTTER, "model-00001-of-00003.safetensors"]) | index
    assert pulled(doppio, hub, files)[2] == sorted([*shards, *index])


def test_the_folders_of_modules_json_are_needed(doppio, hub):
    modules = {"modules.json": [{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Normalize")]}
    wanted = [
        "1_Pooling/config.json",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
        "model.safetensors",
    ]
    files = stubs([*wanted, "2_Dense/pytorch_model.bin", "9_Unused/config.json"]) | modules
    assert pulled(doppio, hub, files)[2] == sorted([*wanted, *modules])


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("", ["Tiny-1.5B-Q4_K_M.gguf"]),
        (":gguf", ["Tiny-1.5B-Q4_K_M.gguf"]),
        (":q8_0", ["Tiny-1.5B-Q8_0.gguf"]),
        (":F16", ["Tiny-1.5B-F16.gguf"]),
        (":Q4_K", ["Tiny-1.5B-Q4_K.gguf"]),
        (":ud-q4_k_m", ["Tiny-1.5B-UD-Q4_K_M.gguf"]),
        (":Q6_K", SPLIT),
        (":tiny-1.5b-bf16.gguf", ["Tiny-1.5B-BF16.gguf"]),
        (f":{PROJECTORS[0]}", PROJECTORS[:1]),
    ],
)
def test_a_type_chooses_a_gguf_file(doppio, hub, kind, wanted):
    files = [*GGUFS, *SPLIT, *PROJECTORS, *VARIANTS, "config.json"]
    assert pulled(doppio, hub, files, kind) == (wanted[0], "gguf", sorted({*wanted, PROJECTORS[0]}))


def test_the_only_gguf_model_needs_no_type(doppio, hub):
    files = ["ggml-model-i2_s.gguf", "mmproj-Q4_K_M.gguf"]
    assert pulled(doppio, hub, files) == (files[0], "gguf", files)


def test_a_cached_model_needs_no_projector(doppio, hub, monkeypatch):
    hub.publish("acme/tiny", ["tiny.gguf", "mmproj-F16.gguf"])
    path = Path(doppio.json("pull", "acme/tiny")["path"])
    path.with_name("mmproj-F16.gguf").unlink()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert Path(doppio.json("pull", "acme/tiny")["path"]) == path


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        (":onnx", 0),
        (":FP16", 1),
        (":q4", 2),
        (":quantized", 4),
        (":model_q4f16.onnx", 3),
        (":onnx/model.onnx", 0),
    ],
)
def test_a_type_chooses_an_onnx_variant(doppio, hub, kind, file):
    files = [*VARIANTS, "model.safetensors", "config.json"]
    assert pulled(doppio, hub, files, kind) == (VARIANTS[file], "onnx", ["config.json", VARIANTS[file]])


@pytest.mark.parametrize("variant", ["", "_quantized"])
def test_an_export_of_whisper_is_a_folder(doppio, hub, variant):
    parts = ("encoder_model", "decoder_model", "decoder_model_merged", "decoder_with_past_model")
    files = [f"onnx/{part}{ending}.onnx" for part in parts for ending in ("", "_quantized")]
    wanted = ["config.json", f"onnx/decoder_model_merged{variant}.onnx", f"onnx/encoder_model{variant}.onnx"]
    kind = variant.replace("_", ":")
    assert pulled(doppio, hub, [*files, "config.json"], kind) == (".", "onnx-parts", wanted)


def test_a_voice_comes_with_its_json(doppio, hub):
    files = [
        f"en/{voice}/low/en-{voice}-low.onnx{ending}" for voice in ("amy", "joe") for ending in ("", ".json")
    ]
    assert pulled(doppio, hub, files, ":en-joe-low") == (files[2], "onnx", files[2:])


def test_external_data_is_what_the_model_names(doppio, hub, tmp_path, write_model):
    weights = np.arange(600, dtype=np.float32)
    path = write_model("(float[600] x) => (float[600] y) { y = Add(x, w) }", weights={"w": weights})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="any name")
    files = {"onnx/model.onnx": path.read_bytes(), "onnx/any name": (tmp_path / "any name").read_bytes()}
    assert pulled(doppio, hub, files | stubs(["onnx/model_q4.onnx_data"]))[2] == sorted(files)

    np.save(tmp_path / "x.npy", weights)
    doppio("run", "acme/tiny", "x.npy", "--output-dir", "results")
    np.testing.assert_array_equal(np.load(tmp_path / "results/y.npy"), 2 * weights)


@pytest.mark.parametrize(
    ("files", "kind", "message"),
    [
        (GGUFS, ":Q5_1", 'no type "Q5_1"; the choices are BF16, F16, Q4_K, Q4_K_M, Q4_K_S, Q8_0, UD-Q4_K_M'),
        (["a-Q8_0.gguf", "b-Q8_0.gguf", "b-F16.gguf"], ":q8_0", "one of a-Q8_0, b-Q8_0"),
        (["x-Q2_K.gguf", "x-F16.gguf"], "", "one of F16, Q2_K"),
        (["text/model.onnx", "unet/model.onnx"], "", "one of text/model.onnx, unet/model.onnx"),
        (["config.json", "pytorch_model.bin"], "", "PyTorch's .bin files are pickles"),
        (PROJECTORS, "", "it has no safetensors, GGUF or ONNX weights"),
    ],
)
def test_no_clear_choice_is_an_error_that_downloads_nothing(doppio, hub, files, kind, message):
    hub.publish("acme/tiny", files)
    assert message in doppio.error("pull", f"acme/tiny{kind}")
    assert hub.downloads == []


def test_a_job_takes_only_the_format_that_it_can_use(doppio, hub):
    hub.publish("acme/tiny", ["model.safetensors", "config.json"])
    assert "it has no ONNX file, only safetensors" in doppio.error("build", "acme/tiny")
    hub.publish("acme/export", VARIANTS)
    assert "it has no safetensors or GGUF weights" in doppio.error("generate", "acme/export", "--prompt", "a")
    assert hub.downloads == []
