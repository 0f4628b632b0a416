import itertools

import canon
from canon.answers import Agreement
from canon.pipeline.precision.search import fewest_in_float, most_sensitive_first
from tests.int8.models import constant, graph_of, samples_for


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


def test_of_two_layers_that_hurt_much_alike_the_smaller_stays_in_float(tmp_path):
    def both(b, x):
        return x @ (constant(b, 1024, 16) / 32) + x[:, :32] @ (constant(b, 32, 16) / 5)

    graph = graph_of(both, "float32[8, 1024]")
    asked = {"int8": samples_for(graph), "int8_mode": "weights"}
    at_first = canon.convert(graph, tmp_path / "a.onnx", **asked).int8
    outcome = canon.convert(graph, tmp_path / "b.onnx", int8_agreement=at_first.agreement.value + 1e-9, **asked).int8
    assert len(outcome.float_layers) == 1 and outcome.size < 0.45 * outcome.float_size
