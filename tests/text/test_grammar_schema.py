"""JSON Schema against the jsonschema package, in both directions."""

import decimal
import json
import random
import re

import pytest
from grammar_schemas import MODELS, WRITTEN, random_schema, random_value
from grammars import JSON
from jsonschema import Draft4Validator, Draft202012Validator


def validator(schema):
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def expect_valid(schema, texts, read=json.loads):
    peer = validator(schema)
    for text in texts:
        assert peer.is_valid(read(text)), (schema, text)


def spellings(value):
    return [
        json.dumps(value),
        json.dumps(value, separators=(",", ":"), ensure_ascii=False),
        json.dumps(value, indent=4),
    ]


def has_keyword(schema, keyword):
    return f'"{keyword}"' in json.dumps(schema)


@pytest.mark.parametrize("model", MODELS)
def test_pydantic_reads_what_its_schema_gives_and_the_reverse(grammars, model):
    schema = model.model_json_schema()
    texts = grammars.samples(schema, count=60)
    expect_valid(schema, texts)
    for text in texts if model.__name__ != "Formats" else []:
        model.model_validate_json(text)
    written = [MODELS[model].model_dump_json(indent=indent) for indent in (None, 2)]
    assert grammars.accepted(schema, written) == written


@pytest.mark.parametrize(("schema", "values"), WRITTEN)
def test_a_written_schema_gives_and_takes_valid_values(grammars, schema, values):
    expect_valid(
        schema, grammars.samples(schema, count=40) + grammars.samples(schema, count=2, is_strict=True)
    )
    texts = [text for value in values for text in spellings(value)]
    expect_valid(schema, texts)
    assert grammars.accepted(schema, texts) == texts


@pytest.mark.parametrize("seed", range(8))
def test_a_random_schema_agrees_with_jsonschema(grammars, seed):
    generator = random.Random(seed)
    compiled = 0
    for _ in range(60):
        schema = random_schema(generator)
        values = [random_value(generator) for _ in range(60)]
        texts = [json.dumps(value, ensure_ascii=False) for value in values]
        peer = validator(schema)
        valid = {text for text, value in zip(texts, values, strict=True) if peer.is_valid(value)}
        # These two allow only a part of what is valid, or are refused.
        is_whole = not has_keyword(schema, "oneOf") and not has_keyword(schema, "uniqueItems")
        if error := grammars.error(schema):
            assert not is_whole or (not valid and error.startswith("no ")), (schema, error)
            continue
        compiled += 1
        expect_valid(schema, filter(None, grammars.answer(schema, samples=10)["samples"]))
        accepted = set(grammars.accepted(schema, texts, dialect="unordered"))
        assert accepted <= valid, schema
        # An object's named members and its others may mix only where the order is free.
        assert accepted == valid or not is_whole, schema
    assert compiled > 30


FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]


@pytest.mark.parametrize("name", [*FORMATS, "uri-reference", "json-pointer"])
def test_a_format_passes_its_checker(grammars, name):
    assert name in Draft202012Validator.FORMAT_CHECKER.checkers
    schema = {"type": "string", "format": name}
    expect_valid(schema, grammars.samples(schema, count=300))


def test_a_date_is_in_the_calendar(grammars):
    schema = {"type": "string", "format": "date"}
    years = ["0000", "0004", "1900", "2000", "2023", "2024"]
    texts = [
        f'"{year}-{month:02}-{day:02}"'
        for year in years
        for month in range(14)
        for day in (0, *range(28, 33))
    ]
    assert grammars.accepted(schema, texts) == [
        text for text in texts if validator(schema).is_valid(text[1:-1])
    ]


def test_a_range_of_numbers_is_exact_at_its_ends(grammars):
    generator = random.Random(0)
    ends = [0, 1, -1, 0.1, -0.3, 9.99, 10, 1e-5, 123.456, 1000, -999, 2**53 + 1, 2**63 - 1, -(2**63), 1e300]
    near = ["0", "0.001", "1e-15", "1", "0.5"]
    for _ in range(300):
        low, high = sorted(generator.sample(ends, 2))
        schema = {
            "type": generator.choice(["number", "integer"]),
            generator.choice(["minimum", "exclusiveMinimum"]): low,
            generator.choice(["maximum", "exclusiveMaximum"]): high,
        }
        values = [
            decimal.Decimal(str(end)) + sign * decimal.Decimal(step)
            for end in (low, high)
            for step in near
            for sign in (1, -1)
            if abs(end) < 1e19 and (abs(end) < 2 or step != "1e-15") and (abs(end) < 1e15 or step in "01")
        ]
        texts = [f"{value.normalize():f}" for value in values]
        expected = [text for text in texts if validator(schema).is_valid(json.loads(text))]
        if grammars.error(schema):
            assert not expected, schema
            continue
        assert grammars.accepted(schema, texts) == expected, schema
        expect_valid(schema, grammars.samples(schema, count=10))


