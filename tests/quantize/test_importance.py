"""doppio imatrix against transformers' activations and llama-imatrix, and quantize's readers of its files."""

import os
import subprocess

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from importance_files import dat_bytes, read_imatrix, write_imatrix  # noqa: E402
from model_files import llama_cpp, read_gguf, write_gguf  # noqa: E402
from random_weights import randomize  # noqa: E402
from test_quantize_language import DOWN, UP, error, noise  # noqa: E402
from tiny_models import rope, write_model  # noqa: E402

# Its first three chunks start alike, which a cache would notice.
TEXT = (
    "".join(f"The sea covers most of the Earth, and yet {n * 7919**4:022d}" for n in (1, 2, 3)) + "left over"
)
MEASURE = ["text.txt", "imatrix.gguf", "--context", 64, "--precision", "fp32"]
MEASURE += ["--device", os.environ.get("DOPPIO_TEST_DEVICE", "cpu")]
# llama.cpp takes only some sizes and orders of recurrent layers.
CHANGES = {
    "qwen3.5-moe": {
        "linear_value_head_dim": 24,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    },
    "gpt-oss": rope("default"),  # Its versions differ on the ends of YaRN's ramp.
    "nemotron-h-latent": {"ssm_state_size": 16},
}


def test_the_sums_are_those_of_transformers_inputs(doppio, tmp_path):
    model = write_model("llama", tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT)
    assert doppio.json("imatrix", "model", *MEASURE)["chunks"] == 3
    found = read_imatrix(tmp_path / "imatrix.gguf")
    assert len(found) == 21

    inputs = {}
    layer = model.model.layers[2]
    modules = {
        "attn_k": layer.self_attn.k_proj,
        "attn_output": layer.self_attn.o_proj,
        "ffn_down": layer.mlp.down_proj,
    }
    for name, module in modules.items():
        module.register_forward_pre_hook(lambda _, given, name=name: inputs.update({name: given[0].detach()}))
    model(torch.tensor(doppio.json("tokenize", "model", "text.txt")["tokens"][:192]).reshape(3, 64))
    for name in modules:
        sums, counts = found[f"blk.2.{name}.weight"]
        assert counts == [192]
        np.testing.assert_allclose(sums[0], inputs[name].square().sum((0, 1)), rtol=1e-4)

    assert doppio.json("imatrix", "model", *MEASURE, "--chunks", 2)["chunks"] == 2
    assert read_imatrix(tmp_path / "imatrix.gguf")[UP][1] == [128]


