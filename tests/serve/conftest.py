"""Fixtures for the server's tests, which skip in a build without it."""

import functools
import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def has_server(build_dir):
    return json.loads(subprocess.check_output([build_dir / "bin/doppio", "info", "--json"]))["use"]["server"]


@pytest.fixture(scope="session")
def start(build_dir, has_server):
    if not has_server:
        pytest.skip("this build has no server")
    from running_server import Server

    return functools.partial(Server, build_dir / "bin/doppio")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """Each model's path, by its name."""
    import served_models

    folder = tmp_path_factory.mktemp("served")
    paths = [
        served_models.write_language_model(folder / "llama"),
        served_models.write_encoder(folder / "text"),
        served_models.write_lookup(folder / "lookup.onnx"),
        served_models.write_echo(folder / "echo.onnx"),
        served_models.write_counter(folder / "counter.onnx"),
    ]
    return {path.stem: path for path in paths}


@pytest.fixture(scope="module")
def server(start, served):
    with start(*served.values()) as running:
        yield running


@pytest.fixture(scope="session")
def agent_path(tmp_path_factory):
    import scripted_model

    return scripted_model.write(tmp_path_factory.mktemp("scripted") / "agent")


@pytest.fixture(scope="session")
def agent_server(start, served, agent_path):
    with start(agent_path, served["llama"], served["encoder"], "--context=2048") as running:
        yield running


@pytest.fixture(scope="session")
def generate(build_dir, served):
    """What `doppio generate` gives, which other tests hold to transformers."""

    @functools.cache
    def run(prompt, *flags):
        command = [
            build_dir / "bin/doppio",
            "generate",
            served["llama"],
            "--prompt",
            prompt,
            *map(str, flags),
        ]
        result = subprocess.run(
            [*command, "--threads=1", "--precision=fp32", "--json"], capture_output=True, check=True
        )
        return json.loads(result.stdout)

    return run
