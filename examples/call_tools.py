#!/usr/bin/env python3
"""Lets a running `doppio serve` call a tool to answer a question, through the openai package."""

import argparse
import json
import os

import openai
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

FORECASTS = {"Paris": "sunny, 21 degrees", "Rome": "rain, 17 degrees"}
WEATHER: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells the weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "enum": list(FORECASTS)}},
            "required": ["city"],
        },
    },
}
MOST_ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="where the server listens")
    parser.add_argument("--model", help="by default, the server's first")
    arguments = parser.parse_args()

    client = openai.OpenAI(base_url=f"{arguments.url}/v1", api_key=os.environ.get("DOPPIO_API_KEY", "none"))
    model = arguments.model or client.models.list().data[0].id
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": arguments.question}]
    for _ in range(MOST_ROUNDS):
        reply = (
            client.chat.completions.create(model=model, messages=messages, tools=[WEATHER]).choices[0].message
        )
        if not reply.tool_calls:
            print(reply.content)
            return
        messages.append(json.loads(reply.to_json()))
        for call in reply.tool_calls:
            assert call.type == "function"
            # The arguments always fit the schema, so the city is one of the two.
            city = json.loads(call.function.arguments)["city"]
            print(f"({city}: {FORECASTS[city]})")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": FORECASTS[city]})


if __name__ == "__main__":
    main()
