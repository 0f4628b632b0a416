"""Random ops have no one right answer, so their distributions are checked."""

import numpy as np
import pytest

import canon
from canon.handlers.paddle import sampling
from tests.support.graphs import build, run_onnx

COUNT = 20000
# Each margin below is over six standard errors.


@pytest.fixture(params=[canon.run, run_onnx], ids=["numpy", "onnx"])
def sample(request):
    def run(function, x=(0.0,)):
        x = np.asarray(x, np.float32)
        return request.param(build(function, x=f"float32{list(x.shape)}"), {"x": x})

    return run


def shares(drawn):
    return np.bincount(drawn.ravel()) / drawn.size


def test_uniform_fills_its_range(sample):
    (drawn,) = sample(lambda b, x: sampling.uniform(b, [COUNT], 2.0, 6.0))
    np.testing.assert_allclose(shares((drawn - 2).astype(int))[:4], [0.25] * 4, atol=0.02)
    assert 2 <= drawn.min() <= drawn.max() <= 6


def test_gaussian_has_its_moments(sample):
    (drawn,) = sample(lambda b, x: sampling.gaussian(b, [COUNT], mean=3.0, std=2.0))
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.1)


def test_two_like_ops_draw_different_numbers(sample):
    first, second = sample(lambda b, x: (sampling.gaussian(b, [64]), sampling.gaussian(b, [64])))
    assert (first != second).any()


def test_randint_leaves_out_its_upper_bound(sample):
    (drawn,) = sample(lambda b, x: sampling.randint(b, [COUNT], low=-2, high=2))
    np.testing.assert_allclose(shares(drawn + 2), [0.25] * 4, atol=0.02)


def test_randperm_shuffles(sample):
    (drawn,) = sample(lambda b, x: sampling.randperm(b, n=50))
    assert drawn.tolist() != sorted(drawn) == list(range(50))


def test_bernoulli_follows_each_probability(sample):
    (drawn,) = sample(sampling.bernoulli, np.tile([0, 0.3, 1], (COUNT, 1)))
    np.testing.assert_allclose(drawn.mean(0), [0, 0.3, 1], atol=0.02)


def test_multinomial_follows_the_weights(sample):
    (drawn,) = sample(lambda b, x: sampling.multinomial(b, x, COUNT, replacement=True), [1, 0, 3, 6])
    np.testing.assert_allclose(shares(drawn), [0.1, 0, 0.3, 0.6], atol=0.025)


def test_multinomial_without_replacement_takes_each_class_once(sample):
    (drawn,) = sample(lambda b, x: sampling.multinomial(b, x, 3), np.tile([1, 0, 3, 6], (100, 1)))
    assert (np.sort(drawn) == [0, 2, 3]).all()
