"""The commands' results as arrays. DOPPIO_TEST_DEVICE chooses the device."""

import os
import warnings

import numpy as np

DEVICE = ("--device", os.environ.get("DOPPIO_TEST_DEVICE", "cpu"), "--precision", "fp32")


def assert_close(found, wanted, tolerance=1e-4):
    np.testing.assert_allclose(
        np.array(found), wanted, rtol=0, atol=tolerance * np.abs(wanted).max(), strict=False
    )
    assert np.shape(found) == np.shape(wanted)


def embed(doppio, model, inputs, *flags):
    return doppio.json("embed", model, *inputs, *flags, *DEVICE)["embeddings"]


def classify(doppio, model, inputs, *flags):
    """Each input's scores, by class."""
    results = doppio.json("classify", model, *inputs, "--top=100000", *flags, *DEVICE)["results"]
    return [
        [entry["score"] for entry in sorted(one["classes"], key=lambda entry: entry["index"])]
        for one in results
    ]


def export(model, inputs, outputs, path):
    """Writes the model as Optimum would, with every size dynamic but an image's."""
    import torch

    class Named(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            results = self.model(**dict(zip(inputs, tensors, strict=True)))
            return tuple(results[name] for name in outputs)

    axes = {
        name: {0: "batch"} | ({1: "length"} if value.dim() == 2 else {}) for name, value in inputs.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    model.set_attn_implementation("eager")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Named().eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            dynamo=False,
        )
    return path
