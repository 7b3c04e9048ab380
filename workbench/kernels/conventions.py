"""What a kernel declares about itself, on the command line or in its Python file. Imports no torch."""

import ast
import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from workbench.errors import UsageError
from workbench.ops.shape import Shape

SERVES_HINT = "If it is meant for some shapes or dtypes alone, say which, as in --serves 'width % 8 == 0'."
_NAMES = ("rows", "width", "shape", "dtype")
_FUNCTIONS = {"min": min, "max": max, "len": len}


@functools.cache
def _compiled(condition: str) -> CodeType:
    try:
        tree = ast.parse(condition.strip(), mode="eval")
    except SyntaxError as error:
        raise UsageError(f"{condition!r} is not a condition in Python, such as 'width % 8 == 0': {error.msg}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and node.id not in (*_NAMES, *_FUNCTIONS)):
            raise UsageError(f"{condition!r} may use {', '.join(_NAMES)}, and not {ast.unparse(node)}")
    return compile(tree, "<condition>", "eval")


@dataclass(frozen=True)
class Conventions:
    mutates: tuple[str, ...] = ()  # the inputs that it writes into
    frozen: tuple[str, ...] = ()  # those that it gives no gradient
    serves: str = ""  # the condition that a case must meet

    def __post_init__(self) -> None:
        if self.serves:
            _compiled(self.serves)

    def joined(self, module: Mapping[str, Any]) -> "Conventions":
        """With a Python file's MUTATES, FROZEN and SERVES."""

        def names(key: str) -> list[str]:
            listed = module.get(key, ())
            if not isinstance(listed, str | list | tuple | set) or not all(isinstance(each, str) for each in listed):
                raise UsageError(f'{key} must list the names of inputs, as in ["x"]')
            return [listed] if isinstance(listed, str) else list(listed)

        conditions = list(filter(None, [self.serves, str(module.get("SERVES", ""))]))
        serves = " and ".join(f"({each})" for each in conditions) if len(conditions) > 1 else "".join(conditions)
        return Conventions((*self.mutates, *names("MUTATES")), (*self.frozen, *names("FROZEN")), serves)

    def check_names(self, inputs: Collection[str]) -> None:
        """A backward pass has the gradients of the results as inputs too: dy, dy1 and so on."""
        for name in (*self.mutates, *self.frozen):
            if name not in inputs and not re.fullmatch(r"dy\d*", name):
                raise UsageError(f"{name!r} is not one of the op's inputs, which are {', '.join(inputs)}")

    def is_served(self, shape: Shape, dtype: str) -> bool:
        values = dict(zip(_NAMES, (shape.rows, shape.width, shape, dtype), strict=True))
        try:
            return not self.serves or bool(eval(_compiled(self.serves), {"__builtins__": _FUNCTIONS}, values))
        except (ArithmeticError, LookupError, TypeError) as error:
            raise UsageError(f"the condition {self.serves!r} fails at {shape}: {error}") from None
