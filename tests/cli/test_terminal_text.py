"""Text files are UTF-8, and what they hold reaches a terminal as text."""

import json
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

HOSTILE = "a\x1b[31m\x07\r\nforged\x9b\x7f\u202e"
SPELLED = r"a\x1b[31m\x07\r\nforged\u009b\x7f\u202e"
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def write_named(path, op):
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [HOSTILE, 2])
        for name in (HOSTILE, HOSTILE * 2)
    ]
    text = helper.make_tensor("text", TensorProto.STRING, [1], [HOSTILE.encode()])
    nodes = [
        helper.make_node(op, [HOSTILE], [HOSTILE * 2], HOSTILE),
        helper.make_node("Constant", [], ["s"], value=text),
    ]
    outputs = [ports[1], helper.make_tensor_value_info("s", TensorProto.STRING, [1])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", ports[:1], outputs)), path)


@pytest.mark.parametrize(
    "command",
    [
        "inspect m.onnx",
        "inspect m.onnx --dot",
        "inspect unsupported.onnx",
        "run m.onnx x.npy",
        "run m.onnx x.npy --top 1",
        "run m.onnx",
        "run unsupported.onnx x.npy",
        "bench m.onnx --runs 1",
        f"run {HOSTILE}",
        f"verify {HOSTILE}",
        f"run --{HOSTILE}",
    ],
)
def test_names_and_labels_hold_no_control_code(doppio, tmp_path, command):
    write_named(tmp_path / "m.onnx", "Relu")
    write_named(tmp_path / "unsupported.onnx", HOSTILE)
    np.save(tmp_path / "x.npy", np.ones((1, 2), np.float32))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": HOSTILE, "1": HOSTILE}}))
    result = subprocess.run(
        [doppio.path, *command.split(" ")], cwd=tmp_path, capture_output=True, check=False
    )
    shown = (result.stdout + result.stderr).decode().replace("\\\\", "\\")
    assert SPELLED in shown and not CONTROL.search(shown) and "\nforged" not in shown


def test_json_is_safe_to_show_and_keeps_the_text(doppio, tmp_path):
    write_named(tmp_path / "m.onnx", "Relu")
    shown = doppio("inspect", "m.onnx", "--json").stdout
    assert not CONTROL.search(shown) and json.loads(shown)["inputs"][0]["name"] == HOSTILE


def test_generated_text_is_spelled_out_for_a_terminal_and_whole_in_a_pipe(doppio, source_dir):
    command = [
        "generate",
        source_dir / "tests/release/0.1.0/llama",
        "--raw",
        "--prompt=a",
        "--max-tokens=250",
    ]
    command += ["--temperature=1000", "--seed=1"]
    text = doppio.json(*command)["text"]
    assert CONTROL.search(text)
    assert subprocess.check_output([doppio.path, *command]).decode().removesuffix("\n") == text.removesuffix(
        "\n"
    )

    reader, terminal = pty.openpty()
    subprocess.run([doppio.path, *command], stdout=terminal, check=True)
    shown = os.read(reader, 1 << 16).decode().replace("\r\n", "\n")
    os.close(reader)
    os.close(terminal)
    assert r"\x1" in shown and not CONTROL.search(shown)


@pytest.mark.parametrize(("encoding", "offset"), [("cp1252", 3), ("utf-16", 0), ("utf-16-le", 1)])
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("text", "run classifier.onnx x.npy --labels text"),
        ("text", "generate llama --prompt-file text"),
        ("text", "tokenize llama/tokenizer.json text"),
        ("text", "perplexity llama text"),
        ("text", "train llama text --output o"),
        ("config.json", "run classifier.onnx x.npy --top 1"),
        ("preprocessor_config.json", "quantize classifier.onnx o"),
    ],
)
def test_a_file_that_is_not_utf8_is_refused_with_its_offset(
    doppio, source_dir, tmp_path, name, command, encoding, offset
):
    shutil.copytree(source_dir / "tests/release/0.1.0", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text("café au lait\n", encoding)
    assert re.search(rf"{name}: .*UTF-8.*\b{offset}\b", doppio.error(*command.split()))
