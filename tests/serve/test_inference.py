"""The Open Inference Protocol through tritonclient, against ONNX Runtime."""

import json

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from running_server import response_from, wait_until
from served_models import TYPES, random, write_graph, write_lookup
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

INDEX = {"name": "index", "datatype": "INT64", "shape": [1], "data": [0]}
SCALE = {"name": "scale", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2.5]]}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as connected:
        yield connected


def inputs_of(arrays, is_binary=True):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, is_binary
        )
        for name, array in arrays.items()
    ]


def lookup_arrays(*indices, width=2):
    return {"scale": random(len(indices), width) + indices[0], "index": np.array(indices)}


def body_of(arrays):
    return {
        "inputs": [
            {
                "name": name,
                "datatype": np_to_triton_dtype(array.dtype),
                "shape": array.shape,
                "data": array.tolist(),
            }
            for name, array in arrays.items()
        ]
    }


def extremes(name):
    dtype = np.dtype(triton_to_np_dtype(name))
    if name == "BYTES":
        return np.array([[b"", 'é"\n'.encode()]], dtype)
    if name == "BOOL":
        return np.array([[True, False]])
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([[limits.min, 0.1 if dtype.kind == "f" else limits.max]], dtype)


def test_the_server_and_its_models_describe_themselves(client, doppio):
    assert client.is_server_live() and client.is_server_ready()
    assert [client.is_model_ready(name) for name in ("lookup", "llama", "none")] == [True, True, False]
    assert [client.is_model_ready("lookup", version) for version in "12"] == [True, False]
    expected = {
        "name": "doppio",
        "version": doppio.json("info")["version"],
        "extensions": ["binary_tensor_data"],
    }
    assert client.get_server_metadata() == expected
    metadata = client.get_model_metadata("lookup")
    assert metadata["inputs"][0] == {"name": "index", "datatype": "INT64", "shape": [-1]}
    assert metadata["outputs"][0] == {"name": "row", "datatype": "FP32", "shape": [-1, 4]}


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_result_is_onnx_runtimes(client, served, compression):
    arrays = lookup_arrays(2, 0, 1, width=20000)
    result = client.infer(
        "lookup", inputs_of(arrays), "1", request_id="first", request_compression_algorithm=compression
    )
    row, twice = onnxruntime.InferenceSession(served["lookup"]).run(None, arrays)
    np.testing.assert_allclose(result.as_numpy("row"), row, rtol=1e-5)
    np.testing.assert_array_equal(result.as_numpy("twice"), twice)
    assert (result.get_response()["id"], result.get_response()["model_name"]) == ("first", "lookup")


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_every_type_keeps_its_extremes(client, binary_in, binary_out):
    arrays = {f"in_{name}": extremes(name) for name in TYPES}
    outputs = [triton.InferRequestedOutput(f"out_{name}", binary_out) for name in TYPES]
    result = client.infer("echo", inputs_of(arrays, binary_in), outputs=outputs)
    for name in TYPES:
        array = result.as_numpy(f"out_{name}")
        assert array.dtype == extremes(name).dtype
        assert [x.encode() if isinstance(x, str) else x for x in array[0]] == list(extremes(name)[0])


def test_only_the_outputs_asked_for_come_each_in_its_form(client):
    outputs = [triton.InferRequestedOutput("twice", False), triton.InferRequestedOutput("row", True)]
    twice, row = client.infer("lookup", inputs_of(lookup_arrays(1)), outputs=outputs).get_response()[
        "outputs"
    ]
    assert (len(twice["data"]), row["parameters"]) == (2, {"binary_data_size": 16})
    assert (
        client.infer("lookup", inputs_of(lookup_arrays(1)), outputs=outputs[1:]).get_output("twice") is None
    )


