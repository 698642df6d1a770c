"""A name works wherever a path does, and a path is never taken for a name."""

import importlib
import json
import os
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers

PROMPT = ("--prompt", "espresso", "--max-tokens", 4, "--seed", 1)
ONNX_FILES = {"model.onnx": "classifier.onnx", "classifier.data": "classifier.data"}


@pytest.fixture
def models(hub, llama, stored):
    hub.publish("acme/llama-0.1B", llama)
    hub.publish("acme/llama-GGUF", {"llama-Q4_K_M.gguf": (stored / "adaptive.gguf").read_bytes()})
    hub.publish("acme/adapter", {file.name: file.read_bytes() for file in (stored / "adapter").iterdir()})
    classifier = {f"onnx/{name}": (stored / file).read_bytes() for name, file in ONNX_FILES.items()}
    hub.publish("acme/classifier", classifier | {"config.json": {"id2label": dict(enumerate("abcde"))}})
    return hub


@pytest.fixture
def module(doppio):
    if not doppio.json("info")["use"]["numpy"]:
        pytest.skip("this build has no Python module")
    return importlib.import_module("doppio")


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        ("generate", *PROMPT),
        ("chat", *PROMPT[2:]),
        ("tokenize", "story.txt"),
        ("inspect",),
        ("run", "ids.npy"),
        ("quantize", "out.gguf", "--type", "f16"),
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.parametrize(
    ("name", "file"), [("acme/llama-0.1B", "llama"), ("acme/llama-GGUF", "adaptive.gguf")]
)
def test_a_language_model_gives_what_its_path_gives(doppio, models, stored, tmp_path, name, file, arguments):
    np.save(tmp_path / "ids.npy", np.arange(5))
    (tmp_path / "story.txt").write_text("A double espresso")
    command, *rest = arguments
    by_name, by_path = (
        doppio(command, model, *rest, input="Hello\n").stdout for model in (name, stored / file)
    )
    assert by_name == by_path != ""


