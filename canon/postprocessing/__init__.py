"""From a model's outputs to its answer, in primitives. The interpreter runs the same graph that goes into a file."""

# The op that a decoder's nodes name as their origin.
POSTPROCESSING_OP = "postprocessing"


def raw_name(name: str) -> str:
    """Name the tensor that was an output, before a decoder came behind it. `verify` looks for it."""
    return f"{name}.raw"
