"""Recent vision, text and speech architectures, with random weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import timm
import torch
import transformers

from . import samples
from .architectures import EXPORTER, image_network
from .exporters import Exporter, Network, perturb, recipe
from .recipe import Feeds, Job

CLASSIFIERS = {
    "mobilenetv4": ("MobileNetV4-Conv-M", "mobilenetv4_conv_medium"),
    "efficientvit": ("EfficientViT-B1", "efficientvit_b1"),
    "fastvit": ("FastViT-T8", "fastvit_t8"),
    "mobilevit": ("MobileViT-S", "mobilevit_s"),
    "convnextv2": ("ConvNeXt V2-Pico", "convnextv2_pico"),
}
DYNAMO = Exporter(dynamic=False)
VOCABULARY = 30000
SMALL_ENCODER = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 6}
DEBERTA = SMALL_ENCODER | {
    "intermediate_size": 1536,
    "vocab_size": VOCABULARY,
    "relative_attention": True,
    "position_buckets": 256,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
}
MODERNBERT = SMALL_ENCODER | {"intermediate_size": 576}
CONFORMER = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 8,
    "attn_implementation": "eager",
    "intermediate_size": 1024,
}


def classifier(name: str, job: Job) -> Network:
    module = timm.create_model(name)
    # Untrained linear attention magnifies rounding errors.
    # At full strength that puts every float32 runtime over 1e-4 from the float64 result.
    for layer in module.modules():
        if isinstance(layer, timm.models.efficientvit_mit.LiteMLA):
            torch.nn.init.constant_(layer.proj.norm.weight, 0.1)
    return image_network(job, module, 256)


def from_transformers(
    architecture: str, config: dict[str, Any], feeds: Callable[[Job], Feeds], job: Job
) -> Network:
    model_class = getattr(transformers, architecture)
    module = perturb(model_class(model_class.config_class(**config)))

    def forward(*inputs: torch.Tensor) -> Any:
        result = module(*inputs)
        return result if isinstance(result, torch.Tensor) else result[0]

    return Network(module, forward, [feeds(job)], ["output"])


def depth_anything(job: Job) -> Network:
    network = from_transformers("DepthAnythingForDepthEstimation", {}, picture(280), job)
    # As initialised, the convolutions leave nothing but the last bias, and the last ReLU may erase that.
    for layer in network.module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    for parameter in network.module.get_submodule("head.conv3").parameters():
        parameter.data.abs_()
    return network


def moonshine(_: Job) -> Network:
    module = perturb(transformers.MoonshineModel(transformers.MoonshineConfig()).encoder)
    return Network(module, lambda x: module(x)[0], [{"samples": samples.noise(1, 80000)}], ["output"])


def picture(side: int) -> Callable[[Job], Feeds]:
    return lambda job: {"pixels": samples.images(job, 1, side, side)}


def noise(*shape: int) -> Callable[[Job], Feeds]:
    return lambda _: {"features": samples.noise(*shape)}


def tokens(_: Job) -> Feeds:
    ids = np.random.default_rng(0).integers(10, VOCABULARY, (1, 256))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


OTHERS: dict[str, tuple[str, str, dict[str, Any], Callable[[Job], Feeds]]] = {
    "segformer": (
        "SegFormer-B0, 512x512",
        "SegformerForSemanticSegmentation",
        {"num_labels": 150},
        picture(512),
    ),
    "deberta": ("Six DeBERTa-v3 layers, 256 tokens", "DebertaV2Model", DEBERTA, tokens),
    "modernbert": ("Six ModernBERT layers, 256 tokens", "ModernBertModel", MODERNBERT, tokens),
    "conformer": (
        "Eight of Parakeet's Conformer layers, 10 s",
        "ParakeetEncoder",
        CONFORMER,
        noise(1, 1000, 80),
    ),
    "hifigan": ("HiFi-GAN, 50 frames", "SpeechT5HifiGan", {"initializer_range": 0.03}, noise(1, 50, 80)),
}
BUILDERS: dict[str, tuple[str, Callable[[Job], Network], Exporter]] = {
    **{name: (title, partial(classifier, model), EXPORTER) for name, (title, model) in CLASSIFIERS.items()},
    **{
        name: (title, partial(from_transformers, architecture, config, feeds), DYNAMO)
        for name, (title, architecture, config, feeds) in OTHERS.items()
    },
    "depth_anything": ("Depth Anything-S, 280x280", depth_anything, DYNAMO),
    "moonshine": ("Moonshine-tiny's encoder, 5 s", moonshine, DYNAMO),
}
RECIPES = [recipe(name, "recent", *builder) for name, builder in BUILDERS.items()]
