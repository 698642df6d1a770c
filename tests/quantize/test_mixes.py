"""Each of llama.cpp's names: its blocks as the gguf package reads them, and its mix."""

# ruff: noqa: SIM905

import re
import subprocess

import gguf
import numpy as np
import pytest
from importance_files import write_imatrix
from model_files import large, llama_cpp, read_gguf, write_gguf
from test_quantize_language import UP, error, noise

# Each type, and a name under which a plain matrix gets it.
TYPES = {
    **{kind: kind for kind in "bf16 q8_0 q6_k q5_1 q5_0 q4_1 q4_0 iq4_nl iq4_xs q2_k tq2_0 tq1_0".split()},
    **{kind: kind for kind in "iq3_s iq3_xxs iq2_xs iq2_xxs iq1_m iq1_s".split()},
    "q5_k": "q5_k_s",
    "q4_k": "q4_k_s",
    "q3_k": "q3_k_s",
    "iq2_s": "iq2_m",
    "mxfp4": "mxfp4_moe",
}
NEEDY = "IQ3_XS IQ3_XXS Q2_K_S IQ2_M IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S".split()
OTHERS = """F16 BF16 Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 IQ4_NL IQ4_XS MXFP4_MOE
    Q3_K_L Q3_K_M Q3_K_S IQ3_M IQ3_S Q2_K TQ2_0 TQ1_0""".split()
EXPERTS = "blk.0.ffn_up_exps.weight"


