"""libonnxruntime.so against the real header and library, which are under ONNXRUNTIME_PREFIX."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

NOT_IMPLEMENTED = 9
INVALID_ARGUMENT = 2
SLOT_COUNT = 640

GRAPHS = {
    "affine": """(float[batch,2] x, float[2] bias) => (float[batch,2] y, float[batch,2] negated)
        <float[2] bias = {10, 20}> { y = Add(x, bias) negated = Neg(x) }""",
    "words": "(string[n] x) => (string[m] y) { y = Concat<axis=0>(x, x) }",
    "lists": """(seq(float) items) => (seq(float) longer) <int64 zero = {0}> {
        first = SequenceAt(items, zero) longer = SequenceInsert(items, first) }""",
    "vectorizer": """(map(string, float) x) => (float[1,3] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary=["pear", "fig", "apple"]>(x) }""",
    "optional": """(optional(float[2,2]) x) => (float[2,2] y, optional(float[2]) none) {
        y = OptionalGetElement(x) none = Optional<type=float[2]>() }""",
    "endless": """(float[2,2] x) => (float[2,2] y) <int64 many = {1000000000000}, bool yes = {1}> {
        y = Loop<body=turn (int64 i, bool go, float[2,2] a) => (bool again, float[2,2] b) {
            again = Identity(go) b = Neg(a) }>(many, yes, x) }""",
    "external/model": "(float[2,2] x) => (float[2,2] y) { y = Mul(x, w) }",
}


@pytest.fixture(scope="module")
def real_prefix(source_dir):
    prefix = Path(os.environ.get("ONNXRUNTIME_PREFIX", source_dir / ".venv/onnxruntime")).resolve()
    if not (prefix / "include/onnxruntime").is_dir():
        pytest.skip("ONNXRUNTIME_PREFIX names no installation of ONNX Runtime's headers and library")
    return prefix


@pytest.fixture(scope="module")
def header(real_prefix):
    return next(real_prefix.glob("include/**/onnxruntime_c_api.h"))


@pytest.fixture(scope="module")
def entries(source_dir):
    """Our names in the table's order, each with whether it returns a status."""
    text = (source_dir / "src/onnxruntime/entry_names.cc").read_text()
    return {name: not mark for mark, name in re.findall(r'"(-?)(\w+)",', text)}


@pytest.fixture(scope="module")
def named_in_code(source_dir):
    files = [file for file in source_dir.glob("src/onnxruntime/*.cc") if file.name != "entry_names.cc"]
    return {name for file in files for name in re.findall(r'"([A-Z][a-z]+[A-Z]\w+|Run)"', file.read_text())}


class Api:
    """The table, called by name or by number."""

    def __init__(self, path, entries):
        get_base = ctypes.CDLL(str(path)).OrtGetApiBase
        get_base.restype = ctypes.POINTER(ctypes.c_void_p)
        self.get_api = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(get_base()[0])
        self.version = ctypes.CFUNCTYPE(ctypes.c_char_p)(get_base()[1])()
        self.names = list(entries)

    def __call__(self, entry, *arguments):
        slot = self.names.index(entry) if isinstance(entry, str) else entry
        signature = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
        return signature(self.get_api(1)[slot])(*arguments)

    def failure(self, entry, *arguments):
        status = self(entry, *arguments)
        assert status, f"{entry} succeeded"
        message = ctypes.string_at(self("GetErrorMessage", status)).decode()
        code = self("GetErrorCode", status) & 0xFFFFFFFF
        self("ReleaseStatus", status)
        return code, message


@pytest.fixture(scope="module")
def api(library, entries):
    return Api(library, entries)


def write_classifier(path):
    skl2onnx = pytest.importorskip("skl2onnx")
    trees = pytest.importorskip("sklearn.tree")
    rows = np.array([[1, 2], [1, 2], [3, 4], [5, 0]], "f")
    tree = trees.DecisionTreeClassifier(random_state=0).fit(rows, ["tea", "coffee", "tea", "milk"])
    types = [("x", skl2onnx.common.data_types.FloatTensorType([None, 2]))]
    onnx.save(skl2onnx.to_onnx(tree, initial_types=types, target_opset=18), path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "external").mkdir()
    (folder / "malformed.onnx").write_bytes(b"\xff" * 9)
    for name, graph in GRAPHS.items():
        preamble = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>'
        model = onnx.parser.parse_model(f"{preamble} tour {graph}")
        if name == "affine":
            model.producer_name, model.domain, model.model_version = "tests", "org.example", 7
            model.doc_string, model.graph.doc_string = "The model.", "The graph."
            onnx.helper.set_model_props(model, {"voice": "low", "rate": "22050"})
        if name.startswith("external"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2, 2), 3, "f"), "w"))
            onnx.external_data_helper.convert_model_to_external_data(model, True, "weights.bin", 0)
        onnx.save(model, folder / f"{name}.onnx")
    return folder


