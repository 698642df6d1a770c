"""Good, bad and abandoned requests at once. DOPPIO_ENDURANCE_REQUESTS says how many."""

import functools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from running_server import head_of, response_from, wait_until
from test_embeddings import TEXTS, token_vectors, unit
from test_inference import body_of, lookup_arrays

REQUESTS = int(os.environ.get("DOPPIO_ENDURANCE_REQUESTS", 2500))
CLIENTS = 16
PROMPTS = ["a", "Café?", "the same start " * 4, "the same start " * 9]
CHAT, INFER = "/v1/chat/completions", "/v2/models/lookup/infer"


def chat_body(prompt, **options):
    return {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 8} | options


class Traffic:
    """Each public method makes one request, and checks its answer if it waits for one."""

    def __init__(self, server, served, generate):
        self.server = server
        self.replies = {prompt: generate(prompt, "--max-tokens", 8)["text"] for prompt in PROMPTS}
        self.vectors = {text: unit(token_vectors(served["encoder"], text).mean(0)) for text in TEXTS}
        self.rows = onnxruntime.InferenceSession(served["lookup"]).run(["row"], lookup_arrays(0, 1, 2))[0]

    def chat(self, chance):
        prompt = chance.choice(PROMPTS)
        assert (
            self.server.request(CHAT, chat_body(prompt))[1]["choices"][0]["message"]["content"]
            == self.replies[prompt]
        )

    def stream(self, chance):
        prompt = chance.choice(PROMPTS)
        *chunks, done = self.server.request(CHAT, chat_body(prompt, stream=True))[1].split(b"data: ")[1:]
        assert (
            "".join(json.loads(chunk)["choices"][0]["delta"].get("content", "") for chunk in chunks)
            == self.replies[prompt]
        )
        assert done == b"[DONE]\n\n"

    def embed(self, chance):
        texts = chance.sample(TEXTS, 2)
        data = self.server.request("/v1/embeddings", {"input": texts})[1]["data"]
        assert np.allclose(
            [entry["embedding"] for entry in data], [self.vectors[text] for text in texts], atol=1e-5
        )

    def infer(self, chance):
        indices = chance.choices(range(4), k=2)
        status, answer = self.server.request(INFER, body_of(lookup_arrays(*indices)))
        assert status == (400 if 3 in indices else 200)
        assert 3 in indices or np.allclose(
            answer["outputs"][0]["data"], self.rows[indices].ravel(), atol=1e-4
        )

    def garble(self, chance):
        path, body = chance.choice(
            [(CHAT, chat_body("a", n=2, stop=["x"])), (INFER, body_of(lookup_arrays(1)))]
        )
        data = bytearray(json.dumps(body).encode())
        start = chance.randrange(len(data))
        data[start : start + chance.randrange(3)] = chance.choice(
            [b"", b"[", b"-", b"9", b'"', b"\xff", b"null", b"e99"]
        )
        status, answer = self.server.request(path, bytes(data))
        assert status == (400 if "error" in answer else 200)

    def overstep(self, chance):
        status, body = chance.choice(
            [(400, b"[" * 1000), (413, bytes(1 << 20 | 1)), (404, chat_body("a", model="x"))]
        )
        assert self.server.request(CHAT, body)[0] == status

    def leave_while_sending(self, chance):
        data = head_of(CHAT, 200) + b" " * 199
        self.server.connect(data[: chance.randrange(len(data))]).close()

    def leave_while_waiting(self, chance):
        self.server.begin(CHAT, chat_body(str(chance.random()) * 5, max_tokens=400, ignore_eos=True)).close()

    def leave_a_stream(self, chance):
        body = chat_body(str(chance.random()), max_tokens=400, ignore_eos=True, stream=True)
        with self.server.begin(CHAT, body) as connection, response_from(connection) as response:
            assert response.readline().startswith(b"data: {")


def make_request(traffic, number):
    chance = random.Random(number)
    getattr(traffic, chance.choice([name for name in vars(Traffic) if not name.startswith("_")]))(chance)


def settle(server):
    """Its resident bytes, once it holds nothing for any client."""
    process = Path(f"/proc/{server.process.pid}")
    wait_until(lambda: len(list((process / "fd").iterdir())) < 10)
    for name in ("requests_in_progress", "held_cache_tokens", "running_sequences", "waiting_sequences"):
        wait_until(lambda name=name: server.metric(f"doppio_{name}") == 0)
    return server.metric("process_resident_memory_bytes")


def test_mixed_requests_cause_no_crash_wrong_answer_or_growth(start, served, generate):
    with start(*served.values(), "--body-limit=1") as server, ThreadPoolExecutor(CLIENTS) as pool:
        request = functools.partial(make_request, Traffic(server, served, generate))
        sizes = []
        for part in np.array_split(np.arange(REQUESTS), 5):
            list(pool.map(request, part.tolist()))
            sizes.append(settle(server))
        print("resident KiB after each fifth:", [int(size) >> 10 for size in sizes])
        assert server.metric("doppio_requests_total", status="499") > REQUESTS / 10
        assert server.metric("doppio_requests_total", status="500") == 0
        # AddressSanitizer holds freed memory back, and looks for leaks at the exit.
        if "asan" not in Path(f"/proc/{server.process.pid}/maps").read_text():
            # The first parts fill the caches of pages and plans.
            assert sizes[-1] < max(sizes[:2]) + (2 << 20)
