import pytest


@pytest.fixture(scope="module")
def library(build_dir):
    path = build_dir / "lib/libonnxruntime.so.1"
    if not path.exists():
        pytest.skip("the build has no USE_ONNXRUNTIME_API")
    return path
