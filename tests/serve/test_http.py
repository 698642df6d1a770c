"""The key, the limits, the signals and the command line."""

import gzip
import json
import os
import signal
import socket
import zlib
from pathlib import Path

import openai
import pytest
from running_server import PATIENCE, head_of, read_to_end, response_from, wait_until
from served_models import CONTEXT

# The openai package has deprecated its call for /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PATH = "/v1/completions"
SHORT = json.dumps({"prompt": "a", "max_tokens": 2}).encode()
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
MEBIBYTE = 1 << 20


@pytest.fixture(scope="module")
def strict(start, served):
    with start(served["llama"], "--body-limit=1", "--queue-limit=2") as server:
        yield server


def hold(server):
    """A request that is in progress until it gets the last byte of its body."""
    return server.connect(head_of(PATH, len(SHORT)) + SHORT[:-1])


def release(connection):
    connection.sendall(SHORT[-1:])
    with connection, response_from(connection) as response:
        return response.status


def test_it_listens_on_loopback_by_default(server, served):
    assert server.address[0] == "127.0.0.1"
    assert server.greeting["models"] == list(served)


@pytest.mark.parametrize("from_environment", [False, True])
def test_all_but_the_probes_need_the_key(start, served, from_environment):
    flags, environment = (
        ([], {"DOPPIO_API_KEY": "sesame"}) if from_environment else (["--api-key=sesame"], {})
    )
    with start(served["llama"], *flags, environment=environment) as server:
        for path in ("/health", "/v2/health/live", "/v2/health/ready"):
            assert server.request(path)[0] == 200
        for path in ("/metrics", "/v2", "/v2/models/llama/ready", "/nothing"):
            assert server.request(path)[0] == 401
        assert (
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame").models.list().data[0].id == "llama"
        )
        for key in ("sesam", "sesamE", "sesamesesame"):
            with pytest.raises(openai.AuthenticationError) as caught:
                openai.OpenAI(base_url=f"{server.url}/v1", api_key=key).completions.create(
                    model="llama", prompt="a"
                )
            assert caught.value.code == "invalid_api_key"


@pytest.mark.parametrize("flags", [["--api-key=sesame"], ["--api-key", "sesame"]])
def test_other_users_cannot_read_the_key_in_the_arguments(start, served, flags):
    with start(served["lookup"], *flags) as server:
        assert b"sesame" not in Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
        assert server.request("/v2", headers={"Authorization": "Bearer sesame"})[0] == 200


def test_several_language_models_divide_the_memory(start, served):
    def cache_tokens(*names):
        models = [f"{name}={served['llama']}" for name in names]
        with start(*models, "--context=65536", "--cache-contexts=65535") as server:
            return server.metric("doppio_cache_tokens")

    assert cache_tokens("a", "b", "c") < 1.5 * cache_tokens("a")


def test_a_body_over_the_limit_is_413_however_it_comes(strict):
    largest = SHORT.ljust(MEBIBYTE)
    assert (
        strict.request(PATH, largest)[0] == strict.request(PATH, iter([largest[:5], largest[5:]]))[0] == 200
    )
    for body in (largest + b" ", largest * 20, iter([largest, b" "])):
        status, answer = strict.request(PATH, body)
        assert (status, answer["error"]["message"]) == (413, f"the body has over {MEBIBYTE} bytes")
    assert strict.request(PATH, gzip.compress(largest * 20), {"Content-Encoding": "gzip"})[0] == 413


def test_a_compressed_body_is_read_or_refused_by_its_cause(strict):
    def answer(body, encoding):
        return strict.request(PATH, body, {"Content-Encoding": encoding})

    assert answer(gzip.compress(SHORT[:5]) + gzip.compress(SHORT[5:]), "gzip")[0] == 200
    assert answer(zlib.compress(SHORT.ljust(MEBIBYTE)), "deflate")[0] == 200
    for body in (SHORT, gzip.compress(SHORT)[:-1], gzip.compress(SHORT) + b"\x1f"):
        assert "damaged or cut short" in answer(body, "gzip")[1]["error"]["message"]
    assert '"br" is not supported' in answer(SHORT, "br")[1]["error"]["message"]


def test_a_client_that_asks_is_told_to_send_its_body_only_if_it_is_wanted(strict):
    connection = strict.connect(head_of(PATH, len(SHORT), "Expect: 100-continue"))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(SHORT[:-1])
    assert release(connection) == 200
    refused = strict.connect(head_of(PATH, MEBIBYTE + 1, "Expect: 100-continue"))
    assert read_to_end(refused).startswith(b"HTTP/1.1 413")


