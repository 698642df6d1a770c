"""Diffusion models: real architectures at small sizes, always with random weights."""

from typing import Any

import numpy as np
import torch

from .exporters import Exporter, Network, perturb, recipe
from .recipe import Job
from .samples import noise


def unet(_: Job) -> Network:
    import diffusers

    module: Any = diffusers.UNet2DConditionModel(
        block_out_channels=(96, 192, 384),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=384,
    )
    feeds = {
        "latents": noise(1, 4, 32, 32),
        "timestep": np.array([500], np.float32),
        "text": noise(1, 77, 384),
    }
    return Network(perturb(module), lambda *inputs: module(*inputs).sample, [feeds], ["noise"])


def audio_transformer(_: Job) -> Network:
    import diffusers
    from diffusers.models.embeddings import get_1d_rotary_pos_embed

    frames, width, head = 64, 384, 64
    transformer: Any = diffusers.StableAudioDiTModel(
        sample_size=frames,
        num_layers=6,
        attention_head_dim=head,
        num_attention_heads=width // head,
        num_key_value_attention_heads=width // head // 2,
        cross_attention_dim=width // 2,
        cross_attention_input_dim=width // 2,
        global_states_input_dim=width,
    )
    autoencoder: Any = diffusers.AutoencoderOobleck(decoder_channels=16)
    rotary = get_1d_rotary_pos_embed(head // 2, frames + 1, use_real=True, repeat_interleave_real=False)
    # As buffers, the tables go wherever the weights do.
    transformer.register_buffer("cosines", rotary[0], persistent=False)
    transformer.register_buffer("sines", rotary[1], persistent=False)

    def forward(*inputs: torch.Tensor) -> Any:
        denoised = transformer(*inputs, rotary_embedding=(transformer.cosines, transformer.sines)).sample
        return denoised, autoencoder.decoder(denoised)

    feeds = {
        "latents": noise(1, 64, frames),
        "timestep": np.array([0.5], np.float32),
        "text": noise(1, 32, width // 2),
        "duration": noise(1, 1, width),
    }
    module = perturb(torch.nn.ModuleList([transformer, autoencoder.decoder]))
    return Network(module, forward, [feeds], ["denoised", "audio"])


RECIPES = [
    recipe("unet", "more", "A text-conditioned diffusion U-Net", unet, Exporter(dynamic=False)),
    recipe(
        "audio_dit",
        "more",
        "A diffusion transformer with a 1-d convolutional audio decoder",
        audio_transformer,
        Exporter(dynamic=False),
    ),
]
