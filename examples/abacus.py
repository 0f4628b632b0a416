"""A whole runtime with its own format: JSON that lists calls of numpy. docs/adding-a-runtime.md describes it."""

import json

import numpy as np

import canon
from canon.legalization.passes import legalize, lower, target_pass, tidy
from canon.primitives.elementwise import Add, Div, Exp, Neg, Sub
from canon.primitives.linalg import MatMul
from canon.primitives.reduce import Reduce

lowering = canon.Lowerings("Abacus has no call")


@lowering(Add, Div, Exp, MatMul, Neg, Sub)
def by_name(op, out, *operands):
    names = {"Div": "divide", "Neg": "negative", "Sub": "subtract"}
    out.append([names.get(op.kind, op.kind.lower()), operands, {}])


@lowering(Reduce)
def reduction(op, out, x):
    if op.how not in ("max", "sum") or len(op.axes) != 1:
        raise canon.NoLowering("Abacus has only the maximum and the sum, along one axis")
    out.append([op.how, [x], {"axis": op.axes[0], "keepdims": op.keepdims}])


def port_of(name, value):
    return [name, value.dtype.name, [size if isinstance(size, int) else None for size in value.shape]]


class AbacusFormat(canon.Format):
    """A tensor is known by its number: first the inputs, then the result of each call."""

    suffix = ".abacus"

    def probe(self, node, target):
        lowering.apply(node.op, [], *range(len(node.inputs)))

    def lower(self, graph, target, fit):
        calls, numbers = [], {value: number for number, value in enumerate(graph.inputs)}
        for node in graph.ordered():
            if node.is_computation:
                lowering.apply(node.op, calls, *(numbers[value] for value in node.inputs))
            elif node.outputs and node.output.is_constant:
                calls.append(["array", [], {"object": node.output.constant.tolist(), "dtype": node.output.dtype.name}])
            else:
                continue
            numbers[node.output] = len(graph.inputs) + len(calls) - 1
        return {
            "inputs": list(map(port_of, graph.input_names, graph.inputs)),
            "outputs": list(map(port_of, graph.output_names, graph.outputs)),
            "metadata": graph.metadata | target.metadata | {"threads": str(target.settings.threads)},
            "calls": calls,
            "results": [numbers[value] for value in graph.outputs],
        }

    def save(self, program, output, inputs, progress):
        with canon.drafting(output, inputs) as draft:
            draft.file.write(json.dumps(program).encode())
        return [output]

    def describe(self, path):
        program = json.loads(path.read_bytes())
        inputs, outputs = (
            [canon.Port(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in program[side]]
            for side in ("inputs", "outputs")
        )
        return canon.Interface(inputs, outputs, program["metadata"])


class AbacusRuntime(canon.Runtime):
    name, module, requirement = "Abacus", "numpy", "numpy"
    format = AbacusFormat()

    def load(self, path):
        self.program = json.loads(path.read_bytes())

    def run(self, feeds):
        tensors = [feeds[port.name] for port in self.interface.inputs]
        for name, operands, options in self.program["calls"]:
            tensors.append(getattr(np, name)(*(tensors[number] for number in operands), **options))
        return [tensors[number] for number in self.program["results"]]


RULES = canon.Rules()


@RULES.rule(Sub, "Abacus's subtract does not broadcast")
def broadcasts(node):
    x, y = node.inputs
    return x.shape != y.shape


@broadcasts.cure
def add_the_negative(b, node):
    x, y = node.inputs
    return x + -y


@target_pass
def count_calls(work):
    """Say how long the program is."""
    work.fit.summary.append(f"{len(work.fit.program['calls'])} calls")


class AbacusSettings(canon.Settings):
    threads: int = 1


@canon.target("abacus")
class Abacus(canon.BaseTarget):
    """A list of numpy's calls."""

    format, runtime = AbacusFormat(), AbacusRuntime
    settings = AbacusSettings()
    rules = RULES
    passes = (legalize, tidy, lower, count_calls)
