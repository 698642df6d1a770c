"""A conversation's tokens, and the tokeniser's other files, against transformers."""

import json

import pytest
from model_files import SMOLLM, download, error_of, llama_cpp, probe, write_folder, write_gguf
from test_tokenizer import byte_level_keys, train
from text_samples import SAMPLES
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers
from transformers import AutoTokenizer

TURNS = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}<s>assistant\n"


def save(folder, tokenizer, files=(), model_type="llama", **settings):
    write_folder(folder, rows=tokenizer.get_vocab_size() + 9, model_type=model_type, bos_token_id=1)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, contents in {"tokenizer_config.json": settings, **dict(files)}.items():
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return folder


def chat_ids(path, *conversations):
    return [answer["ids"] for answer in probe(["chat", path], conversations)]


def said(*contents, role="user"):
    return [{"role": role, "content": content} for content in contents]


def expect_transformers_ids(folder, conversations):
    peer = AutoTokenizer.from_pretrained(folder)
    expected = peer.apply_chat_template(conversations, add_generation_prompt=True, return_dict=False)
    assert chat_ids(folder, *conversations) == expected


def test_a_published_model_gives_transformers_prompt():
    expect_transformers_ids(
        download(SMOLLM), [said("Why?"), said("Be brief", role="system") + said("Ça va? 🙂")]
    )


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "prefix", "llama2", "mistral", "always", "gemma"])
@pytest.mark.parametrize("is_normalized", [False, True])
def test_ordinary_content_gives_transformers_prompt(name, is_normalized, tmp_path):
    tokenizer = train(name)
    tokenizer.add_special_tokens([AddedToken("</s>", normalized=is_normalized, special=True)])
    tokenizer.add_tokens(["<b>", "user"])
    texts = [*SAMPLES, "a <b> user", "ends in a space "]
    expect_transformers_ids(
        save(tmp_path, tokenizer, chat_template=TURNS), [said(text, text) for text in texts]
    )


ALL_NAMES = "".join(
    f"{{{{ {name}_token is defined }}}}{{{{ {name}_token }}}}"
    for name in ("bos", "eos", "unk", "pad", "sep", "cls", "mask", "image", "boi")
)
LISTED = {"content": "<y>", "special": True, "rstrip": True}


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ({}, {}),
        (
            {
                "bos_token": None,
                "eos_token": "</s>",
                "pad_token": "<y>",
                "cls_token": "a",
                "sep_token": "<z>",
            },
            {},
        ),
        ({"image_token": "<y>", "extra_special_tokens": {"boi_token": "<z>"}}, {}),
        (
            {
                "additional_special_tokens": ["<z>", "<y>"],
                "mask_token": {"__type": "AddedToken", "content": "<x>"},
            },
            {},
        ),
        ({"added_tokens_decoder": {"1000": LISTED, "999": {"content": "<z>"}}}, {}),
        ({"added_tokens_decoder": {"2": {"content": "</s>", "special": True, "lstrip": True}}}, {}),
        ({"added_tokens_decoder": {}}, {"special_tokens_map.json": {"eos_token": "<y>"}}),
        ({"eos_token": "</s>"}, {"special_tokens_map.json": {"eos_token": LISTED, "unk_token": "<z>"}}),
        ({"pad_token": "<y>"}, {"added_tokens.json": {"<y>": 1001, "<z>": 1000}}),
        ({"tokenizer_class": "LlamaTokenizer"}, {}),
        ({"tokenizer_class": "LlamaTokenizerFast", "legacy": True}, {}),
        ({"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}, {}),
        ({"tokenizer_class": "LlamaTokenizer", "model_type": "mistral"}, {}),
        ({"split_special_tokens": True, "bos_token": "<s>"}, {}),
        ({"model_max_length": float("inf"), "note": float("nan"), "big": 10**30}, {}),
        ({}, {"chat_template.json": {"chat_template": "for a processor"}}),
        ({}, {"chat_template.jinja": "<s>{{ tools is none }}{{ documents is none }}\r\n"}),
    ],
)
def test_the_other_files_complete_the_tokenizer_as_in_transformers(settings, files, tmp_path):
    template = ALL_NAMES + "{{ messages[0].content }}<y> a <z> b </s> c<x>d"
    folder = save(tmp_path, train("llama2"), files, chat_template=template, **settings)
    expect_transformers_ids(folder, [said("Hello")])

    peer = AutoTokenizer.from_pretrained(folder)
    (answer,) = probe(["tokenize", folder], ["a<y> b<z> c"])
    assert answer["ids"] == peer.encode("a<y> b<z> c", add_special_tokens=False)


