#!/usr/bin/env python3
"""Writes the fuzzers' first inputs: ONNX's node tests and small random graphs, whole and changed.

Changing bytes rarely gets past protobuf's framing, so the changes here are made to the fields themselves.
"""

import argparse
import contextlib
import io
import json
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("", "differential", "hub")]
import cases
import test_decoder_operators as decoders
import test_ml_nodes as ml
from draft import Draft
from mock_hub import entry_of

from folders import to_proto

INTEGERS = (0, 0, 1, -1, 2, -2, 3, 5, 33, 2**20, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63))
REALS = (0.0, -1.0, 0.5, 1e-40, 1e30, -1e30, float("inf"), float("nan"))
FORM = (
    b'multipart/form-data; boundary="b"\n'
    b"--b\r\nContent-Disposition: form-data; name=model\r\n\r\nm\r\n"
    b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n'
    b"Content-Type: audio/wav\r\n\r\nRIFF\r\n--b--"
)
MOST_BYTES = 4096


def embed_small_inputs(model, values):
    """Makes constants of the inputs that are likely to be sizes and axes, so that changes reach them."""
    for port, value in list(zip(model.graph.input, values, strict=False)):
        if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
            model.graph.input.remove(port)
    return model


def change_attribute(graph, generator):
    node = generator.choice(graph.node)
    if generator.random() < 0.3 or not node.attribute:
        attributes = onnx.defs.get_schema(node.op_type, node.domain).attributes
        name, schema = generator.choice(sorted(attributes.items()))
        node.attribute.insert(0, onnx.AttributeProto(name=name, type=int(schema.type), ints=[1, 1]))
    attribute = generator.choice(node.attribute)
    if attribute.type == attribute.INTS:
        attribute.ints[generator.randrange(len(attribute.ints))] = generator.choice(INTEGERS)
    elif attribute.type == attribute.FLOATS:
        attribute.floats.pop()
    elif attribute.type == attribute.FLOAT:
        attribute.f = generator.choice(REALS)
    else:
        attribute.i = generator.choice(INTEGERS)


def change_constant(graph, generator):
    tensor = generator.choice(graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    if generator.random() < 0.25:
        array = np.resize(array, generator.choice(((), (0,), (1,), (array.size + 1,), (1, *array.shape))))
    else:
        array.flat[generator.randrange(array.size)] = generator.choice(
            INTEGERS if array.dtype.kind == "i" else REALS
        )
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_input(graph, generator):
    tensor = generator.choice(graph.input).type.tensor_type
    kind = generator.randrange(6)
    if kind == 0:
        tensor.elem_type = generator.randint(1, 26)
    elif kind == 1:
        tensor.shape.dim.pop()
    elif kind == 2:
        tensor.shape.dim.add().dim_value = 1
    else:
        generator.choice(tensor.shape.dim).dim_value = generator.choice((0, 0, 1, 2, 7, -1))


def change_every_input(graph, generator):
    """The same change to each input, so that they still suit one another."""
    dtype, size = generator.randint(1, 26), generator.randint(1, 5)
    changes_type = generator.random() < 0.5
    for port in graph.input:
        tensor = port.type.tensor_type
        if changes_type and tensor.elem_type == onnx.TensorProto.FLOAT:
            tensor.elem_type = dtype
        for dim in tensor.shape.dim:
            dim.dim_value *= changes_type or dim.dim_value != size


def change_wiring(graph, generator):
    node = generator.choice(graph.node)
    names = [""] + [value.name for value in (*graph.input, *graph.initializer)]
    if generator.random() < 0.3:
        node.input.append(generator.choice(names))
    else:
        node.input[generator.randrange(len(node.input))] = generator.choice(names)


def mutant(model, generator):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    changes = (change_attribute, change_constant, change_input, change_every_input, change_wiring)
    for change in generator.choices(changes, weights=(3, 3, 3, 2, 1), k=generator.choice((1, 1, 2, 3))):
        # A change that does not apply to this graph fails in one of these ways.
        with contextlib.suppress(
            IndexError, ValueError, OverflowError, TypeError, RuntimeError, onnx.defs.SchemaError
        ):
            change(copy.graph, generator)
    return copy


def random_graphs(count):
    for seed in range(count):
        draft = Draft(seed)
        yield draft.finish(cases.KINDS[seed % len(cases.KINDS)](draft)[0])[0]


def classical_and_contrib_graphs():
    """The node tests have few of ai.onnx.ml's operators, and none of com.microsoft's."""
    vectors = {"kernel_type": "RBF", "kernel_params": [1.0, 0.0, 3.0], "support_vectors": [0.5] * 12}
    pairs = {"coefficients": [1.0] * 6, "rho": [0.0] * 3, "prob_a": [-1.0] * 3, "prob_b": [0.0] * 3}
    labels = {"classlabels_int64s": [1, 2, 3]}

    def tree_classifier(g):
        trees = ml.forest(g, "class", ml.MODES, 3, 2, 2)
        return g.ops(ml.ML + "TreeEnsembleClassifier", 2, ml.odd_rows(g, 9), **trees, **labels)

    def support_vectors(g):
        classes = {"vectors_per_class": [1] * 3, "classlabels_ints": [1, 2, 3]}
        return g.ops(ml.ML + "SVMClassifier", 2, ml.odd_rows(g, 2), **vectors, **pairs, **classes)

    makers = [
        tree_classifier,
        support_vectors,
        lambda g: [
            g.op(
                ml.ML + "TreeEnsembleRegressor",
                ml.odd_rows(g, 9),
                **ml.forest(g, "target", count=2),
                n_targets=1,
            )
        ],
        lambda g: [decoders.quantized_experts(g, 2, 2, 0, True, activation_type="silu")],
        lambda g: decoders.group_query(g, (1, 4, [1]), 8, local_window_size=2, sliding_window_cache=1),
        lambda g: decoders.group_query(g, (9, 4, [13]), 8, sinks=True),
        *(lambda g, c=case: [g.op(c[0], g.input(c[1]), **c[2])] for case in ml.ONE_INPUT),
    ]
    for make in makers:
        draft = Draft(0)
        model, (inputs, _) = draft.finish(make(draft))
        yield embed_small_inputs(model, inputs)
    yield ml.one_node("ZipMap", onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2, 3]), **labels)


