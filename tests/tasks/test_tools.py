"""Tools and reasoning: prompts against transformers, and replies of random, scripted and real models."""

import json
import re

import jsonschema
import numpy as np
import pytest
from model_files import download
from tool_models import (
    END,
    FAMILIES,
    GRANITE,
    JSON_CALLS,
    LISTING,
    OWN,
    call,
    collected,
    markers_of,
    template_of,
    tool,
    turns,
    write_random_model,
    write_scripted_model,
)
from transformers import AutoTokenizer

doppio = pytest.importorskip("doppio")

SHORT = {"type": "string", "maxLength": 6, "description": "Short"}
DIGIT = {"type": "integer", "minimum": 3, "maximum": 9}
TOOLS = [
    tool(
        "paint",
        ["name", "size"],
        name=SHORT,
        size=DIGIT,
        wet={"type": "boolean"},
        hue={"type": "string", "enum": ["é", "1"]},
    ),
    tool(
        "paint_all",
        sizes={"type": "array", "items": DIGIT, "maxItems": 2},
        place=tool("", x=DIGIT, label=SHORT)["function"]["parameters"],
        either={"type": ["string", "integer", "null"], "pattern": "^[0-2]$", "minimum": 2, "maximum": 4},
    ),
    tool("rest"),
]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
ANSWER = tool("", n=DIGIT)["function"]["parameters"]

# Tokens that cross the parts of a call, and that split characters.
WORDS = [
    b'{"',
    b'": ',
    b'"}',
    b"}}",
    b"}]",
    b'", "',
    b">\n",
    b"\n</",
    b"\n\n",
    b"\xc3",
    b"\xa9\xc3",
    b")]",
    b'="',
    b"1,",
]

SINGLE = ("harmony", "llama3.1", "llama3.2")
REASONERS = (
    "qwen3",
    "qwen3.5",
    "nemotron3",
    "gemma4",
    "harmony",
    "muse",
    "glm4.6",
    "glm4.7",
    "deepseek3.1",
    "mistral3",
    "plain",
)
USER = {"role": "user", "content": "Why?"}


class Tiny:
    def __init__(self, folder, ids):
        self.ids = ids
        self.folder = folder
        self.model = doppio.load_language_model(folder, threads=1)

    def prompt(self, messages, **options):
        return b"".join(map(self.model.token_bytes, self.model.encode_chat(messages, **options))).decode()

    def expected(self, messages, **options):
        options.setdefault("add_generation_prompt", not options.get("continue_final_message"))
        return AutoTokenizer.from_pretrained(self.folder).apply_chat_template(
            messages, tokenize=False, **options
        )

    def sample(self, count=8, messages="Why?", **options):
        """Random replies, which tend to start their parts and to end."""
        eager = [END, "<think>", "[THINK]", "<|channel>", "<tool_call>", "<|tool_call>"]
        bias = {self.ids[token]: 40 for token in eager if token in self.ids}
        options = {"temperature": 10, "max_tokens": 2000, "logit_bias": bias} | options
        replies = [self.model.chat(messages, seed=seed, **options) for seed in range(count)]
        for reply in replies:
            reply.read()
        return replies


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    made = {}

    def find(family):
        """`family` may be a template."""
        if family not in made:
            folder = tmp_path_factory.mktemp("tiny")
            template = template_of(family) if family in FAMILIES else family
            made[family] = Tiny(folder, write_random_model(folder, template, WORDS))
        return made[family]

    return find


@pytest.fixture
def scripted(tmp_path):
    def make(*reply, template=OWN["plain"]):
        return Tiny(tmp_path, write_scripted_model(tmp_path, template, reply)).model

    return make


def history(*calls, **fields):
    results = [
        {"role": "tool", "tool_call_id": each["id"], "content": f"Done {each['id']}"} for each in calls
    ]
    return [USER, {"role": "assistant", "content": "", "tool_calls": list(calls), **fields}, *results]


PAINT = call("abcdefgh1", "paint", name='é"\n', size=3, wet=True)
REST = call("abcdefgh2", "rest")


