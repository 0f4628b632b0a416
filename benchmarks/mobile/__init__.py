"""canon's files for a runtime, beside those that its usual converter makes of the same ONNX model."""
