import itertools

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