def test_a_name_is_decoded_in_a_path_and_spelled_out_in_the_log(start, served):
    with start(f"a b\u202e%={served['lookup']}") as server:
        assert server.request("/v2/models/a%20b%E2%80%ae%/ready?x=%20")[0] == 200
        assert "serving a b\\u202e%" in server.errors()


def test_a_body_that_was_not_read_is_never_taken_for_a_request(strict):
    for head in (head_of("/nothing", len(HEALTH)), head_of("/health", len(HEALTH)).replace(b"POST", b"GET")):
        answer = read_to_end(strict.connect(head + HEALTH))
        assert answer.count(b"HTTP/1.1 ") == 1
        assert b"Connection: close" in answer


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON, at byte 13"),
        (b'{"n": 1e999}', "too large"),
        (b"[]", "the body must be an object"),
        (b"[" * 500_000, "nested over 32 deep"),
        (b'{"a":' * 33 + b"1" + b"}" * 33, "nested over 32 deep"),
    ],
    ids=range(6),
)
def test_bad_json_is_400(strict, body, words):
    status, answer = strict.request(PATH, body)
    assert status == 400
    assert words in answer["error"]["message"]


def test_brackets_in_a_string_are_not_nesting(strict):
    assert strict.request(PATH, {"prompt": '\\"' + "[" * 40, "max_tokens": 1})[0] == 200


def test_a_full_queue_is_429_and_the_probes_still_answer(strict):
    held = [hold(strict), hold(strict)]
    strict.wait_for_requests(2)
    with pytest.raises(openai.RateLimitError) as caught:
        openai.OpenAI(base_url=f"{strict.url}/v1", api_key="-", max_retries=0).completions.create(
            model="llama", prompt="a"
        )
    assert caught.value.response.headers["Retry-After"] == "1"
    assert strict.request("/health")[0] == 200
    assert [release(connection) for connection in held] == [200, 200]
    assert strict.request(PATH, SHORT)[0] == 200


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n\r\n",
        b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n" + b"Name: value\r\n" * 10_000 + b"\r\n",
        head_of(PATH, -1) + SHORT,
        head_of(PATH, 2, "Content-Length: 3") + b"{} ",
        head_of(PATH, 5, "Transfer-Encoding: chunked") + b"0\r\n\r\n",
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        + b"1" * 3 * MEBIBYTE,
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip\r\n\r\n" + HEALTH,
    ],
    ids=range(8),
)
def test_bad_http_is_refused_and_ends_the_connection(strict, data):
    answer = read_to_end(strict.connect(data))
    assert answer.startswith((b"HTTP/1.1 400", b"HTTP/1.1 414", b"HTTP/1.1 431"))
    assert json.loads(answer.partition(b"\r\n\r\n")[2])["error"]["type"] == "invalid_request_error"


def test_a_wrong_path_or_method_says_so(strict):
    assert strict.request("/" + "a" * 8000)[0] == 404
    assert strict.request(PATH)[0] == strict.request("/metrics", SHORT)[0] == 405
    assert strict.request("/health", method="HEAD") == (200, b"")


def test_headers_that_are_no_use_here_change_nothing(strict):
    headers = {
        "Content-Type": "multipart/form-data; boundary=x",
        "Range": "bytes=0-1",
        "Accept-Encoding": "br",
    }
    status, answer = strict.request(PATH, SHORT, headers | {"Expect": "100-continue"})
    assert (status, answer["object"]) == (200, "text_completion")


def test_one_connection_takes_many_requests_even_ahead_of_their_answers(strict):
    requests = (HEALTH + head_of(PATH, len(SHORT)) + SHORT) * 10 + HEALTH[:-2] + b"Connection: close\r\n\r\n"
    assert read_to_end(strict.connect(requests)).count(b"HTTP/1.1 200 OK") == 21


def test_a_stream_to_an_old_proxy_has_no_chunks(strict):
    body = SHORT[:-1] + b', "stream": true}'
    answer = read_to_end(strict.connect(head_of(PATH, len(body)).replace(b"1.1", b"1.0") + body))
    events = answer.partition(b"\r\n\r\n")[2]
    assert events.startswith(b"data: {") and events.endswith(b"data: [DONE]\n\n")


def test_a_silent_client_loses_its_place(start, served):
    with start(served["llama"], "--client-timeout=1") as server:
        silent = server.connect()
        stalled = [server.connect(HEALTH[:5]), server.connect(HEALTH[:-2]), hold(server)]
        assert read_to_end(silent) == b""
        assert [read_to_end(connection)[:12] for connection in stalled] == [b"HTTP/1.1 408"] * 3
        assert server.metric("doppio_requests_in_progress") == 0


