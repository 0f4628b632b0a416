"""A bundle is a folder of ONNX files that run in order, with a manifest. Any target may write one."""