@pytest.fixture(scope="module")
def tour(library, real_prefix, header, models):
    """Runs a part of a program that was linked with the real library: on ours, or on that."""
    source, program, real = Path(__file__).with_name("c_api_tour.cc"), models / "tour", real_prefix / "lib"
    # The real library's own dependencies are not ours to resolve.
    link = [real / "libonnxruntime.so", "-Wl,--allow-shlib-undefined", "-pthread"]
    subprocess.run(["c++", "-std=c++17", "-isystem", header.parent, source, *link, "-o", program], check=True)

    def run(part, *, is_real=False, status=0):
        variables = os.environ | {"LD_LIBRARY_PATH": f"{real if is_real else library.parent}"}
        if inherited := os.environ.get("LD_LIBRARY_PATH"):
            variables["LD_LIBRARY_PATH"] += f":{inherited}"
        result = subprocess.run(
            [program, part],
            cwd=models,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
        )
        assert result.returncode == status, result.stdout + result.stderr
        # The version comes first, so the loader gave no warning.
        assert result.stderr.startswith("1.32.0+doppio\n") != is_real
        return result

    return run


def test_every_slot_is_where_the_real_header_has_it(header, entries):
    text = subprocess.run(
        ["cc", "-E", "-P", "-xc", header], capture_output=True, text=True, check=True
    ).stdout
    members = text.split("struct OrtApi {")[1].split("};")[0].split(";")[:-1]
    found = [re.match(r"(.*?)\(\s*\*\s*(\w+)\)", member, re.DOTALL) for member in members]
    real = [(match[2], "OrtStatus" in match[1]) for match in found]
    assert len(real) > 380
    assert list(entries.items())[: len(real)] == real[: len(entries)]


def test_every_entry_that_the_code_adds_has_a_slot(entries, named_in_code):
    others = {"CudaPinned", "XnnpackExecutionProvider"}
    assert named_in_code - others <= set(entries)


def test_other_entries_are_refused_by_name_or_return_nothing(api, entries, named_in_code):
    others = [name for name in entries if name not in named_in_code]
    assert {"KernelContext_GetInput", "GetTrainingApi"} <= set(others)
    for name in others:
        if entries[name]:
            code, message = api.failure(name)
            assert (code, message.split()[0]) == (NOT_IMPLEMENTED, name)
        else:
            assert api(name) is None


def test_slots_of_later_versions_are_refused_by_number(api, entries):
    assert api.get_api(99)[0] == api.get_api(1)[0]
    for slot in range(len(entries), SLOT_COUNT):
        code, message = api.failure(slot)
        assert code == NOT_IMPLEMENTED
        assert message.startswith(f"entry {slot} ")


@pytest.mark.parametrize("entry", ["Run", "CreateSession", "GetTensorMutableData", "BindInput", "GetValue"])
def test_null_arguments_are_an_error(api, entry):
    assert api.failure(entry, *[None] * 8) == (INVALID_ARGUMENT, "an argument that is required is null")


def test_it_says_that_it_is_doppio(api, doppio):
    assert api.version == b"1.32.0+doppio"
    assert f"doppio {doppio.json('info')['version']}," in ctypes.string_at(api("GetBuildInfoString")).decode()


def test_it_exports_three_functions_with_no_version(library):
    table = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    names = {line.split()[2] for line in table.stdout.splitlines() if line.split()[1] != "A"}
    providers = {f"OrtSessionOptionsAppendExecutionProvider_{name}" for name in ("CPU", "CUDA")}
    assert {name for name in names if not name.startswith(("__", "_e"))} == {"OrtGetApiBase", *providers}


@pytest.mark.parametrize(
    "part",
    [
        "sessions",
        "weights",
        "metadata",
        "tensors",
        "memory",
        "strings",
        "containers",
        "binding",
        "runs",
        "errors",
    ],
)
def test_a_program_sees_what_it_sees_on_the_real_library(tour, models, part):
    if part == "containers":
        write_classifier(models / "classifier.onnx")
    expected = tour(part, is_real=True).stdout.splitlines()
    assert expected
    assert tour(part).stdout.splitlines() == expected


def test_settings_that_would_write_a_file_are_refused(tour):
    result = tour("writing")
    assert result.stdout.count(f"fails with {NOT_IMPLEMENTED}") == 3
    assert all(name in result.stderr for name in ("EnableProfiling", "SetOptimized", "ep.context_enable"))


def test_an_unknown_weight_and_a_missing_input_are_named(tour):
    result = tour("stricter")
    assert result.stdout.count(f"fails with {INVALID_ARGUMENT}") == 2
    assert 'no weight "absent"' in result.stderr
    assert 'input "x"' in result.stderr


def test_xnnpack_is_a_provider_if_it_was_built(tour, doppio):
    if doppio.json("info")["use"]["xnnpack"]:
        assert tour("xnnpack").stdout.strip() in tour("sessions", is_real=True).stdout.splitlines()[-1]
    else:
        assert "USE_XNNPACK" in tour("xnnpack", status=1).stderr


def test_cuda_gives_what_the_real_library_does_on_the_cpu(tour, doppio):
    if not doppio.has_device("cuda"):
        pytest.skip("there is no GPU")
    assert tour("cuda").stdout == tour("cuda_on_cpu", is_real=True).stdout


def test_cuda_without_a_gpu_is_an_error(tour, doppio):
    if doppio.has_device("cuda"):
        pytest.skip("there is a GPU")
    assert "cuda" in tour("cuda", status=1).stderr.lower()
    assert tour("cuda_on_cpu").stdout == tour("cuda_on_cpu", is_real=True).stdout
