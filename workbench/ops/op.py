"""The description of an op. The validator and the harness know nothing else about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Call = Callable[[], Any]


@dataclass(frozen=True)
class Inputs:
    rows: Mapping[str, Tensor]  # x first, then the other tensors of its shape
    weight: Tensor
    eps: float

    @property
    def x(self) -> Tensor:
        return self.rows["x"]

    def tensors(self) -> dict[str, Tensor]:
        return {**self.rows, "weight": self.weight}

    def map_rows(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return replace(self, rows={name: function(tensor) for name, tensor in self.rows.items()})


@dataclass(frozen=True)
class Expected:
    """An output is right where |output - value| <= relative * |value| + absolute."""

    value: Tensor  # FP64: [rows, width], or [width] for a sum over the rows
    relative: float
    absolute: Tensor  # broadcasts to `value`


@dataclass(frozen=True)
class Op:
    entry_point: str  # the function that a kernel must have
    inputs: Mapping[str, str]  # the tensors of x's shape: each an "activation" or a "gradient"
    activations: int  # how many tensors of x's size it must read or write
    # FP64 quantities for some of the rows. Over all rows, 2-D ones are joined and 1-D ones are added.
    reference: Callable[[Inputs, torch.dtype], dict[str, Tensor]]
    # Those quantities and the FP64 weight -> each output and its tolerance, in the order returned.
    expect: Callable[[Mapping[str, Tensor], Tensor, torch.dtype], dict[str, Expected]]
    # Does whatever is not to be timed, and returns the call that is.
    bind: Callable[[Callable[..., Any], Inputs], Call]
    # PyTorch moving as many bytes. The inputs lie one after another in one allocation.
    floor: Callable[[Inputs], Tensor]


def flat(tensor: Tensor, times: int = 1) -> Tensor:
    """Contiguous memory from the tensor's first element on, `times` as large as the tensor."""
    return tensor.as_strided((times * tensor.numel(),), (1,))


def footprint(tensor: Tensor) -> int:
    """How many elements lie between its first and its last, both included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