def expect_valid(calls, names=SCHEMAS):
    for each in calls:
        assert each.name in names
        jsonschema.validate(json.loads(each.arguments), SCHEMAS[each.name])


# ---- Prompts ----

PAST_CALLS = {
    "granite3.1": '<|tool_call|>[{"name": "paint", '
    '"arguments": {"name": "é\\"\\n", "size": 3, "wet": true}}, '
    '{"name": "rest", "arguments": {}}]',
    "lfm2": '<|tool_call_start|>[paint(name="é\\"\\n", size=3, wet=True), rest()]<|tool_call_end|>',
    "smollm3": '<tool_call>\n{"name": "paint", '
    '"arguments": {"name": "é\\"\\n", "size": 3, "wet": true}}\n</tool_call>\n'
    '<tool_call>\n{"name": "rest", "arguments": {}}\n</tool_call>',
}
PAST_CALLS["granite3.3"] = PAST_CALLS["granite3.1"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_with_calls_is_transformers(tiny, family):
    given = history(PAINT, REST, reasoning_content="Hm")
    theirs = history(PAINT, REST, reasoning_content="Hm", thinking="Hm")
    if family in SINGLE:
        theirs = history(PAINT, thinking="Hm") + history(REST)[1:]
    if family == "mistral3":
        theirs[1]["content"] = [{"type": "thinking", "thinking": "Hm"}]
    if family in PAST_CALLS:
        theirs[1] = {"role": "assistant", "content": PAST_CALLS[family]}
    if family.startswith("granite3"):
        theirs[2:] = [result | {"role": "tool_response"} for result in theirs[2:]]

    # As OpenAI's clients send them, with the results as they came.
    given[1]["content"] = None
    given[1]["tool_calls"] = [
        each | {"function": each["function"] | {"arguments": json.dumps(each["function"]["arguments"])}}
        for each in (PAINT, REST)
    ]
    given[2:] = reversed(given[2:])
    tools = [TOOLS[0], TOOLS[2]]
    for more in ([], [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]):
        assert tiny(family).prompt(given + more, tools=tools) == tiny(family).expected(
            theirs + more, tools=tools
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_nothing_that_a_user_gave_becomes_a_control_token(tiny, family):
    def controls(words):
        messages = history(call(words, words, **{words: [words]}), reasoning_content=words)
        messages[2]["content"] = words
        offered = tool("f", **{words: {"type": "string", "description": words, "default": words}})
        offered["function"]["description"] = words
        arguments = dict.fromkeys(["date_string", "model_identity", "knowledge_cutoff"], words)
        tokens = tiny(family).model.encode_chat(
            messages, tools=[offered], tool_choice="auto", template_arguments=arguments
        )
        return [token for token in tokens if token >= tiny(family).ids["<s>"]]

    # Some templates refuse a message that spells a whole header.
    markers = [marker for marker in markers_of(template_of(family)) if '"' not in marker]
    assert controls(" ".join([END, *markers])) == controls("words")


@pytest.mark.parametrize("family", ["nemo", "mistral3.2"])
def test_mistral_gets_ids_of_nine_characters(tiny, family):
    prompt = tiny(family).prompt(
        history(PAINT | {"id": "toolu_1"}, REST | {"id": "call_" + "x" * 24}), tools=TOOLS
    )
    found = re.findall(r'(?:id": "|\[CALL_ID\]|\[TOOL_RESULTS\])([a-zA-Z0-9]{9})["\[]', prompt)
    assert found[:2] == found[2:]
    assert len(set(found)) == 2


def test_results_without_ids_follow_their_calls_and_ids_may_repeat(tiny):
    expected = tiny("muse").prompt(history(PAINT, REST) + history(REST)[1:])
    unnamed = history(PAINT, REST) + history(REST)[1:]
    for message in unnamed:
        message.pop("tool_call_id", None)
    assert tiny("muse").prompt(unnamed) == expected
    assert re.findall(r'<tool_output name="(\w+)"', expected) == ["paint", "rest", "rest"]


def test_harmony_takes_a_comment_beside_reasoning_and_a_call(tiny):
    prompt = tiny("harmony").prompt(history(REST, content="Wait.", reasoning_content="Hm"))
    assert "analysis<|message|>Hm\n\nWait.<|end|>" in prompt


@pytest.mark.parametrize(
    ("written", "content"),
    [
        ("'\\n{\"name\": \"' + f.name + '\", \"arguments\": ' + f.arguments + '}\\n'", "true"),
        ("'\\n' ~ f | tojson ~ '\\n'", "m.content is none"),
    ],
)
def test_a_template_may_want_arguments_as_text_or_null_content(tiny, written, content):
    calls = "{% set f = m.tool_calls[0].function %}{% if " + content + " %}"
    calls += "<tool_call>{{ " + written + " }}</tool_call>{% endif %}"
    assert '{"name": "rest", "arguments": {}}' in tiny(turns(calls)).prompt(history(REST))


@pytest.mark.parametrize("place", ["list", "file"])
def test_tools_may_have_a_template_of_their_own(place, tmp_path):
    default = "{% for m in messages %}{{ m.content }}{% endfor %}"
    named = [{"name": "default", "template": default}, {"name": "tool_use", "template": OWN["plain"]}]
    ids = write_random_model(tmp_path, named if place == "list" else None, special=markers_of(OWN["plain"]))
    if place == "file":
        (tmp_path / "chat_template.jinja").write_text(default)
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates/tool_use.jinja").write_text(OWN["plain"])
    model = Tiny(tmp_path, ids)
    assert model.prompt([USER]) == "Why?"
    assert model.prompt([USER], tools=TOOLS) == model.expected([USER], tools=TOOLS)

    doppio.quantize(tmp_path, tmp_path / "model.gguf", type="q8_0")
    assert Tiny(tmp_path / "model.gguf", ids).prompt([USER], tools=TOOLS) == model.expected(
        [USER], tools=TOOLS
    )


CONTENTS = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "messages", "tools", "words"),
    [
        (CONTENTS, [USER], TOOLS, "no known format for calling tools"),
        (CONTENTS, history(REST), [], "no known format for calling tools"),
        (turns("<tool_call>{{ m.tool_calls }}"), [USER], TOOLS, "no known format for calling tools"),
        (OWN["plain"].removeprefix(LISTING), [USER], TOOLS, "does not show the model the tool paint"),
        (
            OWN["plain"].replace("in messages", "in messages if m.role != 'tool'"),
            history(REST),
            TOOLS,
            "leaves out the results",
        ),
    ],
)
def test_what_a_template_would_leave_out_is_refused(tiny, template, messages, tools, words):
    with pytest.raises(doppio.UnsupportedError, match=words):
        tiny(template).prompt(messages, tools=tools)


