"""One step of plain SGD at a rate of 1 moves each weight by its gradient, which PyTorch also computes."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
F = nn.functional


class Probe(nn.Module):
    """Adds a weight to its input, so that the weight's gradient is that of `function`'s argument."""

    def __init__(self, shape, function, layer):
        super().__init__()
        self.shift = nn.Parameter(torch.randn(shape))
        self.function = function
        self.layer = layer

    def forward(self, x):
        return self.function(self.layer(x + self.shift))


class Attention(nn.Module):
    def __init__(self, is_causal, shared_keys=False):
        super().__init__()
        self.project = nn.Linear(16, 48)
        self.is_causal = is_causal
        self.shared_keys = shared_keys

    def forward(self, x):
        query, key, value = (
            part.unflatten(-1, (2, 8)).transpose(1, 2) for part in self.project(x).split(16, -1)
        )
        if self.shared_keys:
            return torch.softmax(query @ key[:, :1].transpose(-1, -2) / 3, -1) @ value[:, :1]
        return F.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal).transpose(1, 2)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 19)

    def forward(self, x):
        return (self.table((x[..., 0].abs() * 3).long() % 11) + x) @ self.table.weight.T


class Recurrent(nn.Module):
    """Gives every step's output and the last states. With `lengths`, it starts from a state that varies."""

    def __init__(self, kind, lengths=None, **options):
        super().__init__()
        self.cell = kind(19, 6, batch_first=True, **options)
        self.lengths = lengths

    def forward(self, x):
        if self.lengths is None:
            outputs, states = self.cell(x)
        else:
            lengths = self.lengths(x).cpu()
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            outputs, states = self.cell(packed, x[:, :2, :6].transpose(0, 1).contiguous())
            outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True, total_length=x.shape[1])
        states = torch.cat(states) if isinstance(states, tuple) else states
        return torch.cat([outputs.flatten(1), states.transpose(0, 1).flatten(1)], 1)


class OnnxGru(torch.autograd.Function):
    @staticmethod
    def forward(context, x, inner, outer):
        return x.new_zeros(x.shape[0], 1, x.shape[1], outer.shape[-1])

    @staticmethod
    def symbolic(graph, x, inner, outer):
        return graph.op("GRU", x, inner, outer, hidden_size_i=6, direction_s="reverse")


class EarlyResetGru(nn.Module):
    """ONNX's default, which PyTorch lacks: the state is reset before its product. It runs backwards."""

    def __init__(self):
        super().__init__()
        self.inner = nn.Parameter(torch.randn(1, 18, 19) / 4)
        self.outer = nn.Parameter(torch.randn(1, 18, 6) / 2)

    def forward(self, x):
        if torch.onnx.is_in_onnx_export():
            return OnnxGru.apply(x.transpose(0, 1), self.inner, self.outer)[0, 0]
        state = x.new_zeros(len(x), 6)
        for step in (x @ self.inner[0].T).flip(1).unbind(1):
            update, reset = (step[:, :12] + state @ self.outer[0, :12].T).sigmoid().chunk(2, 1)
            candidate = (step[:, 12:] + (reset * state) @ self.outer[0, 12:].T).tanh()
            state = (1 - update) * candidate + update * state
        return state


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def spelled_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))


ROWS = (5, 19)
IMAGE = (6, 11, 10)
INDICES = torch.tensor([[3, 0], [3, -1]])

