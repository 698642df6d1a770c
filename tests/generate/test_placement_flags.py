"""The flags and options that divide a model. tests/generate/placement_test.cc has the results."""

from pathlib import Path

import pytest

library = pytest.importorskip("doppio")

CASES = Path(__file__).parents[1] / "expected/cases"
MODEL = CASES / "mixtral/model"


def needs(kind):
    if not any(device.name.startswith(kind) and device.is_available for device in library.devices()):
        pytest.skip(f"there is no {kind} device")


def test_inspect_predicts_what_loading_gives(doppio):
    predicted = doppio.json("inspect", MODEL, "--device", "cpu", "--context", 64)["placement"]
    [memory] = library.load_language_model(MODEL, context=64).info.memories
    assert predicted == [vars(memory)]
    assert memory.cache_bytes > 0
    assert doppio.json("inspect", MODEL)["placement"] == []


@pytest.mark.parametrize("kind", ["opencl", "cuda", "vulkan"])
def test_a_divided_model_says_so_and_gives_the_same_logits(doppio, kind):
    needs(kind)
    device = f"{kind}:0,{kind}:0"
    flags = ["--device", device, "--gpu-memory", "300,200", "--cpu-layers", 1, "--context", 64]
    predicted = doppio.json("inspect", MODEL, *flags, "--precision", "fp32")["placement"]
    options = {"context": 64, "precision": "fp32"}
    model = library.load_language_model(
        MODEL, device=device, gpu_memory=[300 << 20, 200 << 20], cpu_layers=1, **options
    )
    assert predicted == [vars(memory) for memory in model.info.memories]
    assert [memory["device"] for memory in predicted] == [f"{kind}:0", f"{kind}:0", "cpu"]
    assert "1 of 2 layers of experts" in model.info.placement
    expected = library.load_language_model(MODEL, **options).logits([1, 2, 3, 4])
    assert model.logits([1, 2, 3, 4]) == pytest.approx(expected, abs=1e-4 * float(abs(expected).max()))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cpu-layers", 2], "only a model on a GPU can be divided"),
        (["--gpu-memory", 8000], "only a model on a GPU can be divided"),
        (["--device", "cpu,cuda"], "must list GPUs of one kind"),
        (["--device", "cuda:0,cpu"], "must list GPUs of one kind"),
        (["--device", "cuda:0,"], "must list GPUs of one kind"),
        (["--draft", CASES / "gpt2/missing"], "the draft must be ngram, head, none or a model"),
    ],
)
def test_a_request_that_cannot_hold_is_refused(doppio, flags, cause):
    assert cause in doppio.error("generate", MODEL, "--prompt", "a", *flags)


@pytest.mark.parametrize("sizes", ["8G", "0", "8000,", "-1", "1.5", "99999999999"])
def test_sizes_are_whole_mebibytes(doppio, sizes):
    assert "--gpu-memory needs whole numbers" in doppio.error(
        "bench", MODEL, f"--gpu-memory={sizes}", status=2
    )


@pytest.mark.parametrize("sizes", [0, -1, [5, 2**64]])
def test_and_in_python_positive_bytes(sizes):
    with pytest.raises(library.InvalidArgumentError, match="gpu_memory"):
        library.load_language_model(MODEL, gpu_memory=sizes)
