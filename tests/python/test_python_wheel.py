"""pip builds a wheel from a git URL, and it works outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("doppio")


def test_a_wheel_from_a_git_url_installs_and_runs_a_model(source_dir, build_dir, tmp_path):
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (build_dir / "CMakeCache.txt").read_text(), re.M))
    if (cache.get("CMAKE_CXX_COMPILER_LAUNCHER"), cache["CMAKE_BUILD_TYPE"]) != ("ccache", "Release"):
        pytest.skip("without the release preset's ccache, this would compile everything again")

    # With the same options, and paths that ccache takes as relative, the build's objects serve.
    shared = ["CMAKE_CXX_COMPILER", "CMAKE_CXX_COMPILER_LAUNCHER", "USE_OPENMP", "USE_XNNPACK"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    settings = [f"--config-settings=cmake.define.{name}={cache[name]}" for name in shared]
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["wheel", "--no-deps", "--no-build-isolation", *settings, f"git+{source_dir.as_uri()}"]
    subprocess.run([*pip, *build], cwd=tmp_path, env=environment, check=True)
    (wheel,) = tmp_path.glob("doppio-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True)

    def python(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=variables, text=True)

    assert python(Path(__file__).with_name("small_model.py")) == f"{tmp_path}/site/doppio/__init__.py\n"
    maps = python("-c", "import doppio; doppio.devices(); print(open('/proc/self/maps').read())")
    assert f"{tmp_path}/site/doppio/lib/libdoppio-core" in maps
    assert (f"{tmp_path}/site/doppio/lib/doppio/xnnpack.so" in maps) == (cache["USE_XNNPACK"] == "ON")
    assert (tmp_path / "site/doppio/py.typed").exists()
