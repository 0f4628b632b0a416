"""An engine for the case scorer that runs canon's files on OpenVINO, which is stricter about loops' types."""

import canon


def engine(model, scratch, opset):
    canon.convert(model, scratch / "model.onnx", opset=opset)

    def load():
        import openvino

        compiled = openvino.Core().compile_model(scratch / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda feeds: list(compiled(feeds).to_tuple())

    return load
