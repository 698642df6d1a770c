"""The ONNX back end."""

from doppio.backend import prepare, run_model, supports_device

run = run_model

__all__ = ["prepare", "run", "supports_device"]
