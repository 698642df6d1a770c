"""doppio.train, as a user meets it."""

import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pytest

doppio = pytest.importorskip("doppio")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((40, 4), np.float32)
LABELS = X[:, :3].argmax(1)


@pytest.fixture
def network():
    network = doppio.Network()
    network.output("y", network.input("x", ["batch", 4]).linear(8).relu().dropout(0.1).linear(3))
    return network


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def train(network, output):
    def run(x=X, **options):
        return doppio.train(network, output, {"x": x}, LABELS, **{"epochs": 3, "batch_size": 8} | options)

    return run


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (
            {"accumulate": 2, "schedule": "cosine", "warmup_steps": 2, "validation_share": 0.2, "seed": 5},
            "--accumulate 2 --schedule cosine --warmup 2 --validation 0.2 --seed 5",
        ),
        (
            {
                "optimizer": "sgd",
                "learning_rate": 0.3,
                "momentum": 0.5,
                "weight_decay": 0.1,
                "clip_norm": 0.2,
            },
            "--optimizer sgd --learning-rate 0.3 --momentum 0.5 --weight-decay 0.1 --clip 0.2",
        ),
        ({"frozen": "linear1.b*", "in_order": True}, "--freeze linear1.b* --no-shuffle"),
        ({"head_only": True, "new_classes": 5}, "--head-only --classes 5"),
    ],
)
def test_options_mean_what_the_commands_flags_do(train, network, output, options, flags, build_dir, tmp_path):
    network.save(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", LABELS)
    line = f"train model.onnx x.npy --targets y.npy --output command.onnx --epochs 3 --batch 8 {flags}"
    subprocess.run([build_dir / "bin/doppio", *line.split()], cwd=tmp_path, check=True)
    train(**options)
    assert output.read_bytes() == (tmp_path / "command.onnx").read_bytes()


def test_it_has_each_of_the_c_apis_options(source_dir):
    header = (source_dir / "include/doppio/train.h").read_text()
    body = re.search(r"struct doppio_train_options \{(.*?)\n\}", header, re.S)[1]
    fields = set(re.findall(r"(\w+);", re.sub(r"/\*.*?\*/", "", body, flags=re.S)))
    assert fields - doppio.training.TrainOptions.__optional_keys__ == {
        *("struct_size", "model", "frozen_count", "label_count", "user", "run")
    }


def test_a_chosen_loss_is_used(network, output):
    targets = np.eye(3, dtype=np.float32)[LABELS]
    logits = doppio.load(network).run({"x": X})["y"][20:]
    options = {"in_order": True, "validation_share": 0.5, "learning_rate": 1e-12}
    report = doppio.train(network, output, {"x": X}, targets, loss="binary-cross-entropy", **options)
    expected = np.mean(np.logaddexp(0, logits) - logits * targets[20:])
    assert report.epochs[0].validation_loss == pytest.approx(expected, rel=1e-5)


def test_arrays_files_and_functions_train_alike(train, output, tmp_path):
    np.save(tmp_path / "x.npy", X)
    train()
    expected = output.read_bytes()
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (tmp_path / "x.npy", mapped, np.asfortranarray(X, np.float64), lambda sample: X[sample]):
        output.unlink()
        train(x)
        assert output.read_bytes() == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.onnx", "x.npy"]


def test_progress_follows_each_step_and_the_report_sums_up(train):
    seen = []
    report = train(progress=lambda now: seen.append((now.steps, now.losses[-1], len(now.epochs))))
    assert seen == [(step, loss, step // 5) for step, loss in enumerate(report.losses, 1)]
    assert (report.steps, report.total_steps, report.steps_per_epoch) == (15, 15, 5)
    assert (report.trained_weights, report.learning_rate) == (5 * 8 + 9 * 3, 0.001)
    assert report.epochs[2].loss == pytest.approx(np.mean(report.losses[10:]))


@pytest.mark.parametrize("place", ["progress", "loader"])
def test_an_interrupt_saves_a_checkpoint_that_resumes_to_the_same_bits(train, output, place):
    whole = train()
    expected = output.read_bytes()
    output.unlink()
    calls = []

    def interrupt_once(argument):
        calls.append(argument)
        if len(calls) == 7:
            signal.raise_signal(signal.SIGINT)
        return X[argument] if place == "loader" else None

    with pytest.raises(KeyboardInterrupt):
        train(interrupt_once, threads=1) if place == "loader" else train(progress=interrupt_once)
    assert not output.exists()
    with pytest.raises(doppio.InvalidArgumentError, match="holds an earlier run"):
        train()
    steps = []
    assert train(resume=True, progress=lambda now: steps.append(now.steps)).losses == whole.losses
    assert steps[0] == (2 if place == "loader" else 8)
    assert output.read_bytes() == expected


def test_other_threads_run_meanwhile_and_ctrl_c_needs_no_callback(train, tmp_path):
    checkpoint = tmp_path / "run.safetensors"

    def interrupt_once_it_trains():
        while not checkpoint.exists():
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_trains, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        train(epochs=10**8, checkpoint=checkpoint, checkpoint_steps=100)


def test_a_loader_may_be_called_on_the_librarys_threads(output):
    network = doppio.Network()
    network.output("y", network.input("x", ["batch", 2**14, 4]).mean(1).linear(3))
    callers = set()

    def load(sample):
        callers.add(threading.get_ident())
        time.sleep(0.01)
        return np.broadcast_to(X[sample], (2**14, 4))

    rows = np.stack([load(sample) for sample in range(8)])
    reports = [doppio.train(network, output, {"x": x}, LABELS[:8], epochs=5, threads=2) for x in (rows, load)]
    assert reports[0].losses == reports[1].losses
    assert len(callers) == 2


def test_a_loaders_exception_reaches_the_caller(train):
    with pytest.raises(IndexError):
        train(lambda sample: X[:9][sample])


def test_the_bytes_of_a_file_train_into_valid_onnx(write_model, output):
    path = write_model("(float[n,4] x) => (float[n,3] y) { y = MatMul(x, w) }", weights={"w": 0 * X[:4, :3]})
    report = doppio.train(path.read_bytes(), output, {"x": X}, LABELS, epochs=30, learning_rate=0.1)
    onnx.checker.check_model(output)
    assert report.losses[0] == pytest.approx(np.log(3))
    assert np.mean(doppio.load(output).run({"x": X})["y"].argmax(1) == LABELS) > 0.9


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"epoch": 1}, TypeError, "there is no option 'epoch'"),
        ({"epochs": 0}, ValueError, "epochs must be more than 0"),
        ({"epochs": -1}, ValueError, "epochs cannot be -1"),
        ({"optimizer": "adam"}, ValueError, "optimizer must be one of adamw, sgd"),
        ({"x": X[:5]}, ValueError, r'^"x" is float32\[5,4\], but "targets" has 40 samples'),
        ({"x": "absent.npy"}, OSError, "absent.npy"),
        ({"frozen": ["conv*"]}, ValueError, "no weight's name matches"),
    ],
)
def test_bad_arguments_are_named_and_write_nothing(train, tmp_path, options, kind, message):
    with pytest.raises(kind, match=message):
        train(**options)
    assert not list(tmp_path.iterdir())


def test_the_example_learns_to_read_digits(source_dir, build_dir, output):
    command = [sys.executable, source_dir / "examples/digits.py", output]
    environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python")}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"([\d.]+)% of 450 unseen digits", printed)[1]) > 97
    onnx.checker.check_model(output, full_check=True)


def test_a_process_that_is_alone_is_one_rank(train):
    ranks = doppio.Ranks.join()
    assert (ranks.count, ranks.index) == (1, 0)
    assert train(ranks=ranks).losses == train().losses