def test_adapters_have_names_too(doppio, models, stored, tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(5))
    adapted = doppio("run", "acme/llama-0.1B", "ids.npy", "--adapter", "acme/adapter").stdout
    assert adapted == doppio("run", stored / "llama", "ids.npy", "--adapter", stored / "adapter").stdout
    assert adapted != doppio("run", stored / "llama", "ids.npy").stdout

    doppio("train", "acme/llama-0.1B", stored / "story.txt", "--output", "new", "--context", 16)
    config = json.loads((tmp_path / "new/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == "acme/llama-0.1B"


def test_no_command_writes_into_the_cache(doppio, models, stored, cache, tmp_path):
    name, pixels = "acme/classifier", stored / "x.npy"
    path = doppio.json("pull", name)["path"]
    before = files_in(cache)

    engine = Path(doppio.json("build", name, pixels)["path"])
    assert engine.is_relative_to(tmp_path / "engines")
    assert doppio.json("bench", name, pixels, "--runs", 1)["engine"] == str(engine)
    labelled = doppio("run", name, pixels, "--top", 5).stdout
    assert "class" not in labelled and labelled == doppio("run", engine, pixels, "--top", 5).stdout
    doppio("quantize", name, "int8.onnx", pixels)
    doppio("train", name, pixels, "--targets", stored / "y.npy", "--output", "trained.onnx")
    for own in (path, os.path.realpath(path)):
        assert "an input" in doppio.error("quantize", name, own, pixels)
    assert files_in(cache) == before


def test_a_split_gguf_file_loads_from_the_cache(doppio, hub, stored, tmp_path):
    doppio("quantize", stored / "llama", "whole.gguf", "--type", "f16")
    whole = gguf.GGUFReader(tmp_path / "whole.gguf")
    writer = gguf.GGUFWriter(tmp_path / "t-F16.gguf", "llama", split_max_tensors=5)
    for name, field in whole.fields.items():
        if name.startswith("llama."):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in whole.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.publish("acme/split", {part.name: part.read_bytes() for part in tmp_path.glob("t-F16-*")})
    np.save(tmp_path / "ids.npy", np.arange(5))
    assert doppio("run", "acme/split", "ids.npy").stdout == doppio("run", "whole.gguf", "ids.npy").stdout
    assert len(hub.downloads) > 1


def test_a_tokeniser_needs_no_weights(doppio, models, stored):
    expected = tokenizers.Tokenizer.from_file(str(stored / "llama/tokenizer.json")).encode("espresso").ids
    assert doppio.json("tokenize", "acme/llama-0.1B", input="espresso")["tokens"] == expected
    assert "model.safetensors" not in models.downloads


def test_the_server_names_a_model_as_it_was_typed(doppio, models):
    if not doppio.json("info")["use"]["server"]:
        pytest.skip("this build has no server")
    command = [doppio.path, "serve", "acme/llama-0.1B", "labels=acme/classifier", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            body = json.dumps({"model": "acme/llama-0.1B", "prompt": "a", "max_tokens": 1}).encode()
            request = urllib.request.Request(
                f"{url}/v1/completions", body, {"Content-Type": "application/json"}
            )
            assert json.load(urllib.request.urlopen(request))["usage"]["completion_tokens"] == 1
            assert (
                json.load(urllib.request.urlopen(f"{url}/v2/models/labels"))["inputs"][0]["name"] == "pixels"
            )
        finally:
            process.terminate()


def test_a_local_path_wins(doppio, models, tmp_path, write_model):
    (tmp_path / "acme").mkdir()
    write_model("(float[1] x) => (float[1] local) { local = Relu(x) }", "acme/classifier/model.onnx")
    for model in ("acme/classifier", "acme/classifier:onnx"):
        assert doppio.json("inspect", model)["outputs"][0]["name"] == "local"
    assert doppio.json("pull", "acme/classifier")["path"] == "acme/classifier/model.onnx"
    assert models.seen == []


@pytest.mark.parametrize(
    "path",
    [
        "gpt2",
        "zoo/resnet.onnx",
        "zoo/Llama.GGUF",
        "zoo/tokenizer.json",
        "models/llama",
        "results/model",
        "./a/b",
        "../b",
        "/a/b",
        "a/b/c",
        "a/b/",
        "~/b",
        "my models/b",
        "a/b:",
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(doppio, any_hub, stored, tmp_path, path):
    (tmp_path / "results").mkdir()
    for arguments in (["run", path], ["generate", path, *PROMPT], ["tokenize", path], ["build", path]):
        assert "No such file" in doppio.error(*arguments, input="")
    assert "expected a folder" in doppio.error("generate", stored / "llama", "--adapter", path, *PROMPT)
    assert any_hub.seen == []


def test_pull_reaches_a_name_that_reads_as_a_path(doppio, models, tmp_path):
    (tmp_path / "acme").mkdir()
    assert "`doppio pull acme/classifier` downloads it" in doppio.error("inspect", "acme/classifier")
    doppio("pull", "acme/classifier")
    doppio("inspect", "acme/classifier")
    assert "is named OWNER/NAME" in doppio.error("pull", "./acme/classifier")


def test_a_program_can_follow_and_cancel_a_download(models, compile_program, cache):
    result = subprocess.run(
        [compile_program("tests/hub/pull_host.cc"), "acme/llama-0.1B"],
        capture_output=True,
        text=True,
        check=True,
    )
    notice, *_, summary = result.stdout.splitlines()
    assert notice.startswith("acme/llama-0.1B: downloading 5 files") and notice.endswith(str(cache))
    assert (summary, result.stderr) == ("llama 8", "")


def test_python_pulls_and_loads(models, module, stored, caplog):
    reports = []
    with pytest.raises(module.CancelledError):
        module.pull("acme/llama-0.1B", progress=reports.append, cancelled=lambda: reports)
    assert "model.safetensors" not in models.downloads
    path = module.pull("acme/llama-0.1B", progress=reports.append)
    assert (path / "model.safetensors").read_bytes() == (stored / "llama/model.safetensors").read_bytes()
    assert reports[-1].done == reports[-1].total > 0

    assert module.load_language_model("acme/llama-0.1B", adapter="acme/adapter").info.architecture == "llama"
    with caplog.at_level("INFO", "doppio"):
        assert module.load("acme/classifier").inputs[0].name == "pixels"
    assert "acme/classifier: downloading" in caplog.text
    with pytest.raises(module.FileError, match="check its spelling"):
        module.load("acme/absent")


def test_ctrl_c_stops_a_download_of_python(models, module):
    released = threading.Event()

    def interrupt(*_):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(60)

    models.faults["model.safetensors"] = [interrupt]
    with pytest.raises(KeyboardInterrupt):
        module.load_language_model("acme/llama-0.1B")
    released.set()
    assert models.downloads.count("model.safetensors") == 1
