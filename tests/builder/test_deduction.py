"""Whatever the builder deduces of sizes is what the ops compute."""

import random

import numpy as np
import pytest

import canon
from canon.builder.deduction import DeducingBuilder
from canon.ir import sizes
from canon.ir.evaluation import substitute

N, M = sizes.symbol("n"), sizes.symbol("m")


def random_arithmetic(b, rng):
    """Give integers that stem from two sizes, by way of floats and comparisons."""
    pair = b.size_tensor(b.input("x", "float32", ["n", "m"]).shape)
    whole, real = [pair, pair[::-1]], [b.create_cast(pair, "float32")]
    for _ in range(8):
        i, j = rng.choice(whole), rng.choice([*whole, -3, -1, 0, 1, 4])
        x, y = rng.choice(real), rng.choice([*real, -2.5, 0.5, 1.0, 0.1, 3.0])
        test = rng.choice([b.equal, b.less, b.less_equal])(*rng.choice([(i, j), (j, i), (x, y), (y, x)]))
        quotients = [x / rng.choice([2, 3, 7]), x / (real[0] + 1)]
        chosen = [b.maximum(x, y), b.where(test, x, y), b.create_cast(i, "float32")]
        real.append(rng.choice([x + y, x - y, x * y, b.floor(x), b.ceil(x), b.abs(x), *quotients, *chosen]))
        casts = [b.create_cast(test & (i > 0), "int64"), *[b.create_cast(real[-1], "int64")] * 4]
        chosen = [b.clip(i, 1, 5), b.where(~test, i, j)]
        whole.append(rng.choice([i + j, i - j, i / 3, i / (pair + 1), b.abs(i), b.sign(i), *chosen, *casts]))
    return whole


@pytest.mark.parametrize("seed", range(40))
def test_deduced_content_is_what_a_run_gives(seed):
    with canon.Builder() as plain:
        for i, value in enumerate(random_arithmetic(plain, random.Random(seed))):
            plain.output(f"out{i}", value)
    plain.graph.remove_dead()
    with DeducingBuilder() as b:
        contents = [value.type.elements for value in random_arithmetic(b, random.Random(seed))]
        contents += [[size if size is None else b.simplify(size) for size in content] for content in contents]
    for n, m in [(0, 1), (1, 1), (2, 3), (5, 0), (7, 21), (64, 10)]:
        wanted = canon.run(plain.graph, {"x": np.zeros((n, m), np.float32)})
        for content, want in zip(contents, wanted * 2, strict=True):
            for size, number in zip(content, want.tolist(), strict=True):
                assert size is None or substitute(size, {N.atom: n, M.atom: m}) == number
