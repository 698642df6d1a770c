"""Replies are taken apart into what their templates made them of, however they are cut into tokens."""

import json
import re

import pytest
from model_files import probe
from tool_models import END, FAMILIES, call, markers_of, template_of, tool, write_random_model
from transformers.utils.chat_template_utils import _compile_jinja_template as compile_template

TEXT = {"type": "string", "description": "Any"}
NOTE = tool(
    "note",
    ["text"],
    text=TEXT,
    code=TEXT,
    size={"type": "number"},
    loud={"type": "boolean"},
    limit={"anyOf": [{"type": "integer", "minimum": 10}, TEXT], "type": ["integer", "string"]},
    tree={"type": "object", "properties": {"k": {"type": "array"}, "m": TEXT}},
)
TOOLS = [NOTE, tool("note.all")]
WORDS = ' é🙂 }], a="b") <b>\n\\n\'\n'
QUESTION = {"role": "user", "content": "Why?"}
THINKING = {"enable_thinking": True, "thinking": True}

SINGLE = ("harmony", "llama3.1", "llama3.2")
WITH_HEADERS = ("harmony", "muse")
WITH_REASONING = (
    *("qwen3", "qwen3.5", "nemotron3", "gemma4", "glm4.6", "glm4.7", "lfm2.5", "plain", "olmo3"),
    *WITH_HEADERS,
)
WITH_COMMENTS = (
    *("qwen2.5", "qwen3", "qwen3.5", "qwen3-coder", "nemotron3", "granite4", "glm4.6", "glm4.7"),
    *("deepseek3.1", "mistral3", "plain", "olmo3"),
)

# From the models' cards, since these templates write no calls.
UNWRITTEN = {
    "granite3.1": '<|tool_call|>[{"name": "note", "arguments": {"text": "a"}}, '
    '{"name": "note.all", "arguments": {}}]',
    "lfm2": '<|tool_call_start|>[note(text="a"), note.all()]<|tool_call_end|>',
    "smollm3": '<tool_call>\n{"name": "note", "arguments": {"text": "a"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "note.all", "arguments": {}}\n</tool_call>',
}
UNWRITTEN["granite3.3"] = UNWRITTEN["granite3.1"]
ENDS = r"<\|(im_end|end_of_text|eot_id|eot|call|return)\|>|</s>|<\|tool_response>|<\uff5cend"


def written_reply(family, message):
    """What the template writes for `message` after its generation prompt, up to the token that ends it."""
    template = compile_template(template_of(family))
    variables = {"tools": TOOLS, "bos_token": "<s>", "eos_token": END, **THINKING}
    prompt, whole = (
        template.render(messages=messages, add_generation_prompt=len(messages) == 1, **variables).split(
            "Why?"
        )[1]
        for messages in ([QUESTION], [QUESTION, message])
    )
    if family == "deepseek3":
        whole = whole.replace("\uff5c>", "\uff5c><think>\n</think>", 1)
    assert whole.startswith(prompt)
    without_ids = re.sub(r'\[CALL_ID\]\w{9}|, "id": "\w{9}"', "", whole[len(prompt) :])
    return re.split(ENDS, without_ids)[0]


def splits_of(reply, markers):
    """Each place between two bytes is inside a token of each size, and between two."""
    parts = re.split("(" + "|".join(map(re.escape, markers)) + ")", reply) if markers else [reply]
    for size in (1, 2, 3, 5, 8):
        for shift in range(size):
            pieces = []
            for part in parts:
                data = part.encode()
                cuts = [data[max(start, 0) : start + size] for start in range(-shift, len(data), size)]
                pieces += [part] if part in markers else filter(None, cuts)
            yield pieces


def read(folder, family, replies, kind="special", **options):
    """A reply is a text, or a list of tokens. Gives what each split of each is read as."""
    template = template_of(family)
    markers = [] if kind == "spelled" else markers_of(template)
    splits = [
        split
        for reply in replies
        for split in (splits_of(reply, markers) if isinstance(reply, str) else [reply])
    ]
    words = [piece for split in splits for piece in split if isinstance(piece, bytes)]
    ids = write_random_model(
        folder, template, words, *((markers, []) if kind == "special" else ([], markers))
    )
    tools = [each["function"] | {"parameters": json.dumps(each["function"]["parameters"])} for each in TOOLS]
    request = {"tools": tools, "template_arguments": json.dumps(THINKING)} | options
    answers = probe(
        ["reply", folder], [request | {"tokens": [ids[piece] for piece in split]} for split in splits]
    )
    for answer in answers:
        assert "error" not in answer
        answer["calls"] = [(name, json.loads(arguments)) for name, arguments in answer["calls"]]
    return answers


def parts_of(answers):
    """They must all be the same."""
    parts = [(answer["reasoning"], answer["answer"], answer["calls"]) for answer in answers]
    assert parts == parts[:1] * len(parts)
    return parts[0]


