"""What ONNX Runtime's optimiser and quantisers write gives the results that it gives there."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")
pytest.importorskip("onnx_ir")

import onnx
import onnxruntime
from draft import Draft, make_model, run_peer
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import matmul_bnb4_quantizer, matmul_nbits_quantizer

QuantType = quantization.QuantType


def convolutional(g):
    def conv(x, channels, size, group=1):
        weight = g.normal((channels, x.shape[1] // group, size, size), (x.shape[1] / group * size**2) ** -0.5)
        return g.op("Conv", x, weight, g.normal(channels, 0.2), pads=[size // 2] * 4, group=group)

    x = g.op("Relu", conv(g.input(g.normal((2, 3, 12, 12))), 32, 3))
    x = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.op("BatchNormalization", conv(x, 32, 3, 32), *(0.5 + np.abs(g.normal((4, 32), 0.3))))
    x = g.op("Add", x, conv(g.op("Clip", y, 0.0, 6.0), 32, 1))
    x = g.op("Mul", x, g.op("Sigmoid", conv(g.op("GlobalAveragePool", x), 32, 1)))
    x = g.op("Concat", x, g.op("LeakyRelu", conv(x, 16, 3)), axis=1)
    x = g.op("Resize", x, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
    x = g.op("Flatten", g.op("AveragePool", x, kernel_shape=[6, 6], strides=[6, 6]))
    return g.op("Relu", g.op("Gemm", x, g.normal((10, 192), 0.1), g.normal(10), transB=1))


def transformer(g):
    def linear(x, width):
        return g.op("Add", g.op("MatMul", x, g.normal((x.shape[-1], width), 0.1)), g.normal(width, 0.1))

    def norm(x):
        return g.op("LayerNormalization", x, 1 + g.normal(64, 0.1), g.normal(64, 0.1))

    def heads(x, order):
        return g.op("Transpose", g.op("Reshape", linear(x, 64), [0, 0, 4, 16]), perm=order)

    x = g.op("Gather", g.normal((50, 64)), g.input(g.random.integers(0, 50, (2, 7))))
    x = norm(g.op("Add", x, g.normal((7, 64))))
    scores = g.op("Div", g.op("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), 4.0)
    y = g.op("MatMul", g.op("Softmax", scores), heads(x, [0, 2, 1, 3]))
    x = norm(g.op("Add", x, linear(g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, 64]), 64)))
    y = linear(x, 128)
    y = g.op("Mul", g.op("Mul", y, g.op("Add", g.op("Erf", g.op("Div", y, 2**0.5)), 1.0)), 0.5)
    y = linear(y, 64)
    return norm(g.op("Add", x, g.op("Mul", y, g.op("Sigmoid", y))))


def write(network, path):
    """Saves the network, and gives its inputs."""
    g = Draft(0, opset=21)
    y = network(g)
    constants = [numpy_helper.from_array(c.data, c.name) for c in g.constants]
    onnx.save(
        make_model(g.nodes, [x.info(x.shape) for x in g.inputs], [y.info(y.shape)], constants, 21), path
    )
    return {x.name: x.data for x in g.inputs}


def optimized(path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, "ORT_" + level)
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    options.log_severity_level = 4
    onnxruntime.InferenceSession(path, options)
    return onnx.load(options.optimized_model_filepath)


def static(form, activations=QuantType.QUInt8):
    def quantize(path, feeds):
        class Reader(quantization.CalibrationDataReader):
            samples = iter([feeds])

            def get_next(self):
                return next(self.samples, None)

        options = {"activation_type": activations, "per_channel": True, "reduce_range": True}
        quantization.quantize_static(path, path, Reader(), quantization.QuantFormat[form], **options)

    return quantize


def dynamic(path, _):
    quantization.quantize_dynamic(path, path, weight_type=QuantType.QUInt8, reduce_range=True)


def weights_only(make):
    def quantize(path, _):
        quantizer = make(onnx.load(path))
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return quantize


def n_bits(**options):
    return weights_only(lambda m: matmul_nbits_quantizer.MatMulNBitsQuantizer(m, block_size=32, **options))


# Where activations are rounded to 8 bits, a tie that falls the other way moves the result by some steps.
ROUNDED = 1 / 32
QUANTIZERS = {
    "none": (lambda *_: None, 1e-4),
    "dynamic": (dynamic, ROUNDED),
    "operators": (static("QOperator"), ROUNDED),
    "qdq": (static("QDQ"), ROUNDED),
    "qdq_signed": (static("QDQ", QuantType.QInt8), ROUNDED),
    "qdq_16_bits": (static("QDQ", QuantType.QUInt16), ROUNDED / 32),
    "4_bits": (n_bits(op_types_to_quantize=("MatMul", "Gather")), 1e-4),
    "4_bits_qdq": (n_bits(quant_format=quantization.QuantFormat.QDQ), 1e-4),
    "8_bits": (n_bits(bits=8, is_symmetric=True), 1e-4),
    "bitsandbytes": (weights_only(lambda m: matmul_bnb4_quantizer.MatMulBnb4Quantizer(m, 1, 32)), 1e-4),
}


@pytest.mark.parametrize("level", ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"])
@pytest.mark.parametrize(
    ("network", "quantizer"),
    [
        *((convolutional, name) for name in list(QUANTIZERS)[:6]),
        *((transformer, name) for name in QUANTIZERS),
    ],
)
def test_quantized_and_optimized_models(doppio, gives, tmp_path, network, quantizer, level):
    feeds = write(network, tmp_path / "m.onnx")
    quantize, tolerance = QUANTIZERS[quantizer]
    quantize(tmp_path / "m.onnx", feeds)
    model = optimized(tmp_path / "m.onnx", level)
    if any(node.domain == "com.microsoft.nchwc" for node in model.graph.node):
        assert "save it at ORT_ENABLE_EXTENDED" in doppio.error("run", "optimized.onnx")
        return
    if any(a.name == "accuracy_level" and a.i == 4 for node in model.graph.node for a in node.attribute):
        tolerance = ROUNDED
    gives(model, list(feeds.values()), run_peer(model, feeds), tolerance)
