"""Limits on what canon reads, far above any real model. docs/errors.md lists them."""

# Protobuf readers stop at 100 nested messages, and each sub-graph takes three.
MAX_NESTING = 24
# How often one sub-graph may be traced while the types of the loops around it settle.
MAX_TRACES = 256
MAX_OPS = 200_000
MAX_JSON_CONTAINERS = 6_000_000
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 40
MAX_PROGRAM_BYTES = 256 << 20
MAX_FOLDED_BYTES = 512 << 20
MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_RATIO = 200
