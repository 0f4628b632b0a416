"""A matmul operator modelled on Arm Compute Library's CpuMatMul, with an integer-exact quantized path."""

from canon.targets.cpu.info import Activation, TensorInfo
from canon.targets.cpu.matmul import MatMul

__all__ = ["Activation", "MatMul", "TensorInfo"]
