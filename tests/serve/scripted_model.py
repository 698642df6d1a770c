"""A model that reasons, calls tools and answers by a script, which a cue in the template chooses."""

import itertools
import json
import re

import numpy as np
from served_models import END, write_llama_settings, write_llama_weights

WEATHER = {
    "name": "weather",
    "description": "Tells the weather.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
    },
}
CLOCK = {
    "name": "clock",
    "description": "Tells the time.",
    "parameters": {"type": "object", "properties": {}},
}
QUESTION = {"role": "user", "content": "Weather?"}
SHOW = {"role": "user", "content": "show"}  # The template then fails, with what it was given.

PLAN, PREAMBLE = "Both cities.", "Checking."
CALLS = [("weather", {"city": "Paris"}), ("weather", {"city": "Rome"})]
THOUGHT, ANSWER = "Let me see.", "It is sunny in Paris."
CALLING = [
    *["<|act|>", "<think>", "Both", " cities.", "</think>", "Checking."],
    *["<tool_call>", '\n{"name": "weather", "arguments": ', '{"city": "Paris"}', "}\n</tool_call>"],
    *['\n<tool_call>\n{"name": "weather", "arguments": {', '"city": "Rome"}}\n</tool_call>'],
]
ANSWERING = ["<|say|>", "<think>", "Let", " me see.", "</think>", "It is", " sunny", " in Paris."]
CONTROLS = ["<|act|>", "<|say|>", "<think>", "</think>"]

TEMPLATE = """
{%- if messages[-1].content == "show" %}
  {{- raise_exception("seen " ~ {"messages": messages[:-1], "tools": tools or none,
      "effort": reasoning_effort or none, "word": word or none} | tojson) }}
{%- endif %}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}[{{ message.role }}]
  {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
  {{- message.content or "" }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>\\n{"name": "' ~ call.function.name ~ '", "arguments": ' }}
    {{- call.function.arguments | tojson }}{{ "}\\n</tool_call>" }}
  {%- endfor %}</s>
{%- endfor %}
{%- if add_generation_prompt %}[assistant]
  {{- "<|act|>" if tools and messages[-1].role == "user" else "<|say|>" }}
  {%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""


def write(folder):
    """A token's embedding is its own dimension and a constant one. Attention finds the cue, and marks its
    script. The script's next token is then likeliest, then the end, then "}", which closes any object."""
    width, constant, marks = 32, 31, [29, 30]
    pieces = [token for token in CALLING + ANSWERING if token not in CONTROLS]
    write_llama_settings(folder, width, TEMPLATE, pieces, CONTROLS)
    own = (CONTROLS + pieces).index
    embeddings, head = np.zeros((2, END + 1 + len(CONTROLS + pieces), width), np.float32)
    embeddings[:, constant] = 1
    embeddings[END + 1 :] += np.eye(len(CONTROLS + pieces), width)
    head[END, constant], head[ord("}") - ord("!"), constant] = 10, 5

    layer = np.zeros((7, width, width), np.float32)
    query, key, value, output = layer[:4]
    slowest = 7  # Its rotation hardly changes with the position.
    query[slowest, constant] = 4
    for script, mark in zip([CALLING, ANSWERING], marks, strict=True):
        cue = own(script[0])
        key[slowest, cue], value[cue, cue], output[mark, cue] = 4, 1, 1 / 4
        for token, following in itertools.pairwise(script):
            head[END + 1 + own(following), [own(token), mark]] = 20, 3
    return write_llama_weights(folder, layer, embeddings, head)


def seen_by_template(server, path, body):
    """For a request that ends with SHOW."""
    status, answer = server.request(path, {"model": "agent"} | body)
    assert status == 400, answer
    error = answer["error"]
    return json.loads(re.search("seen ({.*})", error if isinstance(error, str) else error["message"])[1])


def assert_history_of_one_round(seen):
    """A system message, QUESTION, the script's calls, and "sun" and "rain" as their results."""
    system, question, reply, *results = seen["messages"]
    assert (system, question) == ({"role": "system", "content": "Be brief."}, QUESTION)
    assert (reply["role"], reply["reasoning_content"], reply["content"]) == ("assistant", PLAN, PREAMBLE)
    calls = reply["tool_calls"]
    assert [(call["function"]["name"], call["function"]["arguments"]) for call in calls] == CALLS
    answers = {result["tool_call_id"]: (result["role"], result["content"]) for result in results}
    assert answers == {calls[0]["id"]: ("tool", "sun"), calls[1]["id"]: ("tool", "rain")}
    assert seen["tools"] == [{"type": "function", "function": WEATHER}]
