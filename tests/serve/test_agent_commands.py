"""generate and chat with tools, reasoning and constraints, on the model that the server's tests use."""

import json
import re

import pytest
from scripted_model import ANSWER, CALLS, CLOCK, PLAN, PREAMBLE, THOUGHT, WEATHER


@pytest.fixture
def run(doppio, agent_path, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"type": "function", "function": WEATHER}, CLOCK]))

    def command(*flags, **options):
        start = ["chat"] if "input" in options else ["generate", "--prompt", "Weather?"]
        return doppio(
            *start, agent_path, "--context", 512 if "--tools" not in flags else 2048, *flags, **options
        )

    return command


def named(calls):
    return [(call["name"], call["arguments"]) for call in calls]


def test_reasoning_goes_to_standard_error_and_can_be_cut_or_turned_off(run):
    result = run()
    assert (result.stdout, result.stderr) == (ANSWER + "\n", THOUGHT + "\n")
    assert run("--reasoning-budget", 1).stderr == "Let\n"
    for flags in ["--reasoning", "off"], ["--template-arguments", '{"enable_thinking": false}']:
        result = run(*flags)
        assert (result.stdout, result.stderr) == (ANSWER + "\n", "")


def test_a_reply_goes_on_from_its_given_start(doppio, run, agent_path):
    prompt = json.loads(run("--reply-start", "It is", "--json").stdout)["prompt_tokens"]
    assert prompt == doppio.json("tokenize", agent_path, input="[user]Weather?</s>[assistant]It is")["tokens"]


def test_each_call_is_a_line_of_json_after_the_text(run):
    text, *lines = run("--tools", "tools.json").stdout.splitlines()
    assert (text, named(map(json.loads, lines))) == (PREAMBLE, CALLS)
    whole = json.loads(run("--tools", "tools.json", "--json").stdout)
    assert (whole["reasoning"], whole["text"], named(whole["calls"])) == (PLAN, PREAMBLE, CALLS)


def test_the_choice_of_tools_is_obeyed(run):
    def calls(choice):
        return json.loads(run("--tools", "tools.json", "--tool-choice", choice, "--json").stdout)["calls"]

    assert calls("none") == []
    assert {call["name"] for call in calls("clock")} == {"clock"}


@pytest.mark.parametrize("key", ["parameters", "input_schema", "inputSchema"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_tools_are_read_in_each_apis_spelling(run, tmp_path, key, encoding):
    tool = {"name": "weather", "description": WEATHER["description"], key: WEATHER["parameters"]}
    (tmp_path / "own.json").write_text(json.dumps({"tools": [tool]}, indent=2), encoding, newline="\r\n")
    assert named(json.loads(run("--tools", "own.json", "--json").stdout)["calls"]) == CALLS


def test_a_tool_with_an_unknown_key_is_refused(run, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps([{"name": "f", "params": {}}]))
    assert re.search("own.json: .*params", run("--tools", "own.json", status=1).stderr)


def test_chat_reads_a_result_for_each_call(run):
    result = run(
        "--tools", "tools.json", "--tool-choice", "required", "--json", input="Weather?\nsun\nrain\n"
    )
    calling, answering = map(json.loads, result.stdout.splitlines())
    assert calling["calls"]
    assert len(answering["prompt_tokens"]) > len(calling["prompt_tokens"])
    assert (answering["text"], answering["calls"]) == (ANSWER, [])


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        (["--regex", "[0-9]{3}"], "[0-9]{3}"),
        (["--choice", "yes", "--choice", 'say "no"'], 'yes|say "no"'),
        (["--json-object"], r"\{\s*\}"),
        (["--json-schema", "schema.json"], r'\{\s*"city":\s*"(Paris|Rome)"\s*\}'),
        (["--grammar", "answer.gbnf"], "ab(c|d)"),
    ],
)
def test_a_constraint_holds_the_answer_but_not_the_reasoning(run, tmp_path, flags, pattern):
    (tmp_path / "schema.json").write_text(json.dumps(WEATHER["parameters"]), "utf-8-sig")
    (tmp_path / "answer.gbnf").write_text('# Two.\nroot ::= "ab" ("c" | "d")\n', newline="\r\n")
    result = json.loads(run(*flags, "--json", "--max-tokens", 200).stdout)
    assert (result["reasoning"], result["finish"]) == (THOUGHT, "end")
    assert re.fullmatch(pattern, result["text"])


def test_chat_refuses_a_bad_schema_before_any_message(run, tmp_path):
    (tmp_path / "schema.json").write_text('{"unevaluatedWhatever": 1, "type": "integer", "minimum": "a"}')
    assert re.search(
        "minimum|unevaluatedWhatever", run("--json-schema", "schema.json", input="", status=1).stderr
    )
