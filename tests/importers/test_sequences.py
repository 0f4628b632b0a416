"""Which tensors are known to hold equally long sequences. The regression cases hold the ops' values."""

from canon.importers.program import Block, Statement
from canon.importers.sequences import mark_sequences
from canon.ir.graph import Origin


def op(kind, result, attributes=None, **reads):
    slots = [(slot, variable) for slot, variables in reads.items() for variable in variables.split()]
    return Statement(f"legacy.{kind}", attributes or {}, slots, [("Out", result)], Origin(kind, 0, ""))


def marks(*statements):
    """What a sequence op is told that reads the last statement's result."""
    reader = op("sequence_pool", "pooled", X=statements[-1].writes[0][1])
    mark_sequences(Block([*statements, reader], arguments=["x", "y"]))
    return reader.attributes | dict(reader.reads[1:])


def test_inputs_hold_one_sequence():
    assert marks(op("mul", "a", X="x", Y="weight"), op("concat", "b", {"axis": 1}, X="a y")) == {"one_sequence": True}


def test_each_image_is_a_sequence():
    assert marks(op("relu", "a", X="x"), op("im2sequence", "b", X="a"), op("lstm", "c", Input="b")) == {"Images": "a"}


def test_nothing_is_claimed_of_sequences_that_may_differ_in_length():
    assert marks(op("im2sequence", "a", X="x"), op("ctc_align", "b", Input="a")) == {}
    assert marks(op("concat", "a", {"axis": 0}, X="x y")) == {}
    assert marks(op("im2sequence", "a", X="x"), op("sum", "b", X="a y")) == {}
