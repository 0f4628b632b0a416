"""What is known of the sequences that each tensor holds. The regression cases hold the ops' values."""

from canon.importers.paddle.program import Block, Statement
from canon.importers.paddle.sequences import mark_sequences
from canon.ir.graph import Origin


def op(kind, result, attributes=None, **reads):
    slots = [(slot, variable) for slot, variables in reads.items() for variable in variables.split()]
    return Statement(f"legacy.{kind}", attributes or {}, slots, [("Out", result)], Origin(kind, 0, ""))


def marks(*statements, with_lod=()):
    """What a sequence op is told that reads the last statement's result."""
    reader = op("sequence_pool", "pooled", X=statements[-1].writes[0][1])
    mark_sequences(Block([*statements, reader], arguments=["x", "y"]), with_lod)
    return reader.attributes | dict(reader.reads[1:])


def test_inputs_hold_one_sequence():
    assert marks(op("mul", "a", X="x", Y="weight"), op("concat", "b", {"axis": 1}, X="a y")) == {"one_sequence": True}


def test_each_image_is_a_sequence():
    assert marks(op("relu", "a", X="x"), op("im2sequence", "b", X="a"), op("lstm", "c", Input="b")) == {"Images": "a"}


def test_nothing_is_claimed_of_sequences_that_may_differ_in_length():
    assert marks(op("im2sequence", "a", X="x"), op("ctc_align", "b", Input="a")) == {}
    assert marks(op("concat", "a", {"axis": 0}, X="x y")) == {}
    assert marks(op("im2sequence", "a", X="x"), op("sum", "b", X="a y")) == {}


def test_unpadded_rows_keep_their_lengths_beside_an_input():
    unpad = op("sequence_unpad", "a", X="x", Length="y")
    assert marks(unpad, op("elementwise_mul", "b", X="a", Y="x")) == {"LoD": "y"}


def test_lod_reset_copies_the_sequences_of_a_tensor_that_has_them():
    assert marks(op("im2sequence", "a", X="x"), op("lod_reset", "b", X="y", Y="a"), with_lod=["a"]) == {"Images": "x"}


def test_lod_reset_gives_lengths_for_offsets():
    reset = op("lod_reset", "a", X="x", Y="y")
    assert marks(reset) == dict(reset.writes[1:]) != {}


def test_an_op_for_one_image_is_told_of_several():
    nms = op("multiclass_nms", "found", BBoxes="a")
    mark_sequences(Block([op("lod_reset", "a", {"target_lod": [0, 2, 5]}, X="x"), nms], arguments=["x"]))
    assert "LoD" in dict(nms.reads)
