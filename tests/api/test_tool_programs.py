"""A round of calling a tool from C and C++, against transformers' prompt."""

import subprocess

import pytest
from tool_models import OWN, call, write_scripted_model
from transformers import AutoTokenizer


@pytest.mark.parametrize("source", ["tools_host.c", "tools_host.cc"])
def test_a_reply_goes_back_into_the_conversation(source, compile_program, tmp_path):
    reply = [
        "<think>",
        b"Hm",
        "</think>",
        b"So",
        "<tool_call>",
        b'\n{"name": "f", "arguments": {"a": 1}}\n',
        "</tool_call>",
    ]
    write_scripted_model(tmp_path, OWN["plain"], reply)
    printed = subprocess.check_output([compile_program(f"tests/api/{source}"), tmp_path])

    messages = [
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [call("", "f", a=1)]},
        {"role": "tool", "content": "Done"},
    ]
    tools = [
        {
            "type": "function",
            "function": {"name": "f", "description": "Does f.", "parameters": {"type": "object"}},
        }
    ]
    peer = AutoTokenizer.from_pretrained(tmp_path)
    expected = peer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_dict=False)
    assert list(map(int, printed.split())) == expected
