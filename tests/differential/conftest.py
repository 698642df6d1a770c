import itertools

import numpy as np
import pytest


@pytest.fixture
def agree(doppio, tmp_path):
    """Checks that a draft's outputs are ONNX Runtime's, on the tuned path and on the reference path."""
    from folders import write_case

    numbers = itertools.count()

    def check(draft, *outputs, tolerance=("--scaled-tol", 1e-4)):
        folder = tmp_path / f"case_{next(numbers)}"
        model, data_set = draft.finish(outputs)
        write_case(folder, model, [data_set])
        for flags in ([], ["--reference"]):
            doppio("verify", *tolerance, *flags, folder)

    return check


def assert_alike(actual, expected, tolerance):
    """Floats agree to `tolerance` times the largest finite magnitude, and all else exactly."""
    if isinstance(expected, list):
        assert [list(row) for row in actual] == [list(row) for row in expected]
        actual, expected = (np.array([list(row.values()) for row in maps]) for maps in (actual, expected))
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert actual.tolist() == expected.tolist()
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


@pytest.fixture
def load():
    """Loads a model through the Python module, which is the one that takes and gives maps."""
    module = pytest.importorskip("doppio")
    return lambda model, **options: module.load(model.SerializeToString(), **options)


@pytest.fixture
def gives(load):
    """Checks a model's first outputs, on the tuned path and on the reference path."""

    def check(model, inputs, expected, tolerance=1e-4, threads=1):
        for reference in (False, True):
            loaded = load(model, reference=reference, threads=threads)
            outputs = loaded.run({port.name: x for port, x in zip(loaded.inputs, inputs, strict=True)})
            for actual, wanted in zip(list(outputs.values())[: len(expected)], expected, strict=True):
                assert_alike(actual, wanted, tolerance)

    return check


@pytest.fixture
def same(gives):
    """As `agree`, without a process for each case."""

    def check(g, *outputs, **options):
        model, (inputs, expected) = g.finish(outputs)
        gives(model, inputs, expected, **options)

    return check
