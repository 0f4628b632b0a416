"""A damaged model converts to a valid file, or is refused in plain words. CANON_FUZZ_COUNT=20000 gives the full run."""

import contextlib
import json
import os
import random
import re

import numpy as np
import onnx
import pytest

import canon
from canon.files.onnx_proto import onnx_messages
from canon.importers.paddle.framework import framework
from tests.support.onnx_models import parse

COUNT = int(os.environ.get("CANON_FUZZ_COUNT", "600"))
SLICES = 4
NUMBERS = [0, 1, -1, 2, -2, 3, 7, 100, -100, 2**31 - 1, -(2**31)]
JSON_VALUES = [*NUMBERS, 2**62, 10**30, 0.5, 1e300, True, None, "", "x", "\ud800", "float64", [], [0], [[]], {}]
# An exception's class, the repr of an object, and the phrases of Python's, numpy's and pydantic's own errors.
PYTHON_SPEAK = re.compile(
    r"[a-z](Error|Exception)\b|<\w+[ .\[]|\b[A-Z]\w+\(\w+=|\b(array|dtype|np\.\w+)\(|NoneType|' object|\w\(\) "
    r"|instance of|not iterable|to unpack|invalid literal|codec can|could not convert|index out of range|\(char \d"
)
ONNX_OPS = sorted(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
ONNX_MODELS = [
    parse(
        """(int64 m, bool c, float[n, 2] x) => (float[n, 2] y, float[t, n, 2] ys) {
        y, ys = Loop<body = g(int64 i, bool going, float[n, 2] a) => (bool again, float[n, 2] b, float[n, 2] item) {
            b = If<then_branch = g() => (float[n, 2] t) { t = local.Scale<by = 2.0>(a) },
                   else_branch = g() => (float[n, 2] e) { e = MatMul(a, w) }>(c)
            item = Relu(b) again = Less(i, m) }>(m, c, x) }""",
        functions="""<domain: "local", opset_import: ["": 17]>
        Scale<by>(x) => (y) { k = Constant<value_float: float = @by>() y = Mul(x, k) }""",
        w=np.ones((2, 2), np.float32),
    ),
    parse(
        """(float[2] s, float[n, 2] x, int64 at) => (float[2] y, float[?, 2] z) {
        y, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [0],
            body = g(float[2] a, float[2] row) => (float[2] b, float[2] c) { b = Add(a, row) c = Neg(b) }>(s, x)
        rows = SplitToSequence<keepdims = 0>(sums) row = SequenceAt(rows, at) more = SequenceInsert(rows, row, at)
        negated = SequenceMap<body = g(float[2] p) => (float[2] q) { q = Neg(p) }>(more)
        maybe = Optional(negated) there = OptionalGetElement(maybe)
        z = ConcatFromSequence<axis = 0, new_axis = 1>(there) }"""
    ),
]


def mutate_bytes(rng, data):
    data, at = bytearray(data), rng.randrange(len(data))
    match rng.randrange(4):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.randint(1, 8)]
        case 2:
            data[at:at] = rng.randbytes(rng.randint(1, 8))
        case _:
            data[at] = rng.choice([0, 1, 127, 128, 255, data[at] ^ 1 << rng.randrange(8)])
    return bytes(data)


def json_places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from json_places(child)