def write_llama(path, tensors, layers=1, heads=4, kv_heads=4, experts=0):
    """llama-quantize reads the sizes, but does not hold the tensors to them."""

    def fill(writer):
        writer.add_block_count(layers)
        writer.add_context_length(64)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(256)
        writer.add_head_count(heads)
        writer.add_head_count_kv(kv_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_expert_count(experts)
        writer.add_expert_used_count(min(experts, 2))

    return write_gguf(path, tensors, fill)


def llama_quantize(folder, *arguments, check=True):
    command = [llama_cpp("LLAMA_CPP_BIN") / "llama-quantize", *arguments, "1"]
    return subprocess.run(command, cwd=folder, check=check, capture_output=True, text=True)


def write_experts(folder):
    """Two experts, for which different columns matter."""
    weights = noise(2, 24, 512)
    importance = np.random.default_rng(2).lognormal(0, 1.5, (2, 512))
    write_llama(folder / "in.gguf", {EXPERTS: weights}, experts=2)
    write_imatrix(folder / "imatrix.gguf", {EXPERTS: importance})
    return weights, np.sqrt(importance)[:, None]


@pytest.mark.parametrize("kind", TYPES)
def test_the_gguf_package_reads_the_blocks_with_the_error_that_was_reported(doppio, tmp_path, kind):
    weights, _ = write_experts(tmp_path)
    flags = ["--type", TYPES[kind], "--imatrix", "imatrix.gguf"]
    report = doppio.json("quantize", "in.gguf", "out.gguf", *flags)["tensors"][EXPERTS]
    found_type, found = read_gguf(tmp_path / "out.gguf")[EXPERTS]
    assert found_type == kind
    assert report["error"] == pytest.approx(error(found, weights), rel=1e-5)


# llama-quantize takes up to 15 seconds to prepare these grids.
@pytest.mark.parametrize(
    "kind", [large(kind) if kind.startswith(("iq1", "iq2_s", "iq2_xs")) else kind for kind in TYPES]
)
def test_the_products_error_is_no_more_than_with_llama_quantize(doppio, tmp_path, kind):
    weights, inputs = write_experts(tmp_path)
    llama_quantize(tmp_path, "--imatrix", "imatrix.gguf", "in.gguf", "peer.gguf", TYPES[kind])
    doppio("quantize", "in.gguf", "out.gguf", "--type", TYPES[kind], "--imatrix", "imatrix.gguf")
    ours, theirs = (read_gguf(tmp_path / f"{name}.gguf")[EXPERTS][1] for name in ("out", "peer"))
    assert error(ours * inputs, weights * inputs) <= error(theirs * inputs, weights * inputs)


@pytest.mark.parametrize("kind", TYPES)
def test_zeros_and_columns_of_no_importance_stay_finite(doppio, tmp_path, kind):
    weights = np.zeros((1, 4, 512), np.float32)
    weights[0, 1], weights[0, 2, 7], weights[0, 3] = 1e-30, 3, noise(512)
    importance = np.zeros((1, 512))
    importance[0, 7] = 1e30
    write_llama(tmp_path / "in.gguf", {EXPERTS: weights})
    write_imatrix(tmp_path / "imatrix.gguf", {EXPERTS: importance})
    doppio("quantize", "in.gguf", "out.gguf", "--type", TYPES[kind], "--imatrix", "imatrix.gguf")
    (found,) = read_gguf(tmp_path / "out.gguf")[EXPERTS][1]
    assert np.abs(found[:2]).max() < 1e-20
    assert found[2, 7] == pytest.approx(3, rel=0.02)
    assert error(found[3, 256:], weights[0, 3, 256:]) < 0.6


DENSE = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
SPARSE = "ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps".split()
SHARED = "ffn_gate_inp ffn_gate_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp ffn_down_shexp".split()
RECURRENT = "attn_qkv attn_gate ssm_conv1d ssm_norm ssm_in ssm_out shortconv.conv shortconv.in_proj".split()
LATENT = "attn_q_a attn_q_b attn_kv_a_mqa attn_kv_b attn_output".split()
ENDS = ["token_embd", "output"]
PER_LAYER = ["token_embd", "per_layer_token_embd", "per_layer_model_proj", "position_embd"]

# The tensors outside the layers, the kinds of layer that take turns, the rows' length, and the sizes.
MODELS = {
    "dense": (ENDS, [DENSE], 256, {"layers": 17}),
    "tied": (PER_LAYER, [[*DENSE, "inp_gate", "proj"]], 256, {"layers": 9, "kv_heads": 1}),
    "70b": (ENDS, [["attn_v"]], 256, {"layers": 80, "kv_heads": 2}),
    "misfit": (ENDS, [DENSE], 96, {"layers": 8, "kv_heads": 1}),
    "eight experts": (ENDS, [DENSE[:4] + SPARSE], 256, {"layers": 9, "experts": 8}),
    "latent": (ENDS, [LATENT + SHARED], 256, {"layers": 9, "experts": 4}),
    "hybrid": (ENDS, [RECURRENT, DENSE[4:], DENSE[:4]], 256, {"layers": 26}),
}


@pytest.mark.parametrize("model", MODELS)
def test_each_tensor_gets_the_type_that_llama_quantize_gives_it(doppio, tmp_path, model):
    outside, kinds, length, sizes = MODELS[model]
    names = outside + [f"blk.{n}.{name}" for n in range(sizes["layers"]) for name in kinds[n % len(kinds)]]
    tensors = {f"{name}.weight": noise(*[2] * (1 + ("_exps" in name)), length) for name in names}
    tensors["blk.0.attn_norm.weight"] = noise(length)
    write_llama(tmp_path / "in.gguf", tensors, **sizes)
    means = {
        name: np.ones((weights.ndim - 1, length)) for name, weights in tensors.items() if weights.ndim > 1
    }
    write_imatrix(tmp_path / "imatrix.gguf", means)

    with_importance = ["--imatrix", "imatrix.gguf"]
    runs = [(name, with_importance) for name in [*NEEDY, "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"]]
    for name, flags in runs + [(name, []) for name in OTHERS]:
        log = llama_quantize(tmp_path, "--dry-run", *flags, "in.gguf", name).stderr
        lines = re.findall(r"^\[.*?\] (\S+) .*?type = +(\w+), size.*?(?:\((\w+)\))?$", log, re.MULTILINE)
        found = doppio.json("quantize", "in.gguf", "out.gguf", "--type", name, *flags)["tensors"]
        expected = {tensor: (new or old).lower() for tensor, old, new in lines}
        assert {tensor: entry["type"] for tensor, entry in found.items()} == expected, name


def test_each_name_is_recorded_and_needs_an_importance_matrix_if_llama_cpps_does(doppio, tmp_path):
    write_llama(tmp_path / "in.gguf", {UP: noise(2, 256), "blk.0.attn_q.weight": noise(2, 256)})
    for name in NEEDY:
        assert "needs an importance matrix" in doppio.error("quantize", "in.gguf", "out.gguf", "--type", name)
    for name in OTHERS:
        doppio("quantize", "in.gguf", "out.gguf", "--type", name)
        found = gguf.GGUFReader(tmp_path / "out.gguf").fields["general.file_type"].contents()
        assert found == gguf.LlamaFileType[f"MOSTLY_{name}"]
    assert all(
        llama_quantize(tmp_path, "in.gguf", "peer.gguf", name, check=False).returncode for name in NEEDY
    )


def test_a_scale_beside_a_weight_stays_beside_it(doppio, tmp_path):
    write_llama(tmp_path / "in.gguf", {UP: noise(2, 256), "blk.0.ffn_up.scale": np.float32([0.3])})
    doppio("quantize", "in.gguf", "out.gguf", "--type", "q8_0")
    found = read_gguf(tmp_path / "out.gguf")
    assert found["blk.0.ffn_up.scale"] == ("f32", np.float32([0.3]))
    assert error(found[UP][1], noise(2, 256)) < 0.01


def test_the_last_norms_gains_say_which_columns_of_the_output_matrix_matter(doppio, tmp_path):
    weights, errors = noise(64, 256), []
    for gain in (1, 20):
        gains = np.float32(np.where(np.arange(256) % 16 == 0, gain, 1))
        write_llama(tmp_path / "in.gguf", {"token_embd.weight": weights, "output_norm.weight": gains})
        doppio("quantize", "in.gguf", "out.gguf", "--type", "q4_k_m")
        errors.append(
            error(read_gguf(tmp_path / "out.gguf")["token_embd.weight"][1][:, ::16], weights[:, ::16])
        )
    assert errors[1] < 0.7 * errors[0]
