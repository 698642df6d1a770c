"""GBNF: llama.cpp's own grammars, and random ones against the texts that they derive."""

import itertools
import json
import random

import pytest
from grammars import GBNF
from model_files import llama_cpp

LONGEST = 6
TEXTS = ["".join(letters) for size in range(LONGEST + 1) for letters in itertools.product("ab", repeat=size)]


def derived_texts(rules):
    """The short texts of each rule, by definition: the least sets that its productions keep."""
    texts = {name: set() for name in rules} | {'"a"': {"a"}, '"b"': {"b"}}
    while True:
        before = sum(map(len, texts.values()))
        for name, options in rules.items():
            for option in options:
                prefixes = {""}
                for symbol in option:
                    ends = texts[symbol.rstrip("?")] | ({""} if symbol.endswith("?") else set())
                    prefixes = {a + b for a in prefixes for b in ends if len(a + b) <= LONGEST}
                texts[name] |= prefixes
        if sum(map(len, texts.values())) == before:
            return texts


def test_a_random_grammar_accepts_what_it_derives(grammars):
    generator = random.Random(0)
    names = ["root", "x", "y"]
    symbols = [*names, '"a"', '"b"', '"a"', '"b"', "x?", '"a"?']
    compared = 0
    for _ in range(400):
        rules = {
            name: [
                generator.choices(symbols, k=generator.randint(0, 3)) for _ in range(generator.randint(1, 3))
            ]
            for name in names
        }
        spelled = {name: " | ".join(" ".join(one) or '""' for one in rules[name]) for name in names}
        source = "\n".join(f"{name} ::= {body}" for name, body in spelled.items())
        expected = derived_texts(rules)["root"]
        error = grammars.error(source, GBNF)
        assert not error or "left-recursive" in error or not expected, source
        if not error:
            assert set(grammars.accepted(source, TEXTS, GBNF)) == expected, source
            compared += 1
    assert compared > 100


def test_llama_cpps_grammars_load_and_give_texts(grammars):
    paths = sorted((llama_cpp("LLAMA_CPP_SOURCE") / "grammars").glob("*.gbnf"))
    assert paths
    for path in paths:
        texts = grammars.samples(path.read_text(), GBNF, count=10)
        assert grammars.accepted(path.read_text(), texts, GBNF) == texts
        if path.stem.startswith("json"):
            assert all(isinstance(json.loads(text), dict | list) for text in texts)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_whole_notation_is_read(grammars, line_end):
    source = r"""
# A comment.
root ::= word-1{2} ( # Another.
    "," [^a-c\]] . |
    [ぁ-ゟ-]{ 1, 2 }
  )+ end   # And one more.
word-1 ::=
  "\x41\u00e9\U0001F642\t\"\\" |
  "b"
end ::= | "!"{2,}
"""
    good = ['Aé🙂\t"\\b,d\n', "bbあ-!!!", "bbあああ"]
    bad = ["b,d.", "bb,a.", "bb,].", "bb", "bbあ!"]
    assert grammars.accepted("\ufeff" + source.replace("\n", line_end), good + bad, GBNF) == good


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start ::= "a"', 'does not define the rule "root"'),
        ("root ::= item", 'does not define the rule "item"'),
        ('root ::= sum\nsum ::= "x"? sum "+" | "1"', 'the rule "sum" is left-recursive'),
        ('root ::= "a" root', "no text meets the constraint"),
        ('root ::= "a"\nb = "c"', 'line 2, column 3: expected "::="'),
        ('root ::= "a', "it ends too early"),
        (r'root ::= "\q"', "the escape is unknown"),
        ("root ::= <nonsense>", "the model has no token <nonsense>"),
        ("root ::= <[99999]>", "expected a token's id"),
        pytest.param("root ::= " + "(" * 100_000, "nested over 128 deep", id="groups"),
        pytest.param('root ::= "a"' + "?" * 100_000, "over 512 deep", id="signs"),
        pytest.param(
            "root ::= r0\n" + "".join(f"r{n} ::= r{n + 1}\n" for n in range(20_000)) + 'r20000 ::= "a"',
            "over 512 deep",
            id="chain",
        ),
    ],
)
def test_a_bad_grammar_is_refused_with_its_cause(grammars, source, message):
    assert message in grammars.ask(source, GBNF, texts=["a"])["error"]


def test_a_token_that_takes_too_much_work_is_an_error(grammars):
    source = 'root ::= "a" root? root? root? "b"?'
    assert "ambiguous" in grammars.ask(source, GBNF, texts=["a" * 2000])["error"]
