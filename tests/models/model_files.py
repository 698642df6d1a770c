"""Writes model files with the peers' libraries, and asks checkpoint_probe what doppio makes of them."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

BUILD_DIR = Path(os.environ.get("DOPPIO_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_probe(arguments, requests):
    command = [BUILD_DIR / "bin" / "checkpoint_probe", *arguments]
    return subprocess.run(command, input=json.dumps(requests).encode(), capture_output=True, check=False)


def probe(arguments, requests):
    result = run_probe(arguments, requests)
    assert result.returncode == 0, result.stderr
    answers = [json.loads(line) for line in result.stdout.split(b"\n")[:-1]]
    assert len(answers) == len(requests)
    return answers


def read_checkpoint(path, scratch):
    """The keys, each tensor's encoding, and each tensor."""
    scratch.mkdir(exist_ok=True)
    (answer,) = probe(["open"], [{"path": str(path), "folder": str(scratch)}])
    assert "error" not in answer
    tensors = {name: np.load(scratch / f"{name}.npy") for name in answer["encodings"]}
    return answer["keys"], answer["encodings"], tensors


def error_of(path):
    return probe(["open"], [{"path": str(path)}])[0]["error"]


def download(name, weights=True):
    import huggingface_hub

    files = ["*.json", "vocab.txt", "*.model", *(["model.safetensors"] if weights else [])]
    return Path(
        huggingface_hub.snapshot_download(
            name, allow_patterns=files, ignore_patterns=["*onnx/*", "openvino/*"]
        )
    )


def large(name):
    """A parameter for a model that is too large to download for every change."""
    return pytest.param(
        name,
        marks=pytest.mark.skipif(
            "DOPPIO_LARGE_MODELS" not in os.environ, reason="DOPPIO_LARGE_MODELS is not set"
        ),
    )


def llama_cpp(variable):
    """llama.cpp's source or programs, which no package installs."""
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


def write_gguf(path, tensors=None, fill=None, architecture="llama", **options):
    """A tensor is an array, or a pair of bytes and their type. `fill` adds keys to the writer."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if fill:
        fill(writer)
    for name, tensor in (tensors or {}).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path):
    """Each tensor's type and weights, as the gguf package reads them."""
    return {
        tensor.name: (tensor.tensor_type.name.lower(), gguf.dequantize(tensor.data, tensor.tensor_type))
        for tensor in gguf.GGUFReader(path).tensors
    }


def write_folder(folder, tensors=None, rows=4, **settings):
    """A Llama that has an embedding and whatever `tensors` adds; None removes one."""
    folder.mkdir(exist_ok=True)
    config = {
        "model_type": "llama",
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config | settings))
    tensors = {"model.embed_tokens.weight": np.ones((rows, 8), np.float32)} | (tensors or {})
    safetensors.numpy.save_file(
        {k: v for k, v in tensors.items() if v is not None}, folder / "model.safetensors"
    )
    return folder
