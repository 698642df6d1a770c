"""Each script runs on ONNX Runtime and on doppio.compat, and must see the same."""

import importlib
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

doppio = pytest.importorskip("doppio")
compat = pytest.importorskip("doppio.compat")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CPU = ["CPUExecutionProvider"]


@pytest.fixture
def path(write_model):
    path = write_model("(float[n,3] x) => (float[n,3] y, double[n,3] z) { y = Neg(x) z = Cast<to=11>(x) }")
    model = onnx.load(path)
    model.producer_name, model.model_version = "a test", 3
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    onnx.save(model, path)
    return path


def run_with_options(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(str(path), sess_options=options, providers=CPU)
    return [session.run(names, {"x": X}, ort.RunOptions()) for names in (None, [], ["z"], ["z", "y"])]


def run_bytes_on_lists(ort, path):
    return ort.InferenceSession(path.read_bytes()).run(output_names=["y"], input_feed={"x": [[1, 2, 3]]})


def read_metadata(ort, path):
    session = ort.InferenceSession(path, providers=[(CPU[0], {})])
    meta = session.get_modelmeta()
    return [
        meta.producer_name,
        meta.graph_name,
        meta.version,
        meta.custom_metadata_map,
        session.get_providers(),
    ]


def bind(ort, path):
    session = ort.InferenceSession(path)
    binding, target = session.io_binding(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, target.shape, target.ctypes.data)
    session.run_with_iobinding(binding)
    first = [*binding.copy_outputs_to_cpu(), target.copy()]

    value = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(2 * X))
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    return [*first, value.numpy(), value.shape(), value.device_name(), len(binding.get_outputs())]


def use_values(ort, path):
    session, array = ort.InferenceSession(path), X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(3 * X)
    (result,) = session.run_with_ort_values(["z"], {"x": value})
    facts = [result.data_type(), result.element_type(), result.tensor_size_in_bytes(), result.is_tensor()]
    return [*facts, result.has_value(), result.numpy(), array, session.run(["y"], {"x": value})]


def run_in_background(ort, path):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    options.add_free_dimension_override_by_name("n", 2)
    session = ort.InferenceSession(path, options)
    session.run_async(["y"], {"x": X}, lambda *arguments: results.put(repr(arguments)), "mine")
    return [results.get(timeout=60), session.get_inputs()[0].shape, session._model_path]


def catch_errors(ort, path):
    errors = importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")
    session, options = ort.InferenceSession(path), ort.RunOptions()
    options.terminate = True
    attempts = [
        (errors.NoSuchFile, lambda: ort.InferenceSession("owner/name")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"no model")),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.astype(np.int32)})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.T})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X, "w": X})),
        (errors.InvalidArgument, lambda: session.run(["w"], {"x": X})),
        (errors.Fail, lambda: session.run(None, {"x": X}, options)),
        (ValueError, lambda: session.run(None, {})),
    ]
    for expected, attempt in attempts:
        with pytest.raises(expected):
            attempt()
    return [expected.__name__ for expected, _ in attempts]


def fall_back_to_the_cpu(ort, path):
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        return ort.InferenceSession(path, providers=["TensorrtExecutionProvider"]).get_providers()


@pytest.mark.parametrize(
    "script",
    [
        *(run_with_options, run_bytes_on_lists, read_metadata, bind, use_values),
        *(run_in_background, catch_errors, fall_back_to_the_cpu),
    ],
)
def test_a_script_sees_the_same(script, path):
    assert repr(script(compat, path)) == repr(script(onnxruntime, path))


def test_ports_are_described_alike(write_model):
    graph = """(float16[n,?,2] a, string b, seq(int64[2]) c, optional(bool[1]) d, float8e4m3fn[1] e)
        => (string f) { f = Identity(b) }"""
    ours, theirs = (ort.InferenceSession(write_model(graph)) for ort in (compat, onnxruntime))
    for method in ("get_inputs", "get_outputs"):
        assert [(port.name, port.type, port.shape) for port in getattr(ours, method)()] == [
            (port.name, port.type, port.shape) for port in getattr(theirs, method)()
        ]


