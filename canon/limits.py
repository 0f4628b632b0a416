"""Limits on what canon reads, far above any real model. docs/errors.md lists them."""

MAX_NESTING = 32
MAX_OPS = 1_000_000
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 40
MAX_PROGRAM_BYTES = 256 << 20
MAX_FOLDED_BYTES = 512 << 20
MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_RATIO = 200
