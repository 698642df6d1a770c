"""Templates against Jinja2, set up as transformers sets it up."""

import datetime
import functools
import itertools
import json
import random

import jinja2.sandbox
import pytest
from model_files import SMOLLM, download, llama_cpp, probe

VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief. "},
        {"role": "user", "content": "Ça va? 你好 🙂"},
        {"role": "assistant", "content": '<think>\nhm\n</think>\n\nIt\'s "fine".\n'},
        {"role": "user", "content": "And\tnow?"},
    ],
    "tool": {"name": "f", "Zeta": [1, 2.5, None, True, {}], "alpha": {"text": "é\n\x01🙂", "empty": []}},
    "nothing": None,
}


@functools.cache
def compile_template(template):
    def raise_exception(message):
        raise jinja2.TemplateError(message)

    def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        return json.dumps(
            value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.datetime.now().strftime(pattern)
    return environment.from_string(template)


def jinja(template, variables):
    return compile_template(template).render(variables)


def render(templates, variables=VARIABLES):
    return probe(["render"], [{"template": template, "variables": variables} for template in templates])


def expect_agreement(templates, variables=VARIABLES):
    """Both give the same text, or both fail. Returns how many gave text."""
    rendered = 0
    for template, answer in zip(templates, render(templates, variables), strict=True):
        try:
            expected = jinja(template, variables)
        except Exception:
            assert "error" in answer, template
        else:
            assert answer == {"text": expected}, template
            rendered += 1
    return rendered


EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 7.5 % -2, 7.5 // 2, 2 ** 10, 2 ** -1, -2 ** 2, 1e20, 1e-7, 1_000, 3.0
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] < [1, 3], (1, 2) == [1, 2], not 1 == 2
0 or 'x', 1 and [], none or 0, 'a' if 0 else 'b' if 1 else 'c', ('a' if 0) is defined
'a' ~ 1 ~ none ~ missing ~ [1], 'ab' * 2, 2 * [0], 'a' 'b', [1] + [2], (), (1,), {1: {'a': (2, 3)}}
'\n\t\\\'\x41\u00e9\101\q', "it's", 'say "x"', '\'"', '\u200b\x7f🙂'
'b' in 'abc', 2 not in [1], 'name' in tool, 1 in missing, 'x' not in tool.alpha
messages[-1].role, messages.0['role'], messages[9], tool.none, nothing.x, messages[1].content[-1]
messages[1:] | length, 'héllo'[1:3], 'héllo'[::-1], [1, 2, 3, 4][-9:9:2], [1, 2, 3][2:0:-1], 'abc'[:-1]
' a b  c '.split(), ' a b  c '.split(none, 1), 'a,b,,c'.split(','), 'a--b--c'.split('--', maxsplit=1)
' \u3000x\x1c'.strip(), 'xxaxy'.lstrip('xy'), 'aéé'.rstrip('é')
'abc'.startswith(('x', 'ab')), 'abc'.endswith('b')
'aaa'.replace('a', 'bb', 2), 'éb'.replace('', '-'), 'éb'.find('b')
'-'.join(['a', 'b']), '{}{{{x}}}'.format(1, x='y')
"they're ÉTÉ-ok".title(), "they're ÉTÉ-ok" | title, 'éA b' | capitalize, 'Straße' | upper, 'ÀB'.lower()
tool.get('name'), tool.get('x'), tool.get('x', 3), tool.keys() | list, tool.alpha.values() | list
tool | items | first, tool | dictsort | map('first') | list, tool | dictsort(true, reverse=true) | last
tool | tojson, tool | tojson(indent=2)
tool | tojson(separators=(',', ':'), sort_keys=true, ensure_ascii=true)
missing | default('d'), '' | default('d'), '' | d('d', true), nothing | default(1), missing | length
messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('|')
messages | rejectattr('role', 'in', ['user']) | list | count, messages | selectattr('x') | list
[0, 1, 2, 3] | select('odd') | list, [0, 1] | reject | list, 'yes' if [] | select else 'no'
['b', 'A', 'a', 'B'] | sort, ['b', 'A', 'a'] | unique | list, [3, 1, 2] | min
['a', 'B'] | max, [1, 2] | reverse | list
'12' | int, ' 3.7 ' | int, 'x' | int(5), -2.9 | int, '1.5' | float, -3 | abs
1 | string, ' x ' | trim, 'é' | length
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', first=true, blank=true)
'aXb' | replace('X', 1 | string), 'ab' | list
1 is number, true is integer, 1.0 is float, 'a' is sequence, tool is mapping
missing is iterable, 1 is not iterable
nothing is none, 0 is false, false is false, 6 is divisibleby 3, 2 is in [2], 2 is gt(1), true is sameas true
range(3) | list, range(5, 0, -2) | list, dict(a=1), strftime_now('%Y') | length, strftime_now is defined
"""

STATEMENTS = [
    "{% for m in messages if m.role != 'system' %}{{ loop.index }}/{{ loop.length }}{{ loop.revindex0 }}"
    "{{ loop.previtem.role if not loop.first }}{{ loop.nextitem is defined }}{{ loop.last }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}"
    "{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 2 %}{% endif %}{{ x }}{% set a, b = 1, 2 %}{{ b }}",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
    "{% for a in 'xy' %}{% for b in 'z' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% macro f(a, b=a + 1) %}[{{ a }}{{ b }}{{ late }}]{% endmacro %}"
    "{% set late = 3 %}{{ f(1) }}{{ f(1, b=none) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) | length }}",
    "{% set text %} a{{ 1 }} {% endset %}{{ text | trim }}{{ {'a': {'b': 1}} }}",
    "a\r\nb\r{# {{ no }} #}\nc\n\n",
]

MISTAKES = [
    *(
        "{{ missing.x }}",
        "{{ missing + 1 }}",
        "{{ 'a' + 1 }}",
        "{{ 1 / 0 }}",
        "{{ 1 < 'a' }}",
        "{{ 1 in 2 }}",
    ),
    *("{{ nothing | length }}", "{{ [1].append(2) }}", "{{ missing() }}", "{% for x in 1 %}{% endfor %}"),
    *("{% set a, b = [1] %}", "{% set tool.x = 1 %}", "{{ 1 | nonsense }}", "{{ missing | tojson }}"),
    *(
        "{{ 1",
        "{% if 1 %}",
        "{% endif %}",
        "{{ 'a }}",
        "{# a",
        "{{ 1 + }}",
        "{% break %}",
        "{{ (1 }}",
        "{{ $ }}",
    ),
]


def test_expressions_give_jinjas_values():
    templates = ["{{ (" + line + ") }}" for line in EXPRESSIONS.strip().split("\n")]
    assert expect_agreement(templates) == len(templates)


def test_statements_give_jinjas_text():
    assert expect_agreement(STATEMENTS) == len(STATEMENTS)


def test_what_jinja_refuses_is_refused():
    assert expect_agreement(MISTAKES) == 0


def test_white_space_is_trimmed_as_jinja_trims_it():
    generator = random.Random(1)
    tags = [
        f"{start}{left} {body} {right}{end}"
        for start, body, end in [("{{", "1", "}}"), ("{%", "set x = 1", "%}"), ("{#", "note", "#}")]
        for left, right in itertools.product(["", "-", "+"], repeat=2)
        if (right, end) != ("+", "}}")
    ]
    gaps = ["", " ", "\n", "\n\n", " \t", "\n  ", " \n ", "a", "a ", "\r\n"]
    templates = ["".join(generator.choice(pool) for pool in [gaps, tags] * 3 + [gaps]) for _ in range(1000)]
    assert expect_agreement(templates) == len(templates)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n{% include 'other' %}", 'line 2: the statement "include"'),
        ("{% raw %}{% endraw %}", 'the statement "raw"'),
        ("{% for x in [] recursive %}{% endfor %}", 'found "recursive"'),
        ("{{ 'a' | center(9) }}", 'the filter "center"'),
        ("{{ '%d' % 1 }}", "formatting with %"),
        ("{{ 2 ** 64 }}", "overflow"),
        (
            "\n\n{{ raise_exception('Roles must alternate') }}",
            "line 3: it refuses the conversation: Roles must",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses more than"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps"),
        ("{{ 'a' * 10 ** 12 }}", "larger than 16 MiB"),
        ("{% for a in range(99999) %}{{ 'a' * 999 }}{% endfor %}", "larger than 16 MiB"),
        (
            "{% set n = namespace(v=1) %}{% for a in range(60) %}{% set n.v = [n.v, n.v] %}{% endfor %}",
            "16 MiB",
        ),
        ("{% set n = namespace(v=1) %}{% for a in range(99) %}{% set n.v = [n.v] %}{% endfor %}", "nested"),
        ("{% set n = namespace() %}{% set n.v = n %}", "a namespace cannot"),
        pytest.param("{{" + "(" * 10**5 + "}}", "nested too deeply", id="brackets"),
        pytest.param("{{ 1" + "+1" * 10**5 + "}}", "nested too deeply", id="sum"),
        pytest.param("{% if 1 %}" * 10**4, "nested too deeply", id="blocks"),
    ],
)
def test_what_is_outside_the_subset_or_a_limit_is_an_error(template, message):
    assert message in render([template])[0]["error"]


def test_a_models_own_template_is_applied():
    folder = download(SMOLLM)
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    conversations = [VARIABLES["messages"], VARIABLES["messages"][1:2]]
    for messages, answer in zip(conversations, probe(["chat", folder], conversations), strict=True):
        assert answer["text"] == jinja(template, {"messages": messages, "add_generation_prompt": True})


def test_the_templates_that_llama_cpp_collects_give_jinjas_text():
    paths = sorted((llama_cpp("LLAMA_CPP_SOURCE") / "models" / "templates").glob("*.jinja"))
    # Plain Jinja2 does not know transformers' generation tag.
    templates = [text for path in paths if "endgeneration" not in (text := path.read_text())]
    fixed = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": None}
    for messages in (VARIABLES["messages"], VARIABLES["messages"][1:], VARIABLES["messages"][1:2]):
        assert expect_agreement(templates, fixed | {"messages": messages}) > 60
