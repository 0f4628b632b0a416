"""A matmul operator modelled on Arm Compute Library's CpuMatMul, and the target that runs a model's matmuls on it."""

from canon.targets.cpu.info import Activation, TensorInfo
from canon.targets.cpu.matmul import MatMul
from canon.targets.cpu.target import CpuTarget

__all__ = ["Activation", "CpuTarget", "MatMul", "TensorInfo"]
