"""The modules that ONNX Runtime's own package is made of, which programs import from."""