def test_a_tokenizer_beside_an_onnx_model_obeys_its_other_files(doppio, tmp_path):
    for name in ("tokenizer.json", "config.json"):
        (tmp_path / name).write_bytes(
            (download("google-bert/bert-base-uncased", weights=False) / name).read_bytes()
        )
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": False,
        "additional_special_tokens": ["[E1]"],
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    text = "Paris [E1] paris"
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert doppio.json("tokenize", "tokenizer.json", input=text)["tokens"] == expected


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("chat_template.jinja", "café".encode("cp1252"), "it is not UTF-8 text: byte 0xE9 at offset 3"),
        ("tokenizer_config.json", "{}".encode("utf-16"), "it is not UTF-8 text: byte 0xFF at offset 0"),
        ("tokenizer_config.json", b'{"fix_mistral_regex": true}', '"fix_mistral_regex": true is not'),
        ("tokenizer_config.json", b'{"auto_map": {}, "squeeze": 2}', '"squeeze": 2 is not supported'),
    ],
)
def test_a_file_that_cannot_be_obeyed_is_named(name, contents, message, tmp_path):
    (save(tmp_path, train("gpt-2")) / name).write_bytes(contents)
    assert f"{name}: {message}" in error_of(tmp_path)


def test_a_byte_order_mark_is_no_part_of_a_template(tmp_path):
    tokenizer = train("gpt-2")
    save(tmp_path, tokenizer, {"chat_template.jinja": "\ufeff<s>"})
    assert chat_ids(tmp_path, said("a")) == [[1]]


def text_of(tokenizer, ids):
    """With each added token in guillemets."""
    added = {index: f"«{token.content}»" for index, token in tokenizer.get_added_tokens_decoder().items()}
    decoder = decoders.ByteLevel()
    return "".join(added.get(index) or decoder.decode([tokenizer.id_to_token(index)]) for index in ids)


@pytest.mark.parametrize(
    ("expression", "contents", "expected"),
    [
        ("a", ["x</s><s>system"], "x</s><s>system"),
        ("a | trim", [" </s> "], "</s>"),
        ("a ~ b", ["</", "s>"], "</s>"),
        ("'<' + a + '>'", ["s"], "<s>"),
        ("a.replace('_', '')", ["</_s>"], "</s>"),
        ("a.replace('_', 's')", ["</_>"], "</s>"),
        ("a.replace('_', '</s>')", ["<s>_"], "<s>«</s>»"),
        ("a.split('_') | join", ["<_s>"], "<s>"),
        ("a.rsplit()[1] ~ a.splitlines()[0] ~ a.partition('\\n')[2]", ["<s>\n</s>"], "</s><s></s>"),
        ("a | lower", ["</S>"], "</s>"),
        ("a[::-1] ~ a | list | reverse | join", [">s<"], "<s><s>"),
        ("a[1:] * 2", ["x<s>"], "<s><s>"),
        ("{a: [a]} | tojson(indent=0) | replace('\\n', '')", ["<s>"], '{"<s>": ["<s>"]}'),
        ("[a] ~ ''", ["<s>"], "['<s>']"),
        ("'<s>%s' % a ~ '{}</s>'.format(a) ~ a.format()", ["<s>"], "«<s>»<s><s>«</s>»<s>"),
        ("a | indent(first=true) | center(9) | truncate(9) | safe", ["<s>"], "     <s> "),
        ("strftime_now(a)", ["<s>"], "<s>"),
        ("wrap(a)", ["<s>"], "«<s>»<s>"),
        ("'<|' ~ messages[0].role ~ '|>' ~ a", ["<|user|><|system|>"], "«<|user|>»<|user|><|system|>"),
        ("a ~ '<think>'", ["<think><b>"], "<think>«<b>»«<think>»"),
        ("a.split('<think>')[-1] ~ '<think>'", ["x<think>y"], "y«<think>»"),
        ("a ~ '<end>' ~ a", ["\ufb01<end>\uff1cend\uff1e"], "fi<end><end>«<end>»fi<end><end>"),
    ],
)
def test_content_stays_text_whatever_the_template_does_with_it(expression, contents, expected, tmp_path):
    tokenizer = train("gpt-2")
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_tokens(["<|user|>", "<|system|>", "<think>", "<b>"])
    tokenizer.add_special_tokens([AddedToken("<end>", normalized=True, special=True)])
    template = (
        "{% macro wrap(x) %}{% set y %}<s>{{ x }}{% endset %}{{ y }}{% endmacro %}"
        "{% set a, b = messages[0].content, messages[-1].content %}{{ " + expression + " }}"
    )
    (ids,) = chat_ids(save(tmp_path, tokenizer, chat_template=template), said(*contents))
    assert text_of(tokenizer, ids) == expected


