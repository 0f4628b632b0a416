"""Write the tables of ONNX's signatures and of onnxruntime's CPU kernels, from the installed packages.

canon reads these tables, because importing either package takes longer than a conversion.
Run this with the oldest onnxruntime that canon supports: later ones only add kernels.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

import onnx.defs
import onnx.helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

OPSETS = range(11, 24)
PACKAGE = Path(__file__).parent.parent / "canon"
SIGNATURES = PACKAGE / "formats" / "onnx" / "onnx_ops.json"
KERNELS = PACKAGE / "targets" / "onnxruntime" / "kernels.json"
NUMPY_NAMES = {"float": "float32", "double": "float64"}
# onnxruntime runs these through their function bodies.
INLINED = {"HardSwish": {"T": {"float32"}}, "Mish": {"T": {"float32"}}}


def dtypes(type_strings):
    names = [match[1] for text in type_strings if (match := re.fullmatch(r"tensor\((\w+)\)", text))]
    names = {NUMPY_NAMES.get(name, name.replace("float8e", "float8_e")) for name in names}
    return {name for name in names if not re.fullmatch(r"string|complex\d+|u?int[24]|float4.*", name)}


def schemas():
    """Give each version of each op on tensors, by a key such as "Conv-11"."""
    found = {}
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}):
        if not re.search("Sequence[A-Z]|ToSequence|FromSequence|Optional|String|Regex|TfIdf", name):
            for schema in (onnx.defs.get_schema(name, opset) for opset in OPSETS if onnx.defs.has(name, opset)):
                found[f"{name}-{schema.since_version}"] = schema
    return found


def signature(schema):
    if schema.deprecated:
        return None
    types = {constraint.type_param_str: dtypes(constraint.allowed_type_strs) for constraint in schema.type_constraints}
    for formal in [*schema.inputs, *schema.outputs]:
        types.setdefault(formal.type_str, dtypes([formal.type_str]))
    attributes = sorted(schema.attributes.items())
    return {
        "inputs": [[formal.name, formal.type_str] for formal in schema.inputs],
        "outputs": [formal.type_str for formal in schema.outputs],
        "attributes": {name: attribute.type.name for name, attribute in attributes},
        "defaults": {name: default(attribute) for name, attribute in attributes if attribute.default_value.type},
        "types": {parameter: " ".join(sorted(names)) for parameter, names in types.items()},
    }


def default(attribute):
    value = onnx.helper.get_attribute_value(attribute.default_value)
    if attribute.type.name == "STRINGS":
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


def serves(first, last, version):
    """A kernel whose range is open serves only the version that it starts at."""
    return first == version or first < version <= last < 2**31 - 1


def kernel_types(kernels, schema):
    supported = defaultdict(set)
    found = [kernel for kernel in kernels[schema.name] if serves(*kernel.version_range, schema.since_version)]
    for kernel in found:
        for parameter, type_strings in kernel.type_constraints.items():
            supported[parameter] |= dtypes(type_strings)
    return supported if found else INLINED.get(schema.name)


def narrowed_types(schema, supported):
    """Give the type parameters for which the kernels take less than the specification, or None for no kernel."""
    if supported is None:
        return None
    narrowed = {}
    for constraint in schema.type_constraints:
        allowed = dtypes(constraint.allowed_type_strs)
        # A kernel may use a parameter's name for something else, and then shares no dtype with it.
        runnable = supported.get(constraint.type_param_str, set()) & allowed or allowed
        if "float32" in runnable:  # onnxruntime computes float16 in float32 where it has no kernel for it.
            runnable |= {"float16"} & allowed
        if runnable != allowed:
            narrowed[constraint.type_param_str] = " ".join(sorted(runnable))
    return narrowed


def kernel_table():
    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and kernel.domain == "":
            kernels[kernel.op_name].append(kernel)
    table = {key: narrowed_types(schema, kernel_types(kernels, schema)) for key, schema in schemas().items()}
    return {key: row for key, row in table.items() if row != {}}


def write(path, table):
    rows = [f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'))}" for key, row in table.items()]
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    write(SIGNATURES, {key: signature(schema) for key, schema in schemas().items()})
    write(KERNELS, kernel_table())
