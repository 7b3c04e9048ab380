"""Launches a kernel as it was compiled and planned for the last call of the same kind.

`kernel[grid](...)` works out anew which compiled kernel its arguments need, and the plan comes on top of that.
Together they take the host several times as long as the launch.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from torch import Tensor

MAX_KEPT = 1024  # of one kernel

Launch = tuple[tuple[int, ...], dict[str, Any]]  # the grid, and the arguments by name


def _kind(values: Iterable[Any]) -> Hashable:
    """All that a plan or the compiler may go by."""
    kinds: list[Hashable] = []
    for value in values:
        if isinstance(value, tuple):
            kinds.append(_kind(value))
        elif isinstance(value, Tensor):
            kinds.append((value.shape, value.stride(), value.dtype, value.get_device(), value.data_ptr() % 16))
        else:
            kinds.append(value)
    return tuple(kinds)


def kept(kernel: Any, operands: int) -> Callable[[Callable[..., Launch]], Callable[..., None]]:
    """Turns a function that plans a launch into one that makes it.

    The function's first `operands` arguments are the kernel's own first ones. What it returns must hold no tensor.
    """

    def decorate(plan: Callable[..., Launch]) -> Callable[..., None]:
        launches: dict[Hashable, tuple[Callable[..., None], list[Any]]] = {}

        @functools.wraps(plan)
        def launch(*arguments: Any) -> None:
            if found := launches.get(kind := _kind(arguments)):
                found[0](*arguments[:operands], *found[1])
                return
            grid, named = plan(*arguments)
            compiled = kernel[grid](*arguments[:operands], **named)
            if any(isinstance(each, Tensor) and each.is_cuda for each in arguments):  # else nothing was launched
                if len(launches) >= MAX_KEPT:
                    launches.clear()
                rest = [named.get(each.name, each.default) for each in kernel.params[operands:]]
                launches[kind] = compiled[(*grid, 1, 1)], rest

        return launch

    return decorate