def test_a_client_that_does_not_read_its_stream_loses_its_place(start, served):
    body = {"prompt": "a", "max_tokens": CONTEXT, "n": 128, "ignore_eos": True, "stream": True}
    with start(f"{'x' * 10_000}={served['llama']}", "--client-timeout=1") as server, server.begin(PATH, body):
        wait_until(lambda: server.metric("doppio_requests_total", status="499") == 1)
        wait_until(lambda: server.metric("doppio_held_cache_tokens") == 0)


def test_idle_connections_give_way_to_new_ones(strict):
    working = hold(strict)
    strict.wait_for_requests(1)
    idle = [strict.connect() for _ in range(600)]
    assert strict.request(PATH, SHORT)[0] == 200
    assert idle[0].recv(1) == b""
    assert release(working) == 200
    for connection in idle:
        connection.close()


def test_metrics_count_requests_and_tokens(start, served):
    with start(served["llama"], "--context=64", "--cache-contexts=3") as server:
        server.request(PATH, {"prompt": "abc", "max_tokens": 5, "ignore_eos": True})
        server.request(PATH, b"{")
        for status in ("200", "400"):
            assert server.metric("doppio_requests_total", route=PATH, status=status) == 1
        assert server.metric("doppio_request_seconds_bucket", route=PATH, le="300") == 2
        assert server.metric("doppio_first_token_seconds_count", model="llama") == 1
        assert server.metric("doppio_prompt_tokens_total", model="llama") == 3
        assert server.metric("doppio_generated_tokens_total", model="llama") == 5
        assert server.metric("doppio_cache_tokens", model="llama") == 3 * 64


def is_listening(server):
    try:
        server.connect().close()
    except ConnectionError:
        return False
    return True


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_end_but_takes_no_more(start, served, stop):
    body = {"prompt": "a", "max_tokens": CONTEXT - 1, "n": 8, "ignore_eos": True, "stream": True}
    with start(served["llama"]) as server:
        idle, held = server.connect(), hold(server)
        server.wait_for_requests(1)
        with server.begin(PATH, body) as streaming, response_from(streaming) as response:
            server.process.send_signal(stop)
            wait_until(lambda: not is_listening(server))
            assert read_to_end(idle) == b""
            events = response.read()
        assert events.count(b'"finish_reason":"length"') == 8
        assert events.endswith(b"data: [DONE]\n\n")
        assert release(held) == 200
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_cuts_requests_off(start, served):
    endless = {"inputs": [{"name": "count", "datatype": "INT64", "shape": [], "data": [2**60]}]}
    with start(served["counter"]) as server, server.begin("/v2/models/counter/infer", endless):
        server.wait_for_requests(1)
        server.process.terminate()
        wait_until(lambda: not is_listening(server))
        assert server.process.poll() is None
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.usefixtures("start")
def test_a_server_that_cannot_start_says_why(doppio, served):
    def error(*arguments, status=2, **options):
        return doppio.error("serve", "--port=0", *arguments, status=status, timeout=PATIENCE, **options)

    model = served["lookup"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in error(model, "--port", taken.getsockname()[1], status=1)
    assert "missing.onnx" in error("missing.onnx", status=1)
    assert 'two models are named "lookup"' in error(model, model)
    assert "--port must be from 0 to 65535" in error(model, "--port=70000")
    assert "--queue-limit must be from 1" in error(model, "--queue-limit=0")
    assert "--context is of no use" in error(model, "--context=64")
    assert "--max-batch is of no use" in error(served["llama"], "--max-batch=2")
    assert "--run-timeout is of no use" in error(served["llama"], "--run-timeout=2")
    assert "--run-timeout must be from 1" in error(model, "--run-timeout=0")
    assert "--share-cache is of no use" in error(model, "--share-cache")
    assert "--batch-axis is of no use" in error(model, "--batch-axis=batch", "--max-batch=1")
    assert "--allow-origin needs SCHEME://HOST" in error(model, "--allow-origin=https://chat.example/")
    assert "--allow-host needs a host's name" in error(model, "--allow-host=https://chat.example")
    assert "DOPPIO_API_KEY" in error(model, env=os.environ | {"DOPPIO_API_KEY": ""})


def test_a_build_without_the_server_says_how_to_get_it(doppio, has_server):
    if has_server:
        pytest.skip("this build has the server")
    assert "USE_SERVER=ON" in doppio.error("serve", "model.onnx")
