"""Hugging Face's hub on loopback. Large files are redirected to a second server, as they are to its CDN."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_secret"
PAGE = 4


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".onnx", ".bin", "_data"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def hash_of(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_hash(data)


def entry_of(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash(data)}
    if is_large(name):
        entry["oid"] = git_hash(name.encode())
        entry["lfs"] = {"oid": hash_of(name, data), "size": len(data), "pointerSize": 133}
    return entry


@dataclass
class Seen:
    server: str
    method: str
    path: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        """With a `length` that the body does not reach, the connection breaks."""
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = length is not None
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        hub.seen.append(Seen(self.server.role, self.command, self.path, dict(self.headers)))
        try:
            (hub.answer_as_cdn if self.server.role == "cdn" else hub.answer)(self)
        except ConnectionError:
            self.close_connection = True

    do_HEAD = do_GET


class Hub:
    def __init__(self):
        self.commits = {}
        self.latest = {}
        self.access = {}
        self.seen = []
        self.downloads = []
        # Each takes the place of one answer: a function of the handler and the data.
        self.faults = {}
        self.change_entry = lambda entry: entry
        self.servers = [self.start("hub"), self.start("cdn")]
        self.url, self.cdn = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def start(self, role):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def stop(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, name, files, access="public"):
        """`files` maps names to bytes or to JSON, or is a list of names."""
        if not isinstance(files, dict):
            files = {file: {"name": file} for file in files}
        files = {
            file: data if isinstance(data, bytes) else json.dumps(data).encode()
            for file, data in files.items()
        }
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[name, commit] = files
        self.latest[name] = commit
        self.access[name] = access
        return commit

    def meets_fault(self, key, handler, data):
        if handler.command != "GET" or not self.faults.get(key):
            return False
        self.faults[key].pop(0)(handler, data)
        return True

    def answer(self, handler):
        url = urlsplit(handler.path)
        owner, model, route, revision, *rest = unquote(url.path).removeprefix("/api/models")[1:].split("/")
        name = f"{owner}/{model}"
        credentials = handler.headers.get("Authorization")
        is_allowed = self.access.get(name) == "public" or credentials == f"Bearer {TOKEN}"
        if credentials not in (None, f"Bearer {TOKEN}"):
            return handler.reply(
                401, headers={"X-Error-Message": "Invalid credentials in Authorization header"}
            )
        if name not in self.latest or (self.access[name] == "private" and not is_allowed):
            return handler.reply(401, headers={"X-Error-Message": "Invalid username or password."})
        commit = self.latest[name] if revision == "main" else revision
        files = self.commits[name, commit]
        if self.meets_fault(route, handler, b""):
            return None
        if route == "revision":
            return handler.reply(200, json.dumps({"id": name, "sha": commit}).encode())
        if route == "tree":
            return self.answer_with_page(handler, url, files)
        if not is_allowed:
            return handler.reply(401, headers={"X-Error-Code": "GatedRepo"})
        return self.answer_with_file(handler, name, commit, "/".join(rest))

    def answer_with_page(self, handler, url, files):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        entries += [self.change_entry(entry_of(*file)) for file in files.items()]
        link = {"Link": f'<{self.url}{url.path}?cursor={start + PAGE}>; rel="next"'}
        page = json.dumps(entries[start : start + PAGE]).encode()
        handler.reply(200, page, link if start + PAGE < len(entries) else {})

    def answer_with_file(self, handler, name, commit, file):
        headers = {"X-Repo-Commit": commit}
        data = self.commits[name, commit].get(file)
        if data is None:
            return handler.reply(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if not is_large(file):
            return self.send(handler, file, data, headers | {"ETag": f'"{hash_of(file, data)}"'})
        headers |= {"X-Linked-ETag": f'"{hash_of(file, data)}"', "X-Linked-Size": len(data)}
        return handler.reply(
            302, b"Moved", headers | {"Location": f"{self.cdn}/{name}/{commit}/{quote(file)}"}
        )

    def answer_as_cdn(self, handler):
        owner, model, commit, file = unquote(handler.path)[1:].split("/", 3)
        self.send(handler, file, self.commits[f"{owner}/{model}", commit][file], {})

    def send(self, handler, file, data, headers):
        if handler.command == "GET":
            self.downloads.append(file)
        if self.meets_fault(file, handler, data):
            return
        if "Range" not in handler.headers:
            handler.reply(200, data, headers)
            return
        start = int(handler.headers["Range"].removeprefix("bytes=").rstrip("-"))
        handler.reply(
            206, data[start:], headers | {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        )

    def ranges(self):
        return [seen.headers.get("Range") for seen in self.seen if seen.server == "cdn"]