def map_files():
    values = numpy_helper.from_list([np.array(value, np.float32) for value in (1, 2)])
    for proto in (
        onnx.MapProto(key_type=onnx.TensorProto.INT64, keys=[3, -1], values=values),
        onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=[b"a", b""], values=values),
    ):
        yield proto.SerializeToString()
        yield onnx.SequenceProto(elem_type=onnx.SequenceProto.MAP, map_values=[proto] * 2).SerializeToString()


def npy_files():
    for dtype in ("<f4", ">f8", "<f2", "|b1", ">i2", "<u8", "<c8", "<U3", "|S2"):
        for shape in ((), (0,), (2, 3), (2, 1, 2)):
            for version in ((1, 0), (2, 0), (3, 0)):
                stream = io.BytesIO()
                np.lib.format.write_array(stream, np.ones(shape, dtype, "CF"[version[0] % 2]), version)
                yield stream.getvalue()


def npz_files():
    for save in (np.savez, np.savez_compressed):
        for array in (np.eye(3, dtype="<f4"), np.eye(3, dtype=">i2").T, np.array(["text"])):
            stream = io.BytesIO()
            save(stream, array)
            yield stream.getvalue()


def hub_answers():
    """As tests/fuzz/hub.cc takes them."""
    weights = onnx.TensorProto(name="w", external_data=[{"key": "location", "value": "data"}])
    model = onnx.ModelProto(graph=onnx.GraphProto(initializer=[weights])).SerializeToString()
    repositories = [
        (["model.onnx", "data", "onnx/model_q4.onnx", "tokenizer.json"], "", model),
        (["model.safetensors.index.json", "a.safetensors"], "", b'{"weight_map": {"w": "a.safetensors"}}'),
        (["modules.json", "0_Text/model.safetensors", "0_Text/vocab.txt"], "", b'[{"path": "0_Text"}]'),
        (["t-Q8_0-00001-of-00002.gguf", "t-Q8_0-00002-of-00002.gguf", "mmproj.gguf"], ":q8_0", b""),
        (["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"], ":onnx", b""),
        (["adapter_config.json", "adapter_model.safetensors"], "", b""),
    ]
    for names, kind, contents in repositories:
        page = [entry_of(name, contents) for name in names]
        record = {"format_version": 1, "files": {name: {"size": 1, "blob_id": "0" * 40} for name in names}}
        for answer in (page, record):
            yield f"{json.dumps(answer)}\facme/tiny{kind}\f".encode() + contents
    yield json.dumps({"sha": "0" * 40}).encode()
    yield b'</api/models/acme/tiny/tree/main?cursor=1>; rel="next"'