def example(family):
    """A reply with all that the family's template writes, and its parts."""
    if family in UNWRITTEN:
        return UNWRITTEN[family], ("", "", [("note", {"text": "a"}), ("note.all", {})])
    # This template does not escape strings.
    words = "é🙂 }], a=')" if family == "lfm2.5" else WORDS
    arguments = {
        "loud": True,
        "text": words,
        "code": "12",
        "limit": "5",
        "size": -1.5,
        "tree": {"k": [1, False], "m": "é"},
    }
    calls = [
        call("abcdefgh1", "note", **arguments),
        call("abcdefgh2", "note.all"),
        call("abcdefgh3", "note", limit=50, text=""),
    ]
    calls = calls[:1] if family in SINGLE else calls
    reasoning = "So <b>\n\né." if family in WITH_REASONING else ""
    answer = "Let me <tool\n\nsee 🙂." if family in WITH_COMMENTS else ""
    message = {"role": "assistant", "content": answer, "tool_calls": calls}
    message |= {"reasoning_content": reasoning, "thinking": reasoning} if reasoning else {}
    expected = [(each["function"]["name"], each["function"]["arguments"]) for each in calls]
    return written_reply(family, message), (reasoning, answer, expected)


@pytest.mark.parametrize("kind", ["special", "added", "spelled"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_reader_inverts_the_template_at_every_split(family, kind, tmp_path):
    if kind == "spelled" and family in WITH_HEADERS:
        pytest.skip("a header ends in a token")
    reply, expected = example(family)
    answers = read(tmp_path, family, [reply], kind)
    assert parts_of(answers) == expected
    assert all(answer["may_end"] for answer in answers)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_that_is_cut_short_neither_comes_nor_shows(family, tmp_path):
    reply, (reasoning, text, calls) = example(family)
    pieces = next(splits_of(reply, markers_of(template_of(family))))
    answers = read(tmp_path, family, [pieces[:size] for size in range(len(pieces) + 1)], is_cut=True)
    for answer in answers:
        assert reasoning.startswith(answer["reasoning"].rstrip("\ufffd"))
        assert text.startswith(answer["answer"].rstrip("\ufffd"))
        assert answer["calls"] == calls[: len(answer["calls"])]
    assert {len(answer["calls"]) for answer in answers} == set(range(len(calls) + 1))


@pytest.mark.parametrize("family", sorted(set(WITH_REASONING) - {"gemma4"}))
def test_reasoning_comes_apart_from_an_answer_with_no_mask(family, tmp_path):
    message = {
        "role": "assistant",
        "content": "It <is>\n\nso.",
        "reasoning_content": "Hm é",
        "thinking": "Hm é",
    }
    answers = read(tmp_path, family, [written_reply(family, message)], tools=[])
    assert parts_of(answers) == ("Hm é", "It <is>\n\nso.", [])
    assert not any(answer["masks"] for answer in answers)


@pytest.mark.parametrize(
    ("family", "reply", "expected"),
    [
        ("mistral3", "[THINK]Hm[/THINK]So", ("Hm", "So", [])),
        ("granite3.3", "<think>Hm</think><response>So</response>", ("Hm", "So", [])),
        ("deepseek3.1", "Hm</think>So", ("Hm", "So", [])),
        ("plain", " So <think>a</think>\n", ("", " So a\n", [])),
        ("plain", "<think>Use <tool_call>.</think>So", ("Use .", "So", [])),
        (
            "qwen3.5",
            "Hm\n<tool_call>\n<function=note.all>\n</function>\n</tool_call>",
            ("Hm", "", [("note.all", {})]),
        ),
        (
            "qwen3-coder",
            '<tool_call>\n<function=note>\n<parameter=text>\n"a"\n</parameter>\n'
            '<parameter=tree>\n{"m": "</parameter>"}\n</parameter>\n</function>\n</tool_call>',
            ("", "", [("note", {"text": '"a"', "tree": {"m": "</parameter>"}})]),
        ),
        (
            "harmony",
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.note.all <|constrain|>json<|message|>{}",
            ("", "Wait.", [("note.all", {})]),
        ),
        ("llama3.1", '<|python_tag|>{"name": "note.all", "parameters": {}}', ("", "", [("note.all", {})])),
        ("llama3.1", '\n{"name": "note.all", "parameters": {}}', ("", "", [("note.all", {})])),
        ("llama3.1", '{"name": "note", "age": 3}', ("", '{"name": "note", "age": 3}', [])),
        ("llama3.1", '{"name": "Ann", "parameters": {}}', ("", '{"name": "Ann", "parameters": {}}', [])),
        (
            "llama3.1",
            'Use {"name": "note.all", "parameters": {}}',
            ("", 'Use {"name": "note.all", "parameters": {}}', []),
        ),
        ("llama3.1", '{"name": ', ("", '{"name": ', [])),
    ],
)
def test_what_models_write_beyond_their_templates(family, reply, expected, tmp_path):
    assert parts_of(read(tmp_path, family, [reply])) == expected


def test_a_marker_that_is_spelled_out_is_text_where_there_is_a_token_for_it(tmp_path):
    reply = [b"<thi", b"nk>", b"<tool", b"_call>", b"\n{"]
    assert parts_of(read(tmp_path, "plain", [reply])) == ("", "<think><tool_call>\n{", [])


def test_only_a_call_has_masks(tmp_path):
    reply = ["<think>", b"Hm", "</think>", b"So", "<tool_call>", b'\n{"name": "note.all", ']
    (answer,) = read(tmp_path, "plain", [reply], is_cut=True)
    assert answer["masks"] == 1
