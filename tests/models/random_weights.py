"""Weights for a tiny model, such that a wrong layer shows in its output."""

import torch


def randomize(model, seed=0):
    """Random norms and biases, and weights that make attention sharp. float16 holds every one exactly."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (0.3 if weight.dim() < 2 else 1.2 / weight[0].numel() ** 0.5)
            weight.copy_(weight.half())
        for name, buffer in model.named_buffers():
            if "running_" in name:
                buffer.copy_((buffer + torch.rand_like(buffer) / 2).half())
    return model.eval()
