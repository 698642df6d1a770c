"""Defining and training a network from C and C++."""

import re
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest


def output_of(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr
    return result


def test_c_fits_a_line_and_is_told_of_each_failure(compile_program, tmp_path):
    printed = output_of(compile_program("tests/api/train_host.c"), "in.onnx", "out.onnx", cwd=tmp_path).stdout
    assert printed.splitlines() == [
        '1 linear "linear1" on float32[?,1]: it has no option "stride", only: features bias name',
        "float32[?,1]",
        "1 sample 15: it is lost",
        "1 the tensor of targets is null",
        "7 training was cancelled after step 3; line.checkpoint holds step 3",
        "100 steps, 2 weights",
    ]
    (line,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"x": np.float32([[0], [10]])})
    np.testing.assert_allclose(line, [[-2], [28]], rtol=1e-4)


def test_cpp_and_python_define_the_same_network(compile_program, tmp_path):
    doppio = pytest.importorskip("doppio")
    printed = output_of(compile_program("tests/api/network_host.cc"), "cpp.onnx", cwd=tmp_path).stdout
    assert printed == "float32[batch,10,1]: a value belongs to another network\n"

    network = doppio.Network(seed=7)
    gain = network.parameter("gain", [1, 2, 3, 4])
    x = network.input("x", ["batch", 2, 9, 9])
    x = x.conv(4, 3, padding=(1, 0), bias=False).batch_norm(momentum=0.25).relu()
    x = x.conv(4, (1, 2), name="narrow").max_pool(2, stride=1).average_pool((2, 1)).gelu()
    x = x.reshape([0, 4, -1]).transpose([0, 2, 1])
    x = x.layer_norm().attention(2, causal=True) * gain - x.positions().embedding(20, 4).tanh()
    x = (1 + x) * 2 / 3 - 4 + (5 - 6 * -x) / (7 / (x.sigmoid() + 8))
    x = x @ [[1], [2], [3], [4]]
    x = network.op("Clip", x, None, x.mean([0, 1, 2]))
    x = network.op("Split", x, axis=1, num_outputs=2, outputs=2)[1]
    network.output("y", x.flatten().dropout(0.25).linear(3).softmax())

    onnx.checker.check_model(tmp_path / "cpp.onnx", full_check=True)
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 2, 9, 9), np.float32)}
    (result,) = onnxruntime.InferenceSession(tmp_path / "cpp.onnx").run(None, inputs)
    np.testing.assert_allclose(result, doppio.load(network).run(inputs)["y"], rtol=1e-3)


def test_the_gpt_example_learns_a_text_and_goes_on_with_it(compile_program, tmp_path):
    """No byte follows from the one before it alone, so only attention can learn this."""
    words = ["doppio", "ristretto", "macchiato", "cortado", "espresso", "americano"]
    (tmp_path / "text.txt").write_text(" ".join(np.random.default_rng(0).choice(words, 3000)))
    result = output_of(compile_program("examples/gpt.cc"), "text.txt", "gpt.onnx", "8", cwd=tmp_path)

    # The choice of a word takes log 6 in 8.7 bytes, which is 0.21 for each.
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stderr)]
    assert losses[0] > 1
    assert 0.15 < losses[-1] < 0.35
    written = result.stdout.split()[:-1]
    assert len(written) > 25
    assert np.mean([word in words for word in written]) > 0.9
    onnx.checker.check_model(tmp_path / "gpt.onnx", full_check=True)