FUNCTIONS = {
    "activations": lambda x: torch.cat(
        [
            function(x)
            for function in (
                *(F.relu, F.relu6, F.leaky_relu, F.hardsigmoid, F.hardswish, F.silu, F.gelu, spelled_gelu),
                *(torch.sigmoid, torch.tanh, F.elu, F.mish, F.softplus),
            )
        ],
        -1,
    ),
    "unary": lambda x: x.sin() - x.cos() + x.erf() + (-x.abs()).exp() + (x * x + 1).log() + x.floor(),
    "quotients": lambda x: x / (x.flip(-1) ** 2 + 1).sqrt() + (x.abs() + 1).reciprocal() ** x.sigmoid(),
    "choices": lambda x: torch.where(x > 0, x * 2, x.flip(1)) + torch.maximum(x, x[:, :1]) + x.triu(),
    "reductions": lambda x: x.sum(1) + x.mean(1) * x.amax(1) + x.amin((1, 2))[:, None] + x.cumsum(1)[:, 3],
    "spelled_reductions": lambda x: x.norm(dim=1) + x.logsumexp(1) + x.var(1) + F.normalize(x[:, 0]),
    "softmax": lambda x: x.softmax(-1) * 4 + x.softmax(1) + x.log_softmax(-1),
    "rms_norm": rms_norm,
    "slices": lambda x: torch.cat([x[:, 1:4, ::3], x[:, :3, 4:11], x[:, 2:, -7:].flip(1)], 1),
    "gathers": lambda x: x[:, INDICES].flatten(1, 2) * x[:, -1, None] + x.gather(1, x.argmax(1, True)),
    "copies": lambda x: x.repeat(1, 2, 1) * x[:, :1].expand(-1, 10, -1),
    "padding": lambda x: F.pad(x, (2, 1), "reflect") * F.pad(x, (4, -1)) + F.pad(x, (0, 3), "replicate"),
    "products": lambda x: (
        x @ x.transpose(1, 2) + torch.einsum("bij,bkj->bki", x, x.cos()) + x[:, :1] @ x[0].T
    ),
}
IMAGE_FUNCTIONS = {
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "max_pool_ceil": lambda x: F.max_pool2d(x, (2, 3), (2, 1), dilation=(1, 2), ceil_mode=True),
    "average_pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False) + F.avg_pool2d(x, 3, 2, 1),
    "global_pool": lambda x: F.adaptive_avg_pool2d(x, 1) * x,
    "resize": lambda x: F.interpolate(x, scale_factor=2.0) + F.interpolate(x, (22, 20), mode="bilinear"),
    "shuffle": lambda x: F.pixel_shuffle(x[:, :4], 2),
}
LAYERS = {
    "linear": ((19,), lambda: nn.Linear(19, 7)),
    "linear_rows": (ROWS, lambda: nn.Linear(19, 33)),
    "layer_norm": (ROWS, lambda: nn.LayerNorm(19)),
    "layer_norm_2d": (ROWS, lambda: nn.LayerNorm(ROWS)),
    "group_norm": (IMAGE, lambda: nn.GroupNorm(2, 6)),
    "prelu": (IMAGE, lambda: nn.PReLU(6)),
    "batch_norm": (IMAGE, lambda: nn.Sequential(nn.Conv2d(6, 19, 1), nn.BatchNorm2d(19), nn.ReLU())),
    "batch_norm_1d": (ROWS, lambda: nn.BatchNorm1d(5)),
    "conv": (IMAGE, lambda: nn.Conv2d(6, 20, 3, padding=1)),
    "conv_stem": ((3, 17, 16), lambda: nn.Conv2d(3, 8, 7, 2, 3)),
    "conv_strided_1x1": (IMAGE, lambda: nn.Conv2d(6, 8, 1, 2)),
    "conv_patches": (IMAGE, lambda: nn.Conv2d(6, 8, 4, 4)),
    "conv_dilated": (IMAGE, lambda: nn.Conv2d(6, 4, (3, 2), (2, 1), (5, 0), (3, 2))),
    "conv_groups": (IMAGE, lambda: nn.Conv2d(6, 4, 3, 2, 1, groups=2)),
    "conv_depthwise": (IMAGE, lambda: nn.Conv2d(6, 6, 3, 2, 1, groups=6)),
    "conv_1d": (ROWS, lambda: nn.Conv1d(5, 4, 5, 3, 1)),
    "conv_3d": ((2, *IMAGE), lambda: nn.Conv3d(2, 3, 3, 2, 1)),
    "conv_transposed": (IMAGE, lambda: nn.ConvTranspose2d(6, 4, 4, 2, 1)),
    "conv_transposed_odd": (
        IMAGE,
        lambda: nn.ConvTranspose2d(6, 4, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, (2, 1)),
    ),
    "conv_transposed_1d": (ROWS, lambda: nn.ConvTranspose1d(5, 3, 7, 3, 2)),
    "rnn": (ROWS, lambda: Recurrent(nn.RNN, num_layers=2)),
    "rnn_relu": (ROWS, lambda: Recurrent(nn.RNN, nonlinearity="relu", bias=False)),
    "gru_lengths": (
        ROWS,
        lambda: Recurrent(nn.GRU, lambda x: (x[:, 0, :5] > 0).sum(1).clamp(1), bidirectional=True),
    ),
    "gru_early_reset": (ROWS, EarlyResetGru),
    "lstm": (ROWS, lambda: Recurrent(nn.LSTM, bidirectional=True)),
    "attention": ((7, 16), lambda: Attention(False)),
    "attention_causal": ((7, 16), lambda: Attention(True)),
    "attention_shared": ((7, 16), lambda: Attention(False, shared_keys=True)),
    "tied_embedding": (ROWS, Tied),
}
CASES = (
    {name: (ROWS, function, nn.Identity) for name, function in FUNCTIONS.items()}
    | {name: (IMAGE, function, nn.Identity) for name, function in IMAGE_FUNCTIONS.items()}
    | {name: (shape, lambda x: x, make) for name, (shape, make) in LAYERS.items()}
)


