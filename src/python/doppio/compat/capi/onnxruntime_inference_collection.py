"""Another name for the same classes and functions."""

from doppio.compat.capi.onnxruntime_pybind11_state import *  # noqa: F403
