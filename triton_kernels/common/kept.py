"""Launches a kernel as it was compiled and planned for the last call of the same kind.

`kernel[grid](...)` works out anew which compiled kernel its arguments need, and the plan comes on top of that.
Together they take the host several times as long as the launch.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from torch import Tensor
from triton.runtime import JITFunction, driver

MAX_KEPT = 1024  # of one kernel
_SIMPLE = {type(None), bool, int, float}

Launch = tuple[tuple[int, ...], dict[str, Any]]  # the grid, and the arguments by name


def _kind(values: Iterable[Any]) -> Hashable:
    """All that a plan or the compiler may go by."""
    kinds: list[Hashable] = []
    for value in values:
        if type(value) in _SIMPLE:
            kinds.append(value)
        elif isinstance(value, Tensor):
            kinds.append((value.shape, value.stride(), value.dtype, value.get_device(), value.data_ptr() % 16))
        elif isinstance(value, tuple):
            kinds.append(_kind(value))
        else:
            kinds.append(id(value) if isinstance(value, JITFunction) else value)  # whose own hash takes a lock
    return tuple(kinds)


def _relaunch(compiled: Any, grid: tuple[int, ...], rest: list[Any]) -> Callable[..., None]:
    """On the current device, and on whichever stream is current then. It calls none of Triton's profiling hooks."""
    run, stream, device = compiled.run, driver.active.get_current_stream, driver.active.get_current_device()
    sizes, handles = (*grid, 1, 1)[:3], (compiled.function, compiled.packed_metadata, None, None, None)
    return lambda *operands: run(*sizes, stream(device), *handles, *operands, *rest)


def kept(kernel: Any, operands: int) -> Callable[[Callable[..., Launch]], Callable[..., None]]:
    """Turns a function that plans a launch into one that makes it.

    The function's first `operands` arguments are the kernel's own first ones. What it returns must hold no tensor.
    """

    def decorate(plan: Callable[..., Launch]) -> Callable[..., None]:
        launches: dict[Hashable, Callable[..., None]] = {}

        @functools.wraps(plan)
        def launch(*arguments: Any) -> None:
            if again := launches.get(kind := _kind(arguments)):
                return again(*arguments[:operands])
            grid, named = plan(*arguments)
            compiled = kernel[grid](*arguments[:operands], **named)
            if any(isinstance(each, Tensor) and each.is_cuda for each in arguments):  # else nothing was launched
                if len(launches) >= MAX_KEPT:
                    launches.clear()
                rest = [named.get(each.name, each.default) for each in kernel.params[operands:]]
                launches[kind] = _relaunch(compiled, grid, rest)
            return None

        return launch

    return decorate
