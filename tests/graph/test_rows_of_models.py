"""The rows of ordinary networks are proved independent, as each of PyTorch's exporters writes them."""

import numpy as np
import pytest

doppio = pytest.importorskip("doppio")
onnxruntime = pytest.importorskip("onnxruntime")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("onnxscript")

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WORDS = SIZES | {"vocab_size": 50, "pad_token_id": 0, "eos_token_id": 2, "use_cache": False}
TEXTS = {"input_ids": RANDOM.integers(3, 50, (3, 7)), "attention_mask": np.tri(3, 7, 3, np.int64)}
IMAGES = {"pixel_values": RANDOM.standard_normal((3, 3, 32, 32), np.float32)}
MODELS = {
    "BertForSequenceClassification": (WORDS, TEXTS),
    "LlamaForSequenceClassification": (WORDS | {"num_key_value_heads": 1}, TEXTS),
    "CLIPTextModelWithProjection": (WORDS, TEXTS),
    "ViTForImageClassification": (SIZES | {"image_size": 32, "patch_size": 8}, IMAGES),
    "ResNetForImageClassification": ({"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}, IMAGES),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, *inputs):
        return self.network(*inputs)[0]


@pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_a_network_is_proved_and_joined_rows_get_their_lone_results(tmp_path, name, dynamo):
    settings, inputs = MODELS[name]
    kind = getattr(transformers, name)
    network = FirstOutput(kind(kind.config_class(**settings))).eval()
    axes = {0: "rows", 1: "length"} if inputs is TEXTS else {0: "rows"}
    shapes = ((dict.fromkeys(axes, torch.export.Dim.DYNAMIC),) * len(inputs),)
    dynamic = {"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    path, examples = tmp_path / "model.onnx", tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(network, examples, path, input_names=list(inputs), dynamo=dynamo, **dynamic)

    model, session = doppio.load(path), onnxruntime.InferenceSession(path)
    model.check_rows(inputs)
    lone = [session.run(None, {key: x[[row]] for key, x in inputs.items()})[0] for row in range(3)]
    np.testing.assert_allclose(*model.run(inputs).values(), np.concatenate(lone), atol=1e-5)
