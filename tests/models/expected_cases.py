"""The tiny models of tests/expected, with what the reference libraries made of them."""

import json
from pathlib import Path

CASES = Path(__file__).parents[1] / "expected/cases"


def expected(case, command, index=0):
    """The model's folder, the inputs of one of the checks of that command, and its result."""
    checks = json.loads((CASES / case / "checks.json").read_text())["checks"]
    check = [check for check in checks if check["arguments"][0] == command][index]
    return (
        CASES / case / "model",
        [word for word in check["arguments"][2:] if not word.startswith("--")],
        check["json"],
    )


def best_of(result):
    """Each input's best class, and its score."""
    return [[one["classes"][0][key] for key in ("index", "score")] for one in result["results"]]
