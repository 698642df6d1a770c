"""doppio build, and how models find, use and outlive their engines."""

import os
import resource
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from engine_sections import sections_of
from onnx import TensorProto, helper, numpy_helper

PIXELS = np.random.default_rng(1).standard_normal((3, 16, 12, 12), np.float32)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DOPPIO_SYSTEM_ENGINE_DIR", str(tmp_path / "system"))
    monkeypatch.delenv("DOPPIO_ENGINE_DIR", raising=False)
    monkeypatch.delenv("DOPPIO_ONNX_DIR", raising=False)
    np.save(tmp_path / "x.npy", PIXELS)


def write_model(path, nudge=0.0, external=False, input_name="x"):
    """A convolution with a batch norm to fold, a branch, and a product."""
    random = np.random.default_rng(0)
    shapes = {"w": (32, 16, 3, 3), "scale": (32,), "shift": (32,), "head": (32, 40)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights["head"][5, 7] += nudge
    weights["variance"] = np.full(32, 2, np.float32)

    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, ["flat"], [op])], op, [], [result])

    nodes = [
        helper.make_node("Conv", [input_name, "w"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("BatchNormalization", ["c", "scale", "shift", "shift", "variance"], ["n"]),
        helper.make_node("ReduceMax", ["n"], ["flat"], axes=[2, 3], keepdims=0),
        helper.make_node("ReduceMax", ["flat"], ["peak"], keepdims=0),
        helper.make_node("Cast", ["peak"], ["any"], to=TensorProto.BOOL),
        helper.make_node("If", ["any"], ["chosen"], then_branch=branch("Relu"), else_branch=branch("Neg")),
        helper.make_node("MatMul", ["chosen", "head"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["batch", 16, 12, 12])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 40])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("weights.bin").unlink(missing_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return onnxruntime.InferenceSession(path).run(None, {input_name: PIXELS})[0]


def check_run(doppio, path, expected, *flags, **options):
    """Returns the notices."""
    result = doppio("run", path, doppio.cwd / "x.npy", "--output-dir", doppio.cwd, *flags, **options)
    np.testing.assert_allclose(np.load(doppio.cwd / "y.npy"), expected, atol=1e-5 * np.abs(expected).max())
    return result.stderr


def engine_of(doppio, path, *flags, **options):
    return doppio.json("bench", path, "--runs", 1, *flags, **options)["engine"]


@pytest.fixture
def built(doppio, tmp_path):
    expected = write_model(tmp_path / "net/model.onnx", external=True)
    return Path(doppio.json("build", "net/model.onnx")["path"]), expected


def test_an_engine_is_named_for_its_machine_and_found_again(doppio, tmp_path, built):
    engine, expected = built
    assert (
        engine == tmp_path / "cache/doppio/engines" / doppio.json("info")["cpu"]["isa"] / "net/model.engine"
    )
    assert engine_of(doppio, "net/model.onnx") == str(engine)
    assert check_run(doppio, "net/model.onnx", expected) == ""
    for flags in (["--no-engine"], ["--reference"], ["--precision", "fp32"], ["--engine-dir", "other"]):
        assert engine_of(doppio, "net/model.onnx", *flags) is None


def test_an_engine_runs_without_its_model_and_holds_its_files_whole(doppio, tmp_path, built):
    engine, expected = built
    data = engine.read_bytes()
    for section, file in (("model", "model.onnx"), ("data:weights.bin", "weights.bin")):
        offset, size = sections_of(data)[section]
        assert data[offset : offset + size] == (tmp_path / "net" / file).read_bytes()

    described = doppio.json("inspect", "net/model.onnx", "--no-engine")
    shutil.rmtree(tmp_path / "net")
    assert check_run(doppio, engine, expected) == check_run(doppio, engine, expected, "--reference") == ""
    assert doppio.json("inspect", engine) == described | {"engine": str(engine)}


@pytest.mark.parametrize("external", [False, True])
def test_models_that_differ_in_one_weight_never_share_an_engine(doppio, tmp_path, external):
    answers = {tmp_path / f"{side}/net/model.onnx": side for side in (0, 1)}
    answers = {path: write_model(path, nudge, external) for path, nudge in answers.items()}
    first, second = answers
    doppio("build", first)
    assert engine_of(doppio, second) is None
    doppio("build", second)
    assert len({engine_of(doppio, path) for path in answers} - {None}) == 2
    for path, expected in answers.items():
        check_run(doppio, path, expected)


@pytest.mark.parametrize("external", [False, True])
def test_a_change_is_seen_though_the_sizes_and_times_are_the_same(doppio, tmp_path, external):
    model = tmp_path / "net/model.onnx"
    write_model(model, external=external)
    path = doppio.json("build", model)["path"]
    changed = model.with_name("weights.bin") if external else model
    before = changed.stat()

    expected = write_model(tmp_path / "new/model.onnx", 1, external)
    changed.write_bytes((tmp_path / "new" / changed.name).read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert engine_of(doppio, model) is None
    check_run(doppio, model, expected)
    assert doppio.json("build", model)["path"] == path == engine_of(doppio, model)


def test_a_moved_model_and_the_systems_folder_still_match(doppio, tmp_path, built):
    shutil.move(tmp_path / "cache/doppio/engines", tmp_path / "system")
    shutil.copytree(tmp_path / "net", tmp_path / "copy")
    assert engine_of(doppio, "copy/model.onnx").startswith(str(tmp_path / "system"))


def test_the_folder_is_the_flag_or_else_the_variable(doppio, tmp_path):
    write_model(tmp_path / "net/model.onnx")
    environment = os.environ | {"DOPPIO_ENGINE_DIR": "variable"}
    assert doppio.json("build", "net/model.onnx", env=environment)["path"].startswith("variable/")
    report = doppio.json(
        "build", "net/model.onnx", "--engine-dir", "flag", "--precision", "fp32", env=environment
    )
    assert report["path"].startswith("flag/")
    assert report["path"].endswith("/net/model-fp32.engine")


def test_a_folder_builds_what_is_not_up_to_date(doppio, tmp_path):
    write_model(tmp_path / "pipeline/encoder.onnx")
    write_model(tmp_path / "pipeline/decoder.onnx", input_name="z")

    def skipped(*flags):
        return [engine["up_to_date"] for engine in doppio.json("build", "pipeline", *flags)["engines"]]

    assert skipped() == [False, False]
    assert skipped() == [True, True]
    write_model(tmp_path / "pipeline/encoder.onnx", 1)
    assert skipped() == [True, False]
    assert skipped("--shape", "z=1..5x16x12x12") == [False, True]
    assert skipped("--force") == [False, False]
    assert 'no model has an input named "y"' in doppio.error("build", "pipeline", "--shape", "y=1")


def test_a_range_is_tuned_at_its_ends_and_powers_of_two(doppio, tmp_path):
    expected = write_model(tmp_path / "net/model.onnx")
    data = Path(doppio.json("build", "net/model.onnx", "--shape", "x=2..5x16x12x12")["path"]).read_bytes()
    assert [batch for batch in range(9) if f"x[{batch},16,12,12]".encode() in data] == [2, 4, 5]
    check_run(doppio, "net/model.onnx", expected)
    for wrong in ("5..2", "0..2", "1..", "a..b"):
        message = doppio.error("build", "net/model.onnx", "--shape", f"x={wrong}x16x12x12", status=2)
        assert f'needs a range such as 1..64, but got "{wrong}"' in message


def test_a_name_is_looked_for_in_three_places_in_order(doppio, tmp_path):
    project = tmp_path / "project"
    (project / ".git").mkdir(parents=True)
    places = [tmp_path / "chosen", tmp_path / "project-optimized/onnx", project / "onnx"]
    environment = os.environ | {"DOPPIO_ONNX_DIR": str(places[0])}
    doppio.cwd = project
    np.save(project / "x.npy", PIXELS)
    assert ", ".join(map(str, places)) in doppio.error("build", "net", env=environment)

    for nudge, place in enumerate(reversed(places)):
        expected = write_model(place / ("net/model.onnx" if nudge == 1 else "net.onnx"), nudge)
        check_run(doppio, "net", expected, env=environment)
        assert doppio.json("build", "net", env=environment)["path"] == engine_of(
            doppio, "net", env=environment
        )


def test_another_machine_plans_again_with_a_notice(doppio, built):
    engine, expected = built
    if "baseline" in engine.parts:
        pytest.skip("this CPU has one instruction set")
    notice = check_run(doppio, engine, expected, env=os.environ | {"DOPPIO_CPU_ISA": "baseline"})
    assert "not baseline; the model is planned again" in notice


def test_another_release_plans_again_with_a_notice(doppio, built):
    xxhash = pytest.importorskip("xxhash")
    engine, expected = built
    data = bytearray(engine.read_bytes())
    offset, size = sections_of(data)["description"]
    old = data[offset : offset + size]
    data[offset : offset + size] = new = old.replace(b"doppio 0.", b"doppio 9.")
    data = data.replace(*(struct.pack("<Q", xxhash.xxh3_64_intdigest(text)) for text in (old, new)))
    struct.pack_into(
        "<Q", data, 24, xxhash.xxh3_64_intdigest(data[32 : 32 + struct.unpack_from("<Q", data, 16)[0]])
    )
    engine.write_bytes(data)
    for path in (engine, "net/model.onnx"):
        assert "it was built with doppio 9." in check_run(doppio, path, expected)
    assert not doppio.json("build", "net/model.onnx")["up_to_date"]


def test_damage_is_found_and_never_hides_the_model(doppio, built):
    engine, expected = built
    data = engine.read_bytes()

    def flip(position):
        engine.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])

    for name, (offset, size) in sections_of(data).items():
        flip(offset + size // 2)
        assert f'section "{name}" does not match its checksum' in doppio.error("inspect", engine)
    flip(sections_of(data)["plan"][0])
    assert "the model is planned again" in check_run(doppio, engine, expected)
    flip(8)
    assert "version 0, and this release reads version 1" in doppio.error("run", engine)
    flip(50)
    assert "its index does not match" in doppio.error("run", engine)

    for size in (8, 40, len(data) // 2, len(data) - 1):
        engine.write_bytes(data[:size])
        assert "truncated" in doppio.error("run", engine)
    assert "is not used: the engine is truncated" in check_run(doppio, "net/model.onnx", expected)
    assert doppio.json("build", "net/model.onnx")["path"] == str(engine)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_flipped_bit_is_an_error_if_it_is_used_and_harmless_if_not(doppio, write_model, tmp_path, is_named):
    random = np.random.default_rng(0)
    shapes = {
        "table": (4096, 32),
        "filters": (32, 32, 3, 3),
        "wide": (32, 512),
        "shift": (4, 512),
        "shown": (9000,),
    }
    path = write_model(
        """(int64[1,12,12] ids) => (y, z) <int64[2] axes = {2, 3}> {
            rows = Gather(table, ids) planes = Transpose<perm=[0,3,1,2]>(rows)
            c = Conv<pads=[1,1,1,1]>(planes, filters)
            flat = ReduceMean<keepdims=0>(c, axes) p = MatMul(flat, wide)
            y = Add(p, shift) z = Identity(shown) }""",
        weights={name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()},
    )
    np.save(tmp_path / "ids.npy", np.arange(-72, 72).reshape(1, 12, 12))
    engine = Path(doppio.json("build", path, "ids.npy")["path"])
    command = [doppio.path, "run", engine if is_named else path, "ids.npy", "--output-dir=."]

    def run():
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0 or f"the engine {engine} is damaged" in result.stderr
        return result.returncode or [(tmp_path / name).read_bytes() for name in ("y.npy", "z.npy")]

    data, sound, outcomes = engine.read_bytes(), run(), []
    for section in ("model", "weights"):
        offset, size = sections_of(data)[section]
        for position in range(offset + 3, offset + size, 6000):
            engine.write_bytes(data[:position] + bytes([data[position] ^ 0x40]) + data[position + 1 :])
            outcomes.append(run())
    assert outcomes.count(1) + outcomes.count(sound) == len(outcomes)
    assert min(outcomes.count(1), outcomes.count(sound)) > 20


def test_a_full_disk_a_kill_or_a_rival_leaves_a_whole_engine(doppio, built):
    engine, expected = built
    before = engine.read_bytes()
    command = [doppio.path, "build", "net/model.onnx", "--force"]

    # Past this limit a write fails or, unless the signal is ignored, kills the process half-way.
    def limit(handler):
        signal.signal(signal.SIGXFSZ, handler)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, len(before) // 2))

    assert "File too large" in doppio.error(*command[1:], preexec_fn=lambda: limit(signal.SIG_IGN))
    doppio(*command[1:], preexec_fn=lambda: limit(signal.SIG_DFL), status=-signal.SIGXFSZ)
    assert engine.read_bytes() == before

    rivals = [subprocess.Popen(command, cwd=doppio.cwd, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [rival.wait() for rival in rivals] == [0] * 4
    assert list(engine.parent.glob("*.engine")) == [engine]
    doppio("inspect", engine)
    check_run(doppio, engine, expected)


def test_a_gpu_is_never_guessed(doppio, tmp_path):
    write_model(tmp_path / "net/model.onnx")
    message = doppio.error(
        "build", "net/model.onnx", "--device", "cuda", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert any(cause in message for cause in ("NVIDIA driver", "this build has no cuda"))
    assert not (tmp_path / "cache").exists()


def test_a_gpus_engine_runs_there_by_itself_and_on_the_cpu_without_one(doppio, tmp_path):
    if not doppio.has_device("cuda"):
        pytest.skip("there is no GPU")
    expected = write_model(tmp_path / "net/model.onnx")
    engine = doppio.json("build", "net/model.onnx", "--device", "cuda", "--shape", "x=3x16x12x12")["path"]
    assert "/sm_" in engine
    assert engine_of(doppio, "net/model.onnx", "--device", "cuda", "--resident") == engine
    assert engine_of(doppio, "net/model.onnx") is None
    assert doppio.json("bench", engine, "--runs", 1)["device"] == "cuda:0"
    assert check_run(doppio, engine, expected) == ""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "runs on the CPU" in check_run(doppio, engine, expected, env=hidden)
