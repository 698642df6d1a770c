"""Templates against Jinja2, as transformers sets it up."""

# ruff: noqa: SIM905

import itertools
import random

import pytest
from model_files import llama_cpp, probe
from transformers.utils.chat_template_utils import _compile_jinja_template as compile_template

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
' a b  c '.rsplit(none, 1), 'a,b,,c'.rsplit(',', 2), 'aaa'.rsplit('aa'), 'éaéb'.rsplit('é', 1), ''.rsplit()
'a\r\nb\x0b\n\u2028c\n'.splitlines(), 'a\r\nb\r'.splitlines(true), ''.splitlines(), 'a\r\nb' | indent(1)
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
'abé'.removeprefix('ab'), 'abé'.removesuffix('é'), 'a'.removesuffix(''), 'a'.removeprefix('b')
'éabab'.rfind('ab'), 'éabab'.find('ab', 2), 'éabab'.index('b', -2), 'abab'.rindex('a', 0, 2), 'a'.rfind('x')
'aaaa'.count('aa'), 'é'.count(''), 'abab'.count('b', 2), 'abc'.startswith('b', 1), 'abc'.endswith('b', 0, 2)
'ab'.center(5), 'a'.center(4, 'é'), 'ab'.center(1), 'é'.ljust(3, '.'), 'a'.rjust(3), 'a' | center(5)
'-7'.zfill(4), '7'.zfill(0), 'a\tbc\t\n\td'.expandtabs(4), 'a\tb'.expandtabs()
'ΟΔΟΣ Σ İ'.lower(), 'ﬁn ŉ ǆ'.upper(), 'ﬁn ǆa ßa'.title(), 'aÉß'.swapcase(), 'Straße ﬁ'.casefold()
'a1'.isalnum(), 'é'.isalpha(), ''.isalpha(), ''.isascii(), '²'.isdigit(), '²'.isdecimal(), '½'.isnumeric()
'_a1'.isidentifier(), '1a'.isidentifier(), ' \n'.isspace(), 'a\n'.isprintable(), '½'.isdigit()
'a1'.islower(), '1'.islower(), 'AB c'.isupper(), 'Ab Cd'.istitle(), 'AB'.istitle(), 'a' is lower, 'A' is upper
'%s|%5s|%-3s|%r|%%|%.1s' % (1, 'é', 'a', 'b', 'xy'), '%03d %+i %x %.2f %g' % (-7, 2.9, 255, 1.005, 1e-5)
'%(a)s' % {'a': 1}, '%s' % [1], '%s-%d' | format('a', 2), '%(a)e' | format(a=1234.5)
'{:>4}|{:é^5}|{:<3}|{:04d}|{:+.1f}|{:,}|{:.0%}|{:b}'.format('a', 'b', 1, -7, 2.25, 1234567, 0.5, 5)
'{0[1]}{1.name}{0!r}{2!s:3}'.format('ab', tool, none), '{a}'.format_map({'a': 1}), '{}'.format(true)
[1, 2.5] | sum, [[1], [2]] | sum(start=[]), [{'a': 2}] | sum('a', 1), 2.675 | round(2), 2.5 | round
25 | round(-1), 7 | round, 2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor'), 0x1F + 0o17 + 0b11
'+1_0' | int, 'ff' | int(base=16), '0b11' | int(0, 2), '1e3' | int, none | int, 'x' | float, ' 2 ' | float
range(5) | batch(2, 'x') | list, range(5) | slice(3) | list, range(4) | slice(3, 0) | list
messages | groupby('role') | map(attribute='grouper') | list, (messages | groupby('role'))[2].list | length
messages | sort(attribute='role,content') | map(attribute='content') | first
messages | map(attribute='x', default=1) | sum
'one two three four' | truncate(11, leeway=0), 'one two three' | truncate(9, true, '!', 0)
'a_b, é 1' | wordcount
['<a>' | e, '<'|safe + '<' + '>'|safe, '"' + '&'|safe, '<'|safe ~ '<'] | join
['<'|e|e, '<'|e|forceescape, 'a'|safe is escaped, 'a' is escaped] | join
['<%s>'|safe % '&', ('<'|safe).join('&&'), ('<{}'|safe).format('<'), (' <'|safe).strip() + '<'] | join
[1, 2, 1].count(1), (1, 2).index(2), tool.copy() == tool, dict([('a', 1)], b=2), dict(**tool.alpha)
tool.items is callable, tool['keys'] is defined, {'items': 1}['items'], tool | attr('name') is defined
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
    "{% filter trim | replace('A', 'b') | upper %} a{{ 1 }}A {% endfilter %}{% print 1 + 1 %}",
    "{% set text | trim | center(5) %} a {% endset %}{{ text }}{% generation %}b{% endgeneration %}",
    "{% raw %}{{ a }}{% endif %}{# b #}{% raw %}{% endraw %}",
    "{% set a = 1 %}{% with a = 2, (b, c) = (a, 3) %}{{ a }}{{ b }}"
    "{% set d = 4 %}{% endwith %}{{ a }}{{ d }}",
    "{% macro f(a) %}<{{ caller(a) }}>{% endmacro %}{% call(x) f(1) %}{{ x }}{{ nothing }}{% endcall %}",
    "{% macro f(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}"
    "{{ f(1, 2, b=3) }}{{ f(*[4], **{'c': 5}) }}",
    "{% for x in [1, [2, [3]]] recursive %}"
    "{{ loop(x) if x is iterable else x }}@{{ loop.depth }}{% endfor %}",
    "{% for x in 'aab' %}{{ loop.cycle(1, 2) }}{{ loop.changed(x) }}{{ loop.depth0 }}{% endfor %}",
    "{% set comma = joiner('|') %}"
    "{% for k, v in messages | groupby('role') %}{{ comma() }}{{ k }}{% endfor %}",
    "{% set strip = messages[0].content.strip %}{{ strip() }}",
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
    *("{{ 'a'.index('b') }}", "{{ '%s %s' % 1 }}", "{{ '%s' % (1, 2) }}", "{{ '{'.format() }}", "{% raw %}a"),
    *("{% macro f() %}{% endmacro %}{{ f(1) }}", "{{ 'a'.center(3, 'ab') }}", "{% filter %}{% endfilter %}"),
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
    signs = itertools.product(
        ["", "-", "+"], ["", "-"], [" ", "\n", "\n a\n "], ["", "-", "+"], ["", "-", "+"]
    )
    tags += ["{{%{} raw {}%}}{}{{%{} endraw {}%}}".format(*each) for each in list(signs)[::5]]
    gaps = ["", " ", "\n", "\n\n", " \t", "\n  ", " \n ", "a", "a ", "\r\n"]
    templates = ["".join(generator.choice(pool) for pool in [gaps, tags] * 3 + [gaps]) for _ in range(1000)]
    assert expect_agreement(templates) == len(templates)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n{% include 'other' %}", 'line 2: the statement "include"'),
        ("{{ 'a' | urlize }}", 'the filter "urlize"'),
        ("{{ '%c' % 65 }}", 'the format "%c"'),
        ("{{ '99999999999999999999' | int }}", "too large"),
        ("{{ 'a' | center(10 ** 12) }}", "larger than 16 MiB"),
        ("{{ '%999999999999d' % 1 }}", "larger than 16 MiB"),
        ("{{ ('{0:.0}' * 10 ** 6).format('a' * 10 ** 7) }}", "larger than 16 MiB"),
        ("{{ dict([(1, 2)] * 9999) }}", "over 4096 pairs"),
        ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses more than"),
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


PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "A <city>'s name", "enum": ["Oslo", "Ça"]},
        "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
        "tags": {"type": "array", "description": "Any"},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "Rain & sun", "parameters": PARAMETERS}}
]
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "f", "arguments": {"city": "Ça", "days": [1]}},
}
CALLS = [
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [CALL]},
    {"role": "tool", "name": "f", "tool_call_id": "call00001", "content": '{"rain": 1}'},
]


@pytest.mark.parametrize("tools", [None, TOOLS])
def test_the_templates_that_llama_cpp_collects_give_jinjas_text(tools):
    paths = sorted((llama_cpp("LLAMA_CPP_SOURCE") / "models" / "templates").glob("*.jinja"))
    templates = [path.read_text() for path in paths]
    fixed = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": tools}
    for messages in (VARIABLES["messages"], VARIABLES["messages"][1:], VARIABLES["messages"][1:2], CALLS):
        assert expect_agreement(templates, fixed | {"messages": messages}) > 60


FAMILIES = """Qwen3.5-4B Qwen-Qwen3-0.6B google-gemma-4-31B-it openai-gpt-oss-120b muse-glimmer GLM-4.6
    GLM-4.7-Flash deepseek-ai-DeepSeek-V3.1 NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 LFM2-8B-A1B LFM2.5-8B-A1B
    HuggingFaceTB-SmolLM3-3B mistralai-Ministral-3-14B-Reasoning-2512 ibm-granite-granite-3.3-2B-Instruct
    ibm-granite-granite-4.1""".split()


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize("thinks", [False, True])
def test_the_families_templates_all_render_with_calls_and_reasoning(tools, thinks):
    folder = llama_cpp("LLAMA_CPP_SOURCE") / "models" / "templates"
    templates = [(folder / f"{name}.jinja").read_text() for name in FAMILIES]
    fixed = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": tools}
    fixed |= {"enable_thinking": thinks, "thinking": thinks, "reasoning_effort": "high" if thinks else "low"}
    answered = [*CALLS, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Sure?"}]
    for messages in (VARIABLES["messages"], CALLS, answered):
        assert expect_agreement(templates, fixed | {"messages": messages}) == len(templates)
    parts = [{"role": "user", "content": [{"type": "text", "text": "What?"}, {"type": "image"}]}]
    assert expect_agreement(templates, fixed | {"messages": parts}) > 5
