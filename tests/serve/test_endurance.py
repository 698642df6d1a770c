"""Good, bad and abandoned requests at once. DOPPIO_ENDURANCE_REQUESTS says how many."""

import functools
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from running_server import head_of, response_from, wait_until
from scripted_model import CALLS, WEATHER
from test_audio_routes import CASE, EXPECTED, SOUND, as_line
from test_embeddings import TEXTS, token_vectors, unit
from test_inference import body_of, lookup_arrays
from test_scores import DOCUMENTS, QUERY, RANKED, RANKER

REQUESTS = int(os.environ.get("DOPPIO_ENDURANCE_REQUESTS", 2500))
CLIENTS = 16
PROMPTS = ["a", "Café?", "the same start " * 4, "the same start " * 9]
CHAT, INFER = "/v1/chat/completions", "/v2/models/lookup/infer"
MESSAGES, RESPONSES, LINES = "/v1/messages", "/v1/responses", "/api/chat"


def chat_body(prompt, path=CHAT, tokens=8, **options):
    """A request for a greedy reply, in the protocol at `path`."""
    messages = [{"role": "user", "content": prompt}]
    if path == LINES:
        body = {"messages": messages, "stream": False, "options": {"temperature": 0, "num_predict": tokens}}
    elif path == RESPONSES:
        body = {"input": messages, "temperature": 0, "max_output_tokens": tokens}
    else:
        body = {"messages": messages, "temperature": 0, "max_tokens": tokens}
    return {"model": "llama"} | body | options


def calling_body(path):
    tool = {"type": "function", "function": WEATHER}
    if path == MESSAGES:
        tool = {"name": "weather", "input_schema": WEATHER["parameters"]}
    return chat_body("Weather?", path, 99, model="agent", tools=[tool])


# How to find a reply's text, a streamed piece of it, and its calls' arguments.
TEXT_IN = {
    CHAT: lambda reply: reply["choices"][0]["message"]["content"],
    MESSAGES: lambda reply: reply["content"][0]["text"],
    RESPONSES: lambda reply: reply["output"][0]["content"][0]["text"],
    LINES: lambda reply: reply["message"]["content"],
}
PIECE_IN = {
    CHAT: lambda event: event["choices"][0]["delta"].get("content", ""),
    MESSAGES: lambda event: event.get("delta", {}).get("text", ""),
    RESPONSES: lambda event: event.get("delta", ""),
    LINES: TEXT_IN[LINES],
}
ARGUMENTS_IN = {
    CHAT: lambda reply: [
        json.loads(call["function"]["arguments"]) for call in reply["choices"][0]["message"]["tool_calls"]
    ],
    MESSAGES: lambda reply: [block["input"] for block in reply["content"][1:]],
    RESPONSES: lambda reply: [json.loads(item["arguments"]) for item in reply["output"][2:]],
    LINES: lambda reply: [call["function"]["arguments"] for call in reply["message"]["tool_calls"]],
}
PATHS = list(TEXT_IN)