@pytest.mark.parametrize("step", ["0.01", "0.3", "7", "86400", "2.5"])
def test_multiples_are_exact_as_decimals(grammars, step):
    source = f'{{"type": "number", "multipleOf": {step}, "exclusiveMinimum": -200000}}'
    for text in grammars.samples(source, count=100):
        assert decimal.Decimal(text) % decimal.Decimal(step) == 0
        assert float(text) > -200000
    unit = decimal.Decimal(step)
    multiples = [f"{(unit * factor).normalize():f}" for factor in (-2, 0, 1, 10, 12345)]
    assert grammars.accepted(source, [*multiples, f"{unit / 2:f}", f"{unit * 3 + unit / 10:f}"]) == multiples


def test_older_drafts_and_openapi_are_obeyed(grammars):
    old = {
        "type": "array",
        "items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 2}],
        "additionalItems": {"type": "null"},
        "minItems": 2,
    }
    assert all(Draft4Validator(old).is_valid(json.loads(text)) for text in grammars.samples(old))
    openapi = {"type": "integer", "format": "uint8", "nullable": True, "required": None}
    assert grammars.accepted(openapi, ["-1", "0", "255", "256", "null"]) == ["0", "255", "null"]


def test_no_other_member_can_repeat_a_named_one(grammars):
    schema = {"properties": {"é/": {"type": "null"}}, "additionalProperties": {"type": "integer"}}
    texts = ['{"é/":null,"é":1}', '{"é/":null,"é/":1}', r'{"\u00E9\/":1}']
    assert grammars.accepted(schema, texts) == texts[:1]


def test_members_keep_their_order_and_unlisted_ones_are_not_offered(grammars):
    schema = {"properties": {"b": {}, "a": {}}}
    texts = ['{"b":1,"a":2}', '{"a":2,"b":1}', '{"a":1,"a":1}', '{"c":1}']
    assert grammars.accepted(schema, texts) == texts[:1]
    assert grammars.accepted(schema, texts, dialect="unordered") == texts[:2]


def test_unique_items_never_repeat_or_run_out(grammars):
    for items in ({"type": "boolean"}, {"enum": ["a", "ab", 1, 12]}, {"type": "string", "pattern": "^[ab]$"}):
        schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 2}
        expect_valid(schema, grammars.samples(schema, count=100))
    schema = {"type": "array", "uniqueItems": True}
    texts = ['["a","b",1,1.5]', '["a","b","a"]', "[1,1.0]", "[0,-0]", r'["é","\u00e9"]', "[1,2,1]"]
    assert grammars.accepted(schema, texts) == texts[:1]


def test_json_mode_gives_any_object(grammars):
    assert all(isinstance(json.loads(text), dict) for text in grammars.samples("", JSON, count=100))
    good = ['{"a": [1e5, -0.0, "\\ud83d\\ude42", {}]}', '{"a":' * 500 + "1" + "}" * 500]
    bad = ["[]", '{"a": 01}', '{"a": "\\ud83d"}', '{"a": "\n"}', '{"a": 1,}', "{" + " " * 50 + "}"]
    assert grammars.accepted("", good + bad, JSON) == good


TOOL = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "minLength": 2, "maxLength": 6, "pattern": "<"},
        "mode": {"enum": ["a\nb", "</p>", "<|q|>"]},
        "day": {"type": "string", "format": "date"},
        "more": {"type": "array", "items": {"type": "object", "additionalProperties": {"type": "boolean"}}},
    },
    "required": ["text", "mode"],
}