def test_what_json_cannot_hold_needs_binary_data(client):
    for name, value in {"FP32": np.inf, "BYTES": b"\xff"}.items():
        arrays = {f"in_{other}": extremes(other) for other in TYPES}
        arrays[f"in_{name}"][0, 0] = value
        assert client.infer("echo", inputs_of(arrays)).as_numpy(f"out_{name}")[0, 0] == value
        with pytest.raises(InferenceServerException, match="ask for binary data"):
            client.infer(
                "echo", inputs_of(arrays), outputs=[triton.InferRequestedOutput(f"out_{name}", False)]
            )


def test_errors_reach_the_client_with_their_status(client):
    for model, status, words in [
        ("none", "404", "no model"),
        ("llama", "400", "language model"),
        ("lookup", "400", "lookup: "),
    ]:
        with pytest.raises(InferenceServerException, match=words) as caught:
            client.infer(model, inputs_of(lookup_arrays(7)))
        assert caught.value.status() == status
    with pytest.raises(InferenceServerException, match="classification is not supported"):
        client.infer(
            "lookup", inputs_of(lookup_arrays(1)), outputs=[triton.InferRequestedOutput("row", class_count=2)]
        )


def binary(size, **changes):
    return INDEX | {"data": None, "parameters": {"binary_data_size": size}} | changes


