"""Training under mpirun: what the ranks compute together, and how they fail together."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

# Everything stays on this machine.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
PATIENCE = 120


class Launcher:
    """Starts a rank for each list of arguments. NCCL shares a GPU only between what it takes for hosts."""

    def __init__(self, doppio, device, has_own_hosts=False):
        self.doppio = doppio
        self.device = device
        self.has_own_hosts = has_own_hosts

    @contextlib.contextmanager
    def start(self, *ranks, program=None):
        command = ["mpirun", "--oversubscribe", "--bind-to", "none"]
        for rank, arguments in enumerate(ranks):
            host = ["-x", f"NCCL_HOSTID=host{rank}"] if self.has_own_hosts else []
            words = [program] if program else [self.doppio.path]
            words += arguments if program else [*arguments, "--device", self.device, "--threads=1"]
            command += [*([":"] if rank else []), "-n", "1", *host, *map(str, words)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            command, cwd=self.doppio.cwd, env=os.environ | SETTINGS, text=True, **pipes
        ) as job:
            try:
                yield job
            finally:
                job.terminate()

    def run(self, *ranks, fails=False, **options):
        with self.start(*ranks, **options) as job:
            output, errors = job.communicate(timeout=PATIENCE)
        assert (job.returncode != 0) == fails, errors
        return output, errors

    def json(self, arguments, count=2):
        """It would not parse if two ranks printed."""
        return json.loads(self.run(*[[*arguments, "--json"]] * count)[0])

    def messages(self, *ranks):
        lines = self.run(*ranks, fails=True)[1].splitlines()
        return [line for line in lines if line.startswith("doppio: ") and "go through MPI" not in line]


@pytest.fixture(params=["cpu", "cuda", "nccl"])
def launcher(request, doppio):
    use = doppio.json("info")["use"]
    if not use["mpi"] or (request.param == "nccl" and not use["nccl"]):
        pytest.skip("this build lacks it")
    if request.param != "cpu" and not doppio.has_device("cuda"):
        pytest.skip("there is no GPU")
    return Launcher(doppio, "cpu" if request.param == "cpu" else "cuda:0", request.param == "nccl")


on_cpu = pytest.mark.parametrize("launcher", ["cpu"], indirect=True)


@pytest.fixture
def deep(export):
    """Large enough for four buckets. Its first weight is used again near the end."""
    torch.manual_seed(0)
    layers = [nn.Linear(260, 260) for _ in range(4)]
    parts = [part for layer in (*layers, layers[0]) for part in (layer, nn.Tanh())]
    module = nn.Sequential(*parts, nn.Linear(260, 3))
    x, y = torch.randn(48, 260), torch.randint(3, (48,))
    export(module, x, y)
    return module, x, y


@pytest.fixture
def noisy(export):
    """With dropout and a batch norm."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
    x, y = torch.randn(60, 5), torch.randint(3, (60,))
    export(module, x, y, training=torch.onnx.TrainingMode.TRAINING)
    return x.numpy()


def find_rank(job, index):
    for task in Path(f"/proc/{job.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            if f"OMPI_COMM_WORLD_RANK={index}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(
                b"\0"
            ):
                return int(child)
    raise AssertionError(f"rank {index} is not running")


def test_two_ranks_match_one_with_twice_the_batch_and_pytorch(
    launcher, doppio, arguments, deep, weights, tmp_path
):
    flags = [
        *arguments,
        "--epochs=3",
        "--no-shuffle",
        "--optimizer=sgd",
        "--learning-rate=0.1",
        "--momentum=0.9",
    ]
    alone = doppio.json(*flags, "--batch=16", "--device", launcher.device)
    together = launcher.json([*flags, "--batch=4", "--accumulate=2"])
    assert together["step_losses"] == pytest.approx(alone["step_losses"], rel=1e-5)
    assert not (tmp_path / "out.onnx.checkpoint").exists()

    module, x, y = deep
    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    for rows in torch.arange(48).repeat(3).split(16):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
        optimizer.step()
    expected = module.state_dict()
    for name, value in weights().items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)


def test_ranks_are_like_accumulated_batches_and_share_the_validation(
    launcher, doppio, arguments, noisy, tmp_path
):
    onnxruntime = pytest.importorskip("onnxruntime")
    flags = [*arguments, "--epochs=3", "--batch=4", "--validation=0.3", "--no-shuffle", "--clip=0.5"]
    alone = doppio.json(*flags, "--accumulate=3", "--device", launcher.device)
    together = launcher.json(flags, count=3)
    assert together["step_losses"] == pytest.approx(alone["step_losses"], rel=1e-5)

    # Only the running statistics differ, so the validation is held to the model that was written.
    onnx = pytest.importorskip("onnx")
    model = onnx.load(tmp_path / "out.onnx")
    for node in model.graph.node:
        if node.op_type == "Dropout":
            del node.input[1:]
        if node.op_type == "BatchNormalization":
            next(entry for entry in node.attribute if entry.name == "training_mode").i = 0
            del node.output[1:]
    logits = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": noisy[42:]})[0]
    loss = nn.functional.cross_entropy(
        torch.from_numpy(logits), torch.from_numpy(np.load(tmp_path / "y.npy")[42:])
    )
    assert together["epochs"][-1]["validation_loss"] == pytest.approx(loss.item(), rel=1e-5)


