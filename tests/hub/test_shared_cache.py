"""The cache, which huggingface_hub uses too."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mock_hub import hash_of

GENERATE = ("--prompt", "espresso", "--max-tokens", 4, "--seed", 1)
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def peer(code, **environment):
    """It reads its variables when it is imported, so each use is a process."""
    program = f"import huggingface_hub.constants, huggingface_hub as hf; print({code})"
    command = [sys.executable, "-c", program]
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    return subprocess.check_output(command, text=True, env=os.environ | environment).strip()


@pytest.fixture
def expected(doppio, stored):
    return doppio("generate", stored / "llama", *GENERATE).stdout


def test_the_peer_uses_what_doppio_downloaded(doppio, hub, llama):
    hub.publish("acme/tiny", llama | {"README.md": b"Tiny"})
    path = doppio.json("pull", "acme/tiny")["path"]
    assert peer("hf.snapshot_download('acme/tiny')", **OFFLINE) == path
    scanned = peer("(s := hf.scan_cache_dir()).warnings, [(r.nb_files, list(r.refs)) for r in s.repos]")
    assert scanned == f"[] [({len(llama)}, ['main'])]"

    hub.downloads.clear()
    assert peer("hf.snapshot_download('acme/tiny')") == path
    assert hub.downloads == ["README.md"]


def test_doppio_uses_what_the_peer_downloaded(doppio, any_hub, llama, expected):
    any_hub.publish("acme/tiny", llama)
    path = peer("hf.snapshot_download('acme/tiny')")
    any_hub.downloads.clear()
    assert doppio("generate", "acme/tiny", *GENERATE).stdout == expected
    assert doppio.json("pull", "acme/tiny")["path"] == path
    assert any_hub.downloads == []


def test_what_the_peer_left_out_is_downloaded(doppio, hub, llama, expected):
    hub.publish("acme/tiny", llama)
    peer("[hf.hf_hub_download('acme/tiny', file) for file in ('config.json', 'model.safetensors')]")
    hub.downloads.clear()
    assert doppio("generate", "acme/tiny", *GENERATE).stdout == expected
    assert sorted(hub.downloads) == ["chat_template.jinja", "generation_config.json", "tokenizer.json"]


def test_doppio_waits_for_a_download_of_the_peer(doppio, hub, llama):
    hub.publish("acme/tiny", llama)
    has_begun, may_end = threading.Event(), threading.Event()

    def hold(handler, data):
        has_begun.set()
        may_end.wait(60)
        handler.reply(200, data)

    hub.faults["model.safetensors"] = [hold]
    other = threading.Thread(target=peer, args=["hf.hf_hub_download('acme/tiny', 'model.safetensors')"])
    other.start()
    assert has_begun.wait(60)
    with subprocess.Popen([doppio.path, "pull", "acme/tiny"], stderr=subprocess.PIPE, text=True) as process:
        assert any("waiting for another process" in line for line in process.stderr)
        may_end.set()
        assert process.wait() == 0
    other.join()
    assert hub.downloads.count("model.safetensors") == 1


def test_a_cached_model_starts_without_the_hub_or_libcurl(doppio, hub, llama, expected):
    hub.publish("acme/tiny", llama)
    doppio("pull", "acme/tiny")
    hub.seen.clear()
    result = doppio("generate", "acme/tiny", *GENERATE, env=os.environ | {"LD_DEBUG": "files"})
    assert (result.stdout, hub.seen) == (expected, [])
    assert "curl.so" not in result.stderr


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_cached_model_works_when_the_hub_is_down(doppio, hub, cache, llama, expected, has_listing):
    hub.publish("acme/tiny", llama)
    path = doppio.json("pull", "acme/tiny")["path"]
    if not has_listing:
        shutil.rmtree(cache / "models--acme--tiny/trees")
    hub.faults = {
        route: [lambda handler, _: handler.reply(200, length=9)] * 9 for route in ("revision", "tree")
    }
    assert doppio("generate", "acme/tiny", *GENERATE).stdout == expected
    hub.faults["revision"] = [lambda handler, _: handler.reply(403)]
    result = doppio("pull", "acme/tiny")
    assert result.stdout == f"{path}\n"
    assert "the copy in the cache is used" in result.stderr


def test_offline_nothing_is_asked(doppio, hub, cache):
    hub.publish("acme/tiny", ["t-Q4_K_M.gguf", "t-Q8_0.gguf"])
    offline = os.environ | {"HF_HUB_OFFLINE": "True"}
    assert f"not in the cache, {cache}, and $HF_HUB_OFFLINE" in doppio.error("pull", "acme/tiny", env=offline)
    assert hub.seen == []
    path = doppio.json("pull", "acme/tiny:Q8_0")["path"]
    hub.seen.clear()
    assert doppio.json("pull", "acme/tiny:Q8_0", env=offline)["path"] == path
    assert "it lacks t-Q4_K_M.gguf (it has Q8_0)" in doppio.error("pull", "acme/tiny", env=offline)
    assert hub.seen == []


def test_without_curl_the_error_names_the_switch(doppio, any_hub):
    if doppio.json("info")["use"]["curl"]:
        pytest.skip("this build can download")
    assert "USE_CURL" in doppio.error("pull", "acme/tiny")


def test_pull_updates_only_what_changed(doppio, hub):
    files = {"t-Q4_K_M.gguf": b"one", "t-Q8_0.gguf": b"two"}
    hub.publish("acme/tiny", files)
    doppio("pull", "acme/tiny:Q8_0")
    old = Path(doppio.json("pull", "acme/tiny")["path"])
    commit = hub.publish("acme/tiny", files | {"t-Q4_K_M.gguf": b"three"})

    hub.faults["t-Q4_K_M.gguf"] = [lambda handler, _: handler.reply(403)]
    doppio.error("pull", "acme/tiny")
    assert doppio.json("pull", "acme/tiny", env=os.environ | OFFLINE)["path"] == str(old)

    hub.downloads.clear()
    new = Path(doppio.json("pull", "acme/tiny")["path"])
    assert (new.parent.name, new.read_bytes(), old.read_bytes()) == (commit, b"three", b"one")
    assert hub.downloads == ["t-Q4_K_M.gguf"]
    assert os.readlink(new) == f"../../blobs/{hash_of(new.name, b'three')}"
    doppio("pull", "acme/tiny:Q8_0", env=os.environ | OFFLINE)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"XDG_CACHE_HOME": "{}/xdg"},
        {"XDG_CACHE_HOME": "{}/xdg", "HF_HOME": "~/home"},
        {"HF_HOME": "{}/home", "HUGGINGFACE_HUB_CACHE": "{}/old"},
        {"HUGGINGFACE_HUB_CACHE": "{}/old", "HF_HUB_CACHE": "{}/new"},
    ],
    ids=lambda environment: "+".join(environment) or "HOME",
)
def test_the_cache_is_where_the_peer_has_it(doppio, hub, tmp_path, monkeypatch, environment):
    hub.publish("acme/tiny", ["model.safetensors"])
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name, value in ({"HOME": "{}/user"} | environment).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    path = Path(doppio.json("pull", "acme/tiny")["path"])
    assert str(path.parents[2]) == peer("hf.constants.HF_HUB_CACHE")


def test_external_data_may_be_in_the_store_that_repositories_share(doppio, hub, cache, stored):
    files = {"model.onnx": "classifier.onnx", "classifier.data": "classifier.data"}
    hub.publish("acme/tiny", {name: (stored / file).read_bytes() for name, file in files.items()})
    expected = doppio("run", "acme/tiny", stored / "x.npy").stdout
    for blob in list((cache / "models--acme--tiny/blobs").iterdir()):
        shared = cache / "blobs" / blob.name[:2] / blob.name
        shared.parent.mkdir(parents=True)
        blob.rename(shared)
        blob.symlink_to(shared)
    assert doppio("run", "acme/tiny", stored / "x.npy").stdout == expected
