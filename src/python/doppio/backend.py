"""doppio as an `onnx.backend`. This module needs the package onnx."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import machine
from .errors import InvalidArgumentError
from .model import Model, load


def _device_name(device: str) -> str:
    """ONNX says "CPU", "CUDA" and "CUDA:1"."""
    name = device.lower()
    return "cpu" if name.startswith("cpu:") else name


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs: Any = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a mapping, or one array. The result takes names too."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self.model.inputs):
                raise InvalidArgumentError(
                    f"the model has {len(self.model.inputs)} inputs, not {len(values)}"
                )
            inputs = {port.name: value for port, value in zip(self.model.inputs, values, strict=False)}
        results = self.model.run(inputs, **options)
        outputs: tuple[Any, ...] = self._outputs(*(results[port.name] for port in self.model.outputs))
        return outputs


class Backend(base.Backend):
    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | bytes | str | os.PathLike[str], device: str = "CPU", **options: Any
    ) -> Prepared:
        """Further options are `doppio.load`'s."""
        # ONNX's test runner passes a test's tolerances on.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return Prepared(load(source, device=_device_name(device), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, or at the newest. The outputs' types are inferred."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": options.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = _device_name(device)
        return name == "cpu" or any(
            each.is_available and name in (each.name, each.name.partition(":")[0])
            for each in machine.devices()
        )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
