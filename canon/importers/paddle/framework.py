"""The parts of Paddle's `framework.proto` that an inference model needs. Other fields are skipped."""

from __future__ import annotations

import functools
from types import SimpleNamespace

from canon.files.protobuf import messages


@functools.cache
def framework() -> SimpleNamespace:
    return messages(
        "paddle",
        {
            "Program": "1 Block* blocks, 4 Version version",
            "Version": "1 int64 version",
            "Block": "1 int32 idx, 2 int32 parent_idx, 3 Var* vars, 4 Op* ops",
            "Var": "1 string name, 2 VarType type, 3 bool persistable",
            "VarType": "1 int32 kind, 3 DenseTensor tensor, 4 DenseTensor tensor_array",
            "DenseTensor": "1 TensorDesc desc, 2 int32 lod_level",
            "TensorDesc": "1 int32 data_type, 2 int64* dims",
            "Op": "1 Slot* inputs, 2 Slot* outputs, 3 string type, 4 Attr* attrs",
            "Slot": "1 string name, 2 string* variables",
            "Attr": """1 string name, 2 int32 type, 3 int32 int, 4 float float, 5 string string, 6 int32* ints,
                7 float* floats, 8 string* strings, 10 bool bool, 11 bool* bools, 12 int32 block, 13 int64 long,
                14 int32* blocks, 15 int64* longs, 16 double* doubles, 17 string var, 18 string* vars,
                19 double double, 20 Scalar scalar, 21 Scalar* scalars""",
            "Scalar": "1 int32 type, 2 bool bool, 3 int64 long, 4 double double, 5 Complex complex",
            "Complex": "1 double real, 2 double imaginary",
            # The same program, with the parts that recur left as bytes, so that a reader decodes each only once.
            "Outline": "1 BlockOutline* blocks, 4 Version version",
            "BlockOutline": "3 VarOutline* vars, 4 OpOutline* ops",
            "VarOutline": "1 string name, 2 bytes type, 3 bool persistable",
            "OpOutline": "1 Slot* inputs, 2 Slot* outputs, 3 string type, 4 bytes* attrs",
        },
    )