@pytest.mark.parametrize(
    "case", ["gemma4-moe", "gemma4-shared", "gpt-oss", "deepseek", "qwen3.5-moe", "nemotron-h-latent"]
)
def test_llama_cpp_measures_the_same_reads_the_file_and_runs_the_result(doppio, tmp_path, case):
    programs = llama_cpp("LLAMA_CPP_BIN")

    def run(program, *arguments):
        subprocess.run([programs / program, *map(str, arguments)], cwd=tmp_path, check=True)

    randomize(write_model(case, tmp_path / "model", **CHANGES.get(case, {}))).save_pretrained(
        tmp_path / "model"
    )
    (tmp_path / "text.txt").write_text(TEXT)
    doppio("quantize", "model", "f16.gguf", "--type", "f16")
    doppio("imatrix", "model", *MEASURE)
    flags = ["-c", 64, "-b", 64, "-t", 1, "--no-ppl", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    run("llama-quantize", "f16.gguf", "f32.gguf", "f32", 1)
    run("llama-imatrix", "-m", "f32.gguf", "-f", "text.txt", "-o", "peer.gguf", *flags)
    ours, theirs = read_imatrix(tmp_path / "imatrix.gguf"), read_imatrix(tmp_path / "peer.gguf")
    assert ours.keys() == {name for name in theirs if "gate_inp_shexp" not in name}  # That is a vector.
    for name, (sums, counts) in ours.items():
        assert list(counts) == list(theirs[name][1]), name
        assert error(sums, theirs[name][0]) < 2e-3, name

    run("llama-quantize", "--imatrix", "imatrix.gguf", "f16.gguf", "theirs.gguf", "q4_k_m", 1)
    doppio("quantize", "f16.gguf", "ours.gguf", "--type", "q4_k_m", "--imatrix", "peer.gguf")
    ours, theirs = (
        {name: kind for name, (kind, _) in read_gguf(tmp_path / f"{each}.gguf").items()}
        for each in ("ours", "theirs")
    )
    assert ours == theirs
    run("llama-bench", "-m", "ours.gguf", "-p", 8, "-n", 0, "-r", 1, "-t", 1)


def test_a_short_text_and_an_output_that_is_an_input_are_refused(doppio, tmp_path):
    write_model("llama", tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT)
    assert "201 tokens do not fill one chunk of 256" in doppio.error(
        "imatrix", "model", "text.txt", "out.gguf"
    )
    for output in ("text.txt", "model/config.json"):
        assert "an input; write elsewhere" in doppio.error(
            "imatrix", "model", "text.txt", output, "--context", 64
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "text.txt"]


@pytest.mark.parametrize("flags", [["q4_k_m"], ["q4_0"], ["adaptive", "--bits", "4.5"]])
def test_both_formats_make_the_important_columns_more_exact(doppio, tmp_path, flags):
    weights = noise(32, 256)
    means = {UP: np.where(np.arange(256) % 16 == 0, 100.0, 1.0)[None]}
    write_gguf(tmp_path / "in.gguf", {UP: weights})
    write_imatrix(tmp_path / "imatrix.gguf", means)
    (tmp_path / "imatrix.dat").write_bytes(dat_bytes(means))

    def quantized(*more):
        doppio("quantize", "in.gguf", "out.gguf", "--type", *flags, *more)
        if flags[0] == "adaptive":  # The gguf package cannot read it.
            doppio("quantize", "out.gguf", "plain.gguf", "--type", "f16")
        return read_gguf(tmp_path / ("plain.gguf" if flags[0] == "adaptive" else "out.gguf"))[UP][1]

    weighted = quantized("--imatrix", "imatrix.gguf")
    np.testing.assert_array_equal(weighted, quantized("--imatrix", "imatrix.dat"))
    assert error(weighted[:, ::16], weights[:, ::16]) < 0.85 * error(quantized()[:, ::16], weights[:, ::16])


def test_an_expert_that_no_token_chose_has_equal_columns_and_fused_gates_serve_both(doppio, tmp_path):
    name = "blk.0.ffn_gate_exps.weight"
    write_gguf(tmp_path / "in.gguf", {name: noise(2, 4, 256)})
    means = np.stack([np.arange(256), np.ones(256)])
    write_imatrix(tmp_path / "a.gguf", {name: means})
    write_imatrix(tmp_path / "b.gguf", {"blk.0.ffn_gate_up_exps.weight": means}, count=np.array([[4], [0]]))
    for each in "ab":
        doppio("quantize", "in.gguf", f"out-{each}.gguf", "--type", "iq2_xs", "--imatrix", f"{each}.gguf")
    assert (tmp_path / "out-a.gguf").read_bytes() == (tmp_path / "out-b.gguf").read_bytes()


ONES = np.ones((1, 256))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an importance matrix"),
        (b"Some text, given by mistake.", "not an importance matrix"),
        (dat_bytes({UP: ONES})[:500], "truncated"),
        (dat_bytes({UP: -ONES}), "a mean square of -1"),
        (dat_bytes({UP: ONES * np.nan}), "a mean square of nan"),
        (dat_bytes({UP: ONES[:, :0]}), "has 0 sums"),
        (dat_bytes({UP: ONES[:, :128]}), f'another model\'s: it has 128 columns for "{UP}", which has 256'),
        (dat_bytes({"other": ONES}), "needs it"),
        (dat_bytes({UP: ONES}), f'has nothing for "{DOWN}"'),
    ],
    ids=range(9),
)
def test_a_wrong_importance_matrix_is_refused(doppio, tmp_path, content, message):
    write_gguf(tmp_path / "in.gguf", {UP: noise(2, 256), DOWN: noise(2, 256)})
    (tmp_path / "imatrix.dat").write_bytes(content)
    kind = "q4_0" if "columns" in message else "iq2_xs"
    assert message in doppio.error(
        "quantize", "in.gguf", "out.gguf", "--type", kind, "--imatrix", "imatrix.dat"
    )
    assert not (tmp_path / "out.gguf").exists()


def test_an_importance_matrix_that_lacks_tensors_is_reported_and_never_replaced(doppio, tmp_path):
    write_gguf(tmp_path / "in.gguf", {UP: noise(2, 256), DOWN: noise(2, 256)})
    write_imatrix(tmp_path / "some.gguf", {UP: ONES})
    write_imatrix(tmp_path / "none.gguf", {"other": ONES})
    command = ["quantize", "in.gguf", "--type", "q4_0", "--imatrix"]
    assert (
        f'lacks 1 of the layers\' matrices, such as "{DOWN}"'
        in doppio(*command, "some.gguf", "out.gguf").stderr
    )
    assert "names none of this one's tensors" in doppio.error(*command, "none.gguf", "out.gguf")
    assert "it has no entries" in doppio.error(*command, "in.gguf", "out.gguf")
    assert "an input; write elsewhere" in doppio.error(*command, "some.gguf", "some.gguf")
