"""Networks that are defined in Python, against PyTorch, ONNX Runtime and ONNX's checker."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

doppio = pytest.importorskip("doppio")

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(0, 11, (4, 5))


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Attention(nn.MultiheadAttention):
    def __init__(self, causal, **options):
        super().__init__(12, 3, batch_first=True, **options)
        self.causal = causal

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1]) if self.causal else None
        return super().forward(x, x, x, attn_mask=mask)[0]


def case(title, module, x, kind, *arguments, **options):
    return pytest.param(module, x, lambda v: getattr(v, kind)(*arguments, **options, name="it"), id=title)


LAYERS = [
    case("linear", nn.Linear(6, 3), normal(4, 6), "linear", 3),
    case("linear on sequences", nn.Linear(6, 3), normal(4, 5, 6), "linear", 3),
    case("linear without bias", nn.Linear(6, 3, bias=False), normal(4, 6), "linear", 3, bias=False),
    case("conv 1-d", nn.Conv1d(2, 3, 3, dilation=2), normal(4, 2, 9), "conv", 3, 3, dilation=2),
    case(
        "conv 2-d",
        nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), groups=2),
        normal(4, 4, 7, 8),
        "conv",
        6,
        (3, 2),
        stride=2,
        padding=(1, 0),
        groups=2,
    ),
    case("conv 3-d", nn.Conv3d(2, 3, 2, bias=False), normal(4, 2, 3, 4, 5), "conv", 3, 2, bias=False),
    case("batch norm", nn.BatchNorm2d(3), normal(4, 3, 2, 5), "batch_norm"),
    case(
        "batch norm of rows",
        nn.BatchNorm1d(3, 0.1, 0.3),
        normal(4, 3),
        "batch_norm",
        epsilon=0.1,
        momentum=0.3,
    ),
    case("layer norm", nn.LayerNorm(6, 0.1), normal(4, 5, 6), "layer_norm", epsilon=0.1),
    case("layer norm without bias", nn.LayerNorm(6, bias=False), normal(4, 6), "layer_norm", bias=False),
    case("embedding", nn.Embedding(11, 6), TOKENS, "embedding", 11, 6),
    case("attention", Attention(False, bias=False), normal(4, 5, 12), "attention", 3, bias=False),
    case("causal attention", Attention(True), normal(4, 5, 12), "attention", 3, causal=True),
]


def initializers(path):
    return {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def state_of(module):
    return {
        f"it.{name}": each.numpy() for name, each in module.state_dict().items() if each.is_floating_point()
    }


@pytest.fixture
def check(tmp_path):
    """Saves a network, and holds its shape, and doppio's and ONNX Runtime's results, to `expected`."""

    def check_output(y, x, expected):
        y.network.output("y", y)
        path = tmp_path / "network.onnx"
        y.network.save(path)
        onnx.checker.check_model(path, full_check=True)
        assert y.shape == ("batch", *expected.shape[1:])
        for result in (
            doppio.load(path).run({"x": x})["y"],
            onnxruntime.InferenceSession(path).run(None, {"x": x})[0],
        ):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
        return path

    return check_output


def input_like(x, network=None):
    return (network or doppio.Network()).input("x", ["batch", *x.shape[1:]], x.dtype)


@pytest.mark.parametrize(("module", "x", "layer"), LAYERS)
def test_a_layer_computes_and_learns_as_pytorchs_with_its_weights(module, x, layer, check, tmp_path):
    network = doppio.Network()
    for name, array in state_of(module).items():
        array[...] = RANDOM.uniform(0.5 if "var" in name else -0.5, 0.7, array.shape)
        network.parameter(name, array)
    expected = module.eval()(torch.from_numpy(x)).detach().numpy()
    path = check(layer(input_like(x, network)), x, expected)

    targets = normal(*expected.shape)
    doppio.train(path, tmp_path / "out.onnx", {"x": x}, targets, optimizer="sgd", learning_rate=0.5)
    nn.functional.mse_loss(module.train()(torch.from_numpy(x)), torch.from_numpy(targets)).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    trained = initializers(tmp_path / "out.onnx")
    for name, array in state_of(module).items():
        np.testing.assert_allclose(trained[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("layer", "peer"),
    [
        (lambda x: x.max_pool(2), nn.MaxPool2d(2)),
        (lambda x: x.max_pool((3, 2), stride=1, padding=1), nn.MaxPool2d((3, 2), 1, 1)),
        (lambda x: x.average_pool(3, stride=2, padding=1), nn.AvgPool2d(3, 2, 1)),
        (lambda x: x.dropout(0.5), lambda x: x),
        (lambda x: x.relu() + x.gelu(), lambda x: x.relu() + nn.functional.gelu(x)),
        (lambda x: x.sigmoid() * x.tanh() - x.softmax(1), lambda x: x.sigmoid() * x.tanh() - x.softmax(1)),
        (lambda x: x.reshape([-1, 6]).reshape([-1, 126]), nn.Flatten()),
        (lambda x: x.flatten(), nn.Flatten()),
        (lambda x: x.mean((2, 3)), lambda x: x.mean((2, 3))),
        (lambda x: x.reshape([0, -1, 3]).transpose([0, 2, 1]), lambda x: x.reshape(4, -1, 3).mT),
        (lambda x: (2 - x) / 3 + 1 / (x * x + 1) - -x, lambda x: (2 - x) / 3 + 1 / (x * x + 1) + x),
        (lambda x: np.arange(6) * x @ np.ones((6, 2)), lambda x: torch.arange(6) * x @ torch.ones(6, 2)),
        (lambda x: x.network.op("Elu", x, alpha=2), nn.ELU(2)),
        (lambda x: x.network.op("Clip", x, None, 0.5), lambda x: x.clamp(max=0.5)),
        (lambda x: x.network.op("Split", x, [1, 2], axis=1, outputs=2)[1], lambda x: x[:, 1:]),
        (lambda x: x.network.op("Pad", x, [1, 1], None, [3], mode="edge"), nn.ReplicationPad2d((1, 1, 0, 0))),
        (
            lambda x: x.network.op("Resize", x, None, [1, 1, 2, 1.5], mode="linear").layer_norm(),
            nn.Sequential(nn.Upsample(scale_factor=(2, 1.5), mode="bilinear"), nn.LayerNorm(9)),
        ),
        (lambda x: x.network.op("RMSNormalization", x, [1.0] * 6), nn.RMSNorm(6, 1e-5)),
        (lambda x: x.network.op("com.microsoft.Gelu", x) + x, lambda x: nn.functional.gelu(x) + x),
    ],
)
def test_what_has_no_weights_computes_as_in_pytorch(layer, peer, check):
    x = normal(4, 3, 7, 6)
    check(layer(input_like(x)), x, peer(torch.from_numpy(x)).detach().numpy())


@pytest.mark.parametrize(
    ("module", "shape", "layer"),
    [
        (nn.Linear(200, 2000), [200], lambda x: x.linear(2000, name="it")),
        (nn.Conv2d(8, 2000, 3, groups=2), [8, 3, 3], lambda x: x.conv(2000, 3, groups=2, name="it")),
        (nn.BatchNorm1d(5), [5], lambda x: x.batch_norm(name="it")),
        (nn.LayerNorm(5), [5], lambda x: x.layer_norm(name="it")),
        (nn.MultiheadAttention(64, 2), [3, 64], lambda x: x.attention(2, name="it")),
        (
            nn.Embedding(99, 99),
            [3],
            lambda x: x.network.op("Cast", x, to=np.int64).embedding(99, 99, name="it"),
        ),
    ],
)
def test_first_weights_are_distributed_as_pytorchs(module, shape, layer, tmp_path):
    network = doppio.Network()
    network.output("y", layer(network.input("x", ["batch", *shape])))
    network.save(tmp_path / "network.onnx")
    ours = initializers(tmp_path / "network.onnx")
    shares = [0.02, 0.25, 0.5, 0.75, 0.98]
    for name, theirs in state_of(module).items():
        assert ours[name].shape == theirs.shape
        # With 2000 numbers or more, a quantile's standard error is under 5% of their deviation.
        gaps = np.quantile(ours[name], shares) - np.quantile(theirs, shares)
        assert np.abs(gaps).max() <= 0.3 * theirs.std(), name
        assert ours[name].std() == pytest.approx(theirs.std(), rel=0.1)


def test_first_weights_follow_from_the_seed_and_the_name(tmp_path):
    def weights(seed):
        network = doppio.Network(seed=seed)
        network.output("y", network.input("x", ["batch", 3]).linear(3).linear(3))
        network.save(tmp_path / "network.onnx")
        arrays = initializers(tmp_path / "network.onnx")
        return [arrays[f"linear{number}.weight"].tobytes() for number in (1, 2)]

    assert weights(1) == weights(1)
    assert len({*weights(1), *weights(2)}) == 4


def test_training_changes_every_parameter_and_no_constant(tmp_path):
    """Each is used as the rules for other files would misjudge it, and the zeros are shared."""
    x, matrix, vector, targets = normal(4, 3), normal(3, 3), normal(3), normal(4, 3)
    starts = {"scale": np.float32(2), "divisor": normal(3) + 5, "shift": np.zeros(3, np.float32)}

    def formula(x, matrix, vector, scale, divisor, shift):
        return ((x @ matrix + vector + shift).tanh() * vector * scale + shift) / divisor

    network = doppio.Network()
    parameters = [network.op("Identity", network.parameter(*each)) for each in starts.items()]
    network.output("y", formula(input_like(x, network), matrix, vector, *parameters))
    report = doppio.train(network, tmp_path / "1.onnx", {"x": x}, targets, optimizer="sgd")
    doppio.train(tmp_path / "1.onnx", tmp_path / "2.onnx", {"x": x}, targets, optimizer="sgd")

    tensors = [torch.tensor(start, requires_grad=True) for start in starts.values()]
    optimizer = torch.optim.SGD(tensors, 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        result = formula(*map(torch.from_numpy, (x, matrix, vector)), *tensors)
        nn.functional.mse_loss(result, torch.from_numpy(targets)).backward()
        optimizer.step()
    assert report.trained_weights == 7
    trained = initializers(tmp_path / "2.onnx")
    for name, tensor in zip(starts, tensors, strict=True):
        np.testing.assert_allclose(trained.pop(name), tensor.detach(), rtol=1e-5, atol=1e-7)
    assert {each.tobytes() for each in trained.values()} == {matrix.tobytes(), vector.tobytes()}


def test_a_gpt_with_tied_weights_takes_any_batch_and_length(tmp_path):
    network = doppio.Network()
    tokens = network.input("x", ["batch", "length"], np.int64)
    x = tokens.embedding(11, 12, name="table") + tokens.positions().embedding(9, 12, name="places")
    logits = x.attention(3, causal=True, name="it").linear(11, bias=False, name="table")
    assert logits.shape == ("batch", "length", 11)
    network.output("y", logits)
    doppio.train(network, tmp_path / "gpt.onnx", {"x": TOKENS}, TOKENS)
    onnx.checker.check_model(tmp_path / "gpt.onnx", full_check=True)

    weights = {name: torch.tensor(each) for name, each in initializers(tmp_path / "gpt.onnx").items()}
    attention = Attention(True)
    attention.load_state_dict({name[3:]: each for name, each in weights.items() if name.startswith("it.")})
    model, session = doppio.load(tmp_path / "gpt.onnx"), onnxruntime.InferenceSession(tmp_path / "gpt.onnx")
    for given in (TOKENS[:1, :1], TOKENS.reshape(-1)[:18].reshape(2, 9)):
        embedded = weights["table.weight"][given] + weights["places.weight"][: given.shape[1]]
        expected = (attention(embedded) @ weights["table.weight"].T).detach()
        np.testing.assert_allclose(model.run({"x": given})["y"], expected, atol=1e-4)
        np.testing.assert_allclose(session.run(None, {"x": given})[0], expected, atol=1e-4)


def test_dropout_drops_its_share_in_training(tmp_path):
    network = doppio.Network()
    network.output("y", (network.input("x", ["batch", 500]) * network.parameter("one", 1)).dropout(0.2))
    ones = np.ones((32, 500), np.float32)
    report = doppio.train(network, tmp_path / "out.onnx", {"x": ones}, 0 * ones)
    assert report.losses[0] == pytest.approx(1 / 0.8, rel=0.02)


def test_every_operator_that_is_newer_than_opset_21_raises_the_files(source_dir):
    firsts = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            firsts[schema.name] = min(firsts.get(schema.name, 99), schema.since_version)
    table = re.findall(r'\{"(\w+)", (\d+)\}', (source_dir / "src/formats/onnx/writer.cc").read_text())
    newest = max(int(opset) for _, opset in table)
    assert dict(table) == {name: str(first) for name, first in firsts.items() if 21 < first <= newest}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + x.linear(5), "Add on float32[batch,3,4], float32[batch,3,5]: sizes 4 and 5 cannot be"),
        (lambda x: x @ np.ones((5, 2)), "the inner dimensions must be equal, but are 4 and 5"),
        (lambda x: x + x.positions(), "float32 and int64 must be one type"),
        (lambda x: x.positions() * 0.5, "int64 cannot hold"),
        (lambda x: x.conv(2, 5), 'conv "conv1" on float32[batch,3,4]: '),
        (lambda x: x.max_pool(5), "larger than"),
        (lambda x: x.max_pool(2, padding=2), "the padding is over half of the kernel"),
        (lambda x: x.conv(2, (1, 1)), '"kernel" must be'),
        (lambda x: x.conv(4, 1, groups=2), "2 groups do not divide both 3 and 4 channels"),
        (lambda x: x.flatten().conv(2, 1), "its input needs at least 3 dimensions"),
        (lambda x: x.conv(2, 1, padding="same"), '"padding" must be whole numbers'),
        (lambda x: x.reshape([0, 2, 5]), "its elements cannot take the shape [?,2,5]"),
        (lambda x: x.reshape([0, 5, -1]), "its elements cannot take the shape [?,5,?]"),
        (lambda x: x.attention(3), "3 heads do not divide 4 features"),
        (lambda x: x.linear(0), '"features" must be positive, but is 0'),
        (lambda x: x.linear(2**40), "past ONNX's 2 GiB"),
        (lambda x: x.transpose([1, 2, 0]).linear(2), "the size of axis -1 must be fixed"),
        (lambda x: x.embedding(3, 4), "its input must be int64 or int32"),
        (lambda x: x.dropout(1), '"rate" must be at least 0 and under 1'),
        (
            lambda x: x.linear(2, name="a").linear(2, name="a"),
            '"a.weight" must be [2,2], but is [2,4] already',
        ),
        (lambda x: x + doppio.Network().constant(1.0), "a value belongs to another network"),
        (lambda x: x.network.op("Rleu", x), 'there is no operator "Rleu"'),
        (lambda x: x.network.op("doppio.Linear", x, x), "there is no operator"),
        (lambda x: x.network.op("If", x), "needs a subgraph"),
        (lambda x: x.network.op("Add", x), "Add on float32[batch,3,4]: it needs at least 2 inputs"),
        (lambda x: x.network.parameter("x", [1]), 'the name "x" is taken'),
        (lambda x: x.network.input("z", [0]), "must be positive or dynamic"),
        (lambda x: x.network.output("y", x), "must be the result of a layer or an operator"),
        (lambda x: doppio.load(x.network), "the network has no output"),
    ],
)
def test_a_mistake_is_named_by_the_line_that_makes_it(mistake, message):
    x = doppio.Network().input("x", ["batch", 3, 4])
    with pytest.raises(doppio.Error, match=re.escape(message)):
        mistake(x)


def test_a_failed_layer_and_an_unused_one_leave_nothing_behind(tmp_path):
    x = doppio.Network().input("x", ["batch", 3, 4])
    with pytest.raises(doppio.InvalidArgumentError):
        x.conv(2, 5)
    x.linear(7)
    x.network.output("y", x.conv(2, 3))
    x.network.save(tmp_path / "network.onnx")
    assert set(initializers(tmp_path / "network.onnx")) == {"conv1.weight", "conv1.bias"}
