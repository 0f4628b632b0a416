"""Random instances of primitives, for the property test that holds their four meanings together."""

from dataclasses import dataclass

import numpy as np

from tests.support.graphs import random_array

SAMPLERS = {}

FLOATS = ("float32", "float32", "float64", "float16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, "bool")


@dataclass
class Const:
    """An operand that the graph holds as a constant. A bare array is fed."""

    array: np.ndarray


def ints(values):
    return Const(np.array(values, np.int64))


def sampler(*primitives):
    """Register `function(draw, primitive)`, which gives an instance of the primitive and then its operands."""

    def register(function):
        SAMPLERS.update(dict.fromkeys(primitives, function))
        return function

    return register


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.integer(0, 1))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, lowest_rank=0, highest_rank=4):
        return tuple(self.integer(1, 4) for _ in range(self.integer(lowest_rank, highest_rank)))

    def axes(self, rank, fewest=0):
        return tuple(sorted(self.rng.permutation(rank)[: self.integer(fewest, rank)].tolist()))

    def broadcastable(self, shape):
        return tuple(1 if self.flag() else size for size in shape[self.integer(0, len(shape)) :])

    def array(self, shape, dtype="float32"):
        """`dtype` may be a tuple to choose from."""
        return random_array(self.rng, self.choice(dtype) if isinstance(dtype, tuple) else dtype, shape)
