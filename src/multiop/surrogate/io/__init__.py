"""The surrogate file, and export to ONNX."""