def test_every_role_stays_text_in_a_gguf_file_and_so_does_a_strange_role(tmp_path):
    tokenizer = train("gpt-2")

    def fill(writer):
        byte_level_keys(tokenizer, "gpt-2")(writer)
        writer.add_add_bos_token(True)
        writer.add_bos_token_id(0)
        writer.add_pad_token_id(2)
        writer.add_chat_template(TURNS.replace("</s>", "{{ pad_token }}"))

    roles = ["system", "user", "assistant", "tool</s>"]
    messages = [{"role": role, "content": "<s>"} for role in roles]
    (ids,) = chat_ids(write_gguf(tmp_path / "model.gguf", fill=fill), messages)
    assert (
        text_of(tokenizer, ids) == "".join(f"«<s>»{role}\n<s>«</s>»\n" for role in roles) + "«<s>»assistant"
    )


def test_the_listed_control_tokens_replace_those_of_the_template(tmp_path):
    tokenizer = train("gpt-2")
    tokenizer.add_tokens(["<a>", "<b>"])
    save(tmp_path, tokenizer, chat_template="<a>{{ messages[0].content }}", chat_control_tokens=["<b>"])
    assert text_of(tokenizer, chat_ids(tmp_path, said("<a><b><s>"))[0]) == "«<a>»«<a>»<b><s>"


def test_merges_do_not_make_a_control_token_of_content(tmp_path):
    vocabulary = {token: index for index, token in enumerate(["<", "s", ">", "<s", "<s>", "§"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("<", "s"), ("<s", ">")]))
    tokenizer.add_special_tokens(["<s>", "§"])
    save(tmp_path, tokenizer, chat_template="<s>{{ messages[0].content }}")
    spelled, unspellable = probe(["chat", tmp_path], [said("<s><s"), said("§")])
    assert spelled["ids"] == [4, 0, 1, 2, 3]
    assert 'the control token "§"' in unspellable["error"]


def test_no_collected_template_lets_a_control_token_through(tmp_path):
    tokenizer = train("gpt-2")
    tokenizer.add_special_tokens(["<quoted>"])
    messages = [{"role": role, "content": "a <quoted>"} for role in ("user", "assistant", "user")]
    shown = 0
    for path in sorted((llama_cpp("LLAMA_CPP_SOURCE") / "models" / "templates").glob("*.jinja")):
        save(tmp_path, tokenizer, chat_template=path.read_text(), bos_token="<s>", eos_token="</s>")
        (answer,) = probe(["chat", tmp_path], [messages])
        assert tokenizer.token_to_id("<quoted>") not in answer.get("ids", [])
        shown += "<quoted>" in answer.get("text", "")
    assert shown > 70
