"""From a model's outputs to its answer, in primitives. The interpreter runs the same graph that goes into a file."""