@on_cpu
def test_ranks_train_an_adapter(launcher, doppio, tmp_path):
    pytest.importorskip("tiny_models").write_model("llama", tmp_path / "model")
    (tmp_path / "text.txt").write_text(
        "The tide goes out twice a day, and twice a day it comes back in. " * 2
    )
    flags = ["train", "model", "text.txt", "--context=32", "--epochs=2", "--learning-rate=0.01"]
    alone = doppio.json(*flags, "--accumulate=2", "--output=alone")
    together = launcher.json([*flags, "--output=together"])
    assert together["step_losses"] == pytest.approx(alone["step_losses"], rel=1e-5)
    assert (tmp_path / "together/adapter_model.safetensors").exists()


def test_buckets_start_during_the_backward_pass(launcher, arguments, export, tmp_path):
    module = nn.Sequential(*[part for _ in range(4) for part in (nn.Linear(260, 260), nn.Tanh())])
    export(module, torch.randn(8, 260), torch.randn(8, 260))
    launcher.json([*arguments, "--batch=4", "--profile=trace.json"])
    kernels = [
        event["args"]["kernel"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    ]
    sums = [place for place, kernel in enumerate(kernels) if kernel.endswith("_all_reduce")]
    assert [kernels[place] for place in sums] == [
        f"{'nccl' if launcher.has_own_hosts else 'mpi'}_all_reduce"
    ] * 4
    assert min(np.diff(sums)) > 3


@on_cpu
def test_a_host_with_its_own_mpi_sees_sums_end_in_the_backward_pass(launcher, build_dir, deep, tmp_path):
    paths = ["model.onnx", "x.npy", "y.npy", "out.onnx"]
    output, errors = launcher.run(paths, paths, program=build_dir / "bin/ranks_host")
    assert sorted(errors.splitlines()) == ["0: rank 1: the observer gave up", "1: the observer gave up"]
    assert (tmp_path / "out.onnx").exists()

    events = output.split()
    assert events.count("started") == 4
    assert "doppio.Linear" in events[events.index("summed") :]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_rank_that_is_stopped_ends_the_job_which_resumes(launcher, arguments, noisy, tmp_path, number):
    epochs = 200 if launcher.device == "cpu" else 30
    flags = [*arguments, f"--epochs={epochs}", "--batch=4", "--validation=0.2", "--schedule=cosine"]
    expected = launcher.json(flags)
    whole = (tmp_path / "out.onnx").read_bytes()
    (tmp_path / "out.onnx").unlink()

    with launcher.start(*[[*flags, "--checkpoint-every=1"]] * 2) as job:
        while not (tmp_path / "out.onnx.checkpoint").exists():
            assert job.poll() is None
            time.sleep(0.002)
        os.kill(find_rank(job, 1), number)
        errors = job.communicate(timeout=PATIENCE)[1]
    assert job.returncode != 0
    assert errors.count("go on with --resume") == 1 or number == signal.SIGKILL
    assert not (tmp_path / "out.onnx").exists()

    # As on another machine, the second rank cannot see the checkpoint.
    flags += ["--resume", "--json"]
    resumed = json.loads(launcher.run(flags, [*flags, "--checkpoint=missing/file"])[0])
    assert (resumed["step_losses"], resumed["epochs"]) == (expected["step_losses"], expected["epochs"])
    assert (tmp_path / "out.onnx").read_bytes() == whole


def test_a_failure_in_one_ranks_step_is_reported_once(launcher, arguments, export, tmp_path):
    x = torch.randint(9, (32, 2))
    export(nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(8, 3)), x, torch.randint(3, (32,)))
    x[21] = 99
    np.save(tmp_path / "x.npy", x.numpy())
    flags = [*arguments, "--batch=4", "--no-shuffle"]
    [message] = launcher.messages(flags, flags)
    assert message.startswith("doppio: rank 1: step 3: ")
    assert "99" in message


@on_cpu
def test_no_failure_leaves_a_rank_waiting(launcher, arguments, noisy, tmp_path):
    assert sorted(launcher.messages(arguments, [*arguments, "--targets=missing.npy"])) == [
        "doppio: rank 1 has left the job",
        "doppio: rank 1: missing.npy: cannot open: No such file or directory",
    ]
    assert launcher.messages(arguments, [*arguments, "--epochs=2"]) == [
        "doppio: rank 1: its number of epochs is 2, but rank 0's is 1"
    ]
    [message] = launcher.messages(*[[*arguments, "--output=missing/out.onnx"]] * 2)
    assert "missing/out.onnx" in message

    noisy[13] = np.nan
    np.save(tmp_path / "x.npy", noisy)
    assert launcher.messages(*[[*arguments, "--batch=4", "--no-shuffle", "--checkpoint-every=1"]] * 2) == [
        "doppio: the loss is NaN at step 2; out.onnx.checkpoint holds step 1"
    ]


def test_processes_that_cannot_join_do_not_each_train(doppio, arguments, noisy, tmp_path):
    """It is as if the launcher were another MPI's."""
    message = doppio.error(*arguments, env=os.environ | SETTINGS | {"PMI_SIZE": "2"})
    has_mpi = doppio.json("info")["use"]["mpi"]
    assert "PMI_SIZE says that 2 processes were started" in message
    assert ("MPI sees only this one" if has_mpi else "this build cannot") in message
    assert not list(tmp_path.glob("out.*"))
