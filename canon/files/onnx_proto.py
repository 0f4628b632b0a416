"""The parts of `onnx.proto` that canon reads and writes. Other fields are kept as they are."""

from __future__ import annotations

import functools
from types import SimpleNamespace

from canon.files.protobuf import messages

_ELEMENT_NAMES = """
    float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu
    uint2 int2
"""
ELEMENT_NAMES = dict(enumerate(_ELEMENT_NAMES.split(), start=1))
ELEMENT_TYPES = {name: code for code, name in ELEMENT_NAMES.items()}
ATTRIBUTE_TYPES = {"FLOAT": 1, "INT": 2, "STRING": 3, "TENSOR": 4, "GRAPH": 5, "FLOATS": 6, "INTS": 7, "STRINGS": 8}


@functools.cache
def onnx_messages() -> SimpleNamespace:
    return messages(
        "onnx",
        {
            "Model": """1 int64 ir_version, 2 string producer_name, 3 string producer_version, 7 Graph graph,
                8 Opset* opset_import, 14 Entry* metadata_props, 25 Function* functions""",
            "Opset": "1 string domain, 2 int64 version",
            "Entry": "1 string key, 2 string value",
            "Graph": """1 Node* node, 2 string name, 5 Tensor* initializer, 11 ValueInfo* input,
                12 ValueInfo* output, 13 ValueInfo* value_info, 15 SparseTensor* sparse_initializer""",
            "Function": """1 string name, 4 string* input, 5 string* output, 7 Node* node, 9 Opset* opset_import,
                10 string domain, 11 Attribute* attribute_proto, 13 string overload""",
            "Node": """1 string* input, 2 string* output, 3 string name, 4 string op_type, 5 Attribute* attribute,
                7 string domain, 8 string overload""",
            "Attribute": """1 string name, 2 float f, 3 int64 i, 4 bytes s, 5 Tensor t, 6 Graph g, 7 float* floats,
                8 int64* ints, 9 bytes* strings, 14 Type tp, 20 int32 type, 21 string ref_attr_name,
                22 SparseTensor sparse_tensor""",
            # `span` is canon's own: the field, start and end of a tensor's bytes, if they were left in the file.
            "Tensor": """1 int64* dims, 2 int32 data_type, 4 float* float_data, 5 int32* int32_data,
                7 int64* int64_data, 8 string name, 9 bytes raw_data, 10 double* double_data, 11 uint64* uint64_data,
                13 Entry* external_data, 14 int32 data_location, 2047 int64* span""",
            "SparseTensor": "1 Tensor values, 2 Tensor indices, 3 int64* dims",
            "ValueInfo": "1 string name, 2 Type type",
            "Type": "1 TensorType tensor_type, 9 OptionalType optional_type",
            "OptionalType": "1 Type elem_type",
            "TensorType": "1 int32 elem_type, 2 Shape shape",
            "Shape": "1 Dimension* dim",
            "Dimension": "1 int64 dim_value, 2 string dim_param",
        },
    )