def requests():
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
    function, call = {"name": "f", "parameters": schema}, {"name": "f", "arguments": "{}"}
    tools, user = [{"type": "function", "function": function}], {"role": "user", "content": "a"}
    reply = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": call}]}
    history = [user, reply, {"role": "tool", "content": "b"}]
    items = [
        {"type": "function_call", "call_id": "1", **call},
        {"type": "function_call_output", "output": "b"},
    ]
    use = [
        {"type": "thinking", "thinking": "", "signature": "doppio:YQ=="},
        {"type": "tool_use", "id": "1", "name": "f"},
    ]
    blocks = [
        user,
        {"role": "assistant", "content": use},
        user | {"content": [{"type": "tool_result", "tool_use_id": "1"}]},
    ]
    scores, options = {"logprobs": True, "top_logprobs": 2}, {"options": {"num_predict": 4, "stop": ["a"]}}
    generating = {
        "/v1/chat/completions": {"messages": history, "tools": tools, "tool_choice": "required", "n": 2}
        | scores,
        "/v1/completions": {
            "prompt": ["a", "b"],
            "echo": True,
            "logprobs": 1,
            "logit_bias": {"5": -100},
            "guided_regex": "a+",
        },
        "/v1/responses": {
            "input": [user, *items],
            "tools": [function],
            "text": {"format": {"schema": schema}},
        },
        "/v1/messages": {
            "messages": blocks,
            "max_tokens": 4,
            "thinking": {"type": "enabled", "budget_tokens": 2},
        },
        "/api/chat": {"messages": history, "tools": tools, "think": "low", "keep_alive": "1h3.5ms"} | options,
        "/api/generate": {"prompt": "a", "context": [257, 97, 258, 98], "format": "json"} | options | scores,
    }
    bodies = [
        (path, body | {"stream": stream}) for path, body in generating.items() for stream in (False, True)
    ]
    bodies += [("/tokenize", {"content": "é", "with_pieces": True}), ("/detokenize", {"tokens": [1, 2]})]
    bodies += [
        ("/api/embed", {"model": "embed", "input": ["a"], "dimensions": 2}),
        ("/api/show", {"model": "chat"}),
    ]
    bodies += [("/v1/rerank", {"model": "rank", "query": "a", "documents": ["b", {"text": "c"}], "top_n": 1})]
    return [f"{path}\n{json.dumps(body)}".encode() for path, body in bodies]


def write_all(folder, files, most_bytes=MOST_BYTES):
    folder.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(sorted(set(files))):
        if len(content) <= most_bytes:
            (folder / f"seed_{index}").write_bytes(content)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mutants", type=int, default=5, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    generator = random.Random(arguments.seed)

    tests = [case for case in load_model_tests(kind="node") if "expanded" not in case.name]
    values = [
        to_proto(value, port).SerializeToString()
        for case in tests
        for value, port in zip(case.data_sets[0][0][:1], case.model.graph.input, strict=False)
    ]
    models = [embed_small_inputs(case.model, case.data_sets[0][0]) for case in tests]
    models += [model for model in random_graphs(600) if model.ByteSize() <= 8 * MOST_BYTES]
    models += classical_and_contrib_graphs()
    models += [mutant(model, generator) for model in models for _ in range(arguments.mutants)]
    write_all(arguments.folder / "model", (model.SerializeToString() for model in models), 8 * MOST_BYTES)
    write_all(arguments.folder / "npy", [*npy_files(), *npz_files()])
    write_all(arguments.folder / "hub", hub_answers())
    write_all(arguments.folder / "pb", [*values, *map_files()])
    write_all(arguments.folder / "data_url", [b"data:image/png;base64,iVBORw0K\r\nGgo="])
    write_all(arguments.folder / "form", [FORM])
    write_all(arguments.folder / "request", requests())


if __name__ == "__main__":
    main()
