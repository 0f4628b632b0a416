"""What onnxruntime-web's WebGPU provider takes, by the package's docs/webgpu-operators.md."""

from __future__ import annotations

from canon.ir.dtypes import FLOAT64, INT64
from canon.ir.graph import Value

# The release that this table is from, and that showed each bug.
VERSION = "1.31"
# Along one axis of a dispatch.
MOST_WORKGROUPS = 65535
_OPS = frozenset(
    """
    Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear Div Einsum Elu Equal Erf Exp Expand Flatten Floor
    Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    HardSigmoid HardSwish If InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log MatMul MaxPool Mul
    Neg Not Pad Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ScatterND Shape Sigmoid Sin Sinh Slice Softmax Split Sqrt
    Squeeze Sub Tan Tanh ThresholdedRelu Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
_LAST_OPSET = {"GridSample": 19}


def is_on_webgpu(op_type: str, opset: int) -> bool:
    """The optimizer removes an Identity."""
    return op_type == "Identity" or (op_type in _OPS and opset <= _LAST_OPSET.get(op_type, opset))


def is_on_gpu(x: Value) -> bool:
    """The provider leaves int64 and float64 to wasm."""
    return x.dtype not in (INT64, FLOAT64)
