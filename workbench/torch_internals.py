"""The private names of PyTorch that the bench needs. tests/test_torch_internals.py checks each of them."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.errors import EnvironmentFailure

__all__ = ["Observer", "TorchDispatchMode", "tree_leaves", "tree_map_only"]

Operator = Any  # one overload of an ATen operator

if not all(hasattr(TorchDispatchMode, name) for name in ("ignore_compile_internals", "_should_skip_dynamo")):
    raise EnvironmentFailure(f"the dispatch modes of torch {torch.__version__} are not those of 2.11 to 2.14")


class Observer(TorchDispatchMode):
    """A mode that sees each operator in `observe`, and leaves compiled code compiled."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def observe(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would run eagerly here, and other code would be checked than is timed

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # being hidden from Dynamo imports it, which takes seconds; `__enter__` hides it if need be

    def __enter__(self) -> Self:
        if "torch._dynamo" in sys.modules:
            self.observe = torch.compiler.disable(self.observe)  # type: ignore[method-assign]
            torch._dynamo.eval_frame.skip_code(Observer.__torch_dispatch__.__code__)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.observe(func, args, kwargs or {})


def decompositions(names: Iterable[str]) -> dict[Operator, Callable[..., Any]]:
    """PyTorch's own formulas for these fused operators, in simpler ones. A version may lack some."""
    return dict(get_decompositions([getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]))


def named_arguments(operator: Operator, args: Iterable[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by their names in the operator's schema, with the defaults of those left out."""
    schema = operator._schema.arguments
    defaults = {each.name: each.default_value for each in schema}
    return defaults | dict(zip((each.name for each in schema), args, strict=False)) | kwargs


def written_arguments(operator: Operator) -> list[str]:
    return [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]


def demangle(symbol: str) -> str:
    return torch._C._demangle(symbol)


def delay_stream(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def compile_for_each_shape(
    function: Callable[..., Any], keep_roundings: bool = False, whole: bool = True
) -> Callable[..., Any]:
    """`torch.compile`, as a model with static shapes gets it. Inductor drops a rounding between two fused steps."""
    # Past its limit Dynamo would fall back to eager PyTorch, which would then be timed under this name.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 16
    torch._functorch.config.donated_buffer = False  # the harness runs one backward graph many times
    options: dict[str, Any] = {"emulate_precision_casts": keep_roundings}
    return torch.compile(function, fullgraph=whole, dynamic=False, options=options)
