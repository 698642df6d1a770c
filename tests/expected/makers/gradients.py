"""Writes the case of the gradients: the losses of three steps of plain SGD, from PyTorch."""

import numpy as np
import torch
from case import Case
from test_gradients import CASES, Probe

STEPS = 3
case = Case("gradients")

for name, (shape, function, make) in CASES.items():
    torch.manual_seed(1)
    module = Probe(shape, function, make())
    x = torch.randn(2, *shape)
    with torch.no_grad():
        y = torch.full_like(module(x), 0.5)
    samples = f"x-{'x'.join(map(str, shape))}.npy"
    if (case.folder / samples).exists():
        x = torch.from_numpy(np.load(case.folder / samples))
    np.save(case.folder / samples, x)
    np.save(case.folder / f"{name}-y.npy", y)
    torch.onnx.export(
        module,
        (x,),
        case.folder / f"{name}.onnx",
        input_names=["x"],
        opset_version=17 if "norm" in name else 20,
        dynamo=False,
        do_constant_folding=False,
        dynamic_axes={"x": {0: "batch"}},
    )

    module.train()
    losses, rate = [], None
    for _ in range(STEPS):
        module.zero_grad()
        loss = torch.nn.functional.mse_loss(module(x), y)
        loss.backward()
        losses.append(loss.item())
        # At this rate the first step would take a fifth off the loss, so a wrong gradient shows.
        rate = rate or float(
            f"{loss.item() / 5 / sum(w.grad.square().sum() for w in module.parameters()):.2g}"
        )
        for weight in module.parameters():
            weight.data -= rate * weight.grad

    flags = [
        "--optimizer=sgd",
        f"--learning-rate={rate}",
        "--loss=squared-error",
        f"--epochs={STEPS}",
        "--no-shuffle",
    ]
    if name == "group_norm":
        flags.append(
            "--freeze=*/Constant_*"
        )  # The export adds an instance norm, whose constants look like weights.
    arguments = [f"{name}.onnx", samples, "--targets", f"{name}-y.npy", "--output", "$OUT/trained.onnx"]
    case.check("train", *arguments, *flags, result={"losses": losses})
