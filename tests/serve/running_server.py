"""A `doppio serve` on a loopback port of its own choice."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

import anthropic
import ollama
import openai
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def head_of(path, length, *headers):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers, "", ""]
    ).encode()


def response_from(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def read_to_end(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


class Server:
    def __init__(self, program, *arguments, environment=None):
        command = [program, "serve", *arguments, "--port", 0, "--threads", 2, "--precision", "fp32", "--json"]
        inherited = {name: value for name, value in os.environ.items() if name != "DOPPIO_API_KEY"}
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=inherited | (environment or {}),
        )
        line = self.process.stdout.readline()
        assert line, self.errors()
        self.greeting = json.loads(line)
        self.url = self.greeting["url"]
        self.address = urlsplit(self.url).hostname, urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.log, self.process:
            self.process.terminate()
            try:
                assert self.process.wait(PATIENCE) == 0, self.errors()
            finally:
                self.process.kill()

    def errors(self):
        self.log.seek(0)
        return self.log.read()

    def connect(self, data=b""):
        connection = socket.create_connection(self.address, PATIENCE)
        connection.sendall(data)
        return connection

    def begin(self, path, body):
        """A connection with a whole request on it."""
        data = json.dumps(body).encode()
        return self.connect(head_of(path, len(data)) + data)

    def request(self, path, body=None, headers=None, method=None):
        """The status and the body, which is parsed if it is JSON."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        try:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        is_json = content and response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(content) if is_json else content

    def openai(self, key="unused"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def anthropic(self, key="unused"):
        return anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0)

    def ollama(self, key="unused"):
        return ollama.Client(self.url, headers={"Authorization": f"Bearer {key}"})

    def events(self, path, body):
        """A stream's data, each of which has its type as its name."""
        status, stream = self.request(path, body | {"stream": True})
        assert status == 200, stream
        found = re.findall(r"event: (.*)\ndata: (.*)\n\n", stream.decode())
        events = [json.loads(data) for _, data in found]
        assert [name for name, _ in found] == [event["type"] for event in events]
        return events

    def metric(self, name, **labels):
        """The sum of its series that have these labels."""
        families = text_string_to_metric_families(self.request("/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for_requests(self, count):
        wait_until(lambda: self.metric("doppio_requests_in_progress") == count)
