"""ONNX Runtime's tools for rewriting models are not part of running one."""

raise ImportError(
    "this is doppio's stand-in for ONNX Runtime, without its quantisers; `doppio.quantize` is doppio's"
)