@pytest.mark.parametrize(
    ("messages", "options", "words"),
    [
        ([USER], {"tools": [tool("a b")]}, "name must be"),
        ([USER], {"tools": TOOLS * 2}, "two tools are named paint"),
        (
            [USER],
            {"tools": [{"name": "f", "parameters": "[]"}]},
            'the tool f: "parameters" must be a JSON object',
        ),
        ([USER], {"tools": [tool("f", a={"unevaluatedItems": False})]}, "the tool f: .*unevaluatedItems"),
        ([USER], {"tool_choice": "required"}, "there are no tools"),
        ([USER], {"tool_choice": "any"}, "tool_choice must be"),
        ([USER], {"tools": TOOLS, "allowed_tools": ["walk"]}, 'no tool "walk"'),
        ([USER], {"reasoning_effort": "most"}, "low, medium or high"),
        ([USER], {"template_arguments": {"messages": []}}, 'cannot set "messages"'),
        ([USER], {"template_arguments": {"eos_token": ""}}, 'cannot set "eos_token"'),
        ([USER], {"template_arguments": "[1"}, "not valid JSON"),
        ([USER], {"template_arguments": {"enable_thinking": True}, "reasoning": False}, "contradicts"),
        ([USER], {"continues": True}, "must be the assistant's"),
        ([USER | {"tool_calls": [REST]}], {}, 'message 1: only the role "assistant"'),
        ([*history(REST), history(PAINT)[2]], {}, 'message 4: .* the call "abcdefgh1"'),
        (
            history({"id": "a", "function": {"name": "f", "arguments": "{"}}),
            {},
            "message 2: .*not valid JSON",
        ),
    ],
)
def test_a_mistake_is_named(tiny, messages, options, words):
    with pytest.raises(doppio.Error, match=words):
        tiny("plain").prompt(messages, **options)