class Traffic:
    """Each public method makes a request or two, and checks the answer if it waits for one."""

    def __init__(self, server, served, generate):
        self.server = server
        self.replies = {prompt: generate(prompt, "--max-tokens", 8)["text"] for prompt in PROMPTS}
        self.sequels = {prompt: generate(prompt, "--raw", "--max-tokens", 8)["text"] for prompt in PROMPTS}
        self.vectors = {text: unit(token_vectors(served["encoder"], text).mean(0)) for text in TEXTS}
        self.rows = onnxruntime.InferenceSession(served["lookup"]).run(["row"], lookup_arrays(0, 1, 2))[0]

    def _answer(self, path, body=None, headers=None):
        status, answer = self.server.request(path, body, headers)
        assert status == 200, answer
        return answer

    def chat(self, chance):
        prompt, path = chance.choice(PROMPTS), chance.choice(PATHS)
        assert TEXT_IN[path](self._answer(path, chat_body(prompt, path))) == self.replies[prompt]

    def stream(self, chance):
        prompt, path = chance.choice(PROMPTS), chance.choice(PATHS)
        lines = re.findall(
            rb"^(?:data: )?({.*)\n", self._answer(path, chat_body(prompt, path, stream=True)), re.M
        )
        assert "".join(PIECE_IN[path](json.loads(line)) for line in lines) == self.replies[prompt]

    def call(self, chance):
        path = chance.choice(PATHS)
        assert ARGUMENTS_IN[path](self._answer(path, calling_body(path))) == [
            arguments for _, arguments in CALLS
        ]

    def constrain(self, chance):
        """With a new schema each time, which a cache of them must not keep."""
        value = str(chance.random())
        reply = self._answer(CHAT, chat_body("a", tokens=99, json_schema={"const": value}))
        assert json.loads(TEXT_IN[CHAT](reply)) == value

    def complete(self, chance):
        prompt = chance.choice(PROMPTS)
        body = {"model": "llama", "prompt": prompt}
        scoring = {"echo": True, "logprobs": 2, "temperature": 0, "max_tokens": 8}
        (choice,) = self._answer("/v1/completions", body | scoring)["choices"]
        assert choice["text"] == prompt + self.sequels[prompt]
        assert len(choice["logprobs"]["tokens"]) == len(prompt.encode()) + 8
        raw = {"raw": True, "stream": False, "options": {"temperature": 0, "num_predict": 8}}
        assert self._answer("/api/generate", body | raw)["response"] == self.sequels[prompt]

    def count(self, chance):
        text = str(chance.random())
        tokens = self._answer("/tokenize", {"model": "llama", "content": text})["tokens"]
        assert self._answer("/detokenize", {"model": "llama", "tokens": tokens})["content"] == text
        path, counter = chance.choice([(MESSAGES, "count_tokens"), (RESPONSES, "input_tokens")])
        count = self._answer(f"{path}/{counter}", chat_body(text, path))["input_tokens"]
        assert count == len(f"<user>{text}<assistant>") + 1

    def describe(self, chance):
        path = chance.choice(["/v1/models", "/v1/models/llama", "/api/tags", "/api/ps", "/api/show"])
        assert "llama" in str(self._answer(path, {"model": "llama"} if path == "/api/show" else None))

    def rerank(self, chance):
        body = {"query": QUERY, "documents": DOCUMENTS, "top_n": 1}
        (best,) = self._answer(chance.choice(["/rerank", "/v1/rerank", "/v2/rerank"]), body)["results"]
        assert best["index"] == np.argmax(RANKED["scores"])

    def transcribe(self, _):
        form = b"--b\r\nContent-Disposition: form-data; name=file\r\n\r\n" + SOUND.read_bytes() + b"\r\n--b--"
        answer = self._answer(
            "/v1/audio/transcriptions", form, {"Content-Type": "multipart/form-data; boundary=b"}
        )
        assert answer["text"] == as_line(EXPECTED["text"])

    def embed(self, chance):
        texts = chance.sample(TEXTS, 2)
        if chance.randrange(2):
            vectors = self._answer("/api/embed", {"input": texts})["embeddings"]
        else:
            vectors = [
                entry["embedding"] for entry in self._answer("/v1/embeddings", {"input": texts})["data"]
            ]
        assert np.allclose(vectors, [self.vectors[text] for text in texts], atol=1e-5)

    def infer(self, chance):
        indices = chance.choices(range(4), k=2)
        status, answer = self.server.request(INFER, body_of(lookup_arrays(*indices)))
        assert status == (400 if 3 in indices else 200)
        assert 3 in indices or np.allclose(
            answer["outputs"][0]["data"], self.rows[indices].ravel(), atol=1e-4
        )

    def garble(self, chance):
        path = chance.choice([INFER, *PATHS])
        body = body_of(lookup_arrays(1)) if path == INFER else calling_body(path)
        data = bytearray(json.dumps(body).encode())
        start = chance.randrange(len(data))
        data[start : start + chance.randrange(3)] = chance.choice(
            [b"", b"[", b"-", b"9", b'"', b"\xff", b"null", b"e99"]
        )
        status, answer = self.server.request(path, bytes(data))
        assert status in ((400, 404) if answer.get("error") else (200,))

    def overstep(self, chance):
        path = chance.choice(PATHS)
        bodies = [(400, b"[" * 1000), (413, bytes(1 << 20 | 1)), (404, chat_body("a", path, model="x"))]
        status, body = chance.choice([*bodies, (400, chat_body("a" * 3000, path))])
        assert self.server.request(path, body)[0] == status

    def leave_while_sending(self, chance):
        data = head_of(chance.choice(PATHS), 200) + b" " * 199
        self.server.connect(data[: chance.randrange(len(data))]).close()

    def leave_while_waiting(self, chance):
        path = chance.choice(PATHS)
        self.server.begin(path, chat_body(str(chance.random()) * 5, path, 400)).close()

    def leave_a_stream(self, chance):
        path = chance.choice(PATHS)
        body = chat_body(str(chance.random()), path, 400, stream=True)
        with self.server.begin(path, body) as connection, response_from(connection) as response:
            assert response.status == 200
            assert response.readline()


def make_request(traffic, number):
    chance = random.Random(number)
    getattr(traffic, chance.choice([name for name in vars(Traffic) if not name.startswith("_")]))(chance)


def count_descriptors(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def settle(server, first_descriptors):
    """Its resident bytes, once it holds nothing for any client."""
    wait_until(lambda: count_descriptors(server) <= first_descriptors)
    for name in ("requests_in_progress", "held_cache_tokens", "running_sequences", "waiting_sequences"):
        wait_until(lambda name=name: server.metric(f"doppio_{name}") == 0)
    # After a pause, the next connection or two make it return what it has freed.
    time.sleep(0.3)
    assert [server.request("/health")[0] for _ in range(2)] == [200, 200]
    return server.metric("process_resident_memory_bytes")


def test_mixed_requests_cause_no_crash_wrong_answer_or_growth(start, served, agent_path, generate):
    others = agent_path, f"ranker={RANKER}", f"whisper={CASE / 'model'}"
    with start(*served.values(), *others, "--body-limit=1") as server, ThreadPoolExecutor(CLIENTS) as pool:
        descriptors = count_descriptors(server)
        request = functools.partial(make_request, Traffic(server, served, generate))
        sizes = []
        for part in np.array_split(np.arange(REQUESTS), 5):
            list(pool.map(request, part.tolist()))
            sizes.append(settle(server, descriptors))
        print("resident KiB after each fifth:", [int(size) >> 10 for size in sizes])
        assert server.metric("doppio_requests_total", status="499") > REQUESTS / 20
        assert server.metric("doppio_requests_total", status="500") == 0
        # AddressSanitizer holds freed memory back, and looks for leaks at the exit.
        if "asan" not in Path(f"/proc/{server.process.pid}/maps").read_text():
            # The first parts fill the caches of pages and plans.
            assert sizes[-1] < max(sizes[:2]) + (2 << 20)
