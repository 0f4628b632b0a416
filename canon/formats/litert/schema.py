"""The numbers of LiteRT's file format, version 3, as far as canon writes it.

The generated classes come only with LiteRT, which writing must not need. A test holds these numbers against them.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

IDENTIFIER, VERSION = b"TFL3", 3

TENSOR_TYPES = {
    "float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9, "float64": 10,
    "uint64": 12, "uint32": 15, "uint16": 16,
}  # fmt: skip
SAME, VALID = 0, 1
ACTIVATIONS = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}

# Each table's fields in the order of their slots. A scalar has its kind; the others are offsets. "-" is not written.
TABLES = {
    "Model": "version:Uint32 operator_codes subgraphs description buffers - metadata signature_defs",
    "OperatorCode": "short_code:Int8 - version:Int32 code:Int32",
    "SubGraph": "tensors inputs outputs operators name",
    "Tensor": "shape type:Int8 buffer:Uint32 name quantization - - shape_signature has_rank:Bool",
    "Quantization": "- - scale zero_point - - axis:Int32",
    "Operator": "code_index:Uint32 inputs outputs options_type:Uint8 options",
    # `data` is an offset too, but one that canon works out itself.
    "Buffer": "data:Uint32 offset:Uint64 size:Uint64",
    "Metadata": "name buffer:Uint32",
    "SignatureDef": "inputs outputs key - subgraph:Uint32",
    "TensorMap": "name tensor:Uint32",
}


class Builtin(NamedTuple):
    code: int
    # The tag of its table of options, and that table's fields.
    options_type: int = 0
    options: str = ""


_STRIDES = "padding:Int8 stride_w:Int32 stride_h:Int32"
_DILATIONS = "dilation_w:Int32 dilation_h:Int32"
_ACTIVATION = "activation:Int8"
_POOL = f"{_STRIDES} kernel_w:Int32 kernel_h:Int32 {_ACTIVATION}"
_REDUCER = "keep_dims:Bool"
_SEEDS = "seed:Int64 second_seed:Int64"
_CONV_3D = f"padding:Int8 stride_d:Int32 stride_w:Int32 stride_h:Int32 {_ACTIVATION} dilation_d:Int32 {_DILATIONS}"

BUILTINS = {
    "ABS": Builtin(101),
    "ADD": Builtin(0, 11, _ACTIVATION),
    "ARG_MAX": Builtin(56, 40, "output_type:Int8"),
    "ARG_MIN": Builtin(79, 57, "output_type:Int8"),
    "ATAN2": Builtin(156),
    "AVERAGE_POOL_2D": Builtin(1, 5, _POOL),
    "BATCH_MATMUL": Builtin(126, 101, "transpose_x:Bool transpose_y:Bool"),
    "BITWISE_XOR": Builtin(160),
    "BROADCAST_TO": Builtin(130),
    "CAST": Builtin(53),
    "CEIL": Builtin(104),
    "CONCATENATION": Builtin(2, 10, "axis:Int32"),
    "CONV_2D": Builtin(3, 1, f"{_STRIDES} {_ACTIVATION} {_DILATIONS}"),
    "CONV_3D": Builtin(132, 106, _CONV_3D),
    "COS": Builtin(108),
    "CUMSUM": Builtin(128, 102, "exclusive:Bool reverse:Bool"),
    "DEPTHWISE_CONV_2D": Builtin(4, 2, f"{_STRIDES} multiplier:Int32 {_ACTIVATION} {_DILATIONS}"),
    "DEPTH_TO_SPACE": Builtin(5, 94, "block:Int32"),
    "DEQUANTIZE": Builtin(6),
    "DIV": Builtin(42, 29, _ACTIVATION),
    "DYNAMIC_UPDATE_SLICE": Builtin(151),
    "ELU": Builtin(111),
    "EQUAL": Builtin(71),
    "EXP": Builtin(47),
    "FLOOR": Builtin(8),
    "FLOOR_DIV": Builtin(90),
    "FLOOR_MOD": Builtin(95),
    "FULLY_CONNECTED": Builtin(9, 8, f"{_ACTIVATION} - keep_dims:Bool asymmetric_input:Bool"),
    "GATHER": Builtin(36, 23, "axis:Int32 batch_axes:Int32"),
    "GATHER_ND": Builtin(107),
    "GELU": Builtin(150, 116, "approximate:Bool"),
    "HARD_SWISH": Builtin(117),
    "IF": Builtin(118, 92, "then:Int32 otherwise:Int32"),
    "LEAKY_RELU": Builtin(98, 75, "alpha:Float32"),
    "LESS": Builtin(58),
    "LESS_EQUAL": Builtin(63),
    "LOG": Builtin(73),
    "LOGICAL_AND": Builtin(86),
    "LOGICAL_NOT": Builtin(87),
    "LOGICAL_OR": Builtin(84),
    "LOGISTIC": Builtin(14),
    "MAXIMUM": Builtin(55),
    "MAX_POOL_2D": Builtin(17, 5, _POOL),
    "MEAN": Builtin(40, 27, _REDUCER),
    "MINIMUM": Builtin(57),
    "MIRROR_PAD": Builtin(100, 77, "symmetric:Int8"),
    "MUL": Builtin(18, 21, _ACTIVATION),
    "NEG": Builtin(59),
    "NON_MAX_SUPPRESSION_V4": Builtin(120),
    "PAD": Builtin(34),
    "PADV2": Builtin(60),
    "POW": Builtin(78),
    "PRELU": Builtin(54),
    "QUANTIZE": Builtin(114),
    "RANDOM_STANDARD_NORMAL": Builtin(146, 114, _SEEDS),
    "RANDOM_UNIFORM": Builtin(148, 114, _SEEDS),
    "RANGE": Builtin(96),
    "REDUCE_MAX": Builtin(82, 27, _REDUCER),
    "REDUCE_MIN": Builtin(89, 27, _REDUCER),
    "REDUCE_PROD": Builtin(81, 27, _REDUCER),
    "RELU": Builtin(19),
    "RELU6": Builtin(21),
    "RELU_N1_TO_1": Builtin(20),
    "RESHAPE": Builtin(22),
    "RESIZE_BILINEAR": Builtin(23, 15, "- - align_corners:Bool half_pixel:Bool"),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(97, 74, "align_corners:Bool"),
    "ROUND": Builtin(116),
    "SELECT_V2": Builtin(123),
    "SHAPE": Builtin(77, 55, "output_type:Int8"),
    "SIGN": Builtin(158),
    "SIN": Builtin(66),
    "SLICE": Builtin(65),
    "SOFTMAX": Builtin(25, 9, "beta:Float32"),
    "SQRT": Builtin(75),
    "STRIDED_SLICE": Builtin(45, 32, "begin_mask:Int32 end_mask:Int32"),
    "SUB": Builtin(41, 28, _ACTIVATION),
    "SUM": Builtin(74, 27, _REDUCER),
    "TANH": Builtin(28),
    "TILE": Builtin(69),
    "TOPK_V2": Builtin(48),
    "TRANSPOSE": Builtin(39),
    "TRANSPOSE_CONV": Builtin(67, 49, f"{_STRIDES} {_ACTIVATION}"),
    "UNSORTED_SEGMENT_MAX": Builtin(154),
    "UNSORTED_SEGMENT_MIN": Builtin(157),
    "UNSORTED_SEGMENT_PROD": Builtin(153),
    "UNSORTED_SEGMENT_SUM": Builtin(155),
    "WHERE": Builtin(109),
    "WHILE": Builtin(119, 93, "condition:Int32 body:Int32"),
}


@functools.cache
def slots(fields: str) -> dict[str, tuple[int, str]]:
    """Give the slot and the kind of each of a table's fields."""
    parsed = (field.partition(":") for field in fields.split())
    return {name: (slot, kind or "UOffsetTRelative") for slot, (name, _, kind) in enumerate(parsed)}
