"""A folder stands for the one model that it holds."""

import pytest


@pytest.fixture
def write_constant(write_model, tmp_path):
    """Writes a model that is told from the others by its output's name."""

    def write(name, output):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_model(f"(float[1] x) => (float[1] {output}) {{ {output} = Relu(x) }}", name)

    return write


def output_of(doppio, model):
    return doppio.json("inspect", model)["outputs"][0]["name"]


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model.onnx", "resnet.onnx"])
def test_an_export_with_its_config_is_its_onnx_file(doppio, tmp_path, write_constant, file):
    write_constant(f"export/{file}", "plain")
    (tmp_path / "export/config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "export/._other.onnx").write_text("what macOS leaves")
    assert output_of(doppio, "export") == output_of(doppio, "export/") == "plain"


def test_a_type_chooses_a_variant(doppio, write_constant):
    for variant, output in [("", "plain"), ("_fp16", "half"), ("_q4f16", "mixed")]:
        write_constant(f"export/onnx/model{variant}.onnx", output)
    assert output_of(doppio, "export") == output_of(doppio, "export:onnx") == "plain"
    assert output_of(doppio, "export:FP16") == output_of(doppio, "export:model_fp16.onnx") == "half"
    assert "the choices are onnx, fp16, q4f16" in doppio.error("inspect", "export:f16")


def test_several_models_are_listed(doppio, write_constant):
    write_constant("zoo/left.onnx", "a")
    write_constant("zoo/right.onnx", "b")
    assert "one of left, right" in doppio.error("inspect", "zoo")
    assert output_of(doppio, "zoo:right") == "b"
