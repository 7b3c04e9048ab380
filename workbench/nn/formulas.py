"""What a norm of a model computes, and the same on our kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.nn.layer_norm import ROUTE as LAYER_NORM
from workbench.nn.layer_norm import layer_norm_arguments
from workbench.nn.operators import ROUTE as RMS_NORM
from workbench.nn.routing import Route
from workbench.nn.shortcuts import take
from workbench.nn.trailing import over_trailing

_DEFAULT_EPS = torch.finfo(torch.float32).eps  # torch.nn.RMSNorm's


class Rounding(StrEnum):
    ONCE = auto()  # to x's dtype, at the end
    LLAMA = auto()  # before the weight as well, which has x's dtype
    APART = auto()  # to x's dtype; PyTorch then applies the parameters, in the wider of the two
    T5 = auto()  # the same, but to the weight's dtype
    NEVER = auto()  # the result is fp32


# The dtypes of x and of the parameters, and the kind of device whose autocast is on, if any.
Setting = tuple[torch.dtype, torch.dtype, str | None]


@dataclass(frozen=True, eq=False)  # part of each call's key, where its address is the quickest to hash
class Formula:
    is_centred: bool  # LayerNorm, and not RMSNorm
    shape: tuple[int, ...] | None  # of the trailing dimensions; None is the last one, whatever its size
    weight: str | None  # the names of the module's attributes
    bias: str | None
    eps: str | float  # such a name, or the number itself
    weight_offset: float = 0.0
    ranks: tuple[int, ...] = ()  # those of x for which all this holds
    roundings: Mapping[Setting, Rounding] = field(default_factory=dict)  # where it has one of ours

    def parameters(self, module: Any) -> tuple[Tensor | None, Tensor | None]:
        weight = getattr(module, self.weight) if self.weight else None
        return weight, getattr(module, self.bias) if self.bias else None

    def _call(self, module: Any, bias: Tensor | None, kernel: str) -> tuple[Any, ...]:
        return self, self._eps(module), kernel, bias is None

    def _eps(self, module: Any) -> float:
        eps = getattr(module, self.eps) if isinstance(self.eps, str) else self.eps
        return _DEFAULT_EPS if eps is None else float(eps)

    def shortcut(
        self, module: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, kernel: str
    ) -> Sequence[Tensor] | None:
        """The results, if `compute` has had just such a call."""
        return take(self._call(module, bias, kernel), (x, weight, bias) if self.is_centred else (x, None, weight))

    def _routed(
        self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, kernel: str, round_first: bool = False
    ) -> tuple[Route, tuple[Any, ...]]:
        if not self.is_centred:
            return RMS_NORM, (x, None, weight, eps, self.weight_offset, round_first, kernel)
        if weight is not None and self.weight_offset:
            weight = weight.float() + self.weight_offset
        return LAYER_NORM, layer_norm_arguments(x, weight, bias, eps, kernel)

    def _norm(self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, kernel: str) -> Tensor:
        route, arguments = self._routed(x, weight, bias, eps, kernel)
        return route(*arguments)[0]

    def compute(
        self, module: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, rounding: Rounding, kernel: str
    ) -> Tensor:
        """The caller has checked that the tensors fit each other."""
        if self.shape and len(self.shape) > 1:
            norm = partial(self._compute_rows, module, rounding=rounding, kernel=kernel)
            return over_trailing(norm, x, self.shape, weight, bias)
        return self._compute_rows(module, x, weight, bias, rounding, kernel)

    def _compute_rows(
        self, module: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, rounding: Rounding, kernel: str
    ) -> Tensor:
        eps = self._eps(module)
        if rounding is Rounding.NEVER:
            return self._norm(x.float(), weight, bias, eps, kernel)
        if rounding is Rounding.ONCE or rounding is Rounding.LLAMA or weight is None:
            route, arguments = self._routed(x, weight, bias, eps, kernel, rounding is Rounding.LLAMA)
            if len(self.shape or ()) > 1 or (self.is_centred and self.weight_offset):  # they are not the module's own
                return route(*arguments)[0]
            return route.keeping(self._call(module, bias, kernel), *arguments)[0]
        if rounding is Rounding.APART:
            normed = self._norm(x, None, None, eps, kernel)
        else:
            normed = self._norm(x.float(), None, None, eps, kernel).to(weight.dtype)
        scaled = normed * (weight + self.weight_offset if self.weight_offset else weight)
        return scaled if bias is None else scaled + bias
