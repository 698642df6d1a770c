"""Smaller forms of the exported models, written by ONNX Runtime's own tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from .recipe import Feeds, Job, Recipe, read_data_sets

Converter = Callable[[Path, Path, list[Feeds]], None]


class Calibration:
    def __init__(self, data_sets: list[Feeds]) -> None:
        self.remaining = iter(data_sets)

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


def static(form: QuantFormat, operators: list[str] | None, source: Path, to: Path, data: list[Feeds]) -> None:
    quantization.quantize_static(
        source,
        to,
        Calibration(data),
        quant_format=form,
        op_types_to_quantize=operators,
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


def dynamic(weights: QuantType, source: Path, to: Path, _: list[Feeds]) -> None:
    quantization.quantize_dynamic(source, to, weight_type=weights)


def four_bits(source: Path, to: Path, _: list[Feeds]) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, to)


def half_precision(source: Path, to: Path, _: list[Feeds]) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(to))


def convert(source: str, converter: Converter, job: Job) -> list[Feeds]:
    folder = job.require(source)
    data_sets = read_data_sets(folder)
    converter(folder / "model.onnx", job.model, data_sets)
    return data_sets


def recipe(source: str, form: str, converter: Converter) -> Recipe:
    name = f"{source.partition('-')[0]}-{form}"
    return Recipe(name, "quantized", f"{source} in {form} form", partial(convert, source, converter))


def integer_forms(source: str, operators: list[str] | None, dynamic_weights: QuantType) -> list[Recipe]:
    return [
        recipe(source, "qdq", partial(static, QuantFormat.QDQ, operators)),
        recipe(source, "qoperator", partial(static, QuantFormat.QOperator, operators)),
        recipe(source, "dynamic", partial(dynamic, dynamic_weights)),
    ]


RECIPES = [
    *integer_forms("resnet50", None, QuantType.QUInt8),
    *integer_forms("mobilenetv2", None, QuantType.QUInt8),
    # Only the products: 8 bits cannot hold an additive attention mask beside the scores.
    *integer_forms("bert_base-script17", ["MatMul", "Gemm"], QuantType.QInt8),
    recipe("minilm-hub", "uint8", partial(dynamic, QuantType.QUInt8)),
    recipe("minilm-hub", "q4", four_bits),
    recipe("minilm-hub", "fp16", half_precision),
]