@pytest.mark.parametrize(
    "family", ["qwen3", "qwen3.5", "gemma4", "glm4.6", "deepseek3.1", "smollm3", "granite3.3"]
)
@pytest.mark.parametrize("reasons", [False, True])
def test_reasoning_is_switched_as_in_transformers(tiny, family, reasons):
    expected = tiny(family).expected([USER], enable_thinking=reasons, thinking=reasons)
    assert tiny(family).prompt([USER], reasoning=reasons) == expected
    assert tiny(family).prompt([USER], template_arguments={"enable_thinking": reasons}) == expected


def test_without_a_switch_reasoning_is_closed_as_soon_as_it_opens(tiny, scripted):
    opened = tiny(turns(JSON_CALLS, "<think>"))
    assert opened.prompt([USER], reasoning=False) == opened.expected([USER]) + "</think>"

    model = scripted("<think>", b"Hm", "</think>", b"So")
    assert model.encode_chat([USER], reasoning=False) == model.encode_chat([USER])
    reply = model.chat([USER], reasoning=False)
    assert (reply.read(), reply.reasoning, len(reply.tokens)) == ("So", "", 4)


def test_the_effort_goes_to_the_template_or_sets_a_budget(tiny):
    assert tiny("harmony").prompt([USER], reasoning_effort="low") == tiny("harmony").expected(
        [USER], reasoning_effort="low"
    )
    assert tiny("muse").prompt([USER], reasoning_effort="low") == tiny("muse").expected(
        [USER], reasoning_strength="low"
    )
    model = tiny(turns(JSON_CALLS, "<think>"))
    never = {model.ids[END]: -1000, model.ids["</think>"]: -1000}
    (reply,) = model.sample(1, reasoning_effort="low", logit_bias=never, max_tokens=1030)
    assert reply.tokens.index(model.ids["</think>"]) == 1024


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"hermes"}))
def test_a_message_is_continued_as_in_transformers(tiny, family):
    messages = [USER, {"role": "assistant", "content": "Because "}]
    assert tiny(family).prompt(messages, continues=True) == tiny(family).expected(
        messages, continue_final_message=True
    )


def test_the_published_template_of_deepseek_is_refused_for_tools(tiny):
    with pytest.raises(doppio.UnsupportedError, match="does not show the model the tool"):
        tiny(collected("deepseek-ai-DeepSeek-V3.1")).prompt([USER], tools=TOOLS)


def test_the_images_of_results_go_with_them(tmp_path):
    from tiny_image_models import write_image_model

    write_image_model("gemma3", tmp_path)
    shown = "{{ m.content if m.content is string else '<start_of_image>' }}"
    (tmp_path / "chat_template.jinja").write_text(OWN["plain"].replace("{{ m.content }}", shown))
    model = doppio.load_language_model(tmp_path, threads=1)

    def logits(shades, order):
        messages = history(REST, REST | {"id": "b"})
        for message, shade in zip(messages[2:], shades, strict=True):
            message["content"] = [{"type": "image", "image": np.full((8, 8, 3), shade, np.uint8)}]
        return model.prepare(messages[:2] + messages[2:][::order]).logits()[-1].tolist()

    assert logits((0, 255), -1) == logits((0, 255), 1) != logits((255, 0), 1)


# ---- Random replies ----


