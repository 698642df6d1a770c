"""What a recipe is, and how its result becomes an ONNX test-data folder."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Job:
    """Where a recipe writes, and what it may use."""

    model: Path
    offline: bool
    require: Callable[[str], Path]  # Makes another recipe's folder if it is missing.


@dataclass(frozen=True)
class Recipe:
    """`write` creates the job's model file, and returns one set of inputs for each data set."""

    name: str
    group: str
    description: str
    write: Callable[[Job], Sequence[Feeds]]


def read_feeds(data_set: Path) -> Feeds:
    tensors = [onnx.load_tensor(path) for path in sorted(data_set.glob("input_*.pb"))]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def read_data_sets(folder: Path) -> list[Feeds]:
    return [read_feeds(data_set) for data_set in sorted(folder.glob("test_data_set_*"))]


def write_data_sets(model: Path, data_sets: Sequence[Feeds]) -> None:
    """Records ONNX Runtime's answers, with its optimiser off so that they are the graph's own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    # Without VNNI, its default 8-bit kernels saturate at 16 bits and give wrong sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    output_names = [output.name for output in session.get_outputs()]

    for number, feeds in enumerate(data_sets):
        inputs = {value.name: feeds[value.name] for value in session.get_inputs()}
        outputs = dict(zip(output_names, session.run(None, inputs), strict=True))
        folder = model.parent / f"test_data_set_{number}"
        folder.mkdir()
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for index, (name, array) in enumerate(tensors.items()):
                onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"{kind}_{index}.pb")


def make(name: str, recipes: dict[str, Recipe], root: Path, offline: bool) -> Path:
    """Makes root/name unless it exists. The folder appears only once it is complete."""
    folder = root / name
    if folder.exists():
        return folder

    partial = root / f".{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    job = Job(partial / "model.onnx", offline, lambda other: make(other, recipes, root, offline))
    write_data_sets(job.model, recipes[name].write(job))
    return partial.rename(folder)
