"""What guards every route: Origin, Host and CORS, the key, the limits, and the prompt cache's isolation."""

import contextlib
import http.client
import json
import re
from pathlib import Path

import anthropic
import pytest
from running_server import head_of, wait_until

SITE = "https://chat.example"
# Every route in the server's table.
ROUTES = re.findall(
    r'{"(GET|POST)", "([^"]+)", \w+(, true)?}',
    (Path(__file__).parents[2] / "src/serve/routes.cc").read_text(),
)
GETS = [path.replace("*", "lookup") for method, path, _ in ROUTES if method == "GET"] + ["/nothing"]
POSTS = [path.replace("*", "lookup") for method, path, _ in ROUTES if method == "POST"]
PUBLIC = {path.replace("*", "lookup") for _, path, is_public in ROUTES if is_public}
COMPLETIONS = "/v1/completions"
SHORT = b'{"prompt": "a", "max_tokens": 1, "stream": true}'
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, x-a"}


def send(server, method, path, headers, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.address[1])
    connection.request(method, path, body, headers)
    with connection.getresponse() as response:
        response.read()
    connection.close()
    return response


def status_with(server, **headers):
    return send(server, "GET", "/health", headers).status


@pytest.mark.parametrize("headers", [{"Origin": SITE}, {"Host": "chat.example"}])
def test_a_foreign_page_is_refused_on_every_route(server, headers):
    responses = [send(server, "GET", path, headers) for path in GETS]
    responses += [send(server, "POST", path, headers, SHORT) for path in POSTS]
    responses += [send(server, "OPTIONS", path, headers | PREFLIGHT) for path in POSTS]
    assert {(r.status, r.getheader("Access-Control-Allow-Origin")) for r in responses} == {(403, None)}
    assert f"--allow-{next(iter(headers)).lower()}" in server.request("/v2", headers=headers)[1]["error"]


def test_only_this_servers_own_names_are_its_own(server):
    port = server.address[1]
    for host in ["localhost", f"LocalHost:{port}", "127.0.0.1:9000", "127.1.2.3", f"[::1]:{port}"]:
        assert (
            status_with(server, Host=host) == status_with(server, Host=host, Origin=f"http://{host}") == 200
        )
    assert status_with(server, Origin=f"http://localhost:{port}") == 200

    lookalikes = ["localhost.chat.example", "127.0.0.1.chat.example", "localhost:1@chat.example", "0.0.0.0"]
    for host in [f"{name}:{port}" for name in lookalikes]:
        assert status_with(server, Host=host, Origin=f"http://{host}") == 403
        assert status_with(server, Origin=f"http://{host}") == 403
    assert (
        status_with(server, Origin="null")
        == status_with(server, Origin=f"http://localhost:{port + 1}")
        == 403
    )


def test_a_listed_origin_gets_cors_and_needs_no_key_for_its_preflight(start, served):
    flags = ["--allow-origin=http://localhost:3000", f"--allow-origin={SITE}", "--api-key=sesame"]
    with start(served["llama"], *flags) as server:
        preflight = send(server, "OPTIONS", COMPLETIONS, {"Origin": SITE} | PREFLIGHT)
        assert "POST" in preflight.getheader("Access-Control-Allow-Methods")
        assert preflight.getheader("Access-Control-Allow-Headers") == "authorization, x-a"
        keys = [{}, {"Authorization": "Bearer sesame"}]
        responses = [
            preflight,
            *(send(server, "POST", COMPLETIONS, {"Origin": SITE} | key, SHORT) for key in keys),
        ]
        assert [response.status for response in responses] == [204, 401, 200]
        for response in responses:
            assert response.getheader("Access-Control-Allow-Origin") == SITE
            assert response.getheader("Vary") == "Origin"
        assert status_with(server, Origin="http://localhost:3000") == 200
        assert status_with(server, Origin=f"{SITE}.evil") == status_with(server, Host="chat.example") == 403


def test_a_listed_host_may_have_any_port(start, served):
    with start(served["echo"], "--allow-host=Chat.example") as server:
        assert status_with(server, Host="chat.example:443") == 200
        assert status_with(server, Host="chat.example", Origin=SITE) == 200
        assert status_with(server, Host="my.chat.example") == status_with(server, Origin=SITE) == 403


def test_a_star_allows_any_and_no_header_is_echoed_with_a_line_break(start, served):
    with start(served["echo"], "--allow-host=*", "--allow-origin=*") as server:
        response = send(server, "GET", "/health", {"Host": "a.example", "Origin": SITE})
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, SITE)
        broken = "a%0D%0AInjected: 1"
        headers = PREFLIGHT | {"Origin": broken, "Access-Control-Request-Headers": broken}
        assert send(server, "OPTIONS", "/health", headers).getheader("Injected") is None


@pytest.mark.parametrize(
    ("flags", "status"), [([], 200), (["--allow-host=a.example", "--allow-origin=http://a.example"], 403)]
)
def test_beyond_loopback_only_a_list_narrows_them(start, served, flags, status):
    with start(served["echo"], "--host=0.0.0.0", "--api-key=sesame", *flags) as server:
        assert status_with(server, Host="chat.example") == status_with(server, Origin=SITE) == status


def test_the_key_the_body_limit_and_the_queue_cover_every_route(start, served):
    assert {"/v1/messages", "/api/chat", "/tokenize"} < set(POSTS)
    with start(*served.values(), "--api-key=sesame", "--body-limit=1", "--queue-limit=1") as server:
        for wrong in {}, {"X-Api-Key": "sesam"}:
            assert {server.request(path, headers=wrong)[0] for path in set(GETS) - PUBLIC} == {401}
            assert {server.request(path, {}, wrong)[0] for path in POSTS} == {401}
        assert server.anthropic("sesame").models.retrieve("llama").id == "llama"
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            server.anthropic("other").messages.count_tokens(model="llama", messages=[])

        key = {"X-Api-Key": "sesame"}
        assert {server.request(path, bytes(1 << 20 | 1), key)[0] for path in POSTS} == {413}
        body = b'{"inputs": [{"name": "count", "shape": [], "datatype": "INT64", "data": [1000000000000]}]}'
        with server.connect(head_of("/v2/models/counter/infer", len(body), "X-Api-Key: sesame") + body):
            wait_until(lambda: b"in_progress 1" in server.request("/metrics", headers=key)[1])
            assert {server.request(path, {}, key)[0] for path in POSTS} == {429}


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages", "/api/chat", "/api/generate"])
def test_no_protocol_reuses_another_clients_prompt(server, path):
    text = path + "secret" * 20
    chat = {"messages": [{"role": "user", "content": text}]}
    body = {
        "/v1/responses": {"input": text, "max_output_tokens": 1},
        "/v1/messages": chat | {"max_tokens": 1},
        "/api/chat": chat | {"options": {"num_predict": 1}},
        "/api/generate": {"prompt": text, "options": {"num_predict": 1}},
    }[path]

    def is_reused(connection, key):
        before = server.metric("doppio_cached_prompt_tokens_total")
        connection.request("POST", path, json.dumps(body), {"X-Api-Key": key})
        connection.getresponse().read()
        return server.metric("doppio_cached_prompt_tokens_total") > before

    first, second = (http.client.HTTPConnection(*server.address) for _ in range(2))
    with contextlib.closing(first), contextlib.closing(second):
        senders = [(first, "a"), (first, "a"), (first, "b"), (second, "a")]
        assert [is_reused(*sender) for sender in senders] == [False, True, False, False]
