"""Programs that bring their own operators, built against the public headers alone."""

import subprocess

import numpy as np
import onnx
import pytest

X = np.float32([3, -1, 0, 2])


@pytest.fixture(scope="module")
def host(compile_program):
    return compile_program("tests/api/operators_host.cc")


@pytest.fixture
def run(host, write_model, tmp_path):
    def run_body(body, *operands):
        np.save(tmp_path / "x.npy", X)
        command = [host, write_model(f"(float[4] x) => (y) {{ {body} }}"), *operands]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run_body


def test_example_runs_its_operator_between_built_in_ones(compile_program, write_model, tmp_path):
    program = compile_program("examples/custom_operator.cc")
    path = write_model(
        "(float[n] x) => (float[n] y) { a = Neg(x) b = org.example.Snake<alpha=2.0>(a) y = Add(b, x) }"
    )
    model = onnx.load(path)
    model.opset_import.append(onnx.helper.make_opsetid("org.example", 1))
    onnx.save(model, path)
    np.save(tmp_path / "x.npy", X)
    subprocess.run([program, path, "x.npy", "y.npy"], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.sin(2 * X) ** 2 / 2, atol=1e-6)


def test_an_output_may_have_any_type_and_shape(run, tmp_path):
    assert run("p = example.org.Positive(x) q = Abs(p) y = Gather(x, q)").stderr == ""
    assert np.load(tmp_path / "y.npy").tolist() == [3, 2]


def test_an_operator_sees_its_inputs_and_attributes(run):
    result = run('y = example.org.Describe<i=7, fs=[1.5, 2.5], s="crema">(x, "", x)')
    assert result.stdout == "float32 undefined float32 1 7 2.5 crema 0\n"


def test_a_program_may_define_a_plugin_that_doppio_has_too(run):
    result = run('y = samel.diff_attn_swa<i=7, fs=[1.5, 2.5], s="crema">(x, "", x)', "samel.diff_attn_swa")
    assert result.stdout == "float32 undefined float32 1 7 2.5 crema 0\n"


def test_calls_are_neither_merged_nor_folded(run, tmp_path):
    assert run("a = example.org.Count() b = example.org.Count() y = Add(a, b)").stderr == ""
    assert np.load(tmp_path / "y.npy") == 3


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Throw(x)", "(example.org.Throw) on float32[4]: no beans"),
        ("Idle(x)", "did not create output 0"),
        ("Liar(x)", "must be float32[4], not float32[1]"),
        ("Idle<body = g () => (z) { z = Neg(x) }>(x)", "takes no subgraph"),
        ("Other(x)", "unsupported operators: example.org.Other"),
    ],
)
def test_a_faulty_operator_is_an_error(run, node, message):
    assert message in run(f"y = example.org.{node}").stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("Relu", "needs a domain"), ("doppio.Conv", "a name that doppio uses"), ("example.org.Idle", "twice")],
)
def test_a_name_that_is_taken_is_refused(run, name, message):
    assert message in run("y = Neg(x)", name).stderr
