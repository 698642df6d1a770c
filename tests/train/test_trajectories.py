"""From the same weights and batches, many steps follow PyTorch's loss."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
F = nn.functional


def follow(module, x, y, batch, steps, optimizer, loss_of=F.cross_entropy, clip=None, rate_at=None):
    losses = []
    for step in range(steps):
        first = step * batch % len(x)
        optimizer.zero_grad()
        loss = loss_of(module(x[first : first + batch]), y[first : first + batch])
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(module.parameters(), clip)
        if rate_at:
            optimizer.param_groups[0]["lr"] = rate_at(step)
        optimizer.step()
        losses.append(loss.item())
    return losses


def small_network(outputs, *end):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, outputs), *end)


def warm_cosine(step):
    return 0.02 * ((step + 1) / 5 if step < 5 else (1 + math.cos(math.pi * (step - 5) / 15)) / 2)


@pytest.mark.parametrize(
    ("flags", "make", "extras"),
    [
        ("", lambda w: torch.optim.AdamW(w, weight_decay=0), {}),
        (
            "--weight-decay 0.5 --momentum 0.8",
            lambda w: torch.optim.AdamW(w, 1e-3, (0.8, 0.999), weight_decay=0.5),
            {},
        ),
        (
            "--optimizer sgd --momentum 0.9 --weight-decay 0.1",
            lambda w: torch.optim.SGD(w, 0.01, 0.9, weight_decay=0.1),
            {},
        ),
        ("--optimizer sgd --clip 0.1 --learning-rate 1", lambda w: torch.optim.SGD(w, 1), {"clip": 0.1}),
        ("--optimizer sgd --batch 2 --accumulate 4", lambda w: torch.optim.SGD(w, 0.01), {}),
        (
            "--schedule cosine --warmup 5 --learning-rate 0.02",
            lambda w: torch.optim.AdamW(w, weight_decay=0),
            {"rate_at": warm_cosine},
        ),
    ],
)
@pytest.mark.parametrize("path", [[], ["--reference"]])
def test_optimizers(doppio, export, arguments, weights, device, flags, make, extras, path):
    module = small_network(3)
    x, y = torch.randn(32, 6), torch.randint(3, (32,))
    export(module, x, y)
    result = doppio.json(
        *arguments, "--batch=8", "--epochs=5", "--no-shuffle", "--device", device, *flags.split(), *path
    )
    expected = follow(module, x, y, 8, 20, make(module.parameters()), **extras)
    assert result["step_losses"] == pytest.approx(expected, rel=2e-5)
    assert result["losses"] == pytest.approx(np.reshape(expected, (5, 4)).mean(1), rel=2e-5)
    for name, weight in module.named_parameters():
        np.testing.assert_allclose(weights()[name], weight.detach(), atol=2e-6)


@pytest.mark.parametrize(
    ("outputs", "end", "targets", "loss_of"),
    [
        (1, [], lambda: torch.randn(16), lambda out, y: F.mse_loss(out[:, 0], y)),
        (
            1,
            [],
            lambda: torch.randint(2, (16,)),
            lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.float()),
        ),
        (3, [nn.Sigmoid()], lambda: torch.rand(16, 3), F.binary_cross_entropy),
        (
            3,
            [nn.Softmax(-1)],
            lambda: torch.rand(16, 3).softmax(-1),
            lambda out, y: F.cross_entropy(out.log(), y),
        ),
        (3, [nn.LogSoftmax(-1)], lambda: torch.tensor([0, 2, -100, 1] * 4), F.nll_loss),
        (30, [nn.Unflatten(1, (3, 2, 5))], lambda: torch.randint(3, (16, 2, 5)), F.cross_entropy),
    ],
)
def test_the_loss_suits_the_model_and_the_targets(
    doppio, export, arguments, device, outputs, end, targets, loss_of
):
    module = small_network(outputs, *end)
    x, y = torch.randn(16, 6), targets()
    export(module, x, y)
    result = doppio.json(
        *arguments, "--epochs=8", "--optimizer=sgd", "--learning-rate=0.3", "--device", device
    )
    expected = follow(module, x, y, 16, 8, torch.optim.SGD(module.parameters(), 0.3), loss_of)
    assert result["losses"] == pytest.approx(expected, rel=2e-5)


def test_resnet18(doppio, export, arguments, device):
    torch.manual_seed(0)
    module = pytest.importorskip("torchvision").models.resnet18(num_classes=10)
    x, y = torch.randn(40, 3, 40, 40), torch.randint(10, (40,))
    export(module, x, y)
    flags = [
        "--batch=8",
        "--epochs=10",
        "--optimizer=sgd",
        "--learning-rate=1e-4",
        "--momentum=0.5",
        "--no-shuffle",
    ]
    result = doppio.json(*arguments, *flags, "--device", device)
    expected = follow(module, x, y, 8, 50, torch.optim.SGD(module.parameters(), 1e-4, 0.5))
    assert result["trained_weights"] == sum(weight.numel() for weight in module.parameters())
    assert expected[-1] < 0.7 * expected[4]
    assert result["step_losses"][0] == pytest.approx(expected[0], rel=1e-5)
    assert result["step_losses"] == pytest.approx(expected, rel=0.02)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"vocab_size": 64, "n_positions": 16, "n_embd": 64, "n_layer": 2, "n_head": 2}
        quiet = {
            "resid_pdrop": 0,
            "embd_pdrop": 0,
            "attn_pdrop": 0,
            "use_cache": False,
            "bos_token_id": 0,
            "eos_token_id": 0,
        }
        self.parts = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **quiet))

    def forward(self, ids):
        body = self.parts.transformer
        hidden = body.wte(ids) + body.wpe(torch.arange(ids.shape[1]))
        for block in body.h:
            result = block(hidden)
            hidden = result[0] if isinstance(result, tuple) else result
        return body.ln_f(hidden) @ body.wte.weight.T


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 1e-4), ("bf16", 0.02)])
def test_gpt(doppio, export, arguments, device, precision, tolerance):
    if precision == "bf16" and device == "cpu":
        pytest.skip("bf16 is for a GPU")
    torch.manual_seed(0)
    module = Gpt()
    text = torch.randint(64, (20, 17))
    x, y = text[:, :-1], text[:, 1:]
    export(module, x, y)
    flags = [
        "--batch=4",
        "--epochs=10",
        "--clip=1",
        "--no-shuffle",
        "--precision",
        precision,
        "--device",
        device,
    ]
    result = doppio.json(*arguments, *flags)
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0)
    expected = follow(
        module, x, y, 4, 50, optimizer, lambda out, y: F.cross_entropy(out.transpose(1, 2), y), clip=1
    )
    assert expected[-1] < 0.8 * expected[0]
    assert result["step_losses"] == pytest.approx(expected, rel=tolerance)
