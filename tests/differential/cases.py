#!/usr/bin/env python3
"""Writes seeded random graphs, with ONNX Runtime's results, as folders for `doppio verify`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import blocks as b
import numpy as np
import quantized
from draft import Draft, RefusedError

sys.path.append(str(Path(__file__).parent.parent))
from folders import write_case

# Outputs must agree to this share of their largest magnitude.
TOLERANCE = 1e-4
MOST_ELEMENTS = 200_000

EPILOGUE = (b.activation, b.activation, b.arithmetic, b.residual, b.residual)
MOVEMENT = (b.concat, b.split, b.slice_axis, b.gather, b.transpose, b.reshape, b.reduce, b.softmax, b.pad)
IMAGE = (
    (b.conv,) * 9
    + (b.batch_norm, b.pool, b.pad) * 3
    + (b.squeeze_and_excite, b.conv_transpose, b.resize, b.channel_norm)
)
TOKENS = (
    (b.linear,) * 6
    + (b.layer_norm, b.attention) * 3
    + (b.matmul, b.bare_attention) * 2
    + (b.recurrent, b.attention_operator)
)


def attempt(g, block, x, allows_empty=False):
    """The block's result, or `x` if it does not suit, or leaves nothing that is worth comparing."""
    marks = len(g.nodes), len(g.results)
    # A block that needs more axes or elements than there are fails in one of these ways.
    with contextlib.suppress(RefusedError, IndexError, ValueError, ZeroDivisionError):
        y = block(g, x)
        magnitude = np.abs(y.data).max(initial=0)
        is_empty_but_allowed = allows_empty and y.data.size == 0
        if y.data.size <= MOST_ELEMENTS and y.rank <= 5 and (1e-2 < magnitude < 60 or is_empty_but_allowed):
            return y
    del g.nodes[marks[0] :], g.results[marks[1] :]
    return x


def chain(g, shape, main_blocks, allows_empty=False):
    x = g.input(g.normal(shape))
    while not g.nodes or g.chance(0.85):
        x = attempt(
            g,
            g.pick(*g.pick(main_blocks, main_blocks, EPILOGUE, EPILOGUE, EPILOGUE + MOVEMENT)),
            x,
            allows_empty,
        )
    is_tame = [
        y for y in g.results if y.data.dtype == np.float32 and 1e-2 < np.abs(y.data).max(initial=0) < 60
    ]
    exposed = [y for y in is_tame if y is not x and g.chance(0.07)]
    return [x, *exposed], 0


def image(g):
    spatial = [
        g.between(1, limit) for limit in g.pick((30, 30), (30, 30), (30, 30), (16, 16), (150,), (6, 7, 8))
    ]
    return chain(g, (g.pick(1, 1, 2, 3), g.pick(*b.CHANNELS), *spatial), IMAGE)


def tokens(g):
    rows = g.pick(1, 2, 7, 13, 32, 50, 131)
    return chain(g, (*g.pick((1,), (1,), (2,), (3,), (), (2, 2)), rows, g.pick(*b.WIDTHS)), TOKENS)


def large(g):
    """One layer that spans several cache blocks on each of its axes."""
    if g.chance(0.5):
        x = g.input(g.normal((g.pick(1, 3, 50, 200, 401), g.pick(257, 770, 1100, 2500))))
        y = b.linear(g, x, g.pick(16, 130, 300))
    else:
        channels, size = g.pick((3, 150), (32, 60), (64, 33), (130, 20), (260, 15), (520, 7))
        x = g.input(g.normal((g.pick(1, 1, 2), channels, size, size + g.between(0, 3))))
        shape = (g.pick(32, 64, 100), channels, 3, 3)
        weight = g.weight(shape, (9 * channels) ** -0.5)
        y = attempt(g, b.conv, x) if g.chance(0.4) else x
        if y is x:
            y = g.op("Conv", x, weight, g.weight(shape[:1]), pads=[g.between(0, 2) for _ in range(4)])
    for block in (b.residual, b.activation):
        y = attempt(g, block, y) if g.chance(0.6) else y
    return [y], 0


def degenerate(g):
    """Scalars, and tensors with no elements."""
    shape = [g.pick(0, 1, 1, 2, 17) for _ in range(g.between(0, 4))]
    return chain(g, shape, (*MOVEMENT, b.linear, b.matmul, b.conv), allows_empty=True)


def special(g):
    """NaN, infinities and signed zeros."""
    shape = g.pick((g.between(1, 100),), (3, 37))
    for size in (shape, b.broadcastable_shape(g, shape)):
        odd = g.random.choice(np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 30, -30], np.float32), size)
        g.input(np.where(g.random.random(size) < 0.3, odd, g.normal(size, 2)))
    return [b.pointwise(g, g.inputs[0])], 0


def integer(g):
    while True:
        with contextlib.suppress(RefusedError):
            y, step = g.pick(*quantized.FORMS)(g)
            return [y], step
        del g.nodes[:], g.inputs[:], g.constants[:], g.results[:]


KINDS = (image, tokens, integer) * 5 + (degenerate, special) * 2 + (large,)


def write(folder, seed):
    """Writes one case, and returns its folder. Its data.json holds the tolerance."""
    kind = KINDS[seed % len(KINDS)]
    g = Draft(seed)
    outputs, step = kind(g)
    model, (inputs, expected) = g.finish(outputs)
    case = folder / f"{kind.__name__}_{seed}"
    write_case(case, model, [(inputs, expected)])
    largest = max(float(np.abs(y[np.isfinite(y)]).max(initial=0)) for y in expected)
    tolerance = (
        {"rtol": TOLERANCE, "atol": 1e-6}
        if kind is special
        else {"rtol": 0, "atol": TOLERANCE * largest + step}
    )
    (case / "data.json").write_text(json.dumps(tolerance))
    return case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    arguments = parser.parse_args()
    for seed in range(arguments.first, arguments.first + arguments.count):
        write(arguments.folder, seed)


if __name__ == "__main__":
    main()
