"""Annotations for what only ONNX's ops have."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import PlainValidator

from canon.errors import Unsupported
from canon.files.onnx_proto import ELEMENT_NAMES
from canon.importers.onnx.tensors import element_dtype
from canon.ir.dtypes import DType


def _dtype(code: int) -> DType:
    if not isinstance(code, int) or (dtype := element_dtype(code)) is None:
        name = ELEMENT_NAMES.get(code, code) if isinstance(code, int) else code
        raise Unsupported(f"canon does not compute on the element type {name!r}")
    return dtype


# A dtype from its code in `TensorProto`.
ElementType: TypeAlias = Annotated[np.dtype[Any], PlainValidator(_dtype)]

# The domain of onnxruntime's own ops.
MICROSOFT = "com.microsoft"
