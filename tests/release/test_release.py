"""What a release stored still opens, and what was written for it still runs. Its folder never changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from abi import describe_abi
from stored_files import compute_results

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.npz"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_stored_files_give_the_releases_results(doppio, release, tmp_path):
    found = compute_results(doppio.path, release, tmp_path)
    with np.load(release / "results.npz") as wanted:
        assert set(found) == set(wanted)
        for name, values in wanted.items():
            np.testing.assert_allclose(found[name], values, atol=1e-4 * np.abs(values).max(), err_msg=name)


def test_no_function_layout_or_constant_has_changed(release, source_dir, tmp_path):
    released = (release / "abi.txt").read_text().splitlines()
    assert set(released) - set(describe_abi(source_dir / "include", tmp_path)) == set()


@pytest.mark.parametrize("source", ["program.c", "program.cc", "program.py"])
def test_a_program_that_follows_its_manual_runs(
    doppio, release, source, compile_program, build_dir, tmp_path
):
    if source.endswith(".py") and not doppio.json("info")["use"]["numpy"]:
        pytest.skip("the build has no Python module")
    command = [sys.executable, source] if source.endswith(".py") else [compile_program(release / source)]
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(build_dir / "lib/python"), "DOPPIO_ENGINE_DIR": "engines"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    session = onnxruntime.InferenceSession(release / "classifier.onnx")
    (wanted,) = session.run(None, {"pixels": np.load(release / "x.npy")})
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), wanted, atol=1e-5)
    with np.load(release / "results.npz") as results:
        np.testing.assert_allclose(np.load(tmp_path / "adapted.npy"), results["adapter"], atol=1e-3)
