"""Each script runs on ONNX Runtime and on doppio.compat, and must see the same."""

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


@pytest.mark.parametrize("script", [run_with_options, run_bytes_on_lists, read_metadata, bind])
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


def test_an_absent_provider_is_passed_over_with_a_warning_or_else_is_an_error(path):
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider is not available"):
        assert (
            compat.InferenceSession(path, providers=["TensorrtExecutionProvider", *CPU]).get_providers()
            == CPU
        )
    with pytest.raises(doppio.DeviceError, match="CPUExecutionProvider"):
        compat.InferenceSession(path, providers=["TensorrtExecutionProvider"])


def test_an_unknown_output_and_a_terminated_run_are_errors(path):
    session, options = compat.InferenceSession(path), compat.RunOptions()
    with pytest.raises(doppio.InvalidArgumentError, match='no output "w"'):
        session.run(["w"], {"x": X})
    options.terminate = True
    with pytest.raises(doppio.CancelledError):
        session.run(None, {"x": X}, options)
