import os

import pytest
from mock_hub import Hub


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, and none of the user's settings for the hub."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("DOPPIO_ENGINE_DIR", str(tmp_path / "engines"))
    return tmp_path / "hf/hub"


@pytest.fixture
def any_hub(cache, monkeypatch):
    hub = Hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield hub
    hub.stop()


@pytest.fixture
def hub(doppio, any_hub):
    if not doppio.json("info")["use"]["curl"]:
        pytest.skip("this build cannot download")
    return any_hub


@pytest.fixture(scope="session")
def stored(source_dir):
    return source_dir / "tests/release/0.1.0"


@pytest.fixture
def llama(stored):
    """The files of a tiny language model."""
    return {file.name: file.read_bytes() for file in (stored / "llama").iterdir()}
