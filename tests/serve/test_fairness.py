"""Whatever one client does, another's short request is answered first."""

import contextlib
import json
import select

import numpy as np
import pytest
from running_server import head_of, response_from, wait_until
from served_models import MOST_WORDS, random, write_encoder, write_graph

TEXT, COUNTER = "/v1/completions", "/v2/models/counter/infer"
SHORT = {"prompt": "hello", "max_tokens": 4, "ignore_eos": True}
CONTEXT = 1 << 15
LONG = {"prompt": "a", "max_tokens": CONTEXT, "ignore_eos": True}


def count(turns):
    return {"inputs": [{"name": "count", "datatype": "INT64", "shape": [], "data": [turns]}]}


@contextlib.contextmanager
def closing(connections):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(connection) for connection in connections]


def is_answered(connection):
    watcher = select.poll()
    watcher.register(connection, select.POLLIN)
    return bool(watcher.poll(0))


@pytest.mark.parametrize(
    ("body", "connections"),
    [
        (LONG | {"n": 128}, 1),
        (LONG | {"prompt": ["a" * index for index in range(1, 129)]}, 1),
        (LONG | {"prompt": [str(index) * (CONTEXT - 1) for index in range(10)]}, 2),
        (LONG | {"n": 8}, 100),
        (LONG | {"n": 8}, 128),
    ],
    ids=["choices", "prompts", "long prompts", "connections", "full queue"],
)
def test_a_short_completion_ends_before_long_ones_do(start, served, body, connections):
    server = start(served["llama"], f"--context={CONTEXT}", "--cache-contexts=1")
    with server, closing(server.begin(TEXT, body) for _ in range(connections)) as hogs:
        server.wait_for_requests(connections)
        wait_until(lambda: server.metric("doppio_held_cache_tokens") > 0)
        assert server.request(TEXT, SHORT)[1]["usage"]["completion_tokens"] == 4
        assert not any(map(is_answered, hogs))


def test_a_stream_that_is_not_read_holds_up_no_step(start, served):
    server = start(f"{'x' * 10_000}={served['llama']}", f"--context={CONTEXT}", "--queue-limit=2")
    with server, server.begin(TEXT, LONG | {"n": 128, "stream": True}):
        server.wait_for_requests(1)
        assert server.request(TEXT, SHORT)[0] == 200

        # Once it has stalled, it also loses its place to a request that finds the queue full.
        with server.begin(TEXT, LONG | {"n": 128}):
            server.wait_for_requests(2)
            wait_until(lambda: server.request(TEXT, SHORT)[0] == 200)
            assert server.metric("doppio_requests_total", status="499") == 1


def test_stalled_uploads_shut_nobody_out(start, served):
    stalled = head_of(TEXT, 100) + b"{"
    with (
        start(served["llama"], "--queue-limit=8") as server,
        closing(server.connect(stalled) for _ in range(8)),
    ):
        server.wait_for_requests(8)
        with closing(server.connect(stalled) for _ in range(600)):
            assert server.request(TEXT, SHORT)[0] == 200
            wait_until(lambda: server.request(TEXT, SHORT | {"n": 128})[0] == 200)


def test_a_full_queues_spare_places_are_only_for_short_requests(start, served):
    server = start(served["llama"], served["counter"], served["encoder"], "--queue-limit=8")
    with server, closing(server.begin(COUNTER, count(2**60)) for _ in range(8)):
        server.wait_for_requests(8)
        for path, short, long in [
            (TEXT, SHORT, SHORT | {"n": 128}),
            ("/v1/embeddings", {"input": "cat"}, {"input": ["cat"] * 2048}),
            (COUNTER, count(5), count(2**60)),
        ]:
            assert [server.request(path, body)[0] for body in (short, long)] == [200, 429]


@pytest.mark.parametrize("connections", [1, 2, 20])
def test_a_short_run_ends_before_endless_ones_do(start, served, connections):
    server = start(served["counter"])
    with server, closing(server.begin(COUNTER, count(2**60)) for _ in range(connections)) as hogs:
        server.wait_for_requests(connections)
        for turns in (5, 50_000):
            assert server.request(COUNTER, count(turns))[1]["outputs"][0]["data"] == [turns]
        assert not any(map(is_answered, hogs))


def test_a_short_run_does_not_wait_for_a_long_line_of_moderate_ones(start, served):
    server = start(served["counter"])
    with server, closing(server.begin(COUNTER, count(200_000)) for _ in range(100)) as hogs:
        wait_until(lambda: server.metric("doppio_runs_total") > 1)
        assert server.request(COUNTER, count(5))[0] == 200
        assert not all(map(is_answered, hogs))


def test_a_small_input_ends_before_huge_ones_do(start, tmp_path):
    def body(rows):
        return {"inputs": [{"name": "x0", "datatype": "FP32", "shape": [rows, 1], "data": [1] * rows}]}

    layers = " ".join(f"y{i} = MatMul(x{i + 1}, square) x{i + 2} = Tanh(y{i})" for i in range(400))
    graph = (
        f"(float[n, 1] x0) => (float[n, 1] z) {{ x1 = MatMul(x0, wide) {layers} z = ReduceMax(x401, one) }}"
    )
    path = write_graph(
        tmp_path / "deep.onnx", graph, wide=random(1, 512), square=random(512, 512), one=np.array([1])
    )
    infer = "/v2/models/deep/infer"
    with start(path) as server, closing(server.begin(infer, body(20_000)) for _ in range(3)) as hogs:
        server.wait_for_requests(3)
        assert server.request(infer, body(1))[0] == 200
        assert not any(map(is_answered, hogs))


def test_one_text_is_embedded_before_thousands_are(start, tmp_path):
    many = {"input": ["cat " * (MOST_WORDS - 2)] * 2048, "dimensions": 1}
    server = start(write_encoder(tmp_path, width=1 << 15))
    with server, closing(server.begin("/v1/embeddings", many) for _ in range(8)) as hogs:
        wait_until(lambda: server.metric("doppio_runs_total") > 0)
        assert server.request("/v1/embeddings", {"input": "cat", "dimensions": 1})[0] == 200
        assert not any(map(is_answered, hogs))


def test_a_run_that_takes_too_long_is_ended(start, served):
    with start(served["counter"], "--run-timeout=1") as server:
        with closing(server.begin(COUNTER, count(2**60)) for _ in range(2)) as connections:
            for connection in connections:
                with response_from(connection) as response:
                    assert response.status == 504
                    assert "over 1 s, the server's --run-timeout" in json.load(response)["error"]
        assert server.request(COUNTER, count(5))[0] == 200
