import itertools

from canon.answers import Agreement
from canon.pipeline.precision.search import fewest_in_float, most_sensitive_first


def test_culprits_are_found_without_trying_every_layer():
    harm, trials = {37: 50.0, 90: 20.0}, []

    def distortion(layers):
        trials.append(layers)
        return sum(harm.get(layer, 0.01) for layer in layers)

    assert list(itertools.islice(most_sensitive_first(range(128), distortion), 2)) == [37, 90]
    assert len(trials) <= 28


def test_every_layer_is_ranked_once():
    assert sorted(most_sensitive_first(range(11), len)) == list(range(11))


def test_no_more_layers_stay_in_float_than_the_goal_needs():
    for needed in range(20):
        kept, reached = fewest_in_float(iter(range(40)), 20, lambda kept: Agreement("", len(kept) / 20), needed / 20)
        assert (kept, reached.value) == (list(range(needed)), needed / 20)


def test_a_goal_out_of_reach_gives_the_best_with_the_fewest():
    kept, reached = fewest_in_float(iter(range(40)), 20, lambda kept: Agreement("", min(len(kept), 2) / 10), 0.9)
    assert (kept, reached.value) == ([0, 1], 0.2)
