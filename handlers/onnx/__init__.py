"""What ONNX's ops mean, in primitives. Each file holds one family."""
