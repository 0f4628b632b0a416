"""onnxruntime-web has two WebGPU providers, each with its own shaders. The import chooses between them."""

from canon.runtimes.web import Browser


class WebGpuBundle(Browser):
    """What `import * as ort from "onnxruntime-web/webgpu"` gives."""

    bundle = "ort.webgpu.bundle.min.mjs"