def slope_along(module, direction, x, y):
    """By central differences, in float64."""
    step = 1e-7

    def loss_at(distance):
        moved = copy.deepcopy(module).double()
        for name, weight in moved.named_parameters():
            weight.data += distance * torch.from_numpy(direction[name]).double()
        return F.mse_loss(moved(x.double()), y.double()).item()

    return (loss_at(step) - loss_at(-step)) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_pytorchs_and_the_finite_differences(doppio, export, arguments, weights, device, name):
    torch.manual_seed(1)
    shape, function, make = CASES[name]
    module = Probe(shape, function, make())
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    x = torch.randn(4, *shape)
    y = torch.randn_like(copy.deepcopy(module)(x))
    export(module, x, y, opset=17 if "norm" in name else 20)
    loss = F.mse_loss(module(x), y)
    loss.backward()

    # A high rate keeps the gradient's digits from being lost in the weight's.
    rate = 1024
    flags = [
        "--optimizer=sgd",
        f"--learning-rate={rate}",
        "--loss=squared-error",
        "--no-shuffle",
        f"--device={device}",
    ]
    for path in ([], ["--reference"]):
        result = doppio.json(*arguments, *flags, *path)
        assert result["losses"] == pytest.approx([loss.item()], rel=1e-5)
        trained = weights()
        found = {
            key: (weight.detach().numpy() - trained[key]) / rate for key, weight in module.named_parameters()
        }
        largest = max(weight.grad.abs().max().item() for weight in module.parameters())
        for key, weight in module.named_parameters():
            np.testing.assert_allclose(
                found[key], weight.grad, rtol=1e-4, atol=1e-5 * largest, err_msg=f"{key} {path}"
            )
        for key, running in module.named_buffers():
            if key.endswith(("mean", "var")):
                np.testing.assert_allclose(trained[key], running, rtol=1e-5, atol=1e-6, err_msg=key)

    squares = sum(np.square(gradient, dtype=np.float64).sum() for gradient in found.values())
    assert slope_along(module, found, x, y) == pytest.approx(squares, rel=1e-3)


def test_an_operator_without_a_gradient_is_named(doppio, export, arguments):
    x = torch.randn(4, *ROWS)
    export(Probe(ROWS, lambda x: x.cumsum(1).atan(), nn.Identity()), x, x)
    assert "(Atan): it has no gradient" in doppio.error(*arguments)


def test_a_recurrent_layer_with_an_unusual_cell_is_named(doppio, arguments, write_model, tmp_path):
    graph = """(float[1,1,1] x) => (float[1,1,1,1] y) { y = RNN<hidden_size=1, clip=0.5>(x, w, w) }"""
    write_model(graph, weights={"w": np.full((1, 1, 1), 0.5, np.float32)})
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", np.ones((2, 1, 1), np.float32))
    assert "no gradient with peepholes, clip" in doppio.error(*arguments)
