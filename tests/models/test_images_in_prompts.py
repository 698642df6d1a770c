"""Language models that take images, against transformers. DOPPIO_TEST_DEVICE chooses the device."""

import copy
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from model_files import download, llama_cpp, write_gguf  # noqa: E402
from tiny_image_models import CASES, expect_greedy, inputs_of, picture, reference, user, write_image_model  # noqa: E402
from tiny_models import write_model  # noqa: E402

DEVICE = os.environ.get("DOPPIO_TEST_DEVICE", "cpu")
FLAGS = ("--device", DEVICE, "--precision", "fp32", "--max-tokens", 12)
WIDE, TALL = picture(70, 125), picture(301, 140)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """From a case to its folder, model and processor."""

    @functools.cache
    def write(case):
        folder = tmp_path_factory.mktemp("images") / "model"
        return folder, *write_image_model(case, folder)

    return write


@pytest.fixture(scope="module")
def load():
    package = pytest.importorskip("doppio")
    return functools.partial(package.load_language_model, device=DEVICE, precision="fp32")


def image_flags(doppio, *images):
    for index, image in enumerate(images):
        np.save(doppio.cwd / f"{index}.npy", image)
    return [f"--image={index}.npy" for index in range(len(images))]


def ask(doppio, model, *images, flags=()):
    return doppio.json("generate", model, "--prompt", "Why?", *image_flags(doppio, *images), *FLAGS, *flags)


def refusal(doppio, model, *flags, image=WIDE):
    return doppio.error("generate", model, "--prompt", "Why?", *image_flags(doppio, image), *flags)


def expect_logits(prompt, model, processor, messages):
    tokens, expected = reference(model, processor, messages)
    assert prompt.tokens == tokens
    assert np.abs(prompt.logits() - expected).max() < 1e-4 * np.abs(expected).max()


def edit(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


@pytest.mark.parametrize("case", CASES)
def test_the_command_gives_transformers_tokens(doppio, written, case):
    folder, model, processor = written(case)
    result = ask(doppio, folder, WIDE, TALL)
    assert result["prompt_tokens"] == expect_greedy(
        model, processor, [user(WIDE, TALL, "Why?")], result["tokens"]
    )


@pytest.mark.parametrize("case", CASES)
def test_logits_agree_with_images_across_chunks_and_windows(load, written, case):
    folder, model, processor = written(case)
    ours = load(folder)
    assert ours.info.takes_images
    answer = {"role": "assistant", "content": [{"type": "text", "text": "A picture."}]}
    for messages in [
        [user("word " * 96, WIDE, "and", picture(5, 3)), answer, user(TALL, "This one?")],
        [user(picture(4, 600), picture(32, 32))],
        [user("Only text.")],
    ]:
        expect_logits(ours.prepare(messages), model, processor, messages)


@pytest.mark.parametrize("case", ["idefics3", "qwen3.5", "gemma3", "gemma4"])
def test_bfloat16_weights_round_less_than_in_transformers(tmp_path, load, written, case):
    folder, model, processor = written(case)
    narrow = copy.deepcopy(model).bfloat16()
    narrow.save_pretrained(shutil.copytree(folder, tmp_path / "model"))
    exact = type(model).from_pretrained(tmp_path / "model", dtype=torch.float32)
    messages = [user(WIDE, "Why?")]
    expect_logits(load(tmp_path / "model").prepare(messages), exact, processor, messages)
    expected = reference(exact, processor, messages)[1]
    found = load(tmp_path / "model", precision=None).prepare(messages).logits()
    assert np.linalg.norm(found - expected) < np.linalg.norm(
        reference(narrow, processor, messages)[1] - expected
    )


@pytest.mark.parametrize("case", ["idefics3", "qwen3.5", "gemma3"])
def test_another_image_of_the_same_size_is_not_taken_from_the_cache(load, written, case):
    folder, model, processor = written(case)
    ours = load(folder)
    for seed in (0, 1, 0):
        messages = [user(picture(80, 80, seed), "What is in this picture, and why?")]
        reply = ours.chat(messages, max_tokens=8)
        reply.read()
        expect_greedy(model, processor, messages, reply.tokens)


def test_a_chat_keeps_its_images_and_reads_them_once(doppio, written):
    folder, model, processor = written("qwen3.5")
    question = "What is in this picture, and why is it there?"
    flags = [*image_flags(doppio, WIDE), *FLAGS, "--json"]
    first, second = map(
        json.loads, doppio("chat", folder, *flags, input=f"{question}\nHow?\n").stdout.splitlines()
    )
    answer = {"role": "assistant", "content": [{"type": "text", "text": first["text"]}]}
    messages = [user(WIDE, question), answer, user("How?")]
    assert second["prompt_tokens"] == expect_greedy(model, processor, messages, second["tokens"])
    assert second["reused_tokens"] > first["prompt_tokens"].index(processor.vision_end_token_id)


@pytest.mark.parametrize(("case", "placeholder"), [("idefics3", "<image>"), ("gemma3", "<start_of_image>")])
def test_a_placeholder_in_a_message_stays_text(load, written, case, placeholder):
    ours = load(written(case)[0])
    for images in ([], [WIDE]):
        plain = ours.prepare([user(*images, "x" * len(placeholder))]).tokens
        spelled = ours.prepare([user(*images, placeholder)]).tokens
        assert len(spelled) == len(plain)
        assert placeholder in ours.decode(spelled)


def test_a_list_of_tokens_cannot_lose_its_images(load, written):
    with pytest.raises(pytest.importorskip("doppio").InvalidArgumentError, match="cannot hold an image"):
        load(written("idefics3")[0]).encode_chat([user(WIDE)])


def test_an_image_needs_an_encoder(doppio, tmp_path):
    write_model("llama", tmp_path / "model")
    assert "it takes no images: it has no image encoder" in refusal(doppio, "model")


def test_images_that_cannot_be_read_are_refused(doppio, written):
    folder = written("qwen3.5")[0]
    assert "144 of them for images, but the context holds 128" in refusal(doppio, folder, "--context", 128)
    assert "image 1: it is 1x300" in refusal(doppio, folder, image=picture(1, 300))
    assert "0.npy: an image must be uint8[height,width,3]" in refusal(doppio, folder, image=WIDE[..., 0])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda settings: settings.pop("image_processor"), "no preprocessor_config.json"),
        (lambda settings: settings["image_processor"].update(do_pan_and_scan=True), "do_pan_and_scan"),
        (lambda settings: settings["image_processor"].update(size={"height": 9, "width": 9}), '"size"'),
    ],
)
def test_text_needs_no_image_processor(doppio, tmp_path, written, change, cause):
    folder, model, processor = written("gemma3")
    edit(shutil.copytree(folder, tmp_path / "model") / "processor_config.json", change)
    expect_greedy(model, processor, [user("Why?")], ask(doppio, "model")["tokens"])
    assert cause in refusal(doppio, "model")