def mutate_json(rng, data):
    document = json.loads(data)
    places = list(json_places(document))
    numeric = [(parent, key) for parent, key in places if type(parent[key]) is int]
    if rng.random() < 0.5:
        parent, key = rng.choice(numeric)
        parent[key] = rng.choice(NUMBERS)
    else:
        (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
        parent[key] = rng.choice([rng.choice(JSON_VALUES), json.loads(json.dumps(other[other_key]))])
        if rng.random() < 0.2:
            del parent[key]
    return json.dumps(document).encode()


def mutate_op(rng, data):
    """Leave a PIR program well formed, and give one op operands or attributes that do not fit it."""
    document = json.loads(data)
    places = list(json_places(document))
    operands = [operand for parent, key in places if key == "I" for operand in parent[key]]
    results = [parent["%"] for parent, key in places if key == "TT" and "%" in parent]
    attributes = [parent for parent, key in places if key == "AT"]
    types = [parent["D"] for parent, key in places if parent[key] == "0.t_dtensor"]
    lists = [parent["D"] for parent, key in places if parent[key] == "0.a_array"] + [type_[1] for type_ in types]
    match rng.randrange(4):
        case 0:
            rng.choice(operands)["%"] = rng.choice([0, *results])
        case 1:
            rng.choice(attributes)["AT"] = rng.choice(attributes)["AT"]
        case 2:
            rng.choice(types)[0]["#"] = rng.choice(["0.t_bool", "0.t_i32", "0.t_i64", "0.t_f16", "0.t_f64", "0.t_ui8"])
        case _:
            items = rng.choice(lists)
            items[:] = rng.choice([[], items[1:], items + items[-1:]])
    return json.dumps(document).encode()


def message_places(message):
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from message_places(child)


def mutate_protobuf(rng, data, kind=None):
    program = (kind or framework().Program).FromString(data)
    places = list(message_places(program))
    texts = [getattr(message, name) for message, name in places if isinstance(getattr(message, name), str)]
    message, name = rng.choice(places)
    value = getattr(message, name)

    def other(old):
        return rng.choice(texts) if isinstance(old, str) else type(old)(rng.choice(NUMBERS))

    if isinstance(value, bytes):
        setattr(message, name, mutate_bytes(rng, value + b"\0"))
    elif isinstance(value, str | int | float):
        setattr(message, name, other(value))
    elif hasattr(value, "ListFields"):
        message.ClearField(name)
    elif isinstance(value[0], str | int | float) and rng.random() < 0.6:
        value[rng.randrange(len(value))] = other(value[0])
    elif rng.random() < 0.5:
        del value[rng.randrange(len(value))]
    else:
        value.append(rng.choice(value))
    return program.SerializeToString()


def mutate_node(rng, data):
    """Leave an ONNX file well formed, and give one node a type, operands or a neighbour that do not fit it."""
    model = onnx_messages().Model.FromString(data)
    places = list(message_places(model))
    nodes = [message for message, name in places if name == "op_type"] or [model.graph.node.add()]
    node, other = rng.choice(nodes), rng.choice(nodes)
    match rng.randrange(4):
        case 0:
            node.op_type = rng.choice(ONNX_OPS)
        case 1:
            node.input[rng.randrange(len(node.input) + 1) :] = rng.choice([[""], other.input[:], other.output[:]])
        case 2:
            model.opset_import[0].version = rng.randint(6, 30)
        case _:
            message, name = rng.choice([place for place in places if place[1] in ("elem_type", "data_type")])
            setattr(message, name, rng.randint(1, 26))
    return model.SerializeToString()


def damaged_onnx(rng, folder, scratch):
    """Start from a model with sub-graphs and functions, or from what canon writes for a single op."""
    data = rng.choice(ONNX_MODELS).SerializeToString()
    if rng.random() < 0.6:
        with contextlib.suppress(canon.CanonError):
            data = canon.convert(folder, scratch / "whole.onnx").output.read_bytes()
    kind = rng.random()
    if kind < 0.25:
        return mutate_bytes(rng, data), None
    return mutate_node(rng, data) if kind < 0.5 else mutate_protobuf(rng, data, onnx_messages().Model), None


def damaged_model(rng, folder):
    files = {path.suffix: path.read_bytes() for path in folder.iterdir()}
    program, weights = files.get(".json") or files[".pdmodel"], files.get(".pdiparams")
    kind = rng.random()
    if kind < 0.1 and weights:
        return program, mutate_bytes(rng, weights)
    if kind < 0.3:
        return mutate_bytes(rng, program), weights
    if kind < 0.7 and ".json" in files:
        return mutate_op(rng, program), weights
    return (mutate_json if ".json" in files else mutate_protobuf)(rng, program), weights


@pytest.mark.parametrize("part", range(SLICES))
@pytest.mark.parametrize("frontend", ["paddle", "onnx"])
def test_damage_gives_success_or_a_refusal(single_ops, tmp_path, frontend, part):
    folders = sorted({path.parent for end in ("json", "pdmodel") for path in single_ops.glob(f"*/*/model/*.{end}")})
    converted, escapes = 0, []
    for seed in range(part, COUNT, SLICES):
        rng = random.Random(seed)
        folder = rng.choice(folders)
        program, weights = damaged_model(rng, folder) if frontend == "paddle" else damaged_onnx(rng, folder, tmp_path)
        try:
            canon.convert(program, tmp_path / "out.onnx", params=weights)
            onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
            converted += 1
        except canon.CanonError as refusal:
            if PYTHON_SPEAK.search(str(refusal)):
                escapes.append(f"seed {seed}: {refusal}")
        except Exception as error:
            escapes.append(f"seed {seed}: {error!r}")
    assert not escapes
    assert 0 < converted < COUNT / SLICES
