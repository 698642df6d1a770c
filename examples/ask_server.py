#!/usr/bin/env python3
"""Asks a running `doppio serve` a question through the openai package, and prints the reply as it comes."""

import argparse
import os

import openai


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="where the server listens")
    parser.add_argument("--model", help="by default, the server's first")
    parser.add_argument("--max-tokens", type=int, default=200)
    arguments = parser.parse_args()

    # The package insists on a key; a server without one ignores it.
    client = openai.OpenAI(base_url=f"{arguments.url}/v1", api_key=os.environ.get("DOPPIO_API_KEY", "none"))
    stream = client.chat.completions.create(
        model=arguments.model or client.models.list().data[0].id,
        messages=[{"role": "user", "content": arguments.question}],
        max_completion_tokens=arguments.max_tokens,
        temperature=0,
        stream=True,
    )
    for chunk in stream:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