@pytest.mark.parametrize(
    ("inputs", "tail", "words"),
    [
        ([SCALE], b"", 'input "index" (int64[batch]) is missing'),
        ([INDEX, INDEX], b"", "inputs[1].name is given twice"),
        ([INDEX | {"name": "x"}], b"", 'the model has: "index", "scale"'),
        ([INDEX | {"datatype": "INT32"}, SCALE], b"", "must be int64[batch]"),
        ([INDEX | {"datatype": "long"}], b"", "not one of the protocol's"),
        ([INDEX | {"shape": [-1]}], b"", "inputs[0].shape[0] must be"),
        ([INDEX | {"shape": [2**30] * 16}], b"", "has 1 elements, but its shape has"),
        ([INDEX | {"data": [0.5]}], b"", "a list of whole numbers"),
        ([INDEX | {"datatype": "INT8", "data": [300]}], b"", "is not INT8"),
        ([binary(8)], b"1234", "but 4 bytes are left"),
        ([binary(7)], b"1234567", "ends within an element"),
        ([binary(8), SCALE], bytes(9), "1 bytes belong to no input"),
        ([binary(6, datatype="BYTES")], b"\xff\xff\xff\xffab", "ends within a string"),
        ([binary(2, datatype="BYTES")], bytes(2), "ends within a string"),
    ],
)
def test_a_bad_tensor_is_named(server, inputs, tail, words):
    head = json.dumps({"inputs": inputs}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    status, answer = server.request("/v2/models/lookup/infer", head + tail, headers)
    assert status == 400
    assert words in answer["error"]


@pytest.mark.parametrize("length", ["-1", "3", "1e1", "9" * 30])
def test_the_jsons_length_must_be_within_the_body(server, length):
    status, answer = server.request(
        "/v2/models/lookup/infer", b"{}", {"Inference-Header-Content-Length": length}
    )
    assert (status, answer["error"]) == (
        400,
        "Inference-Header-Content-Length must be from 1 to the body's 2 bytes",
    )


def infer_at_once(server, model, requests):
    """Each one's status and first output. All are sent before any is read."""
    connections = [server.begin(f"/v2/models/{model}/infer", body_of(arrays)) for arrays in requests]
    for connection in connections:
        with connection, response_from(connection) as response:
            outputs = json.load(response).get("outputs")
            yield response.status, outputs and np.reshape(outputs[0]["data"], outputs[0]["shape"])


@pytest.mark.parametrize(
    ("axis", "flags", "is_joined"),
    [
        ("batch_size", [], True),
        ("time", [], True),
        ("time", ["--batch-axis=N"], False),
        ("N", ["--batch-axis=N"], True),
        ("batch", ["--max-batch=1"], False),
    ],
)
def test_waiting_requests_are_joined_along_a_batch_axis(start, tmp_path, axis, flags, is_joined):
    path = write_lookup(tmp_path / "slow.onnx", axis, side=600)
    requests = [lookup_arrays(*[index % 3, 1][: index % 2 + 1], width=index // 9 + 1) for index in range(12)]
    session = onnxruntime.InferenceSession(path)
    with start(path, *flags) as server:
        for arrays, (_, row) in zip(requests, infer_at_once(server, "slow", requests), strict=True):
            expected = session.run(["row"], arrays)[0]
            np.testing.assert_allclose(row, expected, atol=1e-4 * abs(expected).max())
        assert server.metric("doppio_run_inputs_total") == 12
        assert (server.metric("doppio_runs_total") < 12) == is_joined


def test_a_bad_request_does_not_fail_those_that_it_is_joined_with(start, tmp_path):
    with start(write_lookup(tmp_path / "slow.onnx", side=600)) as server:
        answers = infer_at_once(server, "slow", [lookup_arrays(index) for index in (0, 1, 2, 9, 0, 1)])
        assert [status for status, _ in answers] == [200, 200, 200, 400, 200, 200]


@pytest.mark.parametrize(
    "nodes",
    [
        "mean = ReduceMean(x, zero) y = Sub(x, mean)",
        "size = Size(x) count = Cast<to = 1>(size) y = Mul(x, count)",
        "axis = Squeeze(zero) y = CumSum(x, axis)",
    ],
)
@pytest.mark.parametrize("flags", [[], ["--batch-axis=batch"]])
def test_rows_that_affect_each_other_are_never_joined(start, tmp_path, nodes, flags):
    # The sines make a run slow, so that requests wait together.
    graph = f"""(float[batch, 1] x) => (float[batch, 1] z) {{
        {nodes} wide = Expand(y, width) sines = Sin(wide) z = ReduceMax(sines, one)
    }}"""
    lists = {"zero": [0], "one": [1], "width": [1, 2**21]}
    path = write_graph(tmp_path / "mixing.onnx", graph, **{k: np.array(v) for k, v in lists.items()})
    requests = [{"x": np.full((1, 1), value, np.float32)} for value in range(12)]
    session = onnxruntime.InferenceSession(path)
    with start(path, *flags) as server:
        assert "mixing: requests run one by one: rows may affect each other at node" in server.errors()
        for arrays, (_, z) in zip(requests, infer_at_once(server, "mixing", requests), strict=True):
            np.testing.assert_allclose(z, session.run(None, arrays)[0], atol=1e-5)
        assert server.metric("doppio_runs_total") == 12


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"parameters": {"sequence_id": 7}}, "parameters.sequence_id"),
        ({"inputs": [INDEX | {"contents": {"int_contents": [1]}}, SCALE]}, "inputs[0].contents"),
        ({"output": [{"name": "row"}]}, "output"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(server, changes, name):
    answer = server.request("/v2/models/lookup/infer", {"inputs": [INDEX, SCALE]} | changes)
    assert answer == (400, {"error": f"{name} is not supported"})


def test_a_model_that_quantises_over_its_batch_runs_requests_alone(start, tmp_path):
    graph = """(float[batch, 2] x) => (float[batch, 2] y) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        y = DequantizeLinear(codes, scale, zero)
    }"""
    with start(write_graph(tmp_path / "int8.onnx", graph)) as server:
        assert "int8: requests run one by one" in server.errors()


def test_a_client_that_leaves_ends_its_run_or_its_wait(server):
    endless = body_of({"count": np.array(2**60)})
    endless["inputs"][0]["data"] = [2**60]
    left = server.metric("doppio_requests_total", status="499")
    with server.begin("/v2/models/counter/infer", endless):
        server.wait_for_requests(1)
        with server.begin("/v2/models/counter/infer", endless):
            server.wait_for_requests(2)
        server.wait_for_requests(1)
    wait_until(lambda: server.metric("doppio_requests_total", status="499") == left + 2)
    endless["inputs"][0]["data"] = [5]
    assert server.request("/v2/models/counter/infer", endless)[1]["outputs"][0]["data"] == [5]
