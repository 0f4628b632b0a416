"""What handlers, patterns and bridges write with.

`Builder` is made in layers: `core` adds nodes, `arithmetic` turns symbolic sizes into tensors, `forms` holds the
short forms, and `control` traces branches and loops. Handlers get the one in `deduction`, which knows more of sizes.
"""

from canon.builder.control import Builder
from canon.builder.forms import Operand

__all__ = ["Builder", "Operand"]
