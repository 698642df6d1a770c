"""Image models."""

import torch
import torchvision

from . import samples
from .exporters import (
    BATCH,
    Exporter,
    Network,
    benchmark_recipes,
    calibrate_batch_norms,
    load,
    perturb,
    recipe,
)
from .recipe import Feeds, Job

CLASSES = {"num_labels": 1000}


def image_batches(job: Job) -> list[Feeds]:
    return [{"pixels": samples.images(job, batch)} for batch in (1, 3)]


def calibrated(job: Job, module: torch.nn.Module) -> torch.nn.Module:
    return calibrate_batch_norms(module, torch.from_numpy(samples.images(job, 4)))


def classifier(job: Job, module: torch.nn.Module) -> Network:
    labels = "".join(f"{label}\n" for _, label in sorted(module.config.id2label.items()))
    job.model.with_name("labels.txt").write_text(labels)
    return Network(module, lambda x: module(x).logits, image_batches(job), ["logits"], {"pixels": BATCH})


def resnet50(job: Job) -> Network:
    module = load(job, "ResNetForImageClassification", "microsoft/resnet-50", CLASSES)
    return classifier(job, calibrated(job, module) if job.offline else module)


def mobilenetv2(job: Job) -> Network:
    module = calibrated(job, perturb(torchvision.models.mobilenet_v2()))
    return Network(module, module.forward, image_batches(job), ["logits"], {"pixels": BATCH})


def vit_b16(job: Job) -> Network:
    return classifier(job, load(job, "ViTForImageClassification", "google/vit-base-patch16-224", CLASSES))


def dinov2(job: Job) -> Network:
    small = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
    module = load(job, "Dinov2Model", "facebook/dinov2-small", small)
    outputs = ["last_hidden_state", "pooler_output"]
    return Network(module, lambda x: module(x).to_tuple(), image_batches(job), outputs, {"pixels": BATCH})


def detr(job: Job) -> Network:
    module = load(job, "DetrForObjectDetection", "facebook/detr-resnet-50", {})
    data_sets = [{"pixels": samples.images(job, 1, 480, 640)}]
    return Network(module, lambda x: module(x).to_tuple()[:2], data_sets, ["logits", "boxes"])


RECIPES = [
    *benchmark_recipes("resnet50", "ResNet-50", resnet50, [Exporter(False, 11), Exporter(True, 25, False)]),
    *benchmark_recipes(
        "mobilenetv2",
        "MobileNetV2 (always random weights)",
        mobilenetv2,
        [Exporter(False, 11, False), Exporter(False, 13)],
    ),
    *benchmark_recipes("vit_b16", "ViT-B/16", vit_b16, [Exporter(False, 17), Exporter(True, 23)]),
    recipe("dinov2", "more", "DINOv2-small", dinov2, Exporter()),
    recipe("detr", "more", "DETR with ResNet-50, 480x640", detr, Exporter(dynamic=False)),
]
