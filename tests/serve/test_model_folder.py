"""`doppio serve FOLDER`: models are loaded on first use, and unloaded to stay in the budget."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from running_server import PATIENCE, response_from, wait_until
from served_models import CONTEXT, write_language_model

# For a model of width 1024: its weights, and all that it takes with its cache and working memory.
WEIGHTS_MIB, LARGE_MIB = 30, 72


@pytest.fixture(scope="module")
def folder(tmp_path_factory, served):
    path = tmp_path_factory.mktemp("outer") / "models"
    shutil.copytree(served["llama"], path / "llama")
    shutil.copytree(served["llama"], path / "acme/chat")
    shutil.copytree(served["llama"], path.parent / "secret")
    shutil.copytree(served["encoder"].parent, path / "text")
    (path / "lookup.onnx").symlink_to(served["lookup"])
    for name in "broken.gguf", "mmproj-f16.gguf", ".hidden.gguf", "notes.txt":
        (path / name).write_bytes(b"GGUF")
    return path


@pytest.fixture(scope="module")
def large(tmp_path_factory, served):
    path = tmp_path_factory.mktemp("large")
    write_language_model(path / "a", width=1024)
    for name in "bc":
        (path / name).symlink_to(path / "a")
    (path / "small").symlink_to(served["llama"])
    return path


def complete(server, model, **options):
    return server.request(
        "/v1/completions", {"model": model, "prompt": "a", "temperature": 0, "max_tokens": 4} | options
    )


def loaded(server):
    return [entry["name"].removesuffix(":latest") for entry in server.request("/api/ps")[1]["models"]]


def test_models_are_listed_at_once_and_loaded_on_first_use(start, folder, generate):
    with start(folder) as server:
        models = {entry["id"]: entry["capabilities"] for entry in server.request("/v1/models")[1]["data"]}
        assert list(models) == server.greeting["models"] == ["acme/chat", "broken", "llama", "lookup", "text"]
        assert (models["llama"], loaded(server)) == (["completion", "chat"], [])

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda _: complete(server, "acme/chat")[1], range(8)))
        assert {answer["choices"][0]["text"] for answer in answers} == {
            generate("a", "--raw", "--max-tokens", 4)["text"]
        }
        assert server.errors().count("the context is") == 1

        assert server.request("/v1/embeddings", {"model": "llama", "input": "cat"})[0] == 400
        assert server.request("/v1/embeddings", {"model": "text", "input": "cat"})[0] == 200
        assert server.request("/v2/models/lookup")[1]["inputs"][0]["name"] == "index"
        assert loaded(server) == ["acme/chat", "lookup", "text"]


def test_a_broken_model_fails_only_its_own_requests_until_it_is_mended(start, served, tmp_path):
    for name in "ab":
        shutil.copytree(served["llama"], tmp_path / name)
    (tmp_path / "a/model.safetensors").write_bytes(b"cut")
    with start(tmp_path) as server:
        status, answer = complete(server, "a")
        assert (status, complete(server, "b")[0]) == (500, 200)
        assert "model.safetensors" in answer["error"]["message"]
        assert str(tmp_path) not in answer["error"]["message"]
        shutil.copy(tmp_path / "b/model.safetensors", tmp_path / "a")
        assert complete(server, "a")[0] == 200


def test_a_request_can_name_only_what_is_listed(start, folder, tmp_path):
    names = [
        "../secret",
        str(folder.parent / "secret"),
        str(folder / "llama"),
        "acme/../llama",
        "llama/",
        ".hidden",
        "acme/other",
    ]
    with start(folder, environment={"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}) as server:
        for name in names:
            assert complete(server, name)[0] == server.request("/api/show", {"model": name})[0] == 404
        assert server.request("/api/pull", {"model": "acme/other"})[0] == 404
        assert loaded(server) == []


def test_the_model_that_was_idle_longest_gives_its_memory_back(start, large):
    with start(large, f"--memory-limit={5 * LARGE_MIB // 2}", "--cache-contexts=1") as server:
        empty = server.metric("process_resident_memory_bytes")
        for name, expected in zip("abacb", ["a", "ab", "ab", "ac", "bc"], strict=True):
            assert complete(server, name)[0] == 200
            assert loaded(server) == list(expected)
        full = server.metric("process_resident_memory_bytes")
        for name in "abc" * 3:
            assert complete(server, name)[0] == 200
        again = server.metric("process_resident_memory_bytes")
        for name in "bc":
            assert server.ollama().generate(name, keep_alive=0).done_reason == "unload"
        assert (loaded(server), server.metric("doppio_model_bytes")) == ([], 0)

        if "asan" not in Path(f"/proc/{server.process.pid}/maps").read_text():
            assert again < full + (WEIGHTS_MIB << 20) / 4
            assert server.metric("process_resident_memory_bytes") - empty < (full - empty) / 4


def test_a_load_waits_for_a_busy_model_and_holds_up_no_other_request(start, large):
    endless = {
        "model": "a",
        "prompt": "a",
        "max_tokens": CONTEXT,
        "n": 128,
        "ignore_eos": True,
        "stream": True,
    }
    with (
        start(large, f"--memory-limit={3 * LARGE_MIB // 2}", "--cache-contexts=1") as server,
        ThreadPoolExecutor(1) as pool,
    ):
        assert complete(server, "small")[0] == 200
        with server.begin("/v1/completions", endless) as connection, response_from(connection) as response:
            waiting = pool.submit(complete, server, "b")
            wait_until(lambda: loaded(server) == ["small"])
            server.begin("/v1/completions", endless | {"model": "c"}).close()
            assert response.readline()
            assert complete(server, "small")[0] == 200
            assert not waiting.done()
        assert waiting.result()[0] == 200
        server.wait_for_requests(0)
        assert loaded(server) == ["b", "small"]


def test_a_model_over_the_budget_is_refused_without_unloading_another(start, large):
    with start(large, f"--memory-limit={WEIGHTS_MIB // 2}") as server:
        assert complete(server, "small")[0] == 200
        assert "the memory budget is" in complete(server, "a")[1]["error"]["message"]
        assert loaded(server) == ["small"]


def test_keep_alive_says_how_long_a_model_stays(start, folder):
    with start(folder) as server, server.ollama() as client:
        assert client.chat("llama", keep_alive="1h30m").done_reason == "load"
        (model,) = client.ps().models
        assert model.expires_at.timestamp() == pytest.approx(time.time() + 5400, abs=PATIENCE)
        client.embed("text", "cat", keep_alive="100ms")
        client.generate("acme/chat", "a", keep_alive=0, options={"num_predict": 1})
        wait_until(lambda: loaded(server) == ["llama"])
        assert (
            "such as 1h30m" in server.request("/api/chat", {"model": "llama", "keep_alive": "5"})[1]["error"]
        )


def test_a_folder_with_one_models_files_is_that_model(start, doppio, served, tmp_path):
    folder = tmp_path / "own"
    folder.mkdir()
    for kind in "q8_0", "q4_0":
        doppio("quantize", served["llama"], folder / f"tiny-{kind}.gguf", "--type", kind)
    with start(folder) as server:
        assert server.greeting["models"] == loaded(server) == ["own"]
    shutil.copy(folder / "tiny-q8_0.gguf", folder / "other-q8_0.gguf")
    with start(folder) as server:
        assert server.greeting["models"] == ["other-q8_0", "tiny-q4_0", "tiny-q8_0"]
        assert complete(server, "tiny-q4_0")[0] == 200
    assert "the only operand" in doppio("serve", folder, served["llama"], status=2).stderr
