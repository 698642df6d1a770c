"""PyTorch's two ONNX exporters behind one call, and the weights that they export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import transformers

from .recipe import Feeds, Job, Recipe

BATCH = {0: "batch"}
BATCH_AND_SEQUENCE = {0: "batch", 1: "sequence"}


@dataclass(frozen=True)
class Network:
    """`forward` takes the inputs in the order of a data set, and returns the outputs."""

    module: torch.nn.Module
    forward: Callable[..., Any]
    data_sets: Sequence[Feeds]
    outputs: Sequence[str]
    dynamic_axes: Mapping[str, dict[int, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Exporter:
    dynamo: bool = True
    opset: int | None = None  # None is the exporter's default.
    dynamic: bool = True

    def __str__(self) -> str:
        kind = "dynamo exporter, external data" if self.dynamo else "TorchScript exporter"
        opset = f"opset {self.opset}" if self.opset else "default opset"
        return f"{kind}, {opset}, {'dynamic' if self.dynamic else 'fixed'} shapes"

    @property
    def suffix(self) -> str:
        return f"{'dynamo' if self.dynamo else 'script'}{self.opset or ''}{'' if self.dynamic else '-fixed'}"


class Positional(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.module
        self.call = network.forward

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(*inputs)


def export(build: Callable[[Job], Network], exporter: Exporter, job: Job) -> Sequence[Feeds]:
    torch.manual_seed(0)
    network = build(job)
    data_sets = network.data_sets if exporter.dynamic else network.data_sets[:1]
    # Trace the last data set: torch.export would take the first one's batch of 1 for a constant.
    example = data_sets[-1]

    shapes: dict[str, Any] = {}
    if exporter.dynamic and exporter.dynamo:
        shapes["dynamic_shapes"] = (tuple(network.dynamic_axes.get(name, {}) for name in example),)
    elif exporter.dynamic:
        shapes["dynamic_axes"] = network.dynamic_axes

    torch.onnx.export(
        Positional(network).eval(),
        tuple(torch.from_numpy(array) for array in example.values()),
        job.model,
        input_names=list(example),
        output_names=list(network.outputs),
        opset_version=exporter.opset,
        dynamo=exporter.dynamo,
        verbose=False,
        **shapes,
    )
    return data_sets


def recipe(name: str, group: str, title: str, build: Callable[[Job], Network], exporter: Exporter) -> Recipe:
    return Recipe(name, group, f"{title}; {exporter}", partial(export, build, exporter))


def benchmark_recipes(
    name: str, title: str, build: Callable[[Job], Network], variants: Sequence[Exporter]
) -> list[Recipe]:
    """The model as the default exporter writes it, and once more for each variant."""
    others = [recipe(f"{name}-{variant.suffix}", "variants", title, build, variant) for variant in variants]
    return [recipe(name, "benchmark", title, build, Exporter()), *others]


def perturb(module: torch.nn.Module) -> torch.nn.Module:
    """Moves fresh biases and norm scales off 0 and 1, where an exporter would optimise them away."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.dim() == 1 or not parameter.any():
                parameter.add_(0.05 * torch.randn_like(parameter))
    return module.eval()


def calibrate_batch_norms(module: torch.nn.Module, images: torch.Tensor) -> torch.nn.Module:
    """Sets the running statistics from `images`, which keeps a random network's activations near 1."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(images)
    return module.eval()


def load(job: Job, architecture: str, repository: str, config: Mapping[str, Any], **options: Any) -> Any:
    """The hub's pretrained weights; offline, random ones in the shape that `config` gives."""
    model_class = getattr(transformers, architecture)
    if job.offline:
        return perturb(model_class(model_class.config_class(**config, **options)))
    return model_class.from_pretrained(repository, **options).eval()