def test_raw_arguments_are_held_to_every_keyword(grammars):
    def read(text):
        assert re.fullmatch(r"(<p=\w+>.*?</p>)*", text, re.DOTALL)
        members = dict(re.findall(r"<p=(\w+)>(.*?)</p>", text, re.DOTALL))
        return members | ({"more": []} if "more" in members else {})

    expect_valid(TOOL, grammars.samples(TOOL, count=60, dialect="tagged"), read)
    good = '<p=more>[{"a": True}]</p><p=mode>a\nb</p><p=text>"<\\</p>'
    texts = [good, good.replace("True", "true"), good.replace("a\nb", "</p>"), "<p=text><<</p>"]
    assert grammars.accepted(TOOL, texts, dialect="tagged") == [good]


def test_bare_keys_and_raw_strings_reach_every_depth(grammars):
    good = '{text:<|q|><"<|q|>,mode:<|q|></p><|q|>,more:[{é:true}]}'
    texts = [good, good.replace("é", '"é"'), good.replace("é", "a:b"), good.replace(",", ", ")]
    assert grammars.accepted(TOOL, texts, dialect="bare") == [good]


def test_a_long_chain_of_references_needs_no_deep_stack(grammars):
    links = {
        f"n{index}": {"type": "array", "items": {"$ref": f"#/$defs/n{index + 1}"}} for index in range(1500)
    }
    schema = {"$defs": links | {"n1500": {"const": 1}}, "$ref": "#/$defs/n0"}
    texts = ["[" * depth + "1" + "]" * depth for depth in (1499, 1500)]
    assert grammars.accepted(schema, texts) == texts[1:]


def inside(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (inside({"if": {}}), 'the schema\'s "if" at #/properties/a: it is not supported'),
        (inside({"contains": {}}), '"contains" at #/properties/a'),
        (inside({"not": {"type": "null"}}), '"not" at #/properties/a'),
        (inside({"maxlength": 3}), '"maxlength" at #/properties/a'),
        (inside({"type": "string", "format": "isbn"}), '"format" at #/properties/a: "isbn" is not supported'),
        (inside({"type": "number", "format": "odd"}), '"odd" is not supported'),
        (inside({"pattern": r"(a)\1"}), '"pattern" at #/properties/a: the regular expression, line 1'),
        (inside({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "both branch 0 and branch 1"),
        (inside({"items": {"type": "object"}, "uniqueItems": True}), '"uniqueItems" at #/properties/a'),
        (inside({"minProperties": 2}), '"minProperties" at #/properties/a'),
        (inside({"multipleOf": 0}), "it must be over 0"),
        (inside({"minLength": "3"}), "it must be an integer, 0 or more"),
        (inside({"type": "text"}), '"text" is no type'),
        (inside(3), "the schema at #/properties/a must be an object"),
        (inside({"$ref": "#/$defs/b"}), 'there is nothing at "#/$defs/b"'),
        (inside({"$ref": "other.json"}), "is not a path in this schema"),
        ({"anyOf": [{"$ref": "#"}]}, "is defined by itself alone"),
        (
            inside({"type": "integer", "minimum": 0.2, "maximum": 0.8}),
            "no value meets the schema at #/properties/a",
        ),
        (inside({"type": "string", "format": "uuid", "maxLength": 35}), "no value meets"),
        (
            inside({"type": "array", "items": {"type": "null"}, "uniqueItems": True, "minItems": 2}),
            "no value",
        ),
        (inside({"$ref": "#"}), "no text meets the constraint"),
        ("{", "the schema is not valid JSON"),
        pytest.param('{"items":' * 200 + "{}" + "}" * 200, "nested over 128 deep", id="deep"),
        pytest.param(
            {"allOf": [{"anyOf": [{"minLength": 1}, {"maxLength": 9}]}] * 40}, "too large", id="exponential"
        ),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause_and_place(grammars, schema, message):
    assert message in grammars.error(schema)


def test_a_long_string_ends_exactly_within_its_lengths(grammars):
    schema = {"type": "string", "minLength": 30, "maxLength": 60}
    texts = [json.dumps(("aé" * 40)[:length], ensure_ascii=False) for length in range(70)]
    assert grammars.accepted(schema, texts) == texts[30:61]
    expect_valid(schema, grammars.samples(schema, count=5, is_strict=True))


def test_a_time_without_an_offset_goes_by_its_pattern(grammars):
    schema = {"type": "string", "format": "time", "pattern": r"^\d\d:\d\d$"}
    assert grammars.accepted(schema, ['"12:30"', '"12:30:00Z"']) == ['"12:30"']
    assert grammars.accepted({"format": "duration"}, ['"PT1H5S"', '"P"', '"P1DT"']) == ['"PT1H5S"']
