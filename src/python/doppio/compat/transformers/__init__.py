"""What programs need of ONNX Runtime's tools for transformers in order to run a model."""
