import json
import os
import re

import numpy as np
import pytest


@pytest.fixture
def model(write_model):
    graph = """(int64[batch,sequence] ids, float[batch,sequence,8] bias) => (float[batch,sequence,8] y) {
        rows = Gather(table, ids)
        sum = Add(rows, bias)
        y = Softmax(sum)
    }"""
    return write_model(graph, weights={"table": np.ones((4, 8), np.float32)})


def test_inspect_lists_ports_and_operators(doppio, model):
    report = doppio.json("inspect", model)
    assert report["inputs"][0] == {
        "name": "ids",
        "dtype": "int64",
        "shape": ["batch", "sequence"],
        "optional": False,
    }
    assert report["outputs"][0]["shape"] == ["batch", "sequence", 8]
    assert report["operators"] == {"Add": 1, "Gather": 1, "Softmax": 1}
    assert report["unsupported"] == []
    assert re.search(r"bias +float32\[batch,sequence,8\]", doppio("inspect", model).stdout)


def test_dot_connects_the_inputs_through_the_steps_to_the_output(doppio, model):
    dot = doppio("inspect", model, "--dot", "--reference").stdout
    labels = dict(re.findall(r'(n\d+) \[.*label="(\w+)', dot))
    edges = {f"{labels[tail]}>{labels[head]}" for tail, head in re.findall(r"(n\d+) -> (n\d+)", dot)}
    assert edges == {"ids>Gather", "Gather>Add", "bias>Add", "Add>Softmax", "Softmax>y"}


def test_bench_reports_consistent_times(doppio, model):
    result = doppio.json("bench", model, "--runs", "7", "--threads", "2")
    assert (result["runs"], result["threads"]) == (7, 2)
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["max_ms"]
    assert 0 < result["load_ms"] < result["first_result_ms"]


def test_peak_memory_is_the_commands_own(doppio, model):
    ballast = np.ones(300 * 2**20, np.uint8)  # In the parent, whose peak getrusage would report.
    small = doppio.json("bench", model, "--runs", "1")["peak_rss_mb"]
    large = doppio.json("bench", model, "--runs", "1", "--shape", "ids=2048x1024")["peak_rss_mb"]
    assert small < ballast.nbytes / 2**20
    assert large > small + 128  # The input and the output have 64 MiB each.


def test_generated_inputs_share_the_dimensions_that_others_settle(doppio, model, tmp_path):
    np.save(tmp_path / "ids.npy", np.zeros((3, 5), np.int64))
    assert doppio.json("bench", model, "--runs=1")["shapes"] == {"ids": [1, 1], "bias": [1, 1, 8]}
    assert doppio.json("bench", model, "--runs=1", "ids.npy")["shapes"]["bias"] == [3, 5, 8]
    assert doppio.json("bench", model, "--runs=1", "--shape", "bias=2x6x8")["shapes"]["ids"] == [2, 6]


@pytest.mark.parametrize(
    ("shape", "status", "cause"),
    [
        ("ids=1xx2", 2, '"1xx2"'),
        ("ids=1x-2", 2, '"1x-2"'),
        ("1x2", 2, "NAME=SIZES"),
        ("ids=1x2,ids=1x3", 2, "twice"),
        ("idz=1x2", 1, 'no input is named "idz"'),
        ("bias=1x2x9", 1, "must be float32[batch,sequence,8], but --shape says [1,2,9]"),
        ("ids=99999999999x99999999999", 1, "99999999999"),
    ],
)
def test_wrong_shapes_are_explained(doppio, model, shape, status, cause):
    assert cause in doppio.error("bench", model, "--shape", shape, status=status)


def test_profile_writes_a_chrome_trace_and_sums_it(doppio, model, tmp_path):
    arguments = ["bench", model, "--runs=2", "--reference", "--profile", "trace.json"]
    kernels = doppio.json(*arguments)["profile"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["Gather", "Add", "Softmax"]
    assert 1000 * sum(kernel["total_ms"] for kernel in kernels) == pytest.approx(
        sum(e["dur"] for e in events)
    )
    assert re.search(r"% +1  Softmax +cpu", doppio(*arguments).stdout)


def test_profile_names_the_nodes_that_had_no_tuned_kernel(doppio, write_model):
    model = write_model("(float[4,8] x) => (float[4,8] y) { soft = Softmax(x) y = Atan(soft) }")
    arguments = ["bench", model, "--runs=1", "--profile", "trace.json"]
    named = {kernel["op"]: kernel["reference_nodes"] for kernel in doppio.json(*arguments)["profile"]}
    assert named == {"Softmax": [], "Atan": ["y"]}
    assert re.search(r"reference kernels:\n.*%  Atan: y\n$", doppio(*arguments).stdout)


def test_one_allowed_core_means_one_thread_and_no_message(doppio, model):
    core = max(os.sched_getaffinity(0))
    result = doppio("bench", model, "--runs=1", "--json", preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    assert json.loads(result.stdout)["threads"] == 1
    assert result.stderr == ""
