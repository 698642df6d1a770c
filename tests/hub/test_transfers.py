"""Downloads over a network that fails, from a server that may lie."""

import fcntl
import os
import pty
import random
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from mock_hub import TOKEN, hash_of

WEIGHTS = random.Random(0).randbytes(3_000_000)
FILE = "model.safetensors"
HALF = len(WEIGHTS) // 2


@pytest.fixture
def blob(hub, cache):
    hub.publish("acme/tiny", {FILE: WEIGHTS, "config.json": {}})
    return cache / "models--acme--tiny/blobs" / hash_of(FILE, WEIGHTS)


def send_half(handler, data):
    handler.reply(200, data[:HALF], length=len(data))


def answer(status, body=b"", **headers):
    return lambda handler, _: handler.reply(
        status, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def expect_pulled(doppio, **options):
    assert (Path(doppio.json("pull", "acme/tiny", **options)["path"]) / FILE).read_bytes() == WEIGHTS


def expect_nothing_whole(doppio, blob):
    assert not blob.exists()
    assert not list(blob.parent.parent.glob(f"snapshots/*/{FILE}"))
    assert "not in the cache" in doppio.error("pull", "acme/tiny", env=os.environ | {"HF_HUB_OFFLINE": "1"})


def test_a_broken_connection_is_resumed(doppio, hub, blob):
    hub.faults[FILE] = [send_half]
    expect_pulled(doppio)
    assert hub.ranges() == [None, f"bytes={HALF}-"]


def test_a_server_may_ignore_the_range(doppio, hub, blob):
    hub.faults[FILE] = [send_half, answer(200, WEIGHTS)]
    expect_pulled(doppio)
    assert len(hub.ranges()) == 2


def test_a_stalled_connection_is_resumed(doppio, hub, blob):
    released = threading.Event()
    hub.faults[FILE] = [lambda handler, _: released.wait(60)]
    expect_pulled(doppio, env=os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "1"}, timeout=30)
    released.set()


def test_a_busy_server_is_asked_again(doppio, hub, blob):
    hub.faults = {"revision": [answer(503)], "tree": [answer(429, Retry_After=1)], FILE: [answer(500)]}
    assert "a pause of 1 s" in doppio("pull", "acme/tiny").stderr
    assert blob.read_bytes() == WEIGHTS


def test_retries_have_an_end(doppio, hub, blob):
    hub.faults[FILE] = [answer(503)] * 9
    assert f"{FILE}: {hub.url} answered 503" in doppio.error("pull", "acme/tiny")
    assert len(hub.ranges()) == 5
    hub.faults["revision"] = [answer(429, Retry_After=3600)]
    assert "try again later" in doppio.error("pull", "acme/tiny")


def test_a_killed_download_leaves_nothing_whole_and_is_resumed(doppio, hub, blob):
    released = threading.Event()
    hub.faults[FILE] = [lambda handler, data: (send_half(handler, data), released.wait(60))]
    partial = blob.with_suffix(".incomplete")
    with subprocess.Popen([doppio.path, "pull", "acme/tiny"]) as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == HALF)
        process.kill()
    released.set()
    expect_nothing_whole(doppio, blob)
    expect_pulled(doppio)
    assert hub.ranges() == [None, f"bytes={HALF}-"]
    assert not partial.exists()


def test_a_write_that_fails_leaves_nothing_whole(doppio, hub, blob):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, HALF))

    assert "cannot write" in doppio.error("pull", "acme/tiny", preexec_fn=limit_files)
    expect_nothing_whole(doppio, blob)
    expect_pulled(doppio)


def test_a_file_that_the_disk_cannot_hold_is_not_begun(doppio, hub, blob):
    hub.change_entry = lambda entry: (
        entry | ({"lfs": entry["lfs"] | {"size": 2**44}} if "lfs" in entry else {})
    )
    assert "the cache's disk has" in doppio.error("pull", "acme/tiny")
    assert FILE not in hub.downloads


