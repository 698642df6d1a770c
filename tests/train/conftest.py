"""Fixtures that train a PyTorch module's export with the command."""

import warnings

import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, doppio):
    if request.param != "cpu" and not doppio.has_device(request.param):
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def export(tmp_path):
    """Writes model.onnx, with the module's own names for its weights, and the samples as x.npy and y.npy."""

    def write(module, x, y, opset=20, **options):
        np.save(tmp_path / "x.npy", x.numpy())
        np.save(tmp_path / "y.npy", y.numpy())
        options = {"do_constant_folding": False, "dynamic_axes": {"x": {0: "batch"}}} | options
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module,
                (x[:2],),
                tmp_path / "model.onnx",
                input_names=["x"],
                opset_version=opset,
                dynamo=False,
                **options,
            )
        module.train()

    return write


@pytest.fixture
def arguments():
    return ["train", "model.onnx", "x.npy", "--targets", "y.npy", "--output", "out.onnx"]


@pytest.fixture
def weights(tmp_path):
    def read(name="out.onnx"):
        model = onnx.load(tmp_path / name)
        onnx.checker.check_model(model)
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    return read
