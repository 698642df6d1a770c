"""A real model from the real hub. Like every test that downloads one, it uses the user's settings."""

import hashlib
import os
from pathlib import Path

import huggingface_hub
import pytest

NAME = "Xenova/all-MiniLM-L6-v2"


def test_a_real_model_is_downloaded_and_runs(doppio, tmp_path, online):
    if not doppio.json("info")["use"]["curl"]:
        pytest.skip("this build cannot download")
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache")}
    texts = ["How do I make a strong coffee?", "The train leaves at nine.", "Pull a double espresso."]
    doppio("run", NAME, "--similarity", *(f"--text={text}" for text in texts), env=environment)

    path = Path(doppio.json("pull", NAME, env=environment)["path"])
    theirs = huggingface_hub.hf_hub_download(
        NAME, "onnx/model.onnx", cache_dir=tmp_path / "cache", local_files_only=True
    )
    assert str(path) == theirs
    expected = huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(NAME, "onnx/model.onnx")).etag
    assert hashlib.sha256(path.read_bytes()).hexdigest() == expected
