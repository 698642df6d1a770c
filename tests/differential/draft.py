"""A random graph under construction. Each node is run as it is added, so every value is known."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

OPSET = 23
IR_VERSION = 11
REFUSALS = (
    peer_errors.Fail,
    peer_errors.InvalidArgument,
    peer_errors.InvalidGraph,
    peer_errors.NotImplemented,
    peer_errors.RuntimeException,
)


class RefusedError(Exception):
    """ONNX Runtime does not take the node, so there is nothing to compare with."""


@dataclass(eq=False)
class Value:
    name: str
    data: np.ndarray

    @property
    def shape(self):
        return self.data.shape

    @property
    def rank(self):
        return self.data.ndim

    def info(self, shape=None):
        return helper.make_tensor_value_info(
            self.name, helper.np_dtype_to_tensor_dtype(self.data.dtype), shape
        )


def make_model(nodes, inputs, outputs, initializers=(), opset=OPSET):
    graph = helper.make_graph(nodes, "case", inputs, outputs, list(initializers))
    versions = {"": opset, "com.microsoft": 1}
    if any(node.domain == "ai.onnx.ml" for node in nodes):
        versions["ai.onnx.ml"] = 5 if any(node.op_type == "TreeEnsemble" for node in nodes) else 4
    opsets = [helper.make_opsetid(*version) for version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def run_peer(model, feeds):
    """ONNX Runtime's outputs, with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except REFUSALS as error:
        raise RefusedError(str(error)) from error


class Draft:
    def __init__(self, seed, opset=OPSET):
        self.random = np.random.default_rng(seed)
        self.opset = opset
        self.nodes = []
        self.inputs = []
        self.constants = []
        self.results = []
        self.serial = 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def normal(self, shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def named(self, data):
        self.serial += 1
        return Value(f"v{self.serial}", np.asarray(data))

    def input(self, data):
        self.inputs.append(self.named(data))
        return self.inputs[-1]

    def constant(self, data):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(data)
        is_plain_float = array.dtype == np.float64 and not isinstance(data, np.ndarray)
        self.constants.append(self.named(array.astype(np.float32) if is_plain_float else array))
        return self.constants[-1]

    def weight(self, shape, scale=1.0):
        """Usually a constant, but sometimes an input, which no pass may treat as one."""
        return (self.input if self.chance(0.05) else self.constant)(self.normal(shape, scale))

    def ops(self, op, count, *operands, **attributes):
        """Adds a node with `count` outputs. An operand is a value, None, or the data of a constant."""
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        outputs = [self.named(0) for _ in range(count)]
        domain, _, name = op.rpartition(".")
        names = [x.name if x else "" for x in inputs]
        node = helper.make_node(name, names, [y.name for y in outputs], domain=domain, **attributes)

        read = {x.name: x for x in inputs if x}
        infos = [onnx.ValueInfoProto(name=y.name) for y in outputs]
        model = make_model([node], [x.info() for x in read.values()], infos, opset=self.opset)
        for output, data in zip(outputs, run_peer(model, {n: x.data for n, x in read.items()}), strict=True):
            output.data = data
        self.nodes.append(node)
        self.results += outputs
        return outputs

    def op(self, op, *operands, **attributes):
        return self.ops(op, 1, *operands, **attributes)[0]

    def replace_last(self, op, inputs, **attributes):
        """Makes the last node one that must give the same results, for which there is no peer."""
        node = self.nodes[-1]
        node.domain, _, node.op_type = op.rpartition(".")
        node.input[:] = [x.name if x else "" for x in inputs]
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())

    def aside(self, compute):
        """The data of the value that `compute` returns, whose nodes stay out of the graph."""
        marks = len(self.nodes), len(self.results), len(self.constants)
        data = compute().data
        del self.nodes[marks[0] :], self.results[marks[1] :], self.constants[marks[2] :]
        return data

    def finish(self, outputs):
        """The model, and its one data set. Sizes are declared fixed, or dynamic, at random."""
        dynamic_share = self.pick(0, 0, 0.4, 1)
        inputs = [
            x.info(
                [f"{x.name}_{axis}" if self.chance(dynamic_share) else n for axis, n in enumerate(x.shape)]
            )
            for x in self.inputs
        ]
        read = {name for node in self.nodes for name in node.input}
        initializers = [numpy_helper.from_array(c.data, c.name) for c in self.constants if c.name in read]
        model = make_model(self.nodes, inputs, [y.info() for y in outputs], initializers, self.opset)
        return model, ([x.data for x in self.inputs], [y.data for y in outputs])