def test_an_initialiser_is_listed_and_can_be_given_for_a_run_or_a_session(write_model):
    graph = "(float[2] x, float[2] t, float k) => (float[2] y) { s = Add(x, t) y = Mul(s, k) }"
    path = write_model(graph, weights={"t": np.float32([1, 2])})
    feeds = {"x": np.float32([10, 20]), "k": np.float32([2])}

    def script(ort):
        session, options = ort.InferenceSession(path), ort.SessionOptions()
        weight = ort.OrtValue.ortvalue_from_numpy(np.float32([7, 8]))
        options.add_initializer("t", weight)
        ports = session.get_inputs() + session.get_overridable_initializers()
        results = [session.run(None, feeds | more) for more in ({}, {"t": np.float32([5, 6])}, {})]
        return (
            [(port.name, port.shape) for port in ports],
            results,
            ort.InferenceSession(path, options).run(None, feeds),
        )

    assert repr(script(compat)) == repr(script(onnxruntime))


@pytest.mark.parametrize("where", ["memory", "folder"])
def test_bytes_find_their_external_data(write_model, tmp_path, where):
    weight = np.arange(600, dtype=np.float32)
    path = write_model("(float[600] x) => (float[600] y) { y = Add(x, w) }", weights={"w": weight})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
    data = (tmp_path / "w.bin").read_bytes()
    for ort in (onnxruntime, compat):
        options = ort.SessionOptions()
        if where == "memory":
            options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
        else:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(tmp_path)
            )
        (result,) = ort.InferenceSession(path.read_bytes(), options).run(None, {"x": weight})
        np.testing.assert_array_equal(result, 2 * weight)


def test_maps_are_dicts_and_are_described_alike():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
        g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 9]>(row) }""")

    def script(ort):
        session = ort.InferenceSession(model.SerializeToString())
        types = [port.type for port in session.get_inputs() + session.get_outputs()]
        return types, session.run(None, {"x": {"a": 0.5, "c": 4.0}})

    assert script(compat) == script(onnxruntime)


@pytest.mark.parametrize("threads", [1, 3])
def test_one_buffer_is_both_the_past_and_the_present(threads):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[1,s,128] q, float[1,2,40,16] pk, float[1,2,40,16] pv, int32[1] last, int32 total)
        => (float[1,s,64] y, float[1,2,40,16] k, float[1,2,40,16] v) {
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
                q, "", "", pk, pv, last, total)
        }""")
    tokens = np.random.default_rng(0).standard_normal((1, 14, 128), np.float32)

    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(model.SerializeToString(), options)
        binding, caches, results = session.io_binding(), np.zeros((2, 1, 2, 40, 16), np.float32), []
        for name, cache in zip("kv", caches, strict=True):
            value = ort.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(f"p{name}", value)
            binding.bind_ortvalue_output(name, value)
        for begin, end in [(0, 6), (6, 7), (7, 13), (13, 14)]:
            feeds = {"q": tokens[:, begin:end], "last": np.int32([end - 1]), "total": np.array(end, np.int32)}
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            results.append(binding.copy_outputs_to_cpu()[-1].ravel())
        return np.concatenate([*results, caches.ravel()])

    np.testing.assert_allclose(script(compat), script(onnxruntime), atol=1e-6)


def test_an_unknown_output_and_a_terminated_run_are_errors(path):
    session, options = compat.InferenceSession(path), compat.RunOptions()
    with pytest.raises(doppio.InvalidArgumentError, match='no output "w"'):
        session.run(["w"], {"x": X})
    options.terminate = True
    with pytest.raises(doppio.CancelledError):
        session.run(None, {"x": X}, options)