@pytest.mark.parametrize("family", FAMILIES)
def test_required_calls_validate(tiny, family):
    tools = [TOOLS[0], TOOLS[2]] if family == "hermes" else TOOLS  # Its template takes no list of types.
    replies = tiny(family).sample(40, tools=tools, tool_choice="required", reasoning_budget=5)
    for reply in replies:
        assert (reply.finish, reply.text, bool(reply.calls)) == ("end", "", True)
        expect_valid(reply.calls)
    calls = [each for reply in replies for each in reply.calls]
    assert {each.name for each in calls} == {each["function"]["name"] for each in tools}
    assert len({each.id for each in calls}) == len(calls)


def either(*options):
    return {"type": "object", "anyOf": [tool("", **each)["function"]["parameters"] for each in options]}


@pytest.mark.parametrize("family", ["qwen3.5", "glm4.7", "gemma4", "muse", "lfm2", "olmo3"])
@pytest.mark.parametrize(
    "schema",
    [
        either({"k": {"const": 1}, "v": DIGIT}, {"k": {"const": "s"}, "v": {"enum": ["1", "4"]}}),
        either({"xml:lang": DIGIT, "p=true": SHORT, "a b": either({"a:1": DIGIT})}),
        either({"a": {"enum": ['a"b', "x\ny", "null", 3, [1, "a"], {"k": None}, "", "\x01é", 1.5]}}),
    ],
)
def test_arguments_validate_where_the_format_alone_is_ambiguous(tiny, family, schema):
    options = {"tool_choice": "required", "single_call": True, "reasoning": False}
    for reply in tiny(family).sample(30, tools=[{"name": "f", "parameters": schema}], **options):
        jsonschema.validate(json.loads(reply.calls[0].arguments), schema)


@pytest.mark.parametrize("family", ["plain", "qwen3.5", "muse", "lfm2", "mistral3", "gemma4"])
def test_the_choice_of_tools_and_their_number_are_obeyed(tiny, family):
    options = {
        "tools": TOOLS,
        "reasoning": False,
        "logit_bias": {tiny(family).ids[END]: -30},
        "max_tokens": 400,
    }
    several = tiny(family).sample(tool_choice="required", allowed_tools=["rest", "paint"], **options)
    assert max(len(reply.calls) for reply in several) > 1
    expect_valid([each for reply in several for each in reply.calls], ["rest", "paint"])
    for reply in tiny(family).sample(
        tool_choice={"type": "function", "function": {"name": "rest"}}, **options
    ):
        assert [(each.name, json.loads(each.arguments)) for each in reply.calls] == [("rest", {})]


@pytest.mark.parametrize("family", ["plain", "harmony", "muse"])
def test_with_none_no_call_is_started(tiny, family):
    model = tiny(family)
    assert any(reply.calls for reply in model.sample(16, tools=TOOLS, reasoning=False, max_tokens=300))
    for reply in model.sample(16, tools=TOOLS, tool_choice="none", reasoning=False, max_tokens=300):
        assert not reply.calls
        assert reply.reasoning or model.ids.get("<tool_call>") not in reply.tokens


@pytest.mark.parametrize("family", [*REASONERS, "llama3.1"])
def test_with_tools_and_a_schema_the_reply_is_calls_or_meets_it(tiny, family):
    options = {"tools": TOOLS, "json_schema": ANSWER, "reasoning": True, "reasoning_budget": 5}
    replies = tiny(family).sample(16, **options) + tiny(family).sample(16, logit_bias={}, **options)
    for reply in replies:
        assert reply.finish == "end"
        assert bool(reply.calls) != bool(reply.text)
        expect_valid(reply.calls)
        if reply.text:
            jsonschema.validate(json.loads(reply.text), ANSWER)
    assert {bool(reply.calls) for reply in replies} == {False, True}