@pytest.mark.parametrize(
    ("file", "wrong"), [(FILE, WEIGHTS[::-1]), ("config.json", b"[]")], ids=["lfs", "git"]
)
def test_contents_with_another_hash_are_refused(doppio, hub, blob, file, wrong):
    hub.faults[file] = [answer(200, wrong)] * 2
    assert f"{file}: what {hub.url} sent does not have the hash" in doppio.error("pull", "acme/tiny")
    expect_nothing_whole(doppio, blob)
    assert not list(blob.parent.glob("*.incomplete"))


@pytest.mark.parametrize("left", [b"damaged", WEIGHTS + b"more"], ids=["wrong", "long"])
def test_a_damaged_start_is_downloaded_again(doppio, blob, left):
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(left)
    expect_pulled(doppio)


def test_a_truncated_file_in_the_cache_is_replaced(doppio, blob):
    expect_pulled(doppio)
    os.truncate(blob, HALF)
    expect_pulled(doppio)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (answer(200, WEIGHTS + b"more"), "sent more than the 3000000 bytes"),
        (answer(206, WEIGHTS[7:], Content_Range="bytes 7-2999999/3000000"), "sent another part"),
        (answer(302, Location="file:///nonexistent/weights"), "an address that is not HTTP"),
    ],
    ids=["long", "range", "scheme"],
)
def test_a_wrong_answer_is_refused(doppio, hub, blob, fault, message):
    hub.faults[FILE] = [fault]
    assert message in doppio.error("pull", "acme/tiny")
    expect_nothing_whole(doppio, blob)


def test_redirects_have_an_end(doppio, hub, blob):
    hub.faults["revision"] = [answer(307, Location="/api/models/acme/tiny/revision/main")] * 20
    assert "redirects more than 10 times" in doppio.error("pull", "acme/tiny")


def test_a_login_page_is_no_hub(doppio, hub, blob):
    hub.faults["revision"] = [answer(200, b"<html>Welcome to the hotel</html>")]
    assert "does not answer as a hub does" in doppio.error("pull", "acme/tiny")


@pytest.mark.parametrize(
    "change",
    [
        {"path": "../../../../escaped.gguf"},
        {"path": "a/../../../../../escaped.gguf"},
        {"path": "{outside}/escaped.gguf"},
        {"path": "a\0.gguf"},
        {"lfs": {"oid": "../../../escaped", "size": 2}},
        {"lfs": None, "oid": "../../../escaped"},
    ],
    ids=str,
)
def test_no_name_or_hash_leads_out_of_the_cache(doppio, hub, tmp_path, change):
    hub.publish("acme/tiny", {"a.gguf": b"GG"})
    path = change.get("path", "a.gguf").format(outside=tmp_path)
    hub.change_entry = lambda entry: entry | change | {"path": path}
    assert "does not answer as a hub does" in doppio.error("pull", "acme/tiny")
    assert list(tmp_path.iterdir()) == []


