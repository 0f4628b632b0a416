import dataclasses

import pytest

import canon
from canon.errors import CompileError
from canon.frontend import lowering


def mean_then(op, recorded, **attributes):
    """A legacy graph in which an op reads a mean, whose shape the file records as given."""
    f = canon.FrontendBuilder()
    x = f.input("x", "float32", [3])
    (mean,) = f.ops("legacy.mean", {"X": x}, results=["Out"])
    mean.type = x.type.with_shape(recorded)
    f.output("y", *f.ops(op, {"X": mean}, attributes, results=["Out"]))
    f.graph.provenance = dataclasses.replace(f.graph.provenance, format="legacy")
    return f.graph


@pytest.fixture
def lowerings(monkeypatch):
    seen, lower = [], lowering._best_lowering
    monkeypatch.setattr(lowering, "_best_lowering", lambda *arguments: seen.append(arguments) or lower(*arguments))
    return seen


def test_an_old_scalar_keeps_its_axis_only_if_the_model_needs_it():
    assert canon.canonicalize(mean_then("legacy.relu", [1])).outputs[0].shape == ()
    assert canon.canonicalize(mean_then("legacy.transpose2", [1], axis=[0])).outputs[0].shape == (1,)


@pytest.mark.parametrize(("op", "recorded"), [("legacy.transpose2", []), ("legacy.no_such_op", [1])])
def test_a_model_is_lowered_once_where_old_scalars_cannot_help(lowerings, op, recorded):
    with pytest.raises(CompileError):
        canon.canonicalize(mean_then(op, recorded, axis=[0]))
    assert len(lowerings) == 1
