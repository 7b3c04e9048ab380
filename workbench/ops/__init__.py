"""What is computed: each op's inputs, FP64 reference, tolerance, floor and shapes."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.ops.op import Op

OPS = ("forward", "backward", "add")


def get_op(name: str) -> "Op":
    """The description in the module of that name. It imports torch, which listing the names must not."""
    op: Op = import_module(f"workbench.ops.{name}").OP
    return op
