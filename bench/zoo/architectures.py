"""A wider range of architectures, with random weights: they show whether a kernel's speed is general."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import nn

from . import samples
from .exporters import BATCH, Exporter, Network, calibrate_batch_norms, perturb, recipe
from .recipe import Job

CLASSIFIERS = {
    "convnext": ("ConvNeXt-T", "convnext_tiny"),
    "densenet": ("DenseNet-121", "densenet121"),
    "efficientnet": ("EfficientNet-B0", "efficientnet_b0"),
    "regnet": ("RegNetY-800MF", "regnet_y_800mf"),
    "swin": ("Swin-T", "swin_t"),
}
DETECTED_CLASSES = 80


def image_network(job: Job, module: nn.Module, side: int) -> Network:
    calibrate_batch_norms(perturb(module), torch.from_numpy(samples.images(job, 2, side, side)))
    data_sets = [{"pixels": samples.images(job, 1, side, side)}]
    return Network(module, module.forward, data_sets, ["output"], {"pixels": BATCH})


def classifier(name: str, job: Job) -> Network:
    return image_network(job, torchvision.models.get_model(name), 224)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.body(pixels)["out"]


def convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and every block's result is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = convolution(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(half, half, 3), convolution(half, half, 3)) for _ in range(depth)
        )
        self.leave = convolution((2 + depth) * half, outputs)
        self.half_width = half

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.enter(x).split(self.half_width, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """Like the smallest YOLO models: a pyramid that goes up and down, and a head on each level."""

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, depth: int) -> nn.Module:
            return nn.Sequential(
                convolution(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs, depth)
            )

        def head(inputs: int) -> nn.Module:
            last = nn.Conv2d(80, 4 + DETECTED_CLASSES, 1)
            return nn.Sequential(convolution(inputs, 80, 3), convolution(80, 80, 3), last)

        self.fine = nn.Sequential(convolution(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.middle = stage(64, 2)
        self.coarse = nn.Sequential(stage(128, 1), convolution(256, 128))
        self.pooled = convolution(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([convolution(64, 64, 3, 2), convolution(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.heads = nn.ModuleList(head(width) for width in (64, 128, 256))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        fine = self.fine(pixels)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))

        middle = self.up[0](torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        levels = zip(self.heads, (fine, middle, coarse), strict=True)
        return torch.cat([head(level).flatten(2) for head, level in levels], 2).sigmoid()


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 64)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.tags(self.layers(features)[0])


def lstm(_: Job) -> Network:
    module = Tagger().eval()
    return Network(module, module.forward, [{"features": samples.noise(1, 200, 128)}], ["tags"])


EXPORTER = Exporter(dynamo=False, opset=17, dynamic=False)
NETWORKS: dict[str, tuple[str, Callable[[Job], Network]]] = {
    **{name: (title, partial(classifier, model)) for name, (title, model) in CLASSIFIERS.items()},
    "deeplab": ("DeepLabV3 on MobileNetV3, 512x512", lambda job: image_network(job, Segmenter(), 512)),
    "yolo": ("A YOLO-style detector, 640x640", lambda job: image_network(job, Detector(), 640)),
    "lstm": ("Two bidirectional LSTM layers of 256, over 200 steps", lstm),
}
RECIPES = [recipe(name, "general", title, build, EXPORTER) for name, (title, build) in NETWORKS.items()]
