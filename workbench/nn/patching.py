"""`patch`: our kernels in the norms of an existing model.

A norm keeps its identity, and only its class changes, to a subclass with another `forward`. So its
parameters, hooks and state dict stay as they are, and `isinstance` still knows it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from workbench.nn.arguments import check_options
from workbench.nn.functional import rms_norm
from workbench.nn.module import norm_trailing


def _llama(self: Any, hidden_states: Tensor) -> Tensor:
    x, eps, kernel = hidden_states, self.variance_epsilon, self.workbench_kernel
    if self.weight.dtype == x.dtype:
        return rms_norm(x, self.weight, eps, kernel=kernel, rounding="llama")
    return torch.mul(self.weight, rms_norm(x, None, eps, kernel=kernel))  # in the wider dtype, as Llama's is


def _t5(self: Any, hidden_states: Tensor) -> Tensor:
    """As Llama, but it rounds to the weight's dtype and not to x's."""
    if self.weight.dtype == hidden_states.dtype:
        return _llama(self, hidden_states)
    normed = rms_norm(hidden_states.float(), None, self.variance_epsilon, kernel=self.workbench_kernel)
    return torch.mul(self.weight, normed.to(self.weight.dtype))


def _gemma(self: Any, x: Tensor) -> Tensor:
    return rms_norm(x, self.weight, self.eps, kernel=self.workbench_kernel, weight_offset=1.0)


def _pytorch(self: Any, x: Tensor) -> Tensor:
    return norm_trailing(x, self.normalized_shape, self.weight, self.eps, kernel=self.workbench_kernel)


@dataclass(frozen=True)
class Family:
    forward: Callable[[Any, Tensor], Tensor]
    rounding: str  # as --rounding names it
    eps_attribute: str


_LLAMA, _GEMMA = Family(_llama, "llama", "variance_epsilon"), Family(_gemma, "gemma", "eps")
# By exact class. A subclass, or a class of the same name elsewhere, may compute something else.
_FAMILIES = {
    "torch.nn.modules.normalization.RMSNorm": Family(_pytorch, "once", "eps"),
    "transformers.models.t5.modeling_t5.T5LayerNorm": Family(_t5, "llama", "variance_epsilon"),
    **{
        f"transformers.models.{name.lower()}.modeling_{name.lower()}.{name}RMSNorm": family
        for family, names in ((_LLAMA, "Llama Mistral Qwen2 Qwen3"), (_GEMMA, "Gemma Gemma2 Gemma3"))
        for name in names.split()
    },
}


def _stock_class(module: nn.Module) -> type:
    stock: type = vars(type(module)).get("_stock", type(module))
    return stock


def _family(stock: type) -> Family | None:
    return _FAMILIES.get(f"{stock.__module__}.{stock.__qualname__}")


def family_of(module: nn.Module) -> Family | None:
    """How this norm computes, or None if it is not one that `patch` knows."""
    # Accelerate's hooks wrap `forward` and keep the old one. Any other override is someone else's kernel.
    overridden = "forward" in vars(module) and "_old_forward" not in vars(module)
    return None if overridden else _family(_stock_class(module))


def _blank(stock: type) -> object:
    return object.__new__(_patched_class(stock))


@functools.cache
def _patched_class(stock: type) -> type:
    family = _family(stock)
    assert family is not None
    # The class has no importable name, so a pickle or a deep copy is told how to make it again.
    members = {"__reduce_ex__": lambda self, _: (_blank, (stock,), self.__dict__), "_stock": stock}
    return type(f"Patched{stock.__name__}", (stock,), {**members, "forward": family.forward})


def _set_kernel(module: Any, kernel: str | None) -> None:
    """None is the stock norm."""
    stock = _stock_class(module)
    module.__class__ = _patched_class(stock) if kernel else stock
    vars(module).pop("workbench_kernel", None)
    if kernel:
        module.workbench_kernel = kernel
    if "_old_forward" in vars(module):
        module._old_forward = type(module).forward.__get__(module)


@dataclass
class Patch:
    """What `patch` did. As a context manager, it undoes that on leaving."""

    kernel: str
    replaced: dict[str, str] = field(default_factory=dict)  # each norm's name in the model, and its class
    skipped: dict[str, str] = field(default_factory=dict)  # norms that were left alone
    _before: list[tuple[nn.Module, str | None]] = field(default_factory=list, repr=False)

    def undo(self) -> None:
        while self._before:
            _set_kernel(*self._before.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        classes = ", ".join(dict.fromkeys(self.replaced.values())) or "none that patch knows"
        left = ", ".join(f"{kind} at {repr(name) if name else 'the top'}" for name, kind in self.skipped.items())
        return f"{len(self.replaced)} norms ({classes}) run on {self.kernel}" + (
            f"; left alone: {left}" if left else ""
        )


def patch(model: nn.Module, kernel: str = "auto") -> Patch:
    """Makes the model's RMSNorms run on `kernel`, each with its family's rounding.

    It knows `torch.nn.RMSNorm`, and the norms of Hugging Face's Llama, Mistral, Qwen2, Qwen3, Gemma 1 to 3
    and T5. The residual add is not fused.
    """
    check_options(kernel, "once")
    result = Patch(kernel)
    for name, module in model.named_modules():
        if family_of(module):
            result.replaced[name] = _stock_class(module).__name__
            result._before.append((module, vars(module).get("workbench_kernel")))
            _set_kernel(module, kernel)
        elif any("Norm" in base.__name__ for base in type(module).__mro__):
            result.skipped[name] = type(module).__name__
    return result