def copy_as_published(source, folder):
    """Gemma 3's published files have a further level in their encoder's names, and the converter needs it."""
    file = shutil.copytree(source, folder) / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    if any("multi_modal_projector" in name for name in tensors):
        renamed = {
            re.sub(r"tower\.(?!vision_model)", "tower.vision_model.", k): v for k, v in tensors.items()
        }
        safetensors.numpy.save_file(renamed, file)


def test_llama_cpps_projector_files_agree(doppio, tmp_path, load, written):
    source = llama_cpp("LLAMA_CPP_SOURCE")
    cases = ["idefics3", "qwen3.5", "gemma3", "gemma4", "gemma4-bidirectional"]
    for case in cases:
        copy_as_published(written(case)[0], tmp_path / case)
        doppio("quantize", case, f"{case}.gguf", "--type", "f16")
    script = Path(__file__).with_name("projector_conversion.py")
    subprocess.run([sys.executable, "-B", script, source, *cases], cwd=tmp_path, check=True)
    for case in cases:
        messages = [user(WIDE, "Why?")]
        ours = load(tmp_path / f"{case}.gguf", projector=tmp_path / f"mmproj-{case}.gguf")
        for model in (ours, load(tmp_path / case)):
            expect_logits(model.prepare(messages), *written(case)[1:], messages)


@pytest.mark.parametrize(("case", "name"), [("qwen3.5", "Qwen3.5-4B"), ("gemma4", "google-gemma-4-31B-it")])
def test_the_published_templates_place_images(tmp_path, load, written, case, name):
    template = llama_cpp("LLAMA_CPP_SOURCE") / f"models/templates/{name}.jinja"
    folder, _, processor = written(case)
    shutil.copy(template, shutil.copytree(folder, tmp_path / "model") / "chat_template.jinja")
    processor = copy.copy(processor)
    processor.chat_template = template.read_text()
    messages = [
        user("First ", WIDE, " and", TALL),
        {"role": "assistant", "content": "Yes."},
        user(WIDE, "Why?"),
    ]
    assert (
        load(tmp_path / "model").prepare(messages).tokens
        == inputs_of(processor, messages)["input_ids"][0].tolist()
    )