def test_no_commit_or_shard_leads_out_of_the_cache(doppio, hub, tmp_path):
    hub.publish("acme/tiny", {"model.safetensors.index.json": {"weight_map": {"a": "../../../../escaped"}}})
    hub.faults["revision"] = [answer(200, b'{"sha": "../../../escaped"}')]
    assert "is no commit" in doppio.error("pull", "acme/tiny")
    assert 'it needs "../../../../escaped", which is missing' in doppio.error("pull", "acme/tiny")
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize("source", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_token_goes_to_the_hub_alone(doppio, hub, tmp_path, monkeypatch, source):
    hub.publish("acme/tiny", {FILE: WEIGHTS}, access="private")
    (tmp_path / "token").write_text(f"{TOKEN}\r\n")
    monkeypatch.setenv(
        source, str({"HF_TOKEN_PATH": tmp_path / "token", "HF_HOME": tmp_path}.get(source, TOKEN))
    )
    expect_pulled(doppio)
    assert {(seen.server, seen.headers.get("Authorization")) for seen in hub.seen} == {
        ("hub", f"Bearer {TOKEN}"),
        ("cdn", None),
    }


def test_the_token_does_not_follow_a_page_to_another_host(doppio, hub, blob, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    elsewhere = f"{hub.cdn}/acme/tiny/{hub.latest['acme/tiny']}/config.json"
    hub.faults["tree"] = [answer(200, b"[]", Link=f'<{elsewhere}>; rel="next"')]
    doppio.error("pull", "acme/tiny")
    assert [seen.headers.get("Authorization") for seen in hub.seen if seen.server == "cdn"] == [None]


@pytest.mark.parametrize(
    ("access", "environment", "message"),
    [
        ("gated", {}, "it is gated: accept its terms at {}/acme/tiny, and set $HF_TOKEN"),
        ("private", {}, "no path here, nor on {}: check its spelling or, if it is private, set $HF_TOKEN"),
        ("private", {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, "if it is private"),
        ("public", {"HF_TOKEN": "hf_expired"}, "{} refuses the token; replace it"),
        ("public", {"HF_TOKEN": "hf_a\nX-Other: b"}, "token must be one word"),
        ("public", {"HF_ENDPOINT": "hub"}, "$HF_ENDPOINT must be a URL"),
    ],
)
def test_a_refusal_says_what_to_do(doppio, hub, access, environment, message):
    hub.publish("acme/tiny", [FILE], access)
    error = doppio.error("generate", "acme/tiny", "--prompt", "a", env=os.environ | environment)
    assert message.format(hub.url) in error
    assert "hf_" not in error


def test_hidden_hashes_mean_a_gated_model(doppio, hub):
    hub.publish("acme/tiny", [FILE])
    hub.change_entry = lambda entry: entry | {"lfs": entry["lfs"] | {"oid": "*" * 64}}
    assert "it is gated" in doppio.error("pull", "acme/tiny")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used(doppio, hub, monkeypatch, variable):
    hub.publish("acme/tiny", {"model.safetensors.index.json": {}})
    # A proxy is asked for a whole URL, and the hub can stand in for one.
    monkeypatch.setenv("HF_ENDPOINT", hub.cdn)
    monkeypatch.setenv(variable, hub.url)
    doppio("pull", "acme/tiny")
    assert {(seen.server, seen.path.startswith(hub.cdn)) for seen in hub.seen} == {("hub", True)}


def test_no_proxy_is_obeyed(doppio, hub, blob):
    expect_pulled(doppio, env=os.environ | {"HTTP_PROXY": hub.cdn, "NO_PROXY": "127.0.0.1"})
    assert all(seen.path.startswith("/") for seen in hub.seen)


def test_a_download_waits_for_the_lock_and_is_not_repeated(doppio, hub, cache, blob):
    path = cache / f".locks/models--acme--tiny/{blob.name}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pulls = [
            subprocess.Popen([doppio.path, "pull", "acme/tiny"], stderr=subprocess.PIPE, text=True)
            for _ in "ab"
        ]
        for process in pulls:
            assert any(f"another process that is downloading {FILE}" in line for line in process.stderr)
        assert FILE not in hub.downloads
    for process in pulls:
        with process:
            assert process.wait() == 0
    assert sorted(hub.downloads) == ["config.json", FILE]


def test_only_a_terminal_gets_a_progress_bar(doppio, blob):
    screen, terminal = pty.openpty()
    subprocess.run([doppio.path, "inspect", "acme/tiny"], stderr=terminal, check=False)
    shown = os.read(screen, 65536).decode()
    os.close(screen)
    os.close(terminal)
    assert "100% 3.0 of 3.0 MB\x1b[K\r\x1b[Kdoppio: acme/tiny" in shown
    blob.unlink()
    assert doppio("pull", "acme/tiny").stderr.count("\n") == 1
