"""A state that is saved and resumed goes on as the process that saved it does.

DOPPIO_TEST_DEVICE chooses the device.
"""

import json
import os
import resource
import shutil
import signal
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import xxhash

library = pytest.importorskip("doppio")

CASES = Path(__file__).parents[1] / "expected/cases"
IMAGES = CASES / "idefics3-images"
FAMILIES = sorted(path.parent.name for path in CASES.glob("*/tokens.npy") if path.parent.name != "whisper")
DEVICE = os.environ.get("DOPPIO_TEST_DEVICE", "cpu")
PAGE = 32
HEADER = struct.Struct("<8s4Q")
SAMPLING = {"temperature": 2, "seed": 3, "ignore_end": True, "top_logprobs": 3}
CHAT = ["--device", DEVICE, "--max-tokens=40", "--ignore-end", "--temperature=2", "--seed=7", "--logprobs=2"]
LINES = ["Tell me a long story about a cat, and then a longer one.", "Why?", "And what happened next?"]
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}
{%- if add_generation_prompt %}[assistant]{% endif %}"""


def load(path, **options):
    return library.load_language_model(path, **{"device": DEVICE, "context": 256} | options)


def continuation(model, tokens, **options):
    """The scores are floats, and are compared exactly."""
    reply = model.generate(tokens, max_tokens=6, **SAMPLING, **options)
    reply.read()
    return list(reply.tokens), reply.scores


def read_some(model, count, **options):
    """A prompt, and what was generated after it."""
    prompt = np.random.default_rng(0).integers(3, 30, count).tolist()
    reply = model.generate(prompt, max_tokens=40, **SAMPLING, **options)
    reply.read()
    return prompt + list(reply.tokens)


def index_of(data):
    _, _, offset, size, _ = HEADER.unpack_from(data)
    return json.loads(data[offset : offset + size])


def without_cache(data):
    """The same file, as docs/state.md describes it, with zeros for the cache."""
    magic, version, offset, _, _ = HEADER.unpack_from(data)
    index, body, start = index_of(data), b"", HEADER.size
    for number, section in enumerate(index["sections"]):
        contents = data[start : start + section["size"]]
        assert xxhash.xxh3_128_hexdigest(contents) == section["checksum"]
        start += len(contents)
        contents = bytes(len(contents)) if number in index["cache"]["tensors"] else contents
        section["checksum"] = xxhash.xxh3_128_hexdigest(contents)
        body += contents
    text = json.dumps(index).encode()
    return HEADER.pack(magic, version, offset, len(text), xxhash.xxh3_64_intdigest(text)) + body + text


def expect_identical(path, file, length=70, **options):
    first = load(path, **options)
    text = read_some(first, length)
    first.save_state(file, tokens=text)
    second = load(path, **options)
    state = second.load_state(file)
    assert (state.tokens, state.cached_tokens) == (text, (len(text) - 1) // PAGE * PAGE)
    expected = continuation(first, [*text, 4, 5])
    assert continuation(second, [*text, 4, 5]) == expected

    # So the cache was used, and the text was not read again.
    file.write_bytes(without_cache(file.read_bytes()))
    second.load_state(file, cache_key="blank")
    assert continuation(second, [*text, 4, 5], cache_key="blank") != expected


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_goes_on_identically(family, tmp_path):
    sizes = {"length": 30, "context": 80} if family == "gpt2" else {}
    expect_identical(CASES / family / "model", tmp_path / "a.state", **sizes)


@pytest.mark.parametrize("cache", ["int8", "fp32"])
def test_so_does_each_type_of_cache(cache, tmp_path):
    expect_identical(CASES / "qwen3-next/model", tmp_path / "a.state", cache_dtype=cache)


@pytest.mark.parametrize("family", ["gemma3", "mistral"])
def test_of_layers_with_a_window_only_that_is_saved(family, tmp_path):
    path = shutil.copytree(CASES / family / "model", tmp_path / "model")
    config = (path / "config.json").read_text()
    (path / "config.json").write_text(config.replace('embeddings": 256', 'embeddings": 8192'))
    expect_identical(path, tmp_path / "a.state", length=1500, context=8192)
    index = index_of((tmp_path / "a.state").read_bytes())
    sizes = [index["sections"][number]["size"] for number in index["cache"]["tensors"]]
    expect_identical(path, tmp_path / "a.state", length=700, context=8192)
    index = index_of((tmp_path / "a.state").read_bytes())
    assert min(sizes) == min(index["sections"][number]["size"] for number in index["cache"]["tensors"])


def test_a_model_of_slots_alone_saves_only_its_tokens_and_one_state(tmp_path):
    pytest.importorskip("torch")
    from tiny_ttt import write_ttt

    path, file = tmp_path / "model", tmp_path / "a.state"
    write_ttt("odd", path)
    sizes = []
    for length in 70, 100_000:
        expect_identical(path, file, length, context=110_000)
        sizes.append(file.stat().st_size - 4 * length)
    assert sizes[1] == pytest.approx(sizes[0], abs=20)
    assert load(path, context=110_000).load_state(file).cached_tokens > 100_000
    assert load(path, context=110_000, ttt=False).load_state(file).cached_tokens == 0


def test_it_is_saved_and_loaded_beside_other_generations(tmp_path):
    model = load(CASES / "qwen3-next/model", batch=4)
    text = read_some(model, 70)
    model.save_state(tmp_path / "a.state", tokens=text)
    expected = continuation(model, text)[0]

    def resume(number):
        key = str(number)
        assert model.load_state(tmp_path / "a.state", cache_key=key).cached_tokens == 96
        model.save_state(tmp_path / f"{key}.state", tokens=text, cache_key=key)
        return continuation(model, text, cache_key=key)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(resume, range(40))) == [expected] * 40


def test_loading_twice_or_over_a_part_changes_nothing(tmp_path):
    first, second = load(CASES / "qwen3-next/model"), load(CASES / "qwen3-next/model")
    text = read_some(first, 70)
    first.save_state(tmp_path / "a.state", tokens=text[:40])
    first.save_state(tmp_path / "b.state", tokens=text)
    assert [second.load_state(tmp_path / f"{name}.state").cached_tokens for name in "abb"] == [32, 96, 96]
    assert continuation(second, text) == continuation(first, text)


@pytest.mark.parametrize("case", ["idefics3", "qwen3.5", "gemma4-bidirectional"])
def test_images_come_back_with_what_was_made_of_them(case, tmp_path):
    pytest.importorskip("torch")
    from tiny_image_models import picture, write_image_model

    write_image_model(case, tmp_path / "model")
    cat, dog = (np.asarray(picture(40, 56, seed)) for seed in (1, 2))
    images = [{"type": "image", "image": image} for image in (cat, dog, cat)]
    messages = [{"role": "user", "content": [images[0], {"type": "text", "text": LINES[0]}, *images[1:]]}]
    first, second = (load(tmp_path / "model", context=1024) for _ in range(2))
    messages.append(first.chat(messages, max_tokens=4).message())
    first.save_state(tmp_path / "a.state", messages)
    state = second.load_state(tmp_path / "a.state")
    np.testing.assert_equal(state.messages, messages)

    def scores(model, **options):
        reply = model.chat(
            [*messages, {"role": "user", "content": "Why?"}], max_tokens=4, **SAMPLING, **options
        )
        reply.read()
        return reply.scores

    assert scores(second) == scores(first)
    (tmp_path / "a.state").write_bytes(without_cache((tmp_path / "a.state").read_bytes()))
    second.load_state(tmp_path / "a.state", cache_key="blank")
    assert scores(second, cache_key="blank") != scores(first)


# ---- The command ----


@pytest.fixture
def with_template(tmp_path):
    """A family's model, whose every token is one character."""

    def write(family):
        path = shutil.copytree(CASES / family / "model", tmp_path / family)
        vocabulary = {letter: number for number, letter in enumerate("?~^ abcdefghijklmnopqrstuvwxyz[]")}
        model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "?"}
        (path / "tokenizer.json").write_text(json.dumps({"model": model, "decoder": {"type": "Fuse"}}))
        (path / "chat_template.jinja").write_text(TEMPLATE)
        return path

    return write


