"""What a user can choose, what is refused, and what survives an interruption."""

import signal
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from safetensors import safe_open

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def classifier(export):
    """Three classes of 4x4 images, which differ in their brightest channel."""
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(128, 3),
    )
    y = torch.randint(3, (100,))
    x = torch.randn(100, 3, 4, 4) + nn.functional.one_hot(y)[..., None, None]
    export(module, x, y, training=torch.onnx.TrainingMode.TRAINING)
    return x.numpy(), y.numpy()


@pytest.fixture
def plain(export):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 3))
    y = torch.randint(3, (100,))
    x = torch.randn(100, 3, 4, 4) + nn.functional.one_hot(y)[..., None, None]
    export(module, x, y)
    return x.numpy(), y.numpy()


def predict(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def test_validation_measures_what_onnx_runtime_makes_of_the_result(
    doppio, arguments, plain, device, tmp_path
):
    x, y = plain
    flags = [
        "--epochs=8",
        "--batch=16",
        "--learning-rate=0.01",
        "--validation=0.21",
        "--no-shuffle",
        "--curve=loss.svg",
    ]
    last = doppio.json(*arguments, *flags, "--device", device)["epochs"][-1]
    logits = predict(tmp_path / "out.onnx", x[79:])
    loss = nn.functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(y[79:]))
    assert last["validation_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert last["validation_accuracy"] == pytest.approx(np.mean(logits.argmax(1) == y[79:]))
    assert last["validation_accuracy"] > 0.9

    lines = ElementTree.parse(tmp_path / "loss.svg").findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [40, 8]
    assert not (tmp_path / "out.onnx.checkpoint").exists()


def test_frozen_weights_stay_and_a_new_head_has_its_own_size(doppio, arguments, plain, weights, tmp_path):
    def changed(*flags):
        doppio(*arguments, *flags)
        before = weights("model.onnx")
        return {
            name
            for name, value in weights().items()
            if name in before and not np.array_equal(value, before[name])
        }

    assert changed("--freeze=0.*", "--freeze=1.*") == {"4.weight", "4.bias"}
    assert changed("--freeze=4.*") >= {"0.weight", "1.weight", "1.bias"}
    assert changed("--head-only", "--classes=5") == {"4.weight", "4.bias"}
    assert predict(tmp_path / "out.onnx", plain[0]).shape == (100, 5)
    assert 'matches "fc.*"; the first is "0.weight"' in doppio.error(*arguments, "--freeze=fc.*")
    assert "all of its weights are frozen" in doppio.error(*arguments, "--freeze=*")


def test_equal_constants_that_an_exporter_shared_are_trained_apart(doppio, arguments, write_model, tmp_path):
    graph = "(float[n,2] x) => (float[n,2] y) { a = Add(x, zeros) b = Mul(a, a) y = Add(b, zeros) }"
    write_model(graph, weights={"zeros": np.zeros(2, np.float32)})
    x = np.linspace(-1, 1, 32, dtype=np.float32).reshape(16, 2)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", (x + 0.5) ** 2 - 1)
    doppio(*arguments, "--epochs=400", "--learning-rate=0.05")
    np.testing.assert_allclose(predict(tmp_path / "out.onnx", x), (x + 0.5) ** 2 - 1, atol=1e-3)


def test_a_fixed_batch_size_is_accumulated(doppio, export, arguments):
    torch.manual_seed(0)
    module, x, y = nn.Linear(4, 3), torch.randn(24, 4), torch.randint(3, (24,))
    export(module, x, y)
    expected = doppio.json(*arguments, "--batch=8", "--epochs=2")["step_losses"]
    export(module, x, y, dynamic_axes=None)
    assert doppio.json(*arguments, "--batch=8", "--epochs=2")["step_losses"] == pytest.approx(
        expected, rel=1e-5
    )
    assert "takes batches of 2" in doppio.error(*arguments, "--batch=7")


def test_dropout_keeps_its_share_and_scales_the_rest(
    doppio, arguments, write_model, weights, device, tmp_path
):
    graph = "(float[n,k] x) => (float[n,k] y) <float r = {0.25}> { a = Add(x, w) y = Dropout(a, r) }"
    write_model(graph, weights={"w": np.ones(20000, np.float32)})
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", np.zeros((1, 20000), np.float32))
    masks = []
    for seed in "12":
        result = doppio.json(
            *arguments, "--optimizer=sgd", "--learning-rate=1000", "--seed", seed, "--device", device
        )
        masks.append(weights()["w"] != 1)
        assert result["losses"][0] == pytest.approx(masks[-1].mean() / 0.75**2, rel=1e-5)
        np.testing.assert_allclose(weights()["w"][masks[-1]], 1 - 0.1 / 0.75**2, rtol=1e-5)
    assert np.mean(masks[0]) == pytest.approx(0.75, abs=0.01)
    assert np.mean(masks[0] & masks[1]) == pytest.approx(0.75**2, abs=0.015)


def test_a_folder_has_a_sub_folder_for_each_class(doppio, plain, tmp_path):
    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("it needs USE_OPENCV")
    image = pytest.importorskip("PIL.Image")
    for name in ("red", "blue"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for size in range(6, 12):
            image.new("RGB", (size, 9), name).save(tmp_path / "photos" / name / f"{size}.png")
    command = ["train", "model.onnx", "photos", "--classes=2", "--epochs=40", "--output=out.onnx"]
    assert doppio.json(*command)["classes"] == ["blue", "red"]
    for name in ("red", "blue"):
        assert (
            name
            in doppio("run", "out.onnx", f"photos/{name}/7.png", "--labels=out.onnx.labels", "--top=1").stdout
        )
    (tmp_path / "photos/red/7.png").write_text("not a picture")
    assert "red/7.png" in doppio.error(*command)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_resumes_to_the_same_bits(doppio, arguments, classifier, tmp_path, number):
    flags = [*arguments, "--epochs=150", "--batch=8", "--schedule=cosine", "--validation=0.1"]
    expected = doppio.json(*flags, "--threads=1")
    whole = (tmp_path / "out.onnx").read_bytes()
    (tmp_path / "out.onnx").unlink()

    checkpoint = tmp_path / "out.onnx.checkpoint"
    with subprocess.Popen(
        [doppio.path, *flags, "--checkpoint-every=1"], cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        while not checkpoint.exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(number)
    assert process.returncode == -number
    assert not (tmp_path / "out.onnx").exists()
    with safe_open(checkpoint, "numpy") as file:
        assert int(file.metadata()["step"]) == len(file.get_tensor("history.steps"))
        assert file.get_tensor("second_moment.5.weight").shape == (3, 128)

    assert "holds an earlier run" in doppio.error(*flags)
    assert "its seed was 0, but is now 7" in doppio.error(*flags, "--resume", "--seed=7")
    resumed = doppio.json(*flags, "--resume", "--threads=2")
    assert (resumed["step_losses"], resumed["epochs"]) == (expected["step_losses"], expected["epochs"])
    assert (tmp_path / "out.onnx").read_bytes() == whole


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(doppio, arguments, plain, tmp_path):
    x, _ = plain
    x[45, 0, 0, 0] = np.nan
    np.save(tmp_path / "x.npy", x)
    message = doppio.error(*arguments, "--batch=10", "--no-shuffle", "--checkpoint-every=2")
    assert "the loss is NaN at step 5; out.onnx.checkpoint holds step 4" in message
    assert not (tmp_path / "out.onnx").exists()

    checkpoint = tmp_path / "out.onnx.checkpoint"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert "out.onnx.checkpoint: " in doppio.error(*arguments, "--batch=10", "--no-shuffle", "--resume")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("y", lambda y: y[:-1], "x.npy is float32[100,3,4,4], but y.npy has 99 samples"),
        (
            "y",
            lambda y: np.append(y[:-1], 3),
            "y.npy: sample 99 has the label 3, which is out of range for 3 classes",
        ),
        ("y", lambda y: np.append(-1, y[1:]), "sample 0 has the label -1"),
        ("y", lambda y: np.stack([y, y], 1), "does not suit the model's output"),
        ("y", lambda y: np.full((100, 3), np.inf), "is not finite"),
        ("x", lambda x: x[:, :2], "must be float32[batch,3,4,4], but x.npy is float32[100,2,4,4]"),
        ("x", lambda x: x.astype(np.uint8), "x.npy is uint8"),
    ],
)
def test_bad_samples_are_refused_before_the_first_step(
    doppio, arguments, plain, tmp_path, name, change, cause
):
    np.save(tmp_path / f"{name}.npy", change(plain["xy".index(name)]))
    assert cause in doppio.error(*arguments, "--batch=10", "--no-shuffle", "--checkpoint-every=1")
    assert not list(tmp_path.glob("out.*"))


def test_nothing_is_overwritten_and_no_work_is_wasted(doppio, arguments, plain):
    assert "model.onnx is an input" in doppio.error(*arguments, "--output=model.onnx")
    assert "y.npy is an input" in doppio.error(*arguments, "--curve=y.npy")
    assert "missing/out.onnx" in doppio.error(*arguments, "--output=missing/out.onnx")
    assert "--epochs must be more than 0" in doppio.error(*arguments, "--epochs=0", status=2)
    assert "the CPU trains in fp32" in doppio.error(*arguments, "--precision=bf16")
    assert "adamw sgd" in doppio.error(*arguments, "--optimizer=lion", status=2)


def test_numpys_default_types_and_layouts_give_the_same_run(doppio, arguments, plain, tmp_path):
    expected = doppio.json(*arguments)["step_losses"]
    np.save(tmp_path / "x.npy", np.asfortranarray(plain[0].astype(np.float64)))
    np.save(tmp_path / "y.npy", plain[1].astype(np.uint8)[:, None])
    assert doppio.json(*arguments)["step_losses"] == expected
