"""Images in requests to a language model."""

import base64
import io
import socket

import pytest

pytest.importorskip("transformers")

from PIL import Image
from tiny_image_models import inputs_of, picture, user, write_image_model

PATH = "/v1/chat/completions"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images") / "seeing"
    return folder, *write_image_model("gemma3", folder)


@pytest.fixture(scope="module")
def server(start, tiny, served):
    with start(tiny[0], served["llama"], "--context", 256) as running:
        yield running


@pytest.fixture
def opencv(doppio):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("this build decodes no images")


def url_of(image, encode=base64.b64encode):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "png")
    return "data:image/png;base64," + encode(file.getvalue()).decode()


def request(server, *urls, model="seeing", **settings):
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    messages = [{"role": "user", "content": [{"type": "text", "text": "See"}, *content]}]
    return server.request(
        PATH, {"model": model, "messages": messages, "temperature": 0, "max_tokens": 8} | settings
    )


def refusal(server, *urls, **settings):
    status, body = request(server, *urls, **settings)
    assert status == 400
    return body["error"]["message"]


def test_each_choice_is_transformers_answer(server, tiny, opencv):
    _, model, processor = tiny
    images = picture(40, 90), picture(70, 30)
    status, body = request(server, url_of(images[0]), url_of(images[1], base64.encodebytes), n=2)
    inputs = inputs_of(processor, [user("See", *images)])
    count = inputs["input_ids"].shape[1]
    reply = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0, count:]
    assert (status, body["usage"]["prompt_tokens"]) == (200, count)
    expected = processor.decode(reply, skip_special_tokens=True)
    assert [choice["message"]["content"] for choice in body["choices"]] == [expected] * 2


def test_each_protocol_takes_images(server, tiny, opencv):
    _, model, processor = tiny
    image = picture(40, 90)
    inputs = inputs_of(processor, [user(image, "See")])
    reply = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0, inputs["input_ids"].shape[1] :]

    url = url_of(image)
    digits = url.split(",")[1]
    parts = [
        {"type": "input_image", "image_url": url, "detail": "auto"},
        {"type": "input_text", "text": "See"},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": digits}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "See"}]
    options = {"temperature": 0, "num_predict": 8}
    texts = {
        server.openai()
        .responses.create(
            model="seeing", input=[{"role": "user", "content": parts}], temperature=0, max_output_tokens=8
        )
        .output_text,
        server.anthropic()
        .messages.create(
            model="seeing",
            messages=[{"role": "user", "content": blocks}],
            max_tokens=8,
            extra_body={"temperature": 0},
        )
        .content[0]
        .text,
        server.ollama()
        .chat("seeing", [{"role": "user", "content": "See", "images": [digits]}], options=options)
        .message.content,
        server.ollama().generate("seeing", "See", images=[digits], options=options).response,
    }
    assert texts == {processor.decode(reply, skip_special_tokens=True)}
    assert ["images" in entry["capabilities"] for entry in server.request("/v1/models")[1]["data"]] == [
        True,
        False,
    ]


def test_nothing_is_fetched(server, tmp_path):
    Image.fromarray(picture(9, 9)).save(tmp_path / "a.png")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in [
            f"http://127.0.0.1:{listener.getsockname()[1]}/a.png",
            f"file://{tmp_path}/a.png",
            f"{tmp_path}/a.png",
        ]:
            assert "must be a data: URL" in refusal(server, url)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_bad_image_is_named(server, opencv):
    good = url_of(picture(9, 9))
    for url, cause in [
        ("data:image/png,abc", "base64,CONTENTS"),
        ("data:image/png;base64,a b", "not base64"),
        (good[:-40], "cut short"),
        ("data:;base64,", "no usable image"),
    ]:
        message = refusal(server, good, url)
        assert "content[2].image_url.url" in message
        assert cause in message
    assert "256 of them for images, but the context holds 256" in refusal(server, *[good] * 4)
    assert request(server, *[good] * 4)[1]["error"]["code"] == "context_length_exceeded"
    assert "llama: it takes no images" in refusal(server, good, model="llama")


def test_a_huge_image_is_refused_from_its_header(server, opencv):
    file = io.BytesIO()
    Image.new("1", (14000, 14000)).save(file, "png")
    assert "14000x14000" in refusal(server, "data:;base64," + base64.b64encode(file.getvalue()).decode())
