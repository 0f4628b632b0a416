"""A handler for a custom Paddle op, and an importer for a small text format.

A `.layers` file names its input, and then has one layer a line:

    #layers 1
    input x 2
    dense 1,0,2 0,1,2
    snake 0.5

`dense` has a row of weights for each input feature, and `snake` is x + sin(a * x) ** 2 / a.
"""

import numpy as np

import canon


@canon.handler("custom_op.snake", canon.legacy("snake"))
def snake(b: canon.Builder, x: canon.Value, *, frequency: float = 1.0) -> canon.Value:
    if frequency == 0:
        raise canon.InvalidOp("frequency must not be 0")
    wave = b.sin(x * frequency)
    return x + wave * wave / frequency


@canon.importer("layers", recognises=lambda file: file.data[:9] == b"#layers 1")
def read_layers(source: canon.Source) -> canon.Graph:
    model = canon.FrontendBuilder()
    try:
        _, (_, name, width), *layers = (line.split() for line in bytes(source.program.data).decode().splitlines())
        x = model.input(name, "float32", ["batch", int(width)])
        for kind, *fields in filter(None, layers):
            if kind == "dense":
                weight = np.array([row.split(",") for row in fields], np.float32)
                x = model.op("pd_op.matmul", x, model.constant(weight))
            else:
                (frequency,) = map(float, fields)
                x = model.op(f"custom_op.{kind}", x, frequency=frequency)
    except ValueError as error:
        raise canon.CanonError(f"{source.program.name} is damaged: {error}", "see this module's docstring") from None
    model.output("y", x)
    return model.graph
