"""Limits on what canon reads, far above any real model. docs/errors.md lists them."""

from canon.errors import ModelError, Unsupported

# Protobuf readers stop at 100 nested messages, and each sub-graph takes three.
MAX_NESTING = 24
# How often one sub-graph may be traced while the types of the loops around it settle.
MAX_TRACES = 256
# How often a model may be lowered to find the ranks that its file leaves open.
MAX_READINGS = 400
MAX_OPS = 200_000
MAX_JSON_CONTAINERS = 6_000_000
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 40
MAX_PROGRAM_BYTES = 256 << 20
MAX_FOLDED_BYTES = 512 << 20
# One number in a program, such as the length of an unbound axis, can ask for any amount of work.
MAX_PARTS = 1 << 15
MAX_OPS_FOR_ONE = 3 * MAX_PARTS
MAX_TABLE_ELEMENTS = 1 << 24
MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_RATIO = 200
MAX_PICTURE_PIXELS = 80_000_000
MAX_TOKENIZER_BYTES = 1 << 28
MAX_YAML_NESTING = 64
# What the aliases of a side file may stand for, in all.
MAX_YAML_ALIASED_BYTES = 1 << 20

_CHECK_THE_SIZES = "check the op's attributes and the input sizes, or end the model ahead of it with --outputs"


def check_program(file: str, length: int) -> None:
    """Refuse a program of this many bytes, not counting its weights, before it is parsed."""
    if length > MAX_PROGRAM_BYTES:
        problem = f"{file} is larger than {MAX_PROGRAM_BYTES >> 20} MiB, canon's limit for a program"
        raise ModelError(problem, "save its constants as weights")


def check_program_ops(file: str, ops: int, depth: int) -> None:
    for count, limit, what in ((ops, MAX_OPS, "ops"), (depth, MAX_NESTING, "nested blocks")):
        if count > limit:
            raise ModelError(f"{file} has more than {limit} {what}, which is canon's limit", "export a smaller part")


def check_parts(count: int, what: str) -> None:
    """Refuse an op, before it is spelt out, that has too many results or steps."""
    if count > MAX_PARTS:
        raise Unsupported(f"it has {count:,} {what}, and canon's limit is {MAX_PARTS:,}", _CHECK_THE_SIZES)


def check_ops_for_one(count: int) -> None:
    if count > MAX_OPS_FOR_ONE:
        raise Unsupported(f"it takes more than {MAX_OPS_FOR_ONE:,} ops to write, canon's limit", _CHECK_THE_SIZES)


def check_table(elements: int) -> None:
    """Refuse an op, before the allocation, that needs a huge constant which the model does not hold."""
    if elements > MAX_TABLE_ELEMENTS:
        problem = f"it needs a table of {elements:,} numbers, and canon's limit is {MAX_TABLE_ELEMENTS:,}"
        raise Unsupported(problem, _CHECK_THE_SIZES)
