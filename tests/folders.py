"""Writes ONNX test-data folders, the form that `doppio verify` reads."""

from pathlib import Path

import onnx
from onnx import numpy_helper


def to_proto(value, info):
    if isinstance(value, onnx.TensorProto):
        return value
    if info.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, info.name)
    if info.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, info.name)
    return numpy_helper.from_array(value, info.name)


def write_case(folder: Path, model: onnx.ModelProto, data_sets) -> None:
    """`data_sets` holds pairs of inputs and expected outputs, each in the graph's order."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for kind, values, infos in (
            ("input", inputs, model.graph.input),
            ("output", outputs, model.graph.output),
        ):
            for index, (value, info) in enumerate(zip(values, infos, strict=False)):
                (data / f"{kind}_{index}.pb").write_bytes(to_proto(value, info).SerializeToString())