def write_projector(path, model, name=None, width=64):
    """The tiny SmolVLM's encoder, as the first files had it: with the two feed-forward names exchanged."""

    def fill(writer):
        if name:
            writer.add_name(name)
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type("idefics3")
        writer.add_vision_projection_dim(width)
        writer.add_vision_image_size(32)
        writer.add_vision_preproc_image_size(90)
        writer.add_vision_patch_size(4)
        writer.add_vision_embedding_length(32)
        writer.add_vision_block_count(2)
        writer.add_vision_head_count(2)
        writer.add_vision_attention_layernorm_eps(1e-6)
        writer.add_vision_image_mean([0.4, 0.5, 0.6])
        writer.add_vision_image_std([0.3, 0.5, 0.4])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2)
    tensors = {}
    for original, weight in model.state_dict().items():
        swapped = original.replace("fc1", "fc_2").replace("fc2", "fc1").replace("fc_2", "fc2")
        if renamed := names.get_name(swapped, (".weight", ".bias")):
            tensors[renamed] = weight.numpy()
    write_gguf(path, tensors, fill, "clip")


def test_a_projector_beside_the_model_is_taken_if_it_must_be_its_own(doppio, tmp_path, written):
    folder, model, processor = written("idefics3")
    doppio("quantize", folder, "model.gguf", "--type", "f16")
    assert "no projector (mmproj) file beside it" in refusal(doppio, "model.gguf")
    write_projector(tmp_path / "mmproj-wide.gguf", model, width=96)
    assert "mmproj-wide.gguf is not used: it is for a model of width 96, not 64" in refusal(
        doppio, "model.gguf"
    )
    assert "width 96" in doppio.error("generate", "model.gguf", "--prompt=a", "--projector=mmproj-wide.gguf")
    assert "it is no projector" in refusal(doppio, "model.gguf", "--projector=model.gguf")

    write_projector(tmp_path / "mmproj-a.gguf", model)
    result = ask(doppio, "model.gguf", WIDE)
    expect_greedy(model, processor, [user(WIDE, "Why?")], result["tokens"])
    write_projector(tmp_path / "mmproj-b.gguf", model)
    assert "several projector files" in refusal(doppio, "model.gguf")
    assert ask(doppio, "model.gguf", WIDE, flags=["--projector=mmproj-b.gguf"]) == result


def test_a_projector_with_another_models_name_is_not_taken(doppio, tmp_path, written):
    folder, model, _ = written("idefics3")
    doppio("quantize", folder, "plain.gguf", "--type", "f16")
    reader = gguf.GGUFReader(tmp_path / "plain.gguf")

    def fill(writer):
        for key, field in reader.fields.items():
            if not key.startswith(("GGUF.", "general.")):
                writer.add_key_value(key, field.contents(), field.types[0], (field.types[1:] or [None])[0])
        writer.add_name("Tiny Model")

    write_gguf(tmp_path / "model.gguf", {tensor.name: tensor.data for tensor in reader.tensors}, fill)
    write_projector(tmp_path / "mmproj-other.gguf", model, "Tiny Model 2")
    assert 'is not used: it is for "Tiny Model 2"' in refusal(doppio, "model.gguf")
    for file in ("mmproj-a.gguf", "mmproj-b.gguf"):
        write_projector(tmp_path / file, model, "tiny-model")
    assert ask(doppio, "model.gguf", WIDE) == ask(doppio, folder, WIDE)


def test_smolvlm_gives_transformers_answer(doppio):
    """One square: `DOPPIO_LARGE_MODELS` adds the 13 that the published settings make."""
    folder = download("HuggingFaceTB/SmolVLM-256M-Instruct")
    if "DOPPIO_LARGE_MODELS" not in os.environ:
        folder = shutil.copytree(folder, doppio.cwd / "model", copy_function=os.symlink)
        settings = json.loads((folder / "preprocessor_config.json").read_text())
        (folder / "preprocessor_config.json").unlink()
        (folder / "preprocessor_config.json").write_text(json.dumps(settings | {"do_image_splitting": False}))
    image = np.full((300, 400, 3), 255, np.uint8)
    image[np.hypot(*np.ogrid[-150:150, -200:200]) < 90] = (220, 20, 20)
    question = "What shape and colour is this?"
    result = doppio.json("generate", folder, "--prompt", question, *image_flags(doppio, image), *FLAGS)

    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    inputs = inputs_of(transformers.AutoProcessor.from_pretrained(folder), [user(image, question)])
    expected = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0].tolist()
    assert result["prompt_tokens"] + result["tokens"] == expected
    assert "circle" in result["text"].lower()