def chat(doppio, model, lines, *flags, **options):
    result = doppio(
        "chat", model, *CHAT, "--json", *flags, input="".join(f"{one}\n" for one in lines), **options
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


def expect_same_replies(doppio, model, *flags, **options):
    whole = chat(doppio, model, LINES, *flags, **options)
    resumed = [
        reply for line in LINES for reply in chat(doppio, model, [line], *flags, "--state=a.state", **options)
    ]
    assert resumed == whole
    return whole


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3-next", "ttt"])
def test_chat_goes_on_as_if_it_had_never_ended(doppio, with_template, family):
    first, second, third = expect_same_replies(
        doppio, with_template(family), "--system=be brief", "--context=512"
    )
    for before, after in (first, second), (second, third):
        assert after["reused_tokens"] >= len(before["prompt_tokens"]) + len(before["tokens"]) - PAGE


def test_so_it_does_with_an_image(doppio):
    first, second, _ = expect_same_replies(doppio, IMAGES / "model", "--image", IMAGES / "image.npy")
    assert second["reused_tokens"] > len(first["prompt_tokens"]) - PAGE


def test_so_it_does_with_a_draft_model(doppio, with_template):
    model = with_template("qwen3-next")
    flags = "--draft", with_template("llama"), "--context=512"
    whole = chat(doppio, model, LINES[:2], *flags)
    resumed = [chat(doppio, model, [line], *flags, "--state=a.state")[0] for line in LINES[:2]]
    for key in "tokens", "reused_tokens":
        assert [reply[key] for reply in resumed] == [reply[key] for reply in whole]


def test_so_it_does_on_vulkan(doppio, lavapipe, with_template):
    flags = "--device", lavapipe.device, "--context=512", "--max-tokens=4", "--draft=none"
    _, second, _ = expect_same_replies(doppio, with_template("qwen3-next"), *flags, env=lavapipe.environment)
    assert second["reused_tokens"] >= 2 * PAGE


def test_calls_reasoning_and_tools_are_kept(doppio, source_dir, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(source_dir / "tests/serve")
    import scripted_model

    model = scripted_model.write(tmp_path / "agent")
    tools = [{"type": "function", "function": scripted_model.WEATHER}]
    (tmp_path / "tools.json").write_text(json.dumps(tools))

    def replies(lines, *flags):
        printed = doppio("chat", model, "--json", "--context=1024", *flags, input=lines).stdout
        return [json.loads(line) for line in printed.splitlines()]

    _, expected = replies("Weather?\nsun\nrain\n", "--tools=tools.json")
    (calling,) = replies("Weather?\n", "--tools=tools.json", "--state=a.state")
    assert replies("sun\nrain\n", "--state=a.state") == [expected]

    state = load(model, context=1024).load_state(tmp_path / "a.state")
    assert state.tools == tools
    _, asking, *results, _ = state.messages
    assert asking["reasoning_content"] == scripted_model.PLAN
    ids = [call["id"] for call in calling["calls"]]
    assert [call["id"] for call in asking["tool_calls"]] == [one["tool_call_id"] for one in results] == ids


def test_a_cache_that_does_not_suit_is_read_again_with_a_note(doppio, with_template):
    model = with_template("llama")
    whole = chat(doppio, model, LINES[:2])
    chat(doppio, model, LINES[:1], "--state=a.state")
    result = doppio("chat", model, *CHAT, "--json", "--state=a.state", "--cache=fp32", input=LINES[1])
    assert "will be read again" in result.stderr
    reply = json.loads(result.stdout)
    assert (reply["reused_tokens"], reply["prompt_tokens"]) == (0, whole[1]["prompt_tokens"])


def test_c_resumes_what_the_command_saved(doppio, compile_program, with_template, tmp_path):
    model = with_template("qwen3-next")
    flags = "--temperature=0", "--device=cpu"
    _, second = chat(doppio, model, LINES[:2], *flags)
    chat(doppio, model, LINES[:1], *flags, "--state=a.state")
    command = [compile_program("tests/generate/state_host.c"), model, tmp_path / "a.state", LINES[1]]
    printed = [int(word) for word in subprocess.check_output(command).split()]
    assert printed == [second["reused_tokens"], second["reused_tokens"], second["tokens"][0]]
    assert index_of((tmp_path / "a.state").read_bytes())["messages"][-1]["parts"] == [LINES[1]]


@pytest.fixture
def saved(doppio, with_template, tmp_path):
    """Gives the model, and what says why a chat is refused once it has checked that the file is as it was."""
    model = with_template("llama")
    chat(doppio, model, LINES[:1], "--state=a.state")

    def refusal(*flags, path=model):
        before = (tmp_path / "a.state").read_bytes()
        message = doppio.error(
            "chat", path, *CHAT, "--json", "--state=a.state", "--context=256", *flags, input="a"
        )
        assert (tmp_path / "a.state").read_bytes() == before
        return message

    return model, refusal


def test_another_model_is_refused_and_a_copy_is_not(doppio, saved, with_template, tmp_path):
    model, refusal = saved
    assert "another model" in refusal(path=with_template("qwen3"))
    copy = shutil.copytree(model, tmp_path / "copy")
    assert chat(doppio, copy, ["a"], "--state=a.state")[0]["reused_tokens"] > 0

    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert "another model" in refusal(path=copy)
    assert "--system" in refusal("--system=new")


def test_an_adapter_is_part_of_the_model(doppio, saved, tmp_path):
    model, refusal = saved
    width = json.loads((model / "config.json").read_text())["hidden_size"]
    for name, value in ("one", 0.1), ("two", 0.2):
        (tmp_path / name).mkdir()
        config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["down_proj"]}
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
        inner = json.loads((model / "config.json").read_text())["intermediate_size"]
        module = "base_model.model.model.layers.0.mlp.down_proj"
        shapes = {f"{module}.lora_A.weight": (1, inner), f"{module}.lora_B.weight": (width, 1)}
        matrices = {key: np.full(shape, value, np.float32) for key, shape in shapes.items()}
        safetensors.numpy.save_file(matrices, tmp_path / name / "adapter_model.safetensors")

    assert "saved with no adapter" in refusal("--adapter=one")
    (tmp_path / "a.state").unlink()
    expect_same_replies(doppio, model, "--adapter=one", "--context=512")
    assert "saved with an adapter" in refusal()
    assert "saved with another adapter" in refusal("--adapter=two")


def test_any_damage_is_refused(saved, tmp_path):
    path, refusal = saved
    file = tmp_path / "a.state"
    good = file.read_bytes()
    model = load(path)
    for place in [*range(HEADER.size), *range(HEADER.size, len(good), len(good) // 200), len(good) - 1]:
        for bad in good[:place], good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :]:
            file.write_bytes(bad)
            with pytest.raises((library.InvalidFileError, library.UnsupportedError)):
                model.load_state(file)

    for bad, cause in [
        (good[:-1], "cut short"),
        (good + b"\n", "longer than"),
        (good[:8] + b"\2" + good[9:], "version 2"),
        (good[:50] + bytes([good[50] ^ 1]) + good[51:], "checksum"),
        (b"my notes", "not a saved state"),
    ]:
        file.write_bytes(bad)
        assert cause in refusal()


def test_the_file_is_private_and_whole(doppio, saved, tmp_path):
    model, _ = saved
    file = tmp_path / "a.state"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    before = file.read_bytes()

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    failed = doppio(
        "chat", model, *CHAT, "--json", "--state=a.state", input="a", status=1, preexec_fn=fill_the_disk
    )
    assert "cannot write a.state" in failed.stderr
    assert file.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.state", "llama"]

    file.write_bytes(b"")
    file.chmod(0o644)
    assert chat(doppio, model, ["a"], "--state=a.state")[0]["reused_tokens"] == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_path_that_cannot_be_the_state_is_refused_first(doppio, with_template):
    model = with_template("llama")
    assert "cannot write no/a.state" in doppio.error("chat", model, "--state=no/a.state", input="a")
    assert "not a regular file" in doppio.error("chat", model, "--state=.", input="a")
    before = (model / "config.json").read_bytes()
    with pytest.raises(library.Error, match=r"config\.json"):
        load(model).save_state(model / "config.json", "a")
    assert (model / "config.json").read_bytes() == before
