"""Regular expressions against Python's, and lists of choices."""

import itertools
import json
import random
import re

import pytest
import regex
from grammar_schemas import random_pattern
from grammars import CHOICES, REGEX

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("abé", repeat=size)]
TEXTS += ["1", "a1", "_", " ", "a b", "🙂", "a🙂", '"', "\\", "\t"]


def pythons(pattern):
    """Python's own "$" also matches before a last line end."""
    return re.compile(pattern.replace("$", r"\Z"))


@pytest.mark.parametrize("seed", range(4))
def test_a_random_pattern_matches_what_pythons_does(grammars, seed):
    generator = random.Random(seed)
    for _ in range(100):
        pattern = random_pattern(generator)
        peer = pythons(pattern)
        expected = [text for text in TEXTS if peer.fullmatch(text)]
        if grammars.error(pattern, REGEX):
            assert grammars.error(pattern, REGEX) == "no text meets the constraint"
            assert not expected, pattern
            continue
        assert grammars.accepted(pattern, TEXTS, REGEX) == expected, pattern
        for text in grammars.answer(pattern, REGEX, samples=1, is_strict=True)["samples"]:
            assert text is None or len(text) > 12 or peer.fullmatch(text), (pattern, text)


@pytest.mark.parametrize("seed", range(2))
def test_a_schemas_pattern_is_searched_for_in_the_decoded_string(grammars, seed):
    generator = random.Random(100 + seed)
    for _ in range(100):
        pattern = random_pattern(generator)
        schema = {"type": "string", "pattern": pattern, "minLength": 1, "maxLength": 3}
        peer = pythons(pattern)
        spellings = {json.dumps(text, ensure_ascii=escapes): text for text in TEXTS for escapes in (0, 1)}
        expected = [spelled for spelled, text in spellings.items() if peer.search(text) and 0 < len(text) < 4]
        if grammars.error(schema).startswith("no value meets"):
            assert not expected, pattern
            continue
        assert grammars.accepted(schema, list(spellings)) == expected, pattern
        assert all(peer.search(json.loads(text)) for text in grammars.samples(schema, count=5)), pattern


@pytest.mark.parametrize(
    "pattern", [r"\p{L}+", r"\P{L}+", r"[\p{Lu}\p{Nd}]+", r"\p{Script=Greek}+", r"\p{Extended_Pictographic}"]
)
def test_a_property_has_unicodes_characters(grammars, pattern):
    texts = [*"aZé5٣ΩЖ中_ 🙂𐐀", "λόγος"]
    assert grammars.accepted(pattern, texts, REGEX) == [
        text for text in texts if regex.fullmatch(pattern, text)
    ]


@pytest.mark.parametrize("pattern", [r"\w", r"\W", r"\d", r"[^\d]", r"\s", r"\S", r"(?!\w).", r"(?![^\w])."])
def test_a_shorthand_has_what_both_its_ascii_and_its_unicode_reading_have(grammars, pattern):
    texts = [*"a5_é٣ \t-→🙂\x85\x1c"]
    expected = [
        text for text in texts if re.fullmatch(pattern, text) and re.fullmatch(pattern, text, re.ASCII)
    ]
    assert grammars.accepted(pattern, texts, REGEX) == expected


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\u{1F642}\uD83D\uDE42\u00e9", "🙂🙂é"),
        (r"(?<year>\d{4})-(?P<month>\d\d)", "2024-05"),
        (r"a{b}{1,x}]", "a{b}{1,x}]"),
        (r"[\w-.]+[a-]", "a-.-"),
        (r"\A\/\cJ[\b]\0\z", "/\n\b\0"),
    ],
)
def test_the_rarer_syntax_is_read(grammars, pattern, text):
    assert grammars.accepted(pattern, [text, text[:-1]], REGEX) == [text]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "a back-reference"),
        (r"(?<=a)b", "a look-behind"),
        (r"\bword", "a word boundary"),
        (r"(?i)a", "a flag"),
        (r"((?!a).)*", "inside a repetition"),
        (r"a++", "possessive"),
        (r"[[:alpha:]]", "POSIX"),
        (r"a{,3}", "needs its least count"),
        (r"a{3,2}", "out of order"),
        (r"[z-a]", "out of order"),
        (r"é(a", 'line 1, column 4: expected ")"'),
        (r"a)", "closes no group"),
        (r"*a", "nothing to repeat"),
        (r"\p{Nonsense}", "not a known property"),
        (r"a{99999999999}", "over 1000000000"),
        pytest.param("(" * 100_000, "nested over 128 deep", id="deep"),
        pytest.param("a" * (2**20 + 1), "the limit is 1048576", id="long"),
        (r"(?=[ab]*a[ab]{40}$)[ab]*b[ab]{40}", "too large or too ambiguous"),
    ],
)
def test_what_is_not_enforced_is_refused_by_name(grammars, pattern, message):
    assert message in grammars.error(pattern, REGEX)


def test_a_list_of_choices_gives_each_and_no_other(grammars):
    choices = ["yes", "yes, é🙂", "", 'a"b.*']
    assert set(grammars.samples(choices, CHOICES, count=200, is_strict=True)) == set(choices)
    for source in ([], [1], {"a": 1}):
        assert grammars.error(source, CHOICES) == "the choices must be a list of strings"