@pytest.mark.parametrize("family", REASONERS)
def test_a_constraint_holds_only_the_answer_and_the_budget_only_the_reasoning(tiny, family):
    choices = ["\n a", "<b>é ", "c"]
    replies = tiny(family).sample(24, choices=choices, reasoning=True, reasoning_budget=7)
    assert all(reply.finish == "end" and reply.text in choices for reply in replies)
    assert 0 < max(len(reply.reasoning) for reply in replies) <= 7 * max(map(len, WORDS))
    assert not any(reply.reasoning for reply in tiny(family).sample(choices=choices, reasoning=False))


def test_a_continued_message_meets_the_constraint_as_a_whole(tiny):
    messages = [USER, {"role": "assistant", "content": '{"n":'}]
    for reply in tiny("plain").sample(messages=messages, continues=True, json_schema=ANSWER):
        jsonschema.validate(json.loads('{"n":' + reply.text), ANSWER)
    with pytest.raises(doppio.InvalidArgumentError, match="does not start a text that meets"):
        tiny("plain").sample(messages=messages, continues=True, regex="a+")


# ---- Scripted replies ----

CALLING = (
    "<think>",
    b"Hm STOP",
    "</think>",
    b"\n\nSo",
    b".\n",
    "<tool_call>",
    b'\n{"name": "paint", "arguments": ',
)
CALLING += (b'{"name": "STOP", "size": 3}}', b"\n", "</tool_call>")
AFTER_SPACE = OWN["plain"].replace("assistant\n", "assistant ")


def test_pieces_tell_the_parts_apart(scripted):
    reply = scripted(*CALLING, template=AFTER_SPACE).chat("Why?", tools=TOOLS, stops=["STOP", "\n", ".!"])
    pieces = list(reply.pieces())
    assert [piece.is_reasoning for piece in pieces] == [True] * 3 + [False] * 8
    assert [piece.text for piece in pieces[3:6]] == ["So", "", "."]
    assert [len(piece.calls) for piece in pieces[-3:]] == [0, 1, 0]
    function = {"name": "paint", "arguments": '{"name": "STOP", "size": 3}'}
    calls = [{"id": reply.calls[0].id, "type": "function", "function": function}]
    assert reply.message() == {
        "role": "assistant",
        "content": "So.",
        "reasoning_content": "Hm STOP",
        "tool_calls": calls,
    }
    assert reply.finish == "end"


def test_a_stop_or_a_limit_before_the_end_of_a_call_leaves_no_call(scripted):
    model = scripted(*CALLING, template=AFTER_SPACE)
    for options, text, finish in [({"stops": "o."}, "S", "stop"), ({"max_tokens": 9}, "So.", "max_tokens")]:
        reply = model.chat("Why?", tools=TOOLS, **options)
        assert (reply.read(), reply.calls, reply.finish) == (text, [], finish)


def test_reasoning_can_be_continued(scripted):
    model = scripted(b" more", "</think>", b"So")
    messages = [USER, {"role": "assistant", "content": None, "reasoning_content": "Hm"}]
    assert model.encode_chat(messages, continues=True) == model.encode_chat([USER]) + model.encode(
        "<think>Hm"
    )
    reply = model.chat(messages, continues=True)
    assert (reply.read(), reply.reasoning) == ("So", " more")


# ---- A real model ----


def test_granite_completes_an_agent_loop():
    model = doppio.load_language_model(download(GRANITE), context=1024)
    weather = tool("get_weather", city={"type": "string", "description": "The city's name"})
    weather["function"]["description"] = "Get the current weather in a city."
    messages = [{"role": "user", "content": "What is the weather in Oslo right now?"}]
    reply = model.chat(messages, tools=[weather], max_tokens=60)
    messages.append(reply.message())
    assert [(each.name, json.loads(each.arguments)) for each in reply.calls] == [
        ("get_weather", {"city": "Oslo"})
    ]
    assert (reply.text, reply.finish) == ("", "end")

    messages.append(
        {"role": "tool", "tool_call_id": reply.calls[0].id, "content": '{"celsius": 17, "sky": "cloudy"}'}
    )
    reply = model.chat(messages, tools=[weather], max_tokens=60)
    assert "17" in reply.read()
    assert not reply.calls
